"""The system checks, in a project that has no entry for us in INSTALLED_APPS."""

import json
import subprocess
import sys

import pytest

PROJECT = """
import json, sys, types
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF="urls",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
)
django.setup()
from django.core.checks import run_checks
from django.test import override_settings
from django.urls import clear_url_caches

cors = sys.modules["corsheaders.middleware"] = types.ModuleType("corsheaders.middleware")
exec("class CorsMiddleware: pass", vars(cors))

found = {}
for name, (patterns, overrides) in json.load(sys.stdin).items():
    sys.modules.pop("urls", None)
    clear_url_caches()
    with override_settings(PATTERNS=patterns, **overrides):
        found[name] = [(each.id, each.obj) for each in run_checks()]
print(json.dumps(found))
"""
URLS = """
from django.conf import settings
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.decorators import login_required
from django.urls import include, path, re_path
from mcp_asgi import Server
from mcp_asgi_django import mcp_urls

mcp = Server("shop")
page = re_path("", lambda request: None)
wagtail = re_path("^((?:[a-z-]+/)*)$", lambda request: None)
urlpatterns = eval(settings.PATTERNS)
if hasattr(settings, "MISPLACED"):
    @login_required
    @mcp.tool
    def refund(request): ...
"""
AUTH = "django.contrib.auth.middleware.AuthenticationMiddleware"
CORS = {"MIDDLEWARE": ["corsheaders.middleware.CorsMiddleware"]}
WWW = {"MIDDLEWARE": ["django.middleware.common.CommonMiddleware"], "PREPEND_WWW": True}
OPEN, GUARDED = "mcp_urls(mcp, auth=None)", "mcp_urls(mcp, auth=login_required)"
ENDS = ["/", "/sse", "/sse/", "/messages", "/messages/"]
PAGES = ["/pages/home", "/pages/try"]


def all_shadowed(path):
    return [["mcp.E002", path], *(["mcp.W004", path + end] for end in ENDS + PAGES)]


CASES = {
    "first run": (f"[page, path('api/', include({OPEN}))]", {}, all_shadowed("/api/mcp")),
    "wagtail": (f"[wagtail, *{OPEN}]", {}, [["mcp.W004", f"/mcp{end}"] for end in ENDS[::2]]),
    "shadowed tenants": (
        "[page, *mcp_urls(mcp, '<int:org>/<uuid:id>', auth=None)]",
        {},
        all_shadowed("/<int:org>/<uuid:id>"),
    ),
    "shadowed regex": (
        f"[page, re_path('^(?P<org>[0-9]+)/', include({OPEN}))]",
        {},
        all_shadowed("/(?P<org>[0-9]+)/mcp"),
    ),
    "sound": (f"[*{GUARDED}, page]", {"MIDDLEWARE": [AUTH]}, []),
    "tenants": ("mcp_urls(mcp, '<slug:tenant>/mcp', auth=None)", {}, []),
    "misplaced guard": (OPEN, {"MISPLACED": True}, [["mcp.E001", "/mcp"]]),
    "no request.user": (GUARDED, {}, [["mcp.W001", "/mcp"]]),
    "own login": ("mcp_urls(mcp, auth=lambda view: view)", {}, []),
    "language": (f"i18n_patterns(*{OPEN})", {}, [["mcp.W002", "/en-us/mcp"]]),
    "cors": (OPEN, CORS, [["mcp.W003", "/mcp"]]),
    "cors elsewhere": (OPEN, CORS | {"CORS_URLS_REGEX": "^/api/"}, []),
    "www": (OPEN, WWW, [["mcp.I001", "/mcp"]]),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    (folder / "urls.py").write_text(URLS)
    cases = json.dumps({name: case[:2] for name, case in CASES.items()}).encode()
    return json.loads(
        subprocess.check_output([sys.executable, "-c", PROJECT], input=cases, cwd=folder)
    )


@pytest.mark.parametrize("name", CASES)
def test_check(found, name):
    assert found[name] == CASES[name][2]
