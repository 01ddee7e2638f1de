"""Read a handler's signature once: which parameters the client gives, and which we do."""

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Annotated, Any

from pydantic import Field
from pydantic.fields import FieldInfo
lazy import docstring_parser

from mcp_asgi.handlers import aliases, foreign, porting
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.handler import Handler
from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.handlers.questions import Question
from mcp_asgi.protocol.jsonrpc import Json

_SECTION = re.compile(r"^\s*(:param |@param |(Args|Arguments|Parameters|Params):?$)", re.MULTILINE)
_EMPTY = Parameter.empty


class Signature(Handler):
    """Raises ValueError, with the fix, for a function that cannot be a handler."""

    def __init__(self, function: Callable[..., Any], namespace: Mapping[str, Any]) -> None:
        inner = innermost(function)
        if any(test(inner) for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction)):
            raise ValueError("it is a generator. Return a value, and report with ctx.progress()")
        self.function = function
        self.name: str = getattr(inner, "__qualname__", type(function).__qualname__)
        self.is_decorated = inner is not function
        self.is_async = inspect.iscoroutinefunction(function)
        self.description, self._descriptions = _read_docstring(inspect.getdoc(inner) or "")
        self._globals, self._locals = getattr(inner, "__globals__", {}), namespace

        self.fields: Json = {}  # What the client gives, with annotations for pydantic.
        self.requests: list[str] = []
        self.contexts: list[str] = []
        self.dependencies: list[Parameter] = []
        self.takes_extra = False
        self._asked: list[tuple[Parameter, Question]] = []
        signature, self.fixed = _open_signature(function)
        self.names = list(signature.parameters)
        for parameter in signature.parameters.values():
            self._classify(parameter)
        self.questions = {
            each.name: question.declared(each, list(self.fields), self._given())
            for each, question in self._asked
        }
        self.injects = bool(self.requests or self.contexts or self.dependencies or self.questions)
        self.returns = self._resolve(signature.return_annotation)
        self.returns_tuple = tuple in (self.returns, typing.get_origin(self.returns))
        # Django's decorators take the request as the first positional argument.
        self.request_first = self.names[:1] == self.requests[:1] != [] and (
            signature.parameters[self.names[0]].kind is not Parameter.KEYWORD_ONLY
        )
        self._check_wrapper()
        porting.check_body(inner, self.contexts)

    def _given(self) -> list[str]:
        """The parameters whose values are known before any question is asked."""
        dependencies = [parameter.name for parameter in self.dependencies]
        return [*self.fields, *self.requests, *self.contexts, *dependencies]

    def check_guards(self, has_guards: bool) -> None:
        """Refuse a question whose text a permission decorator would be too late to protect."""
        has_lookup = any(question.lookup for question in self.questions.values())
        if has_lookup and hasattr(self.function, "__wrapped__") and not has_guards:
            raise ValueError(
                "the function in its Ask() runs before its decorators. If one of those checks "
                "permissions, pass it in guards=[...]. If none does, pass guards=[]"
            )

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _EMPTY:
            return Any
        try:
            return aliases.evaluated(annotation, self._globals, self._locals)
        except NameError as error:
            raise ValueError(
                f"one of its annotations cannot be resolved ({error}). Define the name above the "
                "function, or import it at run time and not only under TYPE_CHECKING"
            ) from None

    def _classify(self, parameter: Parameter) -> None:
        name = parameter.name
        if parameter.kind is Parameter.VAR_KEYWORD:
            self.takes_extra = True
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            raise ValueError(
                f"arguments have names, so *{name} can't be filled. Use a list, "
                "or, if this is a decorator's wrapper, functools.wraps"
            )
        elif name == "self" and self.names[0] == name:
            raise ValueError("it is a method. Register it on an instance: mcp.tool(it.method)")
        elif name == "request" and self._is_untyped(parameter.annotation):
            self.requests.append(name)
        else:
            self._classify_typed(parameter.replace(annotation=self._resolve(parameter.annotation)))
        if parameter.kind is Parameter.POSITIONAL_ONLY and self.requests[:1] != [name]:
            raise ValueError(f"arguments have names, so {name!r} can't be positional-only")

    def _is_untyped(self, annotation: Any) -> bool:
        try:
            return self._resolve(annotation) is Any
        except ValueError:
            return str(getattr(annotation, "__forward_arg__", annotation)).endswith("Request")

    def _classify_typed(self, parameter: Parameter) -> None:
        name, annotation = parameter.name, parameter.annotation
        is_annotated = typing.get_origin(annotation) is Annotated
        kind, *notes = typing.get_args(annotation) if is_annotated else (annotation,)
        members = typing.get_args(kind) if is_union(kind) else (kind,)
        marks = [*notes, parameter.default]
        porting.check_parameter(name, members, marks)
        if any(foreign.is_instance(mark, foreign.DEPENDENCY_MARKER) for mark in marks) or (
            foreign.is_subclass(kind, foreign.DEPENDENCY_TYPE)
        ):
            self.dependencies.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
        elif any(map(is_context, members)) or (name == "ctx" and kind is Any):
            self.contexts.append(name)
        elif any(foreign.is_subclass(member, foreign.REQUEST) for member in members):
            self.requests.append(name)
        elif question := next((mark for mark in marks if isinstance(mark, Question)), None):
            default = _EMPTY if parameter.default is question else parameter.default
            self._asked.append((parameter.replace(annotation=kind, default=default), question))
        elif _has_inner_marker(kind):
            raise ValueError(
                f"the client would choose {name!r}, because its Depends() or its question is "
                "inside another type. Put Annotated outermost, as in Annotated[User | None, ...]"
            )
        else:
            self.fields[name] = self._field(parameter, notes)

    def _field(self, parameter: Parameter, notes: list[Any]) -> Any:
        annotation, default = parameter.annotation, parameter.default
        texts = [note for note in notes if isinstance(note, str)]
        description = texts[0] if texts else self._descriptions.get(parameter.name)
        if description and not any(getattr(note, "description", None) for note in notes):
            annotation = Annotated[annotation, Field(description=description)]
        if default is _EMPTY:
            return annotation
        return Annotated[annotation, default if isinstance(default, FieldInfo) else Field(default)]

    def _check_wrapper(self) -> None:
        if inspect.isfunction(self.function) and not self.request_first:
            outer = signature_of(self.function, follow_wrapped=False).parameters
            if "request" in outer and "request" not in self.requests:
                raise ValueError("its decorator needs the request. Make `request` come first")


def _open_signature(function: Callable[..., Any]) -> tuple[inspect.Signature, set[str]]:
    """Return the parameters that are left to fill, and the names that a `partial` has fixed.

    To `inspect`, a bound keyword is only a default, and `update_wrapper` hides the partial.
    """
    bound = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if not isinstance(bound, partial):
        return signature_of(function), set()
    inner, fixed = _open_signature(bound.func)

    def stand_in() -> None: ...

    stand_in.__signature__ = inner  # type: ignore[attr-defined]
    keywords = {name: None for name in bound.keywords if name not in fixed}
    outer = signature_of(partial(stand_in, *bound.args, **keywords))
    left = {name: each for name, each in outer.parameters.items() if name not in keywords}
    fixed |= {*inner.parameters, *keywords} - left.keys()
    return outer.replace(parameters=list(left.values())), fixed


def _has_inner_marker(annotation: Any) -> bool:
    return any(
        isinstance(each, Question)
        or foreign.is_instance(each, foreign.DEPENDENCY_MARKER)
        or _has_inner_marker(each)
        for each in typing.get_args(annotation)
    )


def innermost(function: Callable[..., Any]) -> Any:
    inner = inspect.unwrap(function)
    return innermost(inner.func) if isinstance(inner, partial) else inner


def is_context(annotation: Any) -> bool:
    return Context in (annotation, typing.get_origin(annotation))


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def _read_docstring(text: str) -> tuple[str | None, dict[str, str]]:
    """Split a Google, NumPy or Sphinx docstring into its prose and its parameters."""
    if not _SECTION.search(text):
        return text or None, {}

    parsed = docstring_parser.parse(text)
    described = {
        each.arg_name: " ".join((each.description or "").split()) for each in parsed.params
    }
    return (parsed.description or "").strip() or None, described
