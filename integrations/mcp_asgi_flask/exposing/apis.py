"""What flask-smorest, Flask-RESTX and webargs know of a view."""

from functools import cache
from typing import Any

from flask import Flask
lazy from flask_restx import Swagger

from mcp_asgi.expose import JSON, Operation, as_json, enclosed, has_base, layers
from mcp_asgi.host import Json

_OPTION_FOR = {"query": "query", "querystring": "query", "json": "body", "form": "form"}


class Documents:
    """Each API's OpenAPI document is made once."""

    def __init__(self, app: Flask) -> None:
        self._app = app
        self._smorest: dict[Any, Json] = {}

    def describe(self, operation: Operation, function: Any, rule: Any) -> None:
        """Fill the operation in, if one of the extensions has a description of it."""
        cls = getattr(function, "view_class", None)
        try:
            if has_base(cls, "flask_restx", "Resource"):
                found = self._by_restx(operation, function, rule)
            else:
                found = self._by_smorest(operation, rule)
        except Exception as error:
            operation.problem = f"its API cannot describe it ({type(error).__name__}: {error})"
            return
        if found is None:
            _read_webargs(operation, getattr(cls, operation.method.lower(), function))
            return
        path, components = found
        if (own := path.get(operation.method.lower())) is None:
            operation.in_bulk = False  # The API's documentation leaves it out.
            return
        own = own | {"parameters": [*path.get("parameters", ()), *own.get("parameters", ())]}
        has_body = "requestBody" in own or any(
            each.get("in") in ("body", "formData") for each in own["parameters"]
        )
        if operation.method in ("POST", "PUT", "PATCH") and not has_body:
            own["requestBody"] = {"content": {operation.body_type or JSON: {}}}  # It may read one.
        operation.openapi = lambda with_output: (own, components)
        operation.operation_id, operation.body_type = own.get("operationId"), None
        operation.tags = [*operation.tags, *own.get("tags", ())]
        texts = [own.get("summary"), own.get("description")]
        operation.description = "\n\n".join(filter(None, texts)) or operation.description

    def _by_smorest(self, operation: Operation, rule: Any) -> tuple[Json, Json] | None:
        owners = self._app.extensions.get("flask-smorest", {}).get("blp_name_to_api", {})
        if (api := owners.get(rule.endpoint.partition(".")[0])) is None:
            return None
        if api not in self._smorest:
            self._smorest[api] = as_json(api.spec.to_dict())
        document = self._smorest[api]
        if (path := document["paths"].get(operation.path)) is None:
            return None
        shared = document.get("components", document)  # Version 2 has them at the top.
        for each in (path, path.get(operation.method.lower(), {})):
            each["parameters"] = [
                it if "in" in it else shared["parameters"][it["$ref"].rpartition("/")[2]]
                for it in each.get("parameters", ())
            ]
        return path, shared.get("schemas") or shared.get("definitions", {})

    def _by_restx(self, operation: Operation, function: Any, rule: Any) -> tuple[Json, Json] | None:
        """One resource at a time, so that one which cannot be described spoils no other."""
        api = next(enclosed(function, "class_args"))[0]
        routes = [
            (url, namespace, each)
            for namespace in api.namespaces
            for each in namespace.resources
            for url in (
                api.ns_urls(namespace, each.urls) if each.resource is function.view_class else ()
            )
            if rule.rule.endswith(url)
        ]
        if not routes:
            return None
        url, namespace, route = max(routes, key=lambda each: len(each[0]))
        swagger = _swagger()(api)
        with self._app.app_context():
            path = swagger.serialize_resource(
                namespace, route.resource, url, route_doc=route.route_doc, **route.kwargs
            )
            path, definitions = as_json((path or {}, swagger.serialize_definitions()))
        return path, definitions


@cache
def _swagger() -> Any:

    class OnlyRequests(Swagger):  # type: ignore[misc]
        def operation_id_for(self, doc: Any, method: str) -> Any:
            return doc[method].get("id")  # Only one that the app's author wrote.

        def responses_for(self, doc: Any, method: str) -> Any:
            return None

    return OnlyRequests


def _read_webargs(operation: Operation, function: Any) -> None:
    for each in layers(function):
        if getattr(each, "__globals__", {}).get("__name__") == "webargs.core":
            schema, place = next(enclosed(each, "argmap")), next(enclosed(each, "location"))
            if place in _OPTION_FOR and has_base(schema, "marshmallow", "Schema"):
                operation.declared[_OPTION_FOR[place]] = schema
