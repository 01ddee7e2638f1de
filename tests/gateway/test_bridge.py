"""The bridge and the example gateway, as the official client starts them."""

import asyncio
import sys
from datetime import date

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.gateway.support import COMMAND
from tests.harness.matrix import extra
from tests.harness.processes import ROOT


async def agree(context, params):
    return ElicitResult(action="accept", content={"sure": True, "name": "Ann"})


def run(use, mode, *arguments, env=None):
    async def main():
        program, *args = *COMMAND, *arguments
        parameters = StdioServerParameters(command=program, args=args, cwd=ROOT, env=env)
        async with Client(parameters, mode=mode, elicitation_callback=agree) as client:

            async def call(name, /, **arguments):
                return (await client.call_tool(name, arguments)).content[0].text

            await use(client, call)

    asyncio.run(main())


@pytest.mark.parametrize(("mode", "path"), [("auto", "/events"), extra("legacy", "/mcp")])
def test_a_url_keeps_its_names_and_instructions(sdk_url, mode, path):
    async def use(client, call):
        assert client.instructions == "Add things."
        assert await call("header", name="x-key") == "a: b"
        assert await call("greet") == "Hello, Ann"

    run(use, mode, "bridge", sdk_url + path, "--header", "X-Key: a: b")


@pytest.mark.parametrize(
    "command",
    ["stdio examples.gateway.local:mcp", "bridge --config examples/gateway/mcp.jsonc"],
)
def test_the_example(sdk_url, command):
    async def use(client, call):
        assert await call("remote_header", name="authorization") == "Bearer t"
        assert await call("notes_add", text="Buy tea") == "1"
        assert (await client.read_resource("notes://all")).contents[0].text == "Buy tea"
        assert await call("notes_clear") == "Dropped."
        if command.startswith("stdio"):
            assert date.fromisoformat(await call("today"))

    env = {"PYTHON": sys.executable, "REMOTE_URL": sdk_url + "/mcp", "REMOTE_TOKEN": "t"}
    run(use, "auto" if command.startswith("stdio") else "legacy", *command.split(), env=env)
