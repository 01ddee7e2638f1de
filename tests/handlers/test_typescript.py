"""What we publish and send, as the official TypeScript clients judge it.

For a longer search: SCHEMA_SEEDS=50 pytest tests/handlers/test_typescript.py
"""

import json
import os
import subprocess
import threading
from random import Random

import pytest
from werkzeug.serving import make_server

from mcp_asgi import Server, wsgi_app
from tests.handlers.examples import LEAVES, example
from tests.harness import processes


def problems(mcp, calls):
    command = [processes.node(), processes.ROOT / "tests/node/schema_client.mjs"]
    http = make_server("127.0.0.1", 0, wsgi_app(mcp, auth=None), threaded=True)
    threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
    try:
        command.append(f"http://127.0.0.1:{http.port}/mcp")
        output = subprocess.check_output(command, input=json.dumps(calls), text=True, timeout=100)
    finally:
        http.shutdown()
        http.server_close()
    report = json.loads(output)
    assert report["passed"] + len(report["problems"]) == 2 * len(calls)
    return report["problems"]


def tool_for(case):
    def tool(value):
        return case.returned

    tool.__annotations__ = {"value": case.type, "return": case.type}
    return tool


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHEMA_SEEDS", 1))))
def test_pydantics_types(seed):
    random, mcp = Random(seed), Server("types")
    cases = [*(LEAVES if seed == 0 else ()), *(example(random) for _ in range(60))]
    named = {f"tool{index}": case for index, case in enumerate(cases)}
    for name, case in named.items():
        mcp.tool(tool_for(case), name=name)
    found = problems(mcp, {name: {"value": case.sent} for name, case in named.items()})
    assert not found, "\n".join(f"{each} {named[each['name']]}" for each in found)


DRAFT = "http://json-schema.org/draft-0{}/schema#"
# Each is valid, with a value that fits it.
BY_HAND = [
    ({"properties": {"a": True, "b": False}}, {"a": 1}),
    ({"properties": {"a": {"type": "string", "pattern": r"^(?P<a>\-)\Z"}}}, {"a": "-"}),
    ({"patternProperties": {r"\_": {}}, "additionalProperties": False}, {"_": 1}),
    ({"properties": {"a": {"enum": []}, "b": {"nullable": True}}}, {"b": None}),
    ({"properties": {"a": {"id": "a", "$async": True, "formatMinimum": "1"}}}, {"a": 1}),
    ({"properties": {"a": {"prefixItems": [{"type": "integer"}], "items": False}}}, {"a": [1]}),
    ({"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#/properties/a"}}}, {"b": {"a": {}}}),
    ({"$id": "urn:same", "properties": {"a": {"type": "string"}}}, {"a": "a"}),
    ({"$id": "urn:same", "properties": {"a": {"type": "integer"}}}, {"a": 1}),
    ({"$schema": DRAFT.format(7), "properties": {"a": {"items": [{}, True]}}}, {"a": [1]}),
    (
        {"$schema": DRAFT.format(4), "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}},
        {"a": 1},
    ),
]


def test_schemas_that_are_written_by_hand():
    mcp, calls = Server("by hand"), {}
    for index, (schema, value) in enumerate(BY_HAND):
        schema = {"type": "object"} | schema
        mcp.tool(lambda **given: given, name=f"out{index}", output_schema=schema)
        calls[f"out{index}"] = value
        if index < 3:  # The clients compile no input schema, but must be able to list it.
            mcp.tool(lambda **given: given, name=f"in{index}", input_schema=schema)
            calls[f"in{index}"] = value
    listed = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}
    mcp.tool(lambda: [1, [2]], name="wrapped", output_schema=listed)
    assert problems(mcp, calls | {"wrapped": {}}) == []
