"""What a handler knows of its request, and can say back while it runs."""

import copy
import time
from collections.abc import Mapping, Sequence
from typing import Any, cast, overload

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from mcp_asgi.handlers import output
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.handlers.questions import Ask, AskModel, AskRoots, Question, Root, Sample
from mcp_asgi.handlers.token import Token
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Message
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import LOG_LEVELS
from mcp_asgi.runtime.job import Stopped

PROGRESS_BURST, PROGRESS_PER_SECOND = 1000, 100
_ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")


class Context[User = Any]:
    """Annotate a handler's parameter with this type to get one. `Context[User]` types its `user`.

    Its methods are plain, and the same in `def` and `async def` handlers. Once the call is
    cancelled or has timed out, `progress` and `log` end the handler.
    """

    __slots__ = ("_call", "_reports")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._reports = 0

    @property
    def request(self) -> Any:
        """The host's own request object."""
        return self._call.caller.request

    @property
    def user(self) -> User:
        """The user, as the host's authentication found them."""
        return cast("User", self._call.caller.user)

    @property
    def path_params(self) -> Mapping[str, Any]:
        """The parameters of the endpoint's own URL, such as a tenant."""
        return self._call.caller.path_params

    @property
    def scopes(self) -> frozenset[str]:
        """The scopes of the request's OAuth token."""
        return self._call.caller.scopes

    @property
    def token(self) -> Token | None:
        """What the request's access token says, such as its client's id and name."""
        return self._call.caller.token

    @property
    def principal(self) -> Principal:
        """Who calls and where, as data that can be stored."""
        return Principal.of(self._call.caller)

    @property
    def cancelled(self) -> bool:
        """Whether the client has given up, or the call's time has run out."""
        self._call.saw_cancellation = self._call.job.cancelled
        return self._call.job.cancelled

    @property
    def method(self) -> str:
        """The request's method, such as "tools/call"."""
        return self._call.method

    @property
    def name(self) -> str | None:
        """The name of the tool or prompt, or the URI of the resource."""
        params = self._call.params
        return params.uri if self._call.method.startswith("resources/") else params.name

    @property
    def arguments(self) -> Any:
        """The arguments as the client sent them, before validation."""
        return self._call.arguments

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        call = self._call
        if not call.meta_shared:  # A question stores the request, which must stay as it was sent.
            call.params, call.meta_shared = replace(call.params, meta=dict(call.meta)), True
        return call.params.meta  # type: ignore[return-value]

    @property
    def params(self) -> Json:
        """All of the request's parameters as the client sent them, those of extensions too."""
        return msgspec.json.decode(jsonrpc.raw_params(self._call.source), type=Json)

    @property
    def extensions(self) -> Json:
        """The extensions that the client supports: its settings for each, by id."""
        declared = self._call.capabilities.get("extensions")
        return copy.deepcopy(declared) if isinstance(declared, dict) else {}

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. Reports that do not advance are dropped."""
        call = self._alive()
        token = call.meta.get("progressToken")
        if not jsonrpc.is_id(token) or not call.last_progress < done < float("inf"):
            return
        allowed = PROGRESS_BURST + PROGRESS_PER_SECOND * (time.monotonic() - call.started)
        if self._reports >= allowed and done != total:
            return
        call.last_progress, self._reports = float(done), self._reports + 1
        params: Json = {"progressToken": token, "progress": _number(done)}
        if total is not None:
            params["total"] = _number(total)
        if message is not None:
            params["message"] = jsonrpc.printable(str(message))
        self._emit("notifications/progress", params, is_progress=True)

    def log(self, data: Any, level: str = "info", logger: str | None = None) -> None:
        """Send text or JSON data to the client's log, if it asked for this level."""
        if level not in LOG_LEVELS:
            raise ValueError(f"level= must be one of {', '.join(LOG_LEVELS)}, not {level!r}.")
        wanted = self._alive().log_level
        if wanted is not None and LOG_LEVELS.index(level) >= LOG_LEVELS.index(wanted):
            data = jsonrpc.printable(data) if isinstance(data, str) else data
            params = {"level": level, "data": Raw(output.untyped().dump(data))}
            self._emit("notifications/message", params | ({"logger": logger} if logger else {}))

    # The official SDK and FastMCP have these five, so code that is written for them keeps working.

    async def report_progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        self.progress(progress, total, message)

    async def debug(self, message: Any, logger_name: str | None = None) -> None:
        self.log(message, "debug", logger_name)

    async def info(self, message: Any, logger_name: str | None = None) -> None:
        self.log(message, "info", logger_name)

    async def warning(self, message: Any, logger_name: str | None = None) -> None:
        self.log(message, "warning", logger_name)

    async def error(self, message: Any, logger_name: str | None = None) -> None:
        self.log(message, "error", logger_name)

    @overload
    def elicit[T](self, message: str, form: type[T], **options: Any) -> T: ...
    @overload
    def elicit(self, message: str, form: Any = None, **options: Any) -> Any: ...
    def elicit(self, message: str, form: Any = None, **options: Any) -> Any:
        """Ask the user to fill in a form, or to visit `url=`. Raise `Declined` if they won't.

        The handler ends here and runs again from the top once the answer is known. So a tool
        must be `read_only`, `idempotent` or have `rerun=True`.
        """
        return self.ask(Ask(message, form, **options))[0]

    def sample(self, prompt: str | Sequence[Message | Json], **options: Any) -> Sample:
        """Ask the client's model. The handler runs again, as with `elicit`."""
        return self.ask(AskModel(prompt, **options))[0]  # type: ignore[no-any-return]

    def roots(self, *, key: str | None = None) -> list[Root]:
        """Ask for the client's folders. The handler runs again, as with `elicit`."""
        return self.ask(AskRoots(key=key))[0]  # type: ignore[no-any-return]

    def ask(self, *questions: Question) -> list[Any]:
        """Ask several questions in one round, and return their answers in order."""
        if self.method not in _ASKING_METHODS:
            raise RuntimeError("Only tools, prompts and resources can ask questions.")
        if not self._call.may_rerun:
            raise ConfigurationError(
                f"The tool {self.name!r} asks a question in its body, which makes it run again "
                "from the top. Either ask on a parameter, so that the body runs once:\n"
                '    sure: Annotated[Confirm, Ask("Go ahead?")]\n'
                "or, if all that comes before the question may be repeated, register it with:\n"
                "    @mcp.tool(rerun=True)"
            )
        return self._alive().get_question_state().ask(questions)

    def can_ask(self, question: Question) -> bool:
        """Whether this client supports such a question."""
        return question.missing(self._call.capabilities) is None

    def _alive(self) -> Call:
        if self._call.job.cancelled:
            raise Stopped
        return self._call

    def _emit(self, method: str, params: Json, is_progress: bool = False) -> None:
        call = self._call
        if (emit := call.emit) is not None:
            emit(jsonrpc.notification(method, params), is_progress)
            call.job.flush()
            self._alive()


def _number(value: float) -> float:
    return value if type(value) is int else float(value)
