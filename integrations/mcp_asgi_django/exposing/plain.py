"""The operations of Django's own function views and class-based views."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.views.generic import RedirectView
from django.views.generic.edit import (
    BaseCreateView,
    BaseDeleteView,
    BaseUpdateView,
    FormMixin,
    ProcessFormView,
)

from mcp_asgi.expose import (
    FORM,
    JSON,
    METHODS,
    Call,
    Operation,
    Subject,
    doc_of,
    enclosed,
    form_fields,
    has_base,
    name_of,
    query_names,
    used_by,
)
from mcp_asgi.host import Json, is_logged_in
from mcp_asgi_django.exposing import forms
from mcp_asgi_django.exposing.permissions import UnknownArguments, trial_request, without_arguments

_PAGE = {"name": "page", "in": "query", "schema": {"type": "integer"}}
# Views that serve files or an API's documentation, or that only redirect.
_NOT_IN_BULK = ("django.views.static", "django.contrib.staticfiles", "django.views.i18n", "ninja.")


def operations(base: Operation, pattern: Any) -> Iterator[Operation]:
    callback = pattern.callback
    cls = getattr(callback, "view_class", None)
    view = cls(**callback.view_initkwargs) if cls else None
    allowed = _allowed_methods(view, callback)
    module = getattr(getattr(inspect.unwrap(callback), "func", callback), "__module__", "") or ""
    base = replace(
        base,
        name=name_of(cls or callback, pattern.name),
        guessed=allowed is None,
        subject=subject_of(view),
        in_bulk=not module.startswith(_NOT_IN_BULK) and not isinstance(view, RedirectView),
    )
    for method in METHODS:
        if allowed is None or method in allowed:
            handler = getattr(cls, method.lower(), None)
            operation = replace(base, method=method, description=doc_of(handler, cls or callback))
            operation.refusals = _refusals(callback, view, method, base.path)
            operation.reads_query = query_names(handler or callback, *queryset_code(cls, method))
            operation.reads_form = form_fields(handler or callback)
            _read_code(operation, callback, used_by(handler or callback))
            if view is not None:
                _read_class(operation, view)
            yield operation


def _allowed_methods(view: Any, callback: Any) -> Sequence[str] | None:
    if view is None:
        return next(enclosed(callback, "request_method_list"), None)  # As `require_POST` has it.
    names = [name.upper() for name in view.http_method_names if hasattr(view, name)]
    # Django's form views take PUT only to run `post`, which then finds no data.
    is_alias = getattr(getattr(view, "put", None), "__module__", "").startswith("django.")
    return [name for name in names if not (name == "PUT" and is_alias)]


def _read_code(operation: Operation, callback: Any, used: Json) -> None:
    """A function declares nothing, but the names in its code show what it reads."""
    reads_form = bool(used.keys() & {"POST", "FILES"})
    named = [each for each in used.values() if forms.is_form(each)]
    is_whole_form = len(named) == 1 and not any("formset" in name.lower() for name in used)
    if operation.method != "GET":
        operation.body_type = FORM if reads_form else JSON
        operation.declared = {"form": named[0]} if reads_form and is_whole_form else {}
    if operation.guessed:
        reads_body = reads_form or "body" in used
        is_admin = hasattr(callback, "model_admin")
        operation.ignores_method = not is_admin and "method" not in used
        if operation.method == "GET":
            # One that reads a body with no look at the method would act on a GET too.
            operation.in_bulk &= bool(named) or not (reads_body and operation.ignores_method)
        else:
            operation.in_bulk &= operation.method == "POST" and reads_body


def _read_class(operation: Operation, view: Any) -> None:
    if operation.method == "POST" and isinstance(view, FormMixin):
        operation.body_type = FORM
        operation.declared = {"form": form} if (form := forms.declared_by(view)) else {}
        operation.creates = isinstance(view, BaseCreateView)
        operation.edits = bool(form) and isinstance(view, BaseUpdateView)
    elif operation.method == "GET":
        if filters := forms.filters_declared_by(view):
            operation.declared = {"query": filters}
        if getattr(view, "paginate_by", None):
            operation.openapi = lambda _: ({"parameters": [_PAGE | {"name": view.page_kwarg}]}, {})
    if isinstance(view, ProcessFormView | BaseDeleteView):
        operation.in_bulk &= operation.method == "POST"  # Its page is only the empty form.


def queryset_code(cls: Any, method: str) -> list[Any]:
    """A list is often filtered by hand, in `get_queryset`."""
    return [cls.get_queryset] if method == "GET" and hasattr(cls, "get_queryset") else []


def subject_of(view: Any) -> Subject | None:
    queryset = getattr(type(view), "queryset", None)
    form = getattr(view, "form_class", None) or getattr(view, "serializer_class", None)
    holders = (view, queryset, getattr(form, "Meta", None))
    model = next(filter(None, (getattr(each, "model", None) for each in holders)), None)
    if not has_base(model, "django", "Model"):
        return None
    meta = model._meta  # type: ignore[union-attr]
    text = (doc_of(model) or "").partition("\n\n")[0]
    is_generated = text.startswith(f"{meta.object_name}(")
    explanation = "" if is_generated else " ".join(text.split())
    return Subject(str(meta.verbose_name), str(meta.verbose_name_plural), explanation)


def _refusals(callback: Any, view: Any, method: str, path: str) -> list[Callable[[Call], bool]]:
    """`login_required` and `permission_required` are made with `user_passes_test`."""
    found = [_fails_test(test) for test in enclosed(callback, "test_func")]
    if has_base(view, "django", "AccessMixin"):
        found.append(partial(_mixins_refuse, callback, method, path))
    return found


@cache
def _fails_test(test: Callable[[Any], Any]) -> Callable[[Call], bool]:
    def refuses(call: Call) -> bool:
        try:
            return not inspect.iscoroutinefunction(test) and not test(call.caller.request.user)
        except PermissionDenied:
            return True

    return refuses


def _mixins_refuse(callback: Any, method: str, path: str, call: Call) -> bool:
    cls = callback.view_class
    view = cls(**callback.view_initkwargs)
    view.request = without_arguments(trial_request(call, method, path))
    view.args, view.kwargs = (), UnknownArguments()
    return (
        (has_base(cls, "django", "LoginRequiredMixin") and not is_logged_in(view.request.user))
        or (has_base(cls, "django", "PermissionRequiredMixin") and not view.has_permission())
        or (has_base(cls, "django", "UserPassesTestMixin") and not view.get_test_func()())
    )
