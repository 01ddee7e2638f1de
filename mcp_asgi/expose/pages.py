"""Read a page's form as a browser does: what it would send untouched, and the errors it shows."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from html.parser import HTMLParser

from mcp_asgi.expose.subrequest import ViewResponse
from mcp_asgi.protocol.jsonrpc import Json

_NEVER_SENT = ("submit", "button", "reset", "image", "file")
# The classes that Django, WTForms' manual and Bootstrap give to a form's error messages.
_ERROR_CLASSES = {"errorlist", "errors", "error-message", "invalid-feedback", "alert-danger"}
_ERROR_ID = re.compile(r"id_(.+)_error")
_ENDLESS_NUMBER = re.compile(r"&#\d{100,};?")  # Python's parser raises for thousands of digits.


@dataclass
class Form:
    values: dict[str, list[str]] = field(default_factory=dict)  # Every input has an entry.
    checkboxes: dict[str, str] = field(default_factory=dict)  # What each sends when it is ticked.

    def filled(self, given: Json) -> Json:
        """What a browser sends after a person has changed these fields, and no others."""
        # The adapters see to the CSRF check, and this token may be of another session.
        values: Json = {key: it for key, it in self.values.items() if "csrf" not in key.lower()}
        for key, value in given.items():
            if key in self.checkboxes and isinstance(value, bool):
                values[key] = self.checkboxes[key] if value else []
            else:
                values[key] = value
        return values


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.errors: list[str] = []
        self._forms = [Form()]  # The first has the inputs that are in no form.
        self._form = self._forms[0]
        self._text: list[str] | None = None  # Its last item takes the text that comes next.
        self._options: list[str] = []
        self._select: tuple[list[str], bool] | None = None  # Its values, and `multiple`.
        self._error_tags: list[str] = []
        self.feed(_ENDLESS_NUMBER.sub("\ufffd", html))
        self.close()

    @classmethod
    def of(cls, response: ViewResponse) -> Page:
        is_page = response.status == 200 and response.media_type == "text/html"
        return cls(decoded(response, bytes(response.body)) or "" if is_page else "")

    def form_with(self, names: Collection[str]) -> Form:
        """The form that has most of these fields, or an empty one if none has any."""
        best = max(self._forms, key=lambda form: len(form.values.keys() & names))
        return best if best.values.keys() & names else Form()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self._start_error(tag, given)
        if tag == "form":
            self._forms.append(Form())
            self._form = self._forms[-1]
        elif tag == "option":
            self._start_option(given)
        elif tag in ("input", "button", "select", "textarea") and given.get("name"):
            self._start_input(tag, given)

    def _start_input(self, tag: str, given: dict[str, str]) -> None:
        values = self._form.values.setdefault(given["name"], [])
        kind = given.get("type", "").lower() if tag == "input" else tag
        if kind == "checkbox":
            self._form.checkboxes[given["name"]] = given.get("value", "on")
        if "disabled" in given or kind in _NEVER_SENT:
            return
        if kind == "select":
            self._select, self._options = (values, "multiple" in given), []
        elif kind == "textarea":
            values.append("")
            self._text = values
        elif kind not in ("checkbox", "radio"):
            values.append(given.get("value", ""))
        elif "checked" in given:
            values.append(given.get("value", "on"))

    def _start_option(self, given: dict[str, str]) -> None:
        self.handle_endtag("option")  # The one before may have no end tag.
        if self._select is not None:
            target = self._select[0] if "selected" in given else self._options
            target.append(given.get("value", ""))
            self._text = None if "value" in given else target

    def _start_error(self, tag: str, given: dict[str, str]) -> None:
        if self._error_tags:
            if tag == self._error_tags[0]:  # Its end tag must not be taken for the error's.
                self._error_tags.append(tag)
        elif tag != "input" and _ERROR_CLASSES.intersection(given.get("class", "").split()):
            named = _ERROR_ID.fullmatch(given.get("id", ""))
            self._error_tags = [tag]
            self.errors.append(f"{named[1]}:" if named else "")

    def handle_data(self, data: str) -> None:
        if self._text is not None:
            self._text[-1] += data
        elif self._error_tags and data.strip():
            self.errors[-1] = " ".join([*self.errors[-1].split(), *data.split()])

    def handle_endtag(self, tag: str) -> None:
        if self._error_tags[-1:] == [tag]:
            self._error_tags.pop()
        if self._text is not None and tag in ("textarea", "option", "select"):
            # HTML ignores a text area's first line break, and the space around an option.
            text = re.sub(r"^\r?\n", "", self._text[-1])
            self._text[-1] = text if tag == "textarea" else text.strip()
            self._text = None
        if tag == "form":
            self._form = self._forms[0]
        elif tag == "select" and self._select is not None:
            (values, multiple), self._select = self._select, None
            if not values and not multiple:  # A browser then chooses the first option.
                values += self._options[:1]


def current_form(response: ViewResponse, names: Collection[str]) -> Form:
    """A template may leave some fields to a script, so those of the view's own form fill in."""
    shown = Page.of(response).form_with(names)
    own = Page(response.form_fields).form_with(names)
    return Form(own.values | shown.values, own.checkboxes | shown.checkboxes)


def decoded(response: ViewResponse, body: bytes) -> str | None:
    charset = re.search(r"charset=\"?([\w-]+)", response.headers.get("content-type", "").lower())
    try:
        text = body.decode(charset[1] if charset else "utf-8")
        text.encode()  # Some codecs let half a character through, which JSON cannot hold.
        return text
    except UnicodeError, LookupError:
        return None
