"""Files as arguments and as results."""

import base64

import pytest

from mcp_asgi import File, Server, Upload
from mcp_asgi.testing import Client

DATA = bytes(range(256))


@pytest.fixture
def client():
    mcp = Server("files")

    @mcp.tool
    def echo(file: Upload) -> File:
        return File(file.name, file.read(), file.content_type)

    @mcp.tool
    def report() -> File:
        return File("März 2026.csv", "a,b\n")

    return Client(mcp)


def echoed(client, **file):
    return client.call("echo", file=file).content[0]["resource"]


@pytest.mark.parametrize(
    "text",
    [
        base64.b64encode(DATA).decode(),
        base64.encodebytes(DATA).decode(),
        base64.urlsafe_b64encode(DATA).decode().rstrip("="),
    ],
    ids=["plain", "lines", "url-safe"],
)
def test_a_file_goes_there_and_back(client, text):
    assert echoed(client, name="a.png", base64=text) == {
        "uri": "file:///a.png",
        "mimeType": "image/png",
        "blob": base64.b64encode(DATA).decode(),
    }


def test_text_needs_no_encoding(client):
    sent = echoed(client, name="note", text="é", content_type="text/x-note")
    assert (base64.b64decode(sent["blob"]).decode(), sent["mimeType"]) == ("é", "text/x-note")
    assert client.call("report").content[0]["resource"] == {
        "uri": "file:///M%C3%A4rz%202026.csv",
        "mimeType": "text/csv",
        "text": "a,b\n",
    }


@pytest.mark.parametrize(
    ("name", "kept"),
    [("../../etc/passwd", "passwd"), ("C:\\x\\a.txt", "a.txt"), ("..", "file"), ("a\r\n\0b", "ab")],
)
def test_a_name_is_never_a_path(client, name, kept):
    assert echoed(client, name=name, text="")["uri"] == f"file:///{kept}"


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({"name": "a"}, 'either "base64" or "text"'),
        ({"name": "a", "text": "", "base64": ""}, 'either "base64" or "text"'),
        ({"name": "a", "base64": "not base64!"}, "not base64"),
        ({"name": "a", "text": "", "content_type": "a\r\nX: b"}, "media type"),
        ({"name": "a", "path": "/etc/passwd"}, "path"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(client, file, cause):
    result = client.call("echo", file=file)
    assert result.is_error
    assert cause in result.text
