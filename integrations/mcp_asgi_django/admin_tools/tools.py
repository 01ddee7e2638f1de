"""`expose_admin`: the same few tools for any number of models."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, Literal

from django.apps import apps
from django.db import connections, router, transaction
from django.http import HttpResponse, HttpResponseForbidden
from django.urls import reverse
from pydantic import Field

from mcp_asgi import ConfigurationError, Context, Server, ToolError
from mcp_asgi.host import Json, state_of
from mcp_asgi_django.admin_tools import (
    actions,
    deleting,
    describing,
    history,
    saving,
    searching,
    summaries,
)
from mcp_asgi_django.admin_tools.access import ModelAccess, SiteAccess
from mcp_asgi_django.admin_tools.confirming import Consent
from mcp_asgi_django.admin_tools.exposure import Exposure, ModelName
from mcp_asgi_django.admin_tools.pages import in_middleware, visit
from mcp_asgi_django.admin_tools.rows import MOST_ROWS, whole_row
from mcp_asgi_django.caller import atomic_aliases

Id = str | int
Names = Annotated[tuple[str, ...], Field(max_length=50)]
Filters = Annotated[Json | None, Field(max_length=50)]
Limit = Annotated[int, Field(ge=1, le=MOST_ROWS)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
Term = Annotated[str, Field(max_length=200)]


def expose_admin(
    server: Server,
    site: Any,
    /,
    *,
    read: Sequence[ModelName] | Literal["all"] = (),
    write: Sequence[ModelName] = (),
    hide: Sequence[str] = (),
    show: Sequence[str] = (),
    scopes: Sequence[str] = (),
    write_scopes: Sequence[str] = (),
) -> None:
    """Offer some of an admin site's models as tools, under the admin's own rules.

    Args:
        read: Models, or names such as "shop.order", to search and read. "all" is every one.
        write: Models to create, update and delete too, and whose actions may be run.
        hide: Fields, such as "shop.order.notes", to keep from the tools.
        show: Fields to offer although they look like secrets, or may differ from row to row.
        scopes: The OAuth scopes that all of the tools need.
        write_scopes: Those that the tools which write need besides.
    """
    if not read and not write:
        raise ConfigurationError("expose_admin: name some models in read=[...] or write=[...].")
    for given in (() if read == "all" else read, write, hide, show, scopes, write_scopes):
        if isinstance(given, str | type):
            raise ConfigurationError(f"expose_admin: put {given!r} in a list.")
    exposure = Exposure(site, read, write, hide, show)
    tools = _Tools(exposure)
    register = partial(server.tool, guards=[tools.staff_only])
    tool: Callable[..., Any]
    for tool in (
        tools.admin_models,
        tools.admin_describe,
        tools.admin_search,
        tools.admin_summarize,
        tools.admin_get,
        tools.admin_history,
    ):
        register(tool, scopes=scopes, read_only=True)
    writing = (tools.admin_create, tools.admin_update, tools.admin_delete, tools.admin_action)
    for tool in writing if write else ():
        # They commit inside the middleware, so that `on_commit` hooks still have their tenant.
        vars(tool)["_non_atomic_requests"] = set(connections)
        destructive = tool != tools.admin_create
        register(
            tool,
            scopes=[*scopes, *write_scopes],
            read_only=False,
            destructive=destructive,
            rerun=True,
        )
    state_of(server).defer(exposure.check)


class _Tools:
    """The docstrings of the tools are what clients read."""

    def __init__(self, exposure: Exposure) -> None:
        self._exposure, self._site = exposure, exposure.site

    def staff_only(self, view: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(request: Any, **params: Any) -> Any:
            is_let_in = self._site.has_permission(request)
            return view(request, **params) if is_let_in else HttpResponseForbidden()

        return guarded

    def _in_admin[T](self, request: Any, model: str, work: Callable[[SiteAccess], T]) -> T:
        def admitted(request: Any) -> T:
            # A site may ask for more in `admin_view`, such as a second factor.
            if visit(request, self._site.admin_view(_empty_view)).response.status_code != 204:
                raise ToolError("The admin site does not let you in.")
            return work(SiteAccess(self._exposure, request))

        self._exposure.check()
        is_known = any(model.lower() == m._meta.label_lower for m in self._exposure.readable)
        page = f"{model.lower().replace('.', '_')}_changelist" if is_known else "index"
        return in_middleware(request, reverse(f"{self._site.name}:{page}"), admitted)

    def _reading[T](self, request: Any, model: str, work: Callable[..., T], *arguments: Any) -> T:
        return self._in_admin(request, model, lambda site: work(site.named(model), *arguments))

    def _writing[T](self, ctx: Context, model: str, work: Callable[..., T], *arguments: Any) -> T:
        def atomically(access: ModelAccess) -> T:
            if access.model not in self._exposure.writable:
                raise ToolError(f"{access.label} can only be read through these tools.")
            log = apps.get_model("admin.LogEntry")
            aliases = [router.db_for_write(each) for each in (access.model, log)]
            with ExitStack() as stack:
                for alias in dict.fromkeys([*aliases, *atomic_aliases(None)]):
                    stack.enter_context(transaction.atomic(alias))
                result = work(access, *arguments)
                if ctx.cancelled:
                    raise ToolError("The call was cancelled. Nothing was saved.")
                return result

        return self._reading(ctx.request, model, atomically)

    def admin_models(self, request: Any) -> Any:
        """List the models of the site's admin that you can use, and what you can do with each."""
        return self._in_admin(
            request, "", lambda site: {"models": [*map(describing.overview, site.offered())]}
        )

    def admin_describe(self, request: Any, model: str, id: Id | None = None) -> Any:
        """Get a model's fields, choices, inlines, filters and actions, or with id, one row's.

        `model` is "app_label.modelname". Fields marked `query` work in filters, order_by, fields,
        group_by and aggregates. `set` says when a field can be set.
        """
        return self._reading(request, model, describing.describe, id)

    def admin_search(
        self,
        request: Any,
        model: str,
        search: Term = "",
        filters: Filters = None,
        order_by: Names = (),
        fields: Names = (),
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Any:
        """Find rows, and their total. Long text is shortened.

        Args:
            search: Words for the admin's search box.
            filters: Django lookups, as in {"price__gte": 5, "customer__name__icontains": "a"}, or
                the admin's list filters.
            order_by: As in ["-price"].
            fields: By default, the admin's columns.
        """
        arguments = search.strip(), filters or {}, order_by, fields, limit, offset
        return self._reading(request, model, searching.search, *arguments)

    def admin_summarize(
        self,
        request: Any,
        model: str,
        search: Term = "",
        filters: Filters = None,
        group_by: Names = (),
        aggregates: Names = ("count",),
        order_by: Names = (),
        offset: Offset = 0,
    ) -> Any:
        """Count and total the rows that admin_search would find.

        Args:
            group_by: Fields. A date may end in __year, __quarter, __month, __week or __day.
            aggregates: "count", or sum, avg, min, max or count (distinct) as in "sum:price".
            order_by: Groups or aggregates, as in ["-count"].
        """
        arguments = search.strip(), filters or {}, group_by, aggregates or ["count"], order_by
        return self._reading(request, model, summaries.summarize, *arguments, offset)

    def admin_get(self, request: Any, model: str, id: Id) -> Any:
        """Read one row in full, with its inlines."""
        return self._reading(request, model, _get, id)

    def admin_history(
        self, request: Any, model: str, id: Id, limit: Limit = 20, offset: Offset = 0
    ) -> Any:
        """See who changed a row in the admin and when, newest first."""
        return self._reading(request, model, history.history, id, limit, offset)

    def admin_create(self, ctx: Context, model: str, values: Json) -> Any:
        """Add a row.

        Args:
            values: By field. A related object is its id, a time is ISO 8601, a file is
                {"name", "base64" or "text"}, and an inline is a list of objects.
        """
        return self._writing(ctx, model, saving.create, values)

    def admin_update(
        self,
        ctx: Context,
        model: str,
        id: Id,
        values: Json,
        confirmation: str | None = None,
    ) -> Any:
        """Change the given fields of a row, and leave the rest.

        Args:
            values: As for admin_create. In an inline, a row with "id" is changed, one with "id"
                and "DELETE": true is deleted after a preview, and one without is added.
        """
        return self._writing(ctx, model, saving.update, id, values, Consent(ctx, confirmation))

    def admin_delete(
        self, ctx: Context, model: str, id: Id, confirmation: str | None = None
    ) -> Any:
        """Delete a row and all that goes with it. The user sees a preview and is asked first.

        Args:
            confirmation: From a preview that the user has agreed to.
        """
        return self._writing(ctx, model, deleting.delete, id, Consent(ctx, confirmation))

    def admin_action(
        self,
        ctx: Context,
        model: str,
        action: str,
        ids: Annotated[list[Id], Field(min_length=1, max_length=1000)],
        values: Json | None = None,
        confirmation: str | None = None,
    ) -> Any:
        """Run one of a model's actions on some rows. The user sees a preview and is asked first.

        Args:
            values: For an action that has a form.
            confirmation: From a preview that the user has agreed to.
        """
        arguments = action, ids, values, Consent(ctx, confirmation)
        return self._writing(ctx, model, actions.run_action, *arguments)


def _empty_view(request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
    return HttpResponse(status=204)


def _get(access: ModelAccess, id: Id) -> Json:
    pk = access.find(id).pk
    if (row := whole_row(access, pk)) is None:
        raise access.refusal("see this row", "change", pk)
    return row
