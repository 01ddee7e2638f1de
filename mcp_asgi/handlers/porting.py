"""Code that was written for the official SDK or FastMCP: convert it, or name our equivalent.

Their classes are known by name, because they move between modules from version to version.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from mcp_asgi.handlers.introspection import global_of
from mcp_asgi.protocol import content
from mcp_asgi.protocol.content import Contents, Message, ToolResult

_PACKAGES = ("mcp", "mcp_types", "fastmcp", "uncalled_for")  # The last has FastMCP's `Depends`.


def _advice(by_names: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in by_names.items() for name in names.split()}


OPTIONS = _advice(
    {
        "auth": "Pass guards= or scopes=",
        "tags version": "Put it in meta=",
        "enabled": "Register it under an `if`, or hide it with guards=",
        "exclude_args": "Fix those arguments with functools.partial",
        "structured_output": "The return type decides. For text alone, return a str",
        "run_in_thread": "A `def` runs on a thread, and an `async def` on the loop",
    }
)
SERVER_OPTIONS = _advice(
    {
        "lifespan": "Use your app's own start-up.",
        "auth token_verifier auth_server_provider": "Pass auth= to the mount.",
        "middleware": "Use @mcp.middleware.",
        "tools resources": "Register each with mcp.tool or mcp.resource.",
        "description": "Pass instructions=.",
        "list_page_size": "Pass page_size=.",
        "host port": "Pass it to your web server, or to `mcp-asgi serve`.",
        "debug log_level": "Configure the `mcp_asgi` logger.",
        "stateless_http json_response event_store mask_error_details dependencies": "Leave it out.",
    }
)
SERVER_METHODS = _advice(
    {
        "run run_async run_stdio_async": "Use serve_stdio(mcp), `mcp-asgi serve`, or a mount.",
        "http_app sse_app streamable_http_app": "Use asgi_app(mcp, auth=...), or a mount.",
        "add_tool": "Use mcp.tool(function).",
        "add_prompt": "Use mcp.prompt(function).",
        "add_resource add_template": "Use mcp.resource(uri)(function).",
        "add_middleware": "Use @mcp.middleware.",
        "mount import_server": "Use mcp.include(other, prefix).",
        "custom_route": "Add the route to your app.",
        "enable disable": "Use guards=, or mcp.remove_tool(name).",
        "call_tool list_tools read_resource get_prompt": "Use mcp_asgi.testing.Client(mcp).",
    }
)
_CONTEXT = _advice(
    {
        "session": "Use ctx.sample(), ctx.roots(), or a method such as mcp.notify_tools_changed()",
        "request_context lifespan_context": "Use ctx.request, or your app's own state",
        "headers get_http_request": "Use ctx.request",
        "elicit_url": "Use ctx.elicit(message, url=...)",
        "list_roots": "Use ctx.roots()",
        "read_resource get_prompt list_resources list_prompts": "Call the function itself",
        "get_state set_state delete_state session_id": "Keep state in your app, under ctx.user",
        "input_responses request_state": "Use ctx.elicit(), which keeps the state itself",
        "client_id": "Use ctx.principal",
        "client_capabilities": "Use ctx.can_ask() or ctx.extensions",
        "fastmcp mcp_server send_notification notify_resource_updated notify_resources_changed "
        "notify_tools_changed notify_prompts_changed": "Use the Server and its notify_ methods",
        "request_id protocol_version transport": "Handlers do not see the protocol. Leave it out",
    }
)
_NOT_AWAITED = {
    "elicit": "ctx.elicit(message, Form) returns the data or raises Declined, and needs rerun=True",
    "sample": "ctx.sample(prompt) returns the answer",
    "log": "Write ctx.log(data, level)",
    "progress": "Write ctx.progress(done, total)",
}
_CONSTRUCTORS = {name: getattr(content, name) for name in ("Image", "Audio", "File", "ToolResult")}

# Registering


def check_parameter(name: str, types: Iterable[Any], marks: Iterable[Any]) -> None:
    """Refuse a parameter that the other library would fill, and that a client would fill here."""
    if any("Context" in _foreign_names(each) for each in types if isinstance(each, type)):
        raise ValueError(f"{name!r} has another library's Context. Import it from mcp_asgi")
    for mark in marks:
        if _foreign_names(type(mark)) & {"Dependency", "Resolve"}:
            raise ValueError(
                f"{name!r} is another library's dependency. Use a Context or `request` "
                "parameter, Ask(), functools.partial, or FastAPI's Depends"
            )


def check_body(function: Any, contexts: Collection[str]) -> None:
    """Refuse now what would fail only in a call, where the client sees an internal error."""
    names = set(function.__code__.co_names) if hasattr(function, "__code__") else set()
    suspects = {*_CONSTRUCTORS, *_CONTEXT, *_NOT_AWAITED} if contexts else {*_CONSTRUCTORS}
    if not names & suspects:
        return
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except OSError, SyntaxError:  # It has no source file, or is a lambda in a longer statement.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(ctx), name) if ctx in contexts and name in _CONTEXT:
                raise ValueError(f"a Context has no {name!r}. {_CONTEXT[name]}")
            case ast.Await(ast.Call(ast.Attribute(ast.Name(ctx), name))) if (
                ctx in contexts and name in _NOT_AWAITED
            ):
                raise ValueError(f"{ctx}.{name}() is not awaited. {_NOT_AWAITED[name]}")
            case ast.Call(ast.Name(name), _, keywords) if name in _CONSTRUCTORS:
                _check_keywords(global_of(function, name), [each.arg for each in keywords])


def _check_keywords(cls: Any, keywords: list[str | None]) -> None:
    for keyword in keywords if cls in _CONSTRUCTORS.values() else ():
        if keyword and keyword not in cls.__struct_fields__:
            known = ", ".join(f"{field}=" for field in cls.__struct_fields__)
            raise ValueError(f"{cls.__name__}() has no {keyword}=. It takes {known}")


def spread_annotations(options: Any, hints: Mapping[str, str]) -> None:
    """Replace a tool's `annotations=`, in either spelling, by our options."""
    ours = {theirs: name for name, wire in hints.items() for theirs in (wire, f"{name}_hint")}
    for key, value in (as_json(options.pop("annotations", None)) or {}).items():
        options.setdefault(ours.get(key, key), value)


def as_json(value: Any) -> Any:
    """Return their models, such as icons, as MCP's JSON. Other values stay as they are."""
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if not _foreign_names(type(value)):
        return value
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)


# Results

# These have a method that gives the protocol's own type.
_HELPERS = {
    "Image": "to_image_content",
    "Audio": "to_audio_content",
    "File": "to_resource_content",
    "PromptResult": "to_mcp_prompt_result",
}
_BLOCKS = {
    "TextContent": content.Text,
    "ImageContent": content.Image,
    "AudioContent": content.Audio,
    "ResourceLink": content.ResourceLink,
    "EmbeddedResource": content.EmbeddedResource,
    "ResourceContents": Contents,
}
_RESULTS = {
    *(*_HELPERS, *_BLOCKS, "CallToolResult", "ToolResult", "InputRequiredResult"),
    *("Message", "PromptMessage", "GetPromptResult", "ResourceResult", "ReadResourceResult"),
}


def _read_names(cls: type) -> frozenset[str]:
    """The names of a class and its bases, as far as those libraries define them."""
    theirs = (each for each in cls.__mro__ if each.__module__.partition(".")[0] in _PACKAGES)
    return frozenset(each.__name__ for each in theirs)


_foreign_names: Callable[[type], frozenset[str]] = lru_cache(1024)(_read_names)


def is_tool_error(error: BaseException) -> bool:
    """Whether this is one of their exceptions whose message is meant for the client."""
    names = _foreign_names(type(error))
    return not names.isdisjoint(("ToolError", "ResourceError", "PromptError"))


def is_result(annotation: Any) -> bool:
    return isinstance(annotation, type) and not _foreign_names(annotation).isdisjoint(_RESULTS)


def converted(value: Any, uri: str = "") -> Any:
    """Return their results, blocks and messages as ours, alone or in a list."""
    if isinstance(value, (list, tuple)):
        has_theirs = any(map(is_result, set(map(type, value))))
        return [converted(each, uri) for each in value] if has_theirs else value
    if _foreign_names(type(value)).isdisjoint(_RESULTS):
        return value
    match min(_foreign_names(type(value)) & _RESULTS):
        case name if name in _HELPERS:
            return converted(getattr(value, _HELPERS[name])())
        case name if name in _BLOCKS:
            return msgspec.convert(as_json(value), _BLOCKS[name])
        case "CallToolResult" | "ToolResult":
            # Version 1 of the SDK has these fields in camel case.
            fields = {key.replace("_", "").lower(): each for key, each in value}
            blocks, is_error = converted(value.content), fields.get("iserror", False)
            return ToolResult(blocks, fields["structuredcontent"], is_error, value.meta)
        case "Message" | "PromptMessage":
            return Message(value.role, converted(value.content))
        case "GetPromptResult":
            return converted(value.messages)
        case "ResourceResult":
            return converted(value.to_mcp_result(uri))
        case "ReadResourceResult":
            return converted(value.contents)
    raise TypeError("To ask for input, use Ask() on a parameter, or ctx.elicit().")
