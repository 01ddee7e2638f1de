import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness.processes import serve
from tests.stdio.peers import ERAS, Peer


@pytest.fixture(scope="module")
def app():
    with serve("uvicorn", "examples.websocket.app:app", env={"MCP_TOKEN": "open"}) as app:
        yield app
        assert "Traceback" not in app.log


class Frames(Peer):
    def __init__(self, era, socket):
        super().__init__(era)
        self.write, self.inbox.get = socket.send, socket.recv

    def __exit__(self, *_):
        pass


def opened(app, token):
    headers = {"Authorization": f"Bearer {token}"}
    return connect(f"ws://127.0.0.1:{app.port}/mcp", additional_headers=headers, proxy=None)


@pytest.mark.parametrize("era", ERAS)
def test_a_call_with_progress(app, era):
    with opened(app, "open") as socket, Frames(era, socket) as peer:
        assert peer.value("countdown", start=3) == "Lift-off, operator"
        assert [each["params"]["message"] for each in peer.heard] == ["3", "2", "1"]


def test_a_wrong_token_is_refused(app):
    with pytest.raises(InvalidStatus, match="403"), opened(app, "wrong"):
        pass
