import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.harness.processes import ROOT, node
from tests.harness.wire import MODERN
from tests.stdio.peers import APP, COMMAND, OLDER

SERVER = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "stdio", APP], cwd=ROOT)


async def agree(context, params):
    return ElicitResult(action="accept", content={"yes": True})


@pytest.mark.parametrize(("mode", "version"), [("auto", MODERN), ("legacy", OLDER)])
def test_python(mode, version):
    seen, spinning = [], asyncio.Event()

    async def progress(done, total, message):
        seen.append(done)
        spinning.set()

    async def main():
        async with Client(SERVER, mode=mode, elicitation_callback=agree) as client:
            assert client.protocol_version == version
            assert "add" in [tool.name for tool in (await client.list_tools()).tools]
            sums = await asyncio.gather(
                *(client.call_tool("add", {"a": a, "b": 1}) for a in (1, 2))
            )
            assert [each.structured_content["result"] for each in sums] == [2, 3]
            assert (await client.call_tool("delete")).content[0].text == "deleted"
            assert (await client.read_resource("notes://a")).contents[0].text == "note a"

            spin = asyncio.create_task(client.call_tool("spin", progress_callback=progress))
            await spinning.wait()
            spin.cancel()
            async with asyncio.timeout(20):
                while "spin" not in (await client.call_tool("stops")).content[0].text:
                    await asyncio.sleep(0.02)
            assert seen[0] == 0

            if version == MODERN:
                async with client.listen(resource_subscriptions=["notes://a"]) as subscription:
                    await client.call_tool("touch", {"uri": "notes://a"})
                    assert (await anext(aiter(subscription))).uri == "notes://a"

    asyncio.run(main())


@pytest.mark.parametrize(("kind", "version"), [("auto", MODERN), ("legacy", OLDER), ("v1", None)])
def test_typescript(kind, version):
    command = [node(), Path(__file__).with_name("client.mjs"), kind, *COMMAND, "stdio", APP]
    assert json.loads(subprocess.check_output(command, cwd=ROOT, timeout=60)) == {
        "version": version,
        "listed": True,
        "sums": ["2", "3", "4"],
        "answer": "deleted",
        "note": "note a",
        "cancelled": True,
    }
