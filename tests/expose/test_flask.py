import pytest

from tests.expose.test_every_host import failure, tools


@pytest.fixture
def view_host():
    return "flask"


def test_a_view_has_its_own_g_and_teardown(visit):
    wire = visit()
    wire.value("recall")
    failure(wire, "boom")
    seen = wire.value("teardowns")
    assert seen.index(["/recall", "NoneType"]) < len(seen) - 1
    assert ["/boom", "RuntimeError"] in seen[-3:]
    assert ["/mcp", "NoneType"] in seen[-3:]


def test_changes_to_a_token_user_are_saved(visit):
    assert visit(token="ada").value("motto_put", text="Onward") == "Done."
    assert visit("ada").value("motto_get", text="-") == "Onward"
    # It reads `g.user`, which a hook has set from the session.
    assert visit(token="ada").value("motto_get", text="-") == "Onward"


def test_converters(visit):
    wire = visit()
    assert tools(wire)["scale"]["inputSchema"]["properties"] == {
        "unit": {"type": "string", "enum": ["kg", "lb"]},
        "amount": {"type": "number"},
    }
    assert wire.value("scale", unit="kg", amount=2) == ["kg", 2.0]
    assert "no URL" in failure(wire, "scale", unit="oz", amount=2)


def test_wsgi_middleware_guards_the_view(visit):
    assert failure(visit(), "walled") == "Walled off."


@pytest.mark.parametrize("prefix", ["/inner", "/pre/inner"])
def test_a_prefix_that_middleware_strips(visit, prefix):
    wire = visit(path=f"{prefix}/token/mcp")
    wire.http.headers.update({"Host": "prefixed", "Authorization": "Bearer ada"})
    assert wire.value("whoami")["path"] == f"{prefix}/whoami"
