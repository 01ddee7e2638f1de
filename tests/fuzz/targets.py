"""Declare a target, and run it on one input."""

import json
import logging
import sys
from collections.abc import Callable
from typing import NamedTuple

# Looking a name up, connecting, and starting a program.
_OUTSIDE = ("socket.connect", "socket.get", "socket.send", "subprocess.", "os.exec", "os.system")
_problems = []


class Skip(Exception):
    """The input does not have the shape that the target needs."""


class Target(NamedTuple):
    name: str
    function: Callable[[bytes], None]
    examples: list[bytes]

    def run(self, data):
        _problems.clear()
        self.function(data)
        assert not _problems, _problems[0]


def target(*examples):
    """An example is bytes, text, or a value to write as JSON."""

    def declare(function):
        area = function.__module__.rpartition(".")[2]
        return Target(f"{area}.{function.__name__}", function, [*map(as_bytes, examples)])

    return declare


def as_bytes(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def need(condition):
    if not condition:
        raise Skip


def as_json(data, kind=dict):
    try:
        value = json.loads(data)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError, RecursionError:
        raise Skip from None
    need(isinstance(value, kind))
    return value


def as_header(data):
    """A web server passes no control characters on."""
    return "".join(each for each in data.decode("latin-1") if each >= " " and each != "\x7f")


class _Unexpected(logging.Handler):
    def emit(self, record):
        _problems.append(self.format(record))


def _stay_inside(event, arguments):
    if event.startswith(_OUTSIDE) and event != "socket.gethostname":
        _problems.append(f"{event}{arguments}")  # The product may catch what is raised here.
        raise RuntimeError("A fuzzed input must not reach outside this process.")


def watch():
    """Count a logged error as a fault, and refuse any use of the network or of other programs."""
    logging.getLogger().addHandler(_Unexpected(logging.ERROR))
    sys.addaudithook(_stay_inside)
