"""`admin_action`: post the change list's action form, and make a result of what comes back."""

import json
from email.message import Message
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import ValidationError
from django.utils.datastructures import MultiValueDict

from mcp_asgi import File, ToolError, ToolResult
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess, unknown
from mcp_asgi_django.admin_tools.action_pages import HtmlForm, form_on
from mcp_asgi_django.admin_tools.confirming import Consent, row_names
from mcp_asgi_django.admin_tools.deleting import confirm_deletion
from mcp_asgi_django.admin_tools.lookups import with_ids
from mcp_asgi_django.admin_tools.outcomes import said
from mcp_asgi_django.admin_tools.pages import Page
from mcp_asgi_django.admin_tools.rows import MOST_ROWS, plain, redact

_MOST_BYTES = 10 * 2**20
# With these a post would act on other rows than those previewed, or do something else.
_RESERVED = {"action", "index", "select_across", "_save", ACTION_CHECKBOX_NAME}


def action_form(access: ModelAccess) -> Any:
    """The form above the change list, or None if this user has no actions."""
    if access.model not in access.exposure.writable or access.list_page is None:
        return None
    return access.list_page.context.get("action_form")


def offered_actions(access: ModelAccess) -> dict[str, str]:
    form = action_form(access)
    choices = form.fields["action"].choices if form else ()
    return {name: plain(description) for name, description in choices if name}


def extra_fields(access: ModelAccess) -> dict[str, Any]:
    """The fields that the admin has added to that form."""
    fields = action_form(access).fields.items()
    return {n: f for n, f in fields if n not in _RESERVED and not f.widget.is_hidden}


def run_action(
    access: ModelAccess, action: str, ids: list[Any], values: Json | None, consent: Consent
) -> Json | ToolResult:
    if action not in (offered := offered_actions(access)):
        raise unknown(f"an action that you can run on {access.label}", action, offered)
    rows = _selected(access, action, ids)
    data = {"action": [action], "index": ["0"], ACTION_CHECKBOX_NAME: [str(r.pk) for r in rows]}
    extra = extra_fields(access)
    data |= {name: _texts(value) for name, value in (values or {}).items() if name in extra}
    for_page = {name: value for name, value in (values or {}).items() if name not in extra}
    _check_action_form(access, data)
    if action == "delete_selected":
        queryset = access.changelist.queryset.filter(pk__in=[row.pk for row in rows])
        findings = access.admin.get_deleted_objects(queryset, access.request)
        pending = confirm_deletion(access, rows, findings, consent)
        data["post"] = ["yes"]
    else:
        names = row_names(access.site, rows, len(rows))
        preview = f"Run {offered[action]!r} on {access.label} {names}?"
        if values:
            preview += f"\nWith: {json.dumps(values, ensure_ascii=False)}"
        pending = consent.pending(preview, data, values)
    if pending:
        return pending
    page = _post(access, data)
    if (form := _form_on(page, action)) and values is not None:
        page = _post(access, _filled(form, for_page) | _selection(data))
        form, for_page = _form_on(page, action), {}
    if form:
        raise _needs_values(access, page, form, rows)
    return _result(access, page, rows, unused=list(for_page))


def _selected(access: ModelAccess, action: str, ids: list[Any]) -> list[Any]:
    found = with_ids(access.changelist.queryset, [str(id) for id in ids])
    if missing := [id for id in ids if str(id) not in found]:
        raise access.not_found(missing[0])
    rows = sorted(set(found.values()), key=lambda row: row.pk)
    access.lock(rows)
    # The admin checks an action's permissions only for the model. We check them for each row too.
    entry = access.admin.get_actions(access.request).get(action)
    function = entry[0] if isinstance(entry, tuple) else getattr(entry, "func", None)
    needed = set(getattr(function, "allowed_permissions", ()))
    if not needed or needed - {"view", "change", "delete"}:
        needed = {"view_or_change"}
    checks = [getattr(access.admin, f"has_{name}_permission") for name in needed]
    for row in rows:
        if not any(check(access.request, row) for check in checks):
            raise ToolError(f"You may not run this action on the row with the id {row.pk}.")
    return rows


def _check_action_form(access: ModelAccess, data: dict[str, list[str]]) -> None:
    """The admin would only say that no action was selected."""
    for name, field in extra_fields(access).items():
        try:
            field.clean(field.widget.value_from_datadict(MultiValueDict(data), {}, name))
        except ValidationError as error:
            raise ToolError(f"values.{name}: {' '.join(error.messages)}") from None


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return ["on" if v is True else str(v) for v in values if v is not None and v is not False]


def _selection(data: dict[str, list[str]]) -> dict[str, list[str]]:
    return {name: data[name] for name in ("action", ACTION_CHECKBOX_NAME)}


def _post(access: ModelAccess, data: dict[str, list[str]]) -> Page:
    query = {name: [value] for name, value in access.changelist.params.items()}
    page = access.visit("changelist", query=query, data={k: v for k, v in data.items() if v})
    if page.response.status_code >= 400:
        raise access.refusal("run this action", "changelist")
    if hasattr(page.response, "render"):
        page.response.render()
    return page


def _is_html(response: Any) -> bool:
    is_attachment = response.get("Content-Disposition", "").startswith("attachment")
    return "html" in response.get("Content-Type", "") and not (is_attachment or response.streaming)


def _form_on(page: Page, action: str) -> HtmlForm | None:
    return form_on(page.response, action) if _is_html(page.response) else None


def _filled(form: HtmlForm, values: Json) -> dict[str, list[str]]:
    data, valid = dict(form.data), [name for name in form.inputs if name not in _RESERVED]
    for name, value in values.items():
        if name not in valid:
            raise unknown("a field on this action's page", name, valid)
        data[name] = _texts(value)
        choices = form.inputs[name].get("choices")
        if choices is not None and not set(data[name]) <= choices.keys():
            raise unknown(f"a value of {name}", value, islice(choices, MOST_ROWS))
    return {name: texts for name, texts in data.items() if name not in _RESERVED}


def _needs_values(access: ModelAccess, page: Page, form: HtmlForm, rows: list[Any]) -> ToolError:
    """The page's own text is left out, because nothing says whose rows and fields it shows."""
    inputs = {name: each for name, each in form.inputs.items() if name not in _RESERVED}
    for each in inputs.values():
        if "choices" in each:
            each["choices"] = dict(islice(each["choices"].items(), MOST_ROWS))
    errors = getattr(page.context.get("form"), "errors", {})
    lines = [
        "The action has not run, because it shows a form first. To send that, call again with "
        "values for these fields, or with {} if it has none:",
        json.dumps(inputs, ensure_ascii=False),
        *(f"{name}: {' '.join(problems)}" for name, problems in errors.items()),
        *said(access, page, rows),
    ]
    return ToolError(redact(access.site, "\n".join(lines), rows))


def _result(
    access: ModelAccess, page: Page, rows: list[Any], unused: list[str]
) -> Json | ToolResult:
    response, file = page.response, None
    result: Json = {"done": True}
    if location := response.get("Location"):
        if urlsplit(location).path not in ("", access.path("changelist")):
            link = redact(access.site, page.request.build_absolute_uri(location), rows)
            result = {"done": None, "note": f"The action goes on in the browser, at {link}"}
    elif _is_html(response):
        note = "The action answered with a page, which only the admin can show: "
        result = {"done": None, "note": note + access.link("changelist")}
    else:
        file = _file(access, response, rows)
    result["messages"] = said(access, page, rows)
    if unused:
        result["unused_values"] = unused
    return ToolResult([json.dumps(result, ensure_ascii=False), file], result) if file else result


def _file(access: ModelAccess, response: Any, rows: list[Any]) -> File:
    content = bytearray()
    try:
        for chunk in response:
            content += chunk
            if len(content) > _MOST_BYTES:
                raise ToolError(
                    f"The action's file is over {_MOST_BYTES >> 20} MB. Use fewer rows."
                )
    finally:
        for close in response._resource_closers:  # `response.close()` sends `request_finished`.
            close()
    headers = Message()
    headers["Content-Disposition"] = response.get("Content-Disposition", "")
    name, kind = headers.get_filename("file"), response.get("Content-Type", "").partition(";")[0]
    try:
        return File(name, redact(access.site, content.decode(), rows), kind or None)
    except UnicodeDecodeError:
        return File(name, bytes(content), kind or None)
