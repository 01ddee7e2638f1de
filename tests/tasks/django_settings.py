import gc
import os

SECRET_KEY = "tasks"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.tasks.django_urls"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "mcp_asgi_django"]
MIDDLEWARE = ["tests.tasks.django_site.choose_tenant_and_user"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["TASKS_FOLDER"] + "/store.sqlite3",
        "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL", "timeout": 20},
        "ATOMIC_REQUESTS": True,
    }
}
if port := os.environ.get("TASKS_POSTGRES"):
    DATABASES["default"] |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": {}}
    DATABASES["default"] |= {"NAME": "postgres", "USER": "postgres", "HOST": "127.0.0.1"}
    DATABASES["default"] |= {"PORT": port, "CONN_MAX_AGE": 600}
    gc.disable()  # It would close the connections that have leaked, at a time of its own.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
if os.environ.get("TASKS_BACKEND") == "django":
    INSTALLED_APPS += ["django_tasks_db"]
    TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
    # Its worker asks for this on SQLite, where a read cannot wait to become a write.
    DATABASES["default"] |= {"ATOMIC_REQUESTS": False}
    DATABASES["default"]["OPTIONS"] |= {"transaction_mode": "EXCLUSIVE"}
