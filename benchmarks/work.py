"""The requests that are measured, each with the answer that it must get."""

import base64
import random
import reprlib
from dataclasses import dataclass, field

from benchmarks.apps import offer, shapes

MODERN, SESSION, SSE = "2026-07-28", "2025-11-25", "2024-11-05"


class WrongAnswer(Exception):
    pass


@dataclass(frozen=True)
class Work:
    method: str
    params: dict
    expect: dict  # The result must hold at least this.
    era: str = MODERN
    progress: int = 0
    questions: int = 0
    headers: dict = field(default_factory=dict)

    def check(self, result, progress=(), questions=0):
        if result.get("isError") or not holds(result, self.expect):
            raise WrongAnswer(f"Expected {brief(self.expect)}, and got {brief(result)}")
        if list(progress) != list(range(1, self.progress + 1)):
            raise WrongAnswer(f"Expected {self.progress} progress events, and got {progress}")
        if questions != self.questions:
            raise WrongAnswer(f"Expected {self.questions} questions, and got {questions}")


def holds(actual, expected):
    if actual == expected:
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(holds(actual.get(key), value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(actual) == len(expected) and all(map(holds, actual, expected, strict=False))
    return False


def brief(value):
    shortener = reprlib.Repr()
    shortener.maxstring, shortener.maxdict = 200, 8
    return shortener.repr(value)


def call(name, arguments, returns, **options):
    expect = {"structuredContent": returns if isinstance(returns, dict) else {"result": returns}}
    return Work("tools/call", {"name": name, "arguments": arguments}, expect, **options)


def add(name="add_async", **options):
    return call(name, {"a": 2, "b": 3}, 5, **options)


def rows(count, shape="dataclasses", script="ascii"):
    return call(shape, {"count": count, "script": script}, shapes.plain(count, script))


def upload(size):
    encoded = base64.b64encode(random.Random(0).randbytes(size)).decode()
    return call("upload", {"file": {"name": "a.bin", "base64": encoded}}, size)


def progress(steps, **options):
    return call("progress", {"steps": steps}, steps, progress=steps, **options)


def question(**options):
    return call("confirm", {}, True, questions=1, **options)


def echo(size):
    text = ("Some plain text. " * (size // 17 + 1))[:size]
    params = {"name": "echo", "arguments": {"text": text}}
    return Work("tools/call", params, {"content": [{"text": text}]})


def list_tools(count, roles=("staff", "admin"), **options):
    schema = {"properties": {"a": {"type": "integer"}}, "required": ["a", "b"]}
    names = [name for name, _, role in offer.tools(count) if role in roles]
    tools = [{"name": name, "inputSchema": schema} for name in names]
    return Work("tools/list", {}, {"tools": tools}, **options)


def list_resources(count):
    uris = [{"uri": uri} for uri, _, _ in offer.resources(count) if "{" not in uri]
    return Work("resources/list", {}, {"resources": uris})


def read_resource(count):
    return _read(f"bench://pages/{count - 1:04}", "A page.")


def read_template(count):
    """The last one, which is the worst case for a search in order."""
    return _read(f"bench://shelves/{count - 1:04}/7", "Item 7.")


def _read(uri, text):
    return Work("resources/read", {"uri": uri}, {"contents": [{"uri": uri, "text": text}]})


PROMPT = Work(
    "prompts/get",
    {"name": "greet", "arguments": {"name": "world"}},
    {"messages": [{"role": "user", "content": {"text": "Hello, world."}}]},
)
ANNOUNCE = call("announce", {}, True)
LOGIN = {"Authorization": f"Bearer {offer.TOKEN}"}
