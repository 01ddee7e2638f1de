"""Resources and resource templates."""

from collections.abc import Awaitable, Sequence
from typing import Any, Literal

import msgspec

from mcp_asgi.handlers import foreign, output, porting
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.completions import Completable
from mcp_asgi.handlers.items import Kind, Options, describe, invoke
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Annotations, Contents
from mcp_asgi.protocol.errors import NotFound
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.uritemplate import UriTemplate

CacheScope = Literal["private", "public"]


class ResourceOptions(Options, total=False):
    """What `Server.resource` takes."""

    mime_type: str
    annotations: Annotations
    size: int
    cache_ttl: float
    cache_scope: CacheScope


def cache_hints(seconds: float, scope: str) -> Json:
    if seconds < 0 or scope not in ("private", "public"):
        raise ValueError('cache_ttl= is 0 or more seconds, and cache_scope= "private" or "public"')
    return {"ttlMs": int(seconds * 1000), "cacheScope": scope}


class Resource(Completable):
    kind: Kind = "resources"
    key_field = "uri"

    def __init__(
        self, signature: Signature, uri: str, template: UriTemplate, options: ResourceOptions
    ) -> None:
        self._signature = signature
        self.template = template
        self._arguments = Arguments(
            signature.fields, takes_extra=signature.takes_extra, fixed=signature.fixed
        )
        self._check_variables()
        self._output = (
            None if _is_document(signature.returns) else output.ReturnType(signature.returns)
        )
        guess = {str: "text/plain", bytes: "application/octet-stream"}.get(signature.returns)
        self._mime_type = options.get("mime_type") or (self._output and "application/json") or guess
        self._hints = cache_hints(
            options.get("cache_ttl", 0), options.get("cache_scope", "private")
        )
        listing = describe(signature, options) | {
            self.key_field: uri,
            "mimeType": self._mime_type,
            "annotations": porting.as_json(options.get("annotations")),
            "size": options.get("size"),
        }
        super().__init__(listing, options)

    def _check_variables(self) -> None:
        schema = self._arguments.schema
        for name in self.template.names:
            if name not in schema["properties"] and not self._signature.takes_extra:
                raise ValueError(f"its URI has {{{name}}}, so it needs a parameter {name!r}")
        for name in schema.get("required", ()):
            if name not in self.template.required:
                raise ValueError(
                    f"its parameter {name!r} needs a default, or {{{name}}} in the URI"
                )

    def run(self, call: Call) -> Awaitable[Json]:
        uri = call.params.uri or ""
        arguments = self._arguments.parse(msgspec.json.encode(self.template.match(uri) or {}))
        # A result that depends on a guard or on an answer must not reach a shared cache.
        answered = call.params.request_state or call.params.input_responses
        personal = answered or ((self.guards or self.scopes) and self._is_public())
        hints = cache_hints(0, "private") if personal else self._hints

        def render(value: Any) -> Json:
            return {"contents": jsonrpc.raw(self._contents(value, uri)), **hints}

        return invoke(self._signature, call, arguments, render)

    def _is_public(self) -> bool:
        return bool(self._hints["cacheScope"] == "public")

    def _contents(self, value: Any, uri: str) -> Sequence[Contents]:
        value, mime_type = porting.converted(value, uri), self._mime_type
        if value is None:
            raise NotFound("Resource not found.")
        if isinstance(value, Contents):
            return [value]
        if isinstance(value, list) and value and isinstance(value[0], Contents):
            return value
        if isinstance(value, bytes):
            return [Contents(uri, blob=value, mime_type=mime_type or "application/octet-stream")]
        if isinstance(value, str) or foreign.is_instance(value, foreign.LAZY_STRING):
            return [Contents(uri, str(value), mime_type=mime_type or "text/plain")]
        text = (self._output or output.untyped()).dump(value).decode()
        return [Contents(uri, text, mime_type=mime_type or "application/json")]


class Template(Resource):
    kind = "resourceTemplates"
    key_field = "uriTemplate"


def _is_document(annotation: Any) -> bool:
    plain = (Any, str, bytes, Contents, list[Contents], Sequence[Contents])
    return porting.is_result(annotation) or any(annotation in (it, it | None) for it in plain)


def resource(signature: Signature, uri: str, options: ResourceOptions) -> Resource:
    try:
        template = UriTemplate(uri)
    except ValueError as error:
        raise ValueError(f"its URI {uri!r} is not usable: {error}") from None
    return (Template if template.names else Resource)(signature, uri, template, options)
