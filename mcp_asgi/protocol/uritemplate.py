"""Match URIs against the part of RFC 6570 that can be read backwards.

`{name}` is one segment, `{+name}` may span several, and a final `{?a,b}` names optional
query parameters. Matching never backtracks, so it takes time linear in the URI's length.
"""

import re
from urllib.parse import parse_qsl, unquote

_EXPRESSION = re.compile(r"\{([^{}]*)\}")
_QUERY = re.compile(r"\{\?([^{}]*)\}$")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_DELIMITER = re.compile(r"[/?#]")
# An absolute path, a drive, a NUL or a ".." segment: joined to a folder, each would leave it.
_CLIMBS = re.compile(r"^[/\\]|^[A-Za-z]:[/\\]|\x00|(?:^|[/\\])\.\.(?:[/\\]|$)")


class UriTemplate:
    def __init__(self, text: str) -> None:
        """Raise ValueError for a template that cannot be matched without guessing."""
        query = _QUERY.search(text)
        parts = _EXPRESSION.split(text[: query.start()] if query else text)
        self.literals = parts[::2]
        self.required = [part.removeprefix("+") for part in parts[1::2]]
        self.optional = query[1].split(",") if query else []
        self.names = self.required + self.optional
        spans = [index for index, part in enumerate(parts[1::2]) if part.startswith("+")]
        self._span = spans[0] if spans else None
        self._check(len(spans))

    def _check(self, spans: int) -> None:
        if not _SCHEME.match(self.literals[0]):
            raise ValueError("it must start with a scheme, as in 'orders://{id}'")
        if any("{" in literal or "}" in literal for literal in self.literals):
            raise ValueError("its braces do not pair up")
        if not all(name.isidentifier() for name in self.names):
            raise ValueError("use only {name}, {+name} and a final {?a,b}")
        if len(set(self.names)) < len(self.names):
            raise ValueError("it repeats a name")
        if spans > 1 or not all(self.literals[1:-1]):
            raise ValueError("put text between its variables, and use one {+name} at most")

    def match(self, uri: str) -> dict[str, str] | None:
        """Return the decoded variables, or None if the URI is not of this template."""
        path, _, query = uri.partition("?") if self.optional else (uri, "", "")
        pieces = self._split(path)
        if pieces is None:
            return None
        try:
            values = [unquote(piece, errors="strict") for piece in pieces]
            given = dict(parse_qsl(query, keep_blank_values=True, errors="strict"))
        except UnicodeDecodeError:
            return None
        if any(map(_CLIMBS.search, values)) or not given.keys() <= set(self.optional):
            return None
        return dict(zip(self.required, values, strict=True)) | given

    def _split(self, path: str) -> list[str] | None:
        """Peel variables off both ends. What remains belongs to the widest one."""
        first, last = self.literals[0], self.literals[-1]
        if not self.required:
            return [] if path == first else None
        if not (path.startswith(first) and path.endswith(last)):
            return None
        rest = path[len(first) : len(path) - len(last)]
        between = self.literals[1:-1]
        widest = len(between) if self._span is None else self._span
        before: list[str] = []
        after: list[str] = []
        for literal in between[:widest]:
            piece, _, rest = rest.partition(literal)
            before.append(piece)
        for literal in reversed(between[widest:]):
            rest, _, piece = rest.rpartition(literal)
            after.insert(0, piece)
        pieces = [*before, rest, *after]
        segments = (piece for index, piece in enumerate(pieces) if index != self._span)
        return pieces if all(pieces) and not any(map(_DELIMITER.search, segments)) else None
