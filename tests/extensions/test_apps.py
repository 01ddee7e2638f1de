"""`ui=` and `app_only=`, as a client sees them."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from flask import Flask
from starlette.applications import Starlette

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import ConfigurationError, Server, ToolError, Ui, wsgi_app
from tests.harness.calls import rpc, tools
from tests.harness.in_process import on_a_loop, on_threads
from tests.harness.processes import NODE_MODULES
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, text

APPS = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
SHOWS_APPS = {"extensions": {APPS: {"mimeTypes": [MIME_TYPE]}}}
PLAIN = Path(__file__).with_name("plain.html")


def client(site, era=MODERN, user="customer", capabilities=SHOWS_APPS):
    return Wire(site.url + "/mcp", era, {"X-User": user}, capabilities=capabilities)


def listed(wire, kind):
    return {item["name"]: item for item in wire.request(f"{kind}/list")[kind]}


def page(wire, tool):
    [contents] = wire.request("resources/read", uri=f"ui://site/{tool}")["contents"]
    return contents


def server_with(**options):
    mcp = Server("shop")
    mcp.tool(lambda: "Done.", name="orders", **options)
    return mcp


@pytest.mark.parametrize("era", ERAS)
def test_a_tool_points_to_its_page_which_is_the_file_as_it_is(site, era):
    with client(site, era) as wire:
        assert listed(wire, "tools")["plain"]["_meta"] == {"ui": {"resourceUri": "ui://site/plain"}}
        assert listed(wire, "resources")["plain"]["mimeType"] == MIME_TYPE
        assert page(wire, "plain") == {
            "uri": "ui://site/plain",
            "mimeType": MIME_TYPE,
            "text": PLAIN.read_text("utf-8"),
            "_meta": {"ui": {}},
        }
        introduction = wire.server or wire.request("server/discover")
        assert introduction["capabilities"]["extensions"][APPS] == {}


def test_a_template_is_rendered_for_each_request_and_escapes(site):
    for user, shown in ("ada", "ada"), ("<i>", "&lt;i&gt;"):
        with client(site, user=user) as wire:
            if site.host == "wsgi":
                with pytest.raises(RpcError):
                    page(wire, "greet")
                assert "no web framework here to render 'greeting.html'" in site.log
                return
            result = wire.request("resources/read", uri="ui://site/greet")
        html = result["contents"][0]["text"]
        assert f"<p>Hello, {shown}.</p>" in html
        assert "ui/initialize" in html and "mcp-app.js" not in html
        assert (result["cacheScope"], result["ttlMs"]) == ("private", 0)


def test_a_missing_page_is_explained_in_the_log_and_the_tool_still_works(site):
    with client(site) as wire:
        with pytest.raises(RpcError) as error:
            page(wire, "lost")
        assert wire.value("lost") == "Lost."
    assert error.value.code == -32603 and "lost.html" not in error.value.message
    assert "ui='lost.html' names no file beside the tool's module" in site.log


@pytest.mark.parametrize("tool", ["payroll", "staff_echo"])
def test_the_guards_of_a_tool_and_of_its_inclusion_cover_its_page(site, tool):
    with client(site) as customer, client(site, user="staff") as staff:
        assert tool not in listed(customer, "resources") and tool in listed(staff, "resources")
        assert page(staff, tool)["text"].startswith("<!doctype html>")
        with pytest.raises(RpcError, match="-31001"):
            page(customer, tool)
        # The same tool is also included without a guard, and that must not open the other page.
        assert 'mcp.prefix = "open_"' in page(customer, "open_echo")["text"]
        with pytest.raises(RpcError, match="not found"):
            customer.request("resources/read", uri="ui://inner/echo")


@pytest.mark.parametrize("era", ERAS)
def test_only_clients_that_show_apps_are_told_of_pages_and_app_only_tools(site, era):
    with client(site, era) as wire:
        assert listed(wire, "tools")["open_count"]["_meta"] == {"ui": {"visibility": ["app"]}}
    with client(site, era, capabilities={}) as wire:
        assert "open_count" not in listed(wire, "tools")
        assert "open_echo" not in listed(wire, "resources")
        assert json.loads(text(wire.call("open_echo", word="hi"))) == {"word": "hi"}
        # Some clients show apps without saying so.
        assert wire.value("open_count", to=2) == [1, 2] and page(wire, "open_echo")


@pytest.mark.parametrize("settings", [None, 1, {}, {"mimeTypes": MIME_TYPE}, {"mimeTypes": [{}]}])
def test_an_odd_capability_counts_as_none(site, settings):
    with client(site, capabilities={"extensions": {APPS: settings}}) as wire:
        assert "open_count" not in listed(wire, "tools")


def test_the_sandboxs_settings_fit_the_official_schema():
    ui = Ui(
        PLAIN,
        connect_domains=["https://api.example.com", "wss://live.example.com:8443"],
        resource_domains="https://*.example.com",
        frame_domains=["http://[::1]:8000"],
        base_uri_domains=["http://localhost:8000"],
        permissions=["camera", "clipboardWrite"],
        domain="shop.example.com",
        border=False,
    )
    result = rpc(server_with(ui=ui), "resources/read", uri="ui://shop/orders")
    settings = result["contents"][0]["_meta"]["ui"]
    assert settings == {
        "csp": {
            "connectDomains": ["https://api.example.com", "wss://live.example.com:8443"],
            "resourceDomains": ["https://*.example.com"],
            "frameDomains": ["http://[::1]:8000"],
            "baseUriDomains": ["http://localhost:8000"],
        },
        "permissions": {"camera": {}, "clipboardWrite": {}},
        "domain": "shop.example.com",
        "prefersBorder": False,
    }
    schema = NODE_MODULES / "@modelcontextprotocol/ext-apps/dist/src/generated/schema.json"
    jsonschema.validate(settings, json.loads(schema.read_text())["$defs"]["McpUiResourceMeta"])


@pytest.mark.parametrize(
    ("ui", "message"),
    [
        (Path("lost.html"), "lost.html is not a file"),
        (str(PLAIN.parent), "is not a file"),
        ("../conformance/skills/refunds/assets/stamp.png", "stamp.png cannot be read as UTF-8"),
        ("<!doctype html><p>Hello", "not the HTML itself"),
        (True, "ui= takes a file"),
        (Ui(PLAIN, permissions=["usb"]), "permissions= takes camera, .* not 'usb'"),
        *[
            (Ui(PLAIN, connect_domains=[origin]), "connect_domains= takes origins")
            for origin in (
                "*",
                "a.com",
                "https://a.com/x",
                "https://a.com; b",
                "https://a.com\n",
                1,
            )
        ],
    ],
)
def test_a_mistake_is_named_at_registration(ui, message):
    with pytest.raises(ConfigurationError, match=message):
        server_with(ui=ui)


def test_a_tools_own_meta_is_kept_and_not_changed():
    meta = {"ui": {"visibility": ["model"]}, "own": 1}
    assert tools(server_with(ui=PLAIN, meta=meta))["orders"]["_meta"] == {
        "ui": {"visibility": ["model"], "resourceUri": "ui://shop/orders"},
        "own": 1,
    }
    assert meta == {"ui": {"visibility": ["model"]}, "own": 1}


def test_an_edit_to_a_file_shows_at_once(tmp_path):
    (path := tmp_path / "page.html").write_text("Old")
    mcp = server_with(ui=path)
    path.write_text("New")
    assert rpc(mcp, "resources/read", uri="ui://shop/orders")["contents"][0]["text"] == "New"


def test_scopes_and_an_included_servers_middleware_cover_the_page():
    refusal = rpc(server_with(ui=PLAIN, scopes=["money"]), "resources/read", uri="ui://shop/orders")
    assert "scope: money" in refusal["message"]
    inner, outer = server_with(ui=PLAIN), Server("outer")

    @inner.middleware
    def closed(ctx):
        raise ToolError("Closed.")
        yield

    outer.include(inner)
    assert rpc(outer, "resources/read", uri="ui://outer/orders")["message"] == "Closed."


def test_a_page_comes_and_goes_with_its_tool_through_two_inclusions():
    inner, middle, outer = Server("inner"), Server("middle"), Server("my shop/eu")
    outer.include(middle, "a")
    middle.include(inner, "b")
    uri = "ui://my%20shop%2Feu/a_b_orders"
    for _ in range(2):
        inner.tool(lambda: "Done.", name="orders", ui="calling.html")
        assert tools(outer)["a_b_orders"]["_meta"]["ui"]["resourceUri"] == uri
        assert 'mcp.prefix = "a_b_"' in rpc(outer, "resources/read", uri=uri)["contents"][0]["text"]
        inner.remove_tool("orders")
        assert "not found" in rpc(outer, "resources/read", uri=uri)["message"]


def test_a_tool_whose_name_is_taken_leaves_no_page():
    mcp = server_with()
    with pytest.raises(ConfigurationError, match="'orders' is taken"):
        mcp.tool(lambda: "Other.", name="orders", ui=PLAIN)
    assert "not found" in rpc(mcp, "resources/read", uri="ui://shop/orders")["message"]


def test_an_exposed_view_can_have_a_page():
    app, mcp = Flask(__name__), Server("site")

    @app.get("/orders")
    def orders():
        return {"orders": [1]}

    mcp_asgi_flask.expose(app, mcp, orders, ui=PLAIN)
    mcp_asgi_flask.mount(app, mcp, auth=None)
    with on_threads(app) as site, client(site) as wire:
        assert listed(wire, "tools")["orders"]["_meta"]["ui"] == {"resourceUri": "ui://site/orders"}
        assert page(wire, "orders")["text"] == PLAIN.read_text("utf-8")


def test_starlette_without_templates_says_how_to_give_them(caplog):
    mcp_asgi_starlette.mount(app := Starlette(), server_with(ui="orders.html"), auth=None)
    with on_a_loop(app) as site, client(site) as wire, pytest.raises(RpcError):
        wire.request("resources/read", uri="ui://shop/orders")
    assert "set app.state.templates" in caplog.text


def test_a_server_without_apps_neither_declares_nor_loads_them():
    with on_threads(wsgi_app(server_with(), auth=None)) as site, client(site) as wire:
        assert "extensions" not in wire.request("server/discover")["capabilities"]
    code = "import sys, mcp_asgi; print({'mcp_asgi.extensions.apps', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
