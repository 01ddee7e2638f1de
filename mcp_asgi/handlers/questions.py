"""What a handler can ask the client: a form, a visit to a URL, a model's reply, its roots."""

import copy
import operator
import string
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from inspect import Parameter
from types import NoneType
from typing import Any, Self
from urllib.parse import quote

import msgspec
from msgspec import Struct
from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

from mcp_asgi.handlers.forms import form_for
from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.content import EmbeddedResource, Message, block
from mcp_asgi.protocol.errors import Declined, ToolError
from mcp_asgi.protocol.jsonrpc import Json


class Confirm(BaseModel):
    """A form with one checkbox."""

    yes: bool = Field(title="Yes")

    def __bool__(self) -> bool:
        return self.yes


class Root(Struct, frozen=True):
    """A folder that the client has opened."""

    uri: str
    name: str | None = None


class Sample(Struct, frozen=True, rename="camel"):
    """A reply from the client's model."""

    content: Json | list[Json]
    model: str = ""
    role: str = "assistant"
    stop_reason: str | None = None

    @property
    def text(self) -> str:
        blocks = self.content if isinstance(self.content, list) else [self.content]
        return "".join(str(each.get("text", "")) for each in blocks)


class Lookup:
    """The function that writes a question's message."""

    def __init__(self, function: Callable[..., Any], given: Sequence[str], unasked: Any) -> None:
        self.function = function
        self.unasked = unasked  # What the handler gets if there is no need to ask.
        self.names: list[str] = []
        known = dict.fromkeys([*given, "request", "ctx"])
        for name, parameter in signature_of(function).parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                self.names += given
            elif name in known:
                self.names.append(name)
            elif parameter.default is Parameter.empty:
                names = ", ".join(known)
                raise ValueError(f"the function in its Ask() takes {name!r}. It may take: {names}")


class Question(ABC):
    """Pass one to `ctx.ask`, or put it in `Annotated` on the parameter that takes its answer."""

    method: str
    key: str | None = None
    upfront = False
    lookup: Lookup | None = None  # Set if a function writes its message.

    @abstractmethod
    def params(self, version: str) -> Json: ...

    @abstractmethod
    def missing(self, capabilities: Json) -> Json | None:
        """Return the capabilities that it needs, if the client lacks them."""

    @abstractmethod
    def read(self, answer: Json) -> Any: ...

    def declared(
        self, parameter: Parameter, arguments: Sequence[str], given: Sequence[str]
    ) -> Self:
        """Bind to a parameter. Raise ValueError if it cannot serve there.

        `arguments` are the names that the client gives, and `given` has those that we give too.
        """
        bound = copy.copy(self)
        bound.key = self.key or parameter.name
        return bound

    def filled(self, arguments: Json, message: str | None = None) -> Self:
        """Put a call's arguments into its text, or take the message that its function wrote."""
        return self


class Ask(Question):
    """Ask the user to fill in a form, or to visit `url`.

    `form` is a flat model, dataclass or TypedDict, a single type such as `bool`, or a JSON
    Schema. On a parameter it is the parameter's type, and `{name}` stands for an argument.

    There `message` may also be a function of any of the handler's other parameters and of
    `request`. It returns the message, or None if there is no need to ask.
    """

    method = "elicitation/create"

    def __init__(
        self,
        message: str | Callable[..., Any],
        form: Any = None,
        *,
        url: str | None = None,
        key: str | None = None,
        upfront: bool = False,
    ) -> None:
        self.message, self.url, self.key, self.upfront = message, url, key, upfront
        self.form = None if url else form_for(Confirm if form is None else form)

    def params(self, version: str) -> Json:
        if self.form is None:
            return {"mode": "url", "message": str(self.message), "url": self.url}
        fields = self.form.schema.get("properties", {}).values()
        if version < versions.POLLING and any(each.get("type") == "array" for each in fields):
            raise ToolError("This needs a client that supports forms with several choices.")
        return {"message": str(self.message), "requestedSchema": self.form.schema}

    def missing(self, capabilities: Json) -> Json | None:
        modes, mode = capabilities.get("elicitation"), "url" if self.url else "form"
        if isinstance(modes, dict) and (mode in modes or (mode == "form" and "url" not in modes)):
            return None
        return {"elicitation": {mode: {}} if self.url or modes else {}}

    def read(self, answer: Json) -> Any:
        action = answer.get("action")
        if action in ("decline", "cancel"):
            raise Declined(action)
        if action != "accept":
            raise ToolError("The client's answer has no valid action.")
        return None if self.form is None else self.form.read(answer.get("content") or {})

    def declared(
        self, parameter: Parameter, arguments: Sequence[str], given: Sequence[str]
    ) -> Self:
        bound, kind = super().declared(parameter, arguments, given), parameter.annotation
        _check_placeholders(self.url or "", arguments)
        if callable(self.message):
            bound.lookup = Lookup(self.message, given, _unasked(parameter))
            kind = _without_none(kind)
        else:
            _check_placeholders(str(self.message), arguments)
        bound.form = None if self.url else form_for(kind)
        return bound

    def filled(self, arguments: Json, message: str | None = None) -> Self:
        filled = copy.copy(self)
        filled.message = str(self.message).format_map(arguments) if message is None else message
        if self.url:
            escaped = {name: quote(str(value), safe="") for name, value in arguments.items()}
            filled.url = self.url.format_map(escaped)
        return filled


class AskModel(Question):
    """Ask the client's model. `options` are the protocol's, as in `temperature=0`."""

    method = "sampling/createMessage"

    def __init__(
        self,
        prompt: str | Sequence[Message | Json],
        *,
        max_tokens: int = 1000,
        key: str | None = None,
        **options: Any,
    ) -> None:
        self.prompt, self.key = prompt, key
        self.options = {to_camel(name): value for name, value in options.items()}
        self.options["maxTokens"] = max_tokens
        self._as_text = False

    def params(self, version: str) -> Json:
        turns = [Message("user", self.prompt)] if isinstance(self.prompt, str) else self.prompt
        messages = [
            _sampled(turn, version) if isinstance(turn, Message) else turn for turn in turns
        ]
        return {"messages": msgspec.to_builtins(messages), **self.options}

    def missing(self, capabilities: Json) -> Json | None:
        needed = ["tools"] if self.options.keys() & {"tools", "toolChoice"} else []
        needed += ["context"] * (self.options.get("includeContext", "none") != "none")
        offered = capabilities.get("sampling")
        if isinstance(offered, dict) and all(name in offered for name in needed):
            return None
        return {"sampling": {name: {} for name in needed}}

    def read(self, answer: Json) -> Any:
        sample = _converted(answer, Sample)
        return sample.text if self._as_text else sample

    def declared(
        self, parameter: Parameter, arguments: Sequence[str], given: Sequence[str]
    ) -> Self:
        if isinstance(self.prompt, str):
            _check_placeholders(self.prompt, arguments)
        bound = super().declared(parameter, arguments, given)
        bound._as_text = parameter.annotation is str
        return bound

    def filled(self, arguments: Json, message: str | None = None) -> Self:
        filled = copy.copy(self)
        if isinstance(self.prompt, str):
            filled.prompt = self.prompt.format_map(arguments)
        return filled


class AskRoots(Question):
    """Ask for the folders that the client has opened."""

    method = "roots/list"

    def __init__(self, *, key: str | None = None) -> None:
        self.key = key

    def params(self, version: str) -> Json:
        return {}

    def missing(self, capabilities: Json) -> Json | None:
        return None if isinstance(capabilities.get("roots"), dict) else {"roots": {}}

    def read(self, answer: Json) -> Any:
        return _converted(answer.get("roots"), list[Root])


def missing_capabilities(question: Json, capabilities: Json) -> Json | None:
    """Return the capabilities that a question needs, if the client lacks them."""
    params = question.get("params") or {}
    match question.get("method"):
        case Ask.method:
            return Ask("", url=params.get("url")).missing(capabilities)
        case AskModel.method:
            tools = {key: params[key] for key in ("tools", "toolChoice") if key in params}
            return AskModel("", **tools).missing(capabilities)
        case AskRoots.method:
            return AskRoots().missing(capabilities)
    return {"experimental": {}}


def for_sessions(request: Json, version: str, id: str) -> Json:
    """Return a question's parameters as a client from before 2026 expects them."""
    params: Json = request.get("params") or {}
    if params.get("mode") == "url" and version == versions.POLLING:
        return params | {"elicitationId": id}
    return params


def _sampled(turn: Message, version: str) -> Message:
    if turn.role not in ("user", "assistant"):
        raise ValueError(f'A role is "user" or "assistant", not {turn.role!r}. See system_prompt=.')
    content = block(turn.content, min(version, versions.BATCHING))  # A link becomes text.
    if isinstance(content, EmbeddedResource):
        if content.resource.text is None:
            raise ToolError("This client's model cannot be sent such content.")
        content = block(content.resource.text, version)
    return Message(turn.role, content)


def _converted(answer: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"The client's answer is malformed: {error}") from None


def _unasked(parameter: Parameter) -> Any:
    """With no need to ask, a parameter gets its default, or None, and a confirmation gets a yes."""
    kind = parameter.annotation
    if parameter.default is not Parameter.empty:
        return parameter.default
    if kind is NoneType or NoneType in typing.get_args(kind):
        return None
    if kind in (Confirm, bool):
        return Confirm(yes=True) if kind is Confirm else True
    raise ValueError(f"give {parameter.name!r} a default, for when there is no need to ask")


def _without_none(kind: Any) -> Any:
    members = [each for each in typing.get_args(kind) if each is not NoneType]
    return reduce(operator.or_, members) if NoneType in typing.get_args(kind) else kind


def _check_placeholders(text: str, arguments: Sequence[str]) -> None:
    for _, field, _, _ in string.Formatter().parse(text):
        if field is not None and field.replace("[", ".").partition(".")[0] not in arguments:
            raise ValueError(f"its question mentions {{{field}}}, which is not an argument")
