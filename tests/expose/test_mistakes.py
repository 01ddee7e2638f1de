import subprocess
import sys

import pytest
from fastapi import APIRouter
from flask import Blueprint, Flask

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import ConfigurationError, Server
from mcp_asgi.host import state_of
from tests.expose.common import Note


def orders():
    return []


def order(id):
    return {}


def twice():
    return {}


def unrouted():
    return {}


def make_app():
    app = Flask(__name__)
    app.add_url_rule("/orders", view_func=orders, methods=["GET", "POST"])
    app.add_url_rule("/orders/<id>", view_func=order)
    app.add_url_rule("/a", view_func=twice)
    app.add_url_rule("/b", view_func=twice)
    return app


@pytest.mark.parametrize(
    ("views", "options", "message"),
    [
        ([], {}, "name each view"),
        ([[order]], {}, "name each view"),
        ([order, unrouted], {}, r"expose\(unrouted\): no route leads to it"),
        (["nothing"], {}, r"expose\('nothing'\): no route"),
        ([twice], {}, "at both '/a' and '/b'"),
        ([order, order], {}, "'order' is taken"),
        ([order], {"method": "GET"}, "Did you mean methods="),
        ([order], {"methods": ["PUT"]}, "It takes GET"),
        ([order], {"methods": ["TRACE"]}, "not 'TRACE'"),
        ([order], {"actions": ["list"]}, "not a viewset"),
        ([order], {"body": Note}, "GET request has no body"),
        ([order], {"query": int}, "query= takes a pydantic model"),
        ([order], {"query": Flask}, "no JSON form"),
        ([order], {"fixed": {"tenant": "a"}}, "'tenant', which is no argument"),
        ([order], {"name": "a b"}, "not a valid name"),
        ([order], {"max_size": 0}, "max_size="),
        ([orders], {"body": Note, "form": Note}, "one body"),
        ([orders], {"name": "one"}, "not orders_get, orders_post"),
        ([orders, order], {"name": "one"}, "name= is for one tool"),
    ],
)
def test_a_mistake_names_the_fix_and_adds_nothing(views, options, message):
    server = Server("mistakes")
    with pytest.raises(ConfigurationError, match=message):
        mcp_asgi_flask.expose(make_app(), server, *views, **options)
    assert not state_of(server).catalog.items["tools"]


def test_the_first_arguments():
    server = Server("mistakes")
    with pytest.raises(ConfigurationError, match="Register a blueprint"):
        mcp_asgi_flask.expose(Blueprint("b", __name__), server, order)
    with pytest.raises(ConfigurationError, match="Include a router"):
        mcp_asgi_starlette.expose(APIRouter(), server, order)
    with pytest.raises(ConfigurationError, match="expected a Server"):
        mcp_asgi_flask.expose(make_app(), order)


def test_an_app_factory_may_run_twice_but_one_app_may_not_repeat_a_name():
    server = Server("factory")
    for app in (make_app(), make_app()):
        mcp_asgi_flask.expose(app, server, "/b", orders, prefix="shop")
    assert set(state_of(server).catalog.items["tools"]) == {
        "shop_twice",
        "shop_orders_get",
        "shop_orders_post",
    }
    with pytest.raises(ConfigurationError, match="is taken"):
        mcp_asgi_flask.expose(app, server, "/b", prefix="shop")


def test_djangos_checks_find_a_mistake_in_the_urlconf(tmp_path):
    (tmp_path / "options.py").write_text("ROOT_URLCONF = 'routes'\nSECRET_KEY = 'a'\n")
    (tmp_path / "routes.py").write_text(
        "from mcp_asgi import Server\n"
        "from mcp_asgi_django import expose, mcp_urls\n"
        "mcp = Server('a')\n"
        "expose(mcp, 'order-detial')\n"
        "urlpatterns = mcp_urls(mcp, auth=None)\n"
    )
    command = [sys.executable, "-m", "django", "check", "--settings", "options"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "expose('order-detial'): no route leads to it" in done.stderr
