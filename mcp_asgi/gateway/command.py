"""An upstream that runs as our child process, and speaks stdio."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mcp.client.stdio import StdioServerParameters, stdio_client

from mcp_asgi.gateway.gevent_stdio import gevent_stdio_client
from mcp_asgi.gateway.target import ClientProfile, Era, Opener, Streams, Target
from mcp_asgi.runtime.threads import gevent_active

# This script runs the command, and kills its process group once our process has gone. The
# command's words are passed as arguments, so the shell never interprets them.
_WATCH_PARENT = """(
while kill -0 $PPID && kill -0 $$; do sleep 1 || exit; done
trap '' TERM; kill -TERM -$$; sleep 2; kill -KILL -$$
) </dev/null >/dev/null 2>&1 & exec "$@"
"""


class CommandTarget(Target):
    max_sessions = 16
    is_command = True

    def __init__(
        self,
        command: str | Path | Sequence[str | Path] | StdioServerParameters,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
    ) -> None:
        if not isinstance(command, StdioServerParameters):
            program, *args = _words(command)
            command = StdioServerParameters(command=program, args=args)
        if not all(isinstance(text, str) for pair in (env or {}).items() for text in pair):
            raise ValueError("env= takes strings for names and values")
        changes = {"env": {**(command.env or {}), **(env or {})}, "cwd": cwd or command.cwd}
        self._parameters = command.model_copy(update=changes)
        _check_for_os(self._parameters)
        self.log_name = command.command

    def attempts(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        if era == "auto":  # Some older servers exit if their first request is not `initialize`.
            return [(self._open, "auto"), (self._open, "legacy")]
        return [(self._open, era)]

    def _open(self, profile: ClientProfile, on_dead: Callable[[], None]) -> Streams:
        client = gevent_stdio_client if gevent_active() else stdio_client
        # A replaced sys.stderr may have no file descriptor to hand down.
        return client(_ending_with_parent(self._parameters), sys.__stderr__ or sys.stderr)


def _check_for_os(parameters: StdioServerParameters) -> None:
    """Name what the system would refuse. The messages leave out values, which may be secrets."""
    texts = {"its command": parameters.command, "its cwd": str(parameters.cwd or "")}
    texts |= {f"its argument {n}": word for n, word in enumerate(parameters.args, 1)}
    for name, value in (parameters.env or {}).items():
        if not name or "=" in name:
            raise ValueError('a name in its env is empty, or has "=" in it')
        texts[f"{name!r} in its env"] = name + value
    for place, text in texts.items():
        try:
            encoded = os.fsencode(text)
        except UnicodeEncodeError as error:
            problem = f"has a character that this locale's encoding, {error.encoding}, lacks"
            raise ValueError(f"{place} {problem}. Set PYTHONUTF8=1") from None
        if b"\0" in encoded:
            raise ValueError(f"{place} has a NUL character, which no command can be given")


def _ending_with_parent(parameters: StdioServerParameters) -> StdioServerParameters:
    """Make a command end with this process, even if a signal gives that no time to clean up."""
    env, program = parameters.env or {}, parameters.command
    if not os.path.exists("/bin/sh") or not all(map(str.isidentifier, env)):
        return parameters  # A shell would drop a variable with any other name.
    path = os.path.join(parameters.cwd or "", program) if os.sep in program else program
    if shutil.which(path, path=env.get("PATH")) is None:
        return parameters  # So that it fails with the real reason.
    args = ["-c", _WATCH_PARENT, "sh", program, *parameters.args]
    return parameters.model_copy(update={"command": "/bin/sh", "args": args})


def split(line: str) -> list[str]:
    """Split as a shell would. None is run, so nothing is expanded."""
    return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)


def _words(command: str | Path | Sequence[str | Path]) -> list[str]:
    if isinstance(command, Path) or (isinstance(command, str) and os.path.isfile(command)):
        return [str(command)]
    if isinstance(command, str):
        if re.match(r"[\w.-]+:\d+(/|$)", command):
            raise ValueError("a URL starts with http:// or https://")
        command = split(command)
    if not command or not all(isinstance(word, str | Path) for word in command):
        raise ValueError("a command is a string, or a list of strings, and not empty")
    return list(map(str, command))
