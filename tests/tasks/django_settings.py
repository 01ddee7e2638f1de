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
