"""The form on a page that an action shows before it acts. Actions write these pages as they like,
so the HTML is all that there is to go by.
"""

from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME

from mcp_asgi.host import Json


@dataclass
class HtmlForm:
    data: dict[str, list[str]] = field(default_factory=dict)  # What it sends if left as it is.
    inputs: dict[str, Json] = field(default_factory=dict)  # What a user can fill in.
    has_button: bool = False


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.forms = [HtmlForm()]
        self._name = ""  # Of the select or textarea that is open.
        self._option: str | None = None
        self._in_textarea = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {key: value or "" for key, value in attrs}
        form, name, value = self.forms[-1], given.get("name", ""), given.get("value", "")
        kind = given.get("type") or {"input": "text", "button": "submit"}.get(tag, tag)
        if tag == "form":
            self.forms.append(HtmlForm())
        elif "disabled" in given or kind in ("button", "reset"):
            return
        elif tag == "option" and self._name:
            self._option = value
            form.inputs[self._name].setdefault("choices", {})[value] = ""
            if "selected" in given:
                form.data.setdefault(self._name, []).append(value)
        elif kind == "submit":  # The first is the one that the Enter key presses.
            if name and not form.has_button:
                form.data[name] = [value]
            form.has_button = True
        elif name and tag in ("input", "select", "textarea"):
            self._add_input(form, tag, kind, given)

    def _add_input(self, form: HtmlForm, tag: str, kind: str, given: dict[str, str]) -> None:
        name, is_box = given["name"], kind in ("checkbox", "radio")
        value = given.get("value", "on" if is_box else "")
        if kind != "hidden" and "readonly" not in given:
            described = form.inputs.setdefault(name, {"type": kind})
            described |= {"required": True} if "required" in given else {}
            if is_box:
                described.setdefault("choices", {})[value] = ""
        if tag != "select" and (not is_box or "checked" in given):
            form.data.setdefault(name, []).append(value)
        if tag != "input":
            self._name, self._in_textarea = name, tag == "textarea"

    def handle_data(self, data: str) -> None:
        if self._in_textarea:
            self.forms[-1].data[self._name][-1] += data.removeprefix("\n")
        elif self._option is not None:
            self.forms[-1].inputs[self._name]["choices"][self._option] += data.strip()

    def handle_endtag(self, tag: str) -> None:
        self._option = None
        if tag in ("select", "textarea"):
            self._name, self._in_textarea = "", False


def form_on(response: Any, action: str) -> HtmlForm | None:
    """The form that posts the same action back with its rows, if the page has one."""
    parser = _Parser()
    parser.feed(response.content.decode(response.charset, "replace"))
    for form in parser.forms:
        if form.data.get("action") == [action] and ACTION_CHECKBOX_NAME in form.data:
            return form
    return None
