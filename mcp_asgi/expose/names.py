"""Names that every model API accepts, and names and descriptions for the tools of a whole API."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from mcp_asgi.expose.openapi import Description
from mcp_asgi.expose.operation import Operation, Subject

MAX_NAME, MAX_DESCRIPTION = 64, 500

_WRITES = ("create", "add", "new", "edit", "update", "change", "delete", "remove", "destroy")
# Words that say nothing of what a view is about.
_VAGUE = {
    *_WRITES,
    *("get", "post", "put", "patch", "list", "listing", "index", "detail", "details", "retrieve"),
    *("read", "show", "partial", "all", "one", "by", "id", "api", "view", "views", "resource"),
    *("root", "handler", "wrapper", "wrapped", "inner", "lambda", "template", "form"),
    *("search", "find"),
}
_ACTIONS = {"PUT": "update", "PATCH": "partial_update", "DELETE": "delete"}
# A longer ending stands before a shorter one that it includes.
_SENTENCES = {
    "list": "List {plural}.",
    "listing": "List {plural}.",
    "get": "Get one {singular}.",
    "retrieve": "Get one {singular}.",
    "detail": "Get one {singular}.",
    "find": "Find one {singular}.",
    "create": "Create one {singular}.",
    "partial_update": "Change some fields of one {singular}.",
    "update": "Update one {singular}.",
    "delete": "Delete one {singular}.",
    "destroy": "Delete one {singular}.",
}


def fitted(name: str, also: str = "") -> str:
    """Keep to ASCII letters, digits, `_`, `-` and `also`. If much is lost, add a digest."""
    if re.fullmatch(rf"[\w{also}-]{{1,{MAX_NAME}}}", name, re.ASCII):
        return name
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    fit = re.sub(rf"[^\w{also}-]+", "_", plain, flags=re.ASCII).strip("_")
    if fit and len(fit) <= MAX_NAME and plain.isascii():
        return fit
    return f"{fit[: MAX_NAME - 7]}_{_digest(name)}"


def tool_name(name: str) -> str:
    """Gemini wants a letter or `_` first."""
    name = fitted(name)
    return name if re.match("[A-Za-z_]", name) else fitted(f"_{name}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", text).lower())


def path_words(path: str) -> list[str]:
    return words(re.sub(r"\{\w+\}", " ", path))


def unique_names(
    operations: Sequence[Operation], prefix: str, is_free: Callable[[str, Operation], bool]
) -> list[str]:
    """Give each operation the first of its possible names that no other wants."""
    shared = Counter((each.name, each.path) for each in operations)
    choices = [_choices(each, shared[each.name, each.path] > 1) for each in operations]
    names = [tool_name(prefix + next(each)) for each in choices]
    while True:
        claims = [
            (name, name == tool_name(prefix + (each.operation_id or "")))
            for name, each in zip(names, operations, strict=True)
        ]
        wanted, by_id = Counter(names), Counter(name for name, is_id in claims if is_id)
        losers = [
            at
            for at, (name, is_id) in enumerate(claims)
            if (by_id if is_id else wanted)[name] > 1 or not is_free(name, operations[at])
        ]
        if not losers:
            return names
        for at in losers:
            names[at] = tool_name(prefix + next(choices[at]))


def _choices(operation: Operation, has_other_methods: bool) -> Iterator[str]:
    if operation.operation_id and not _VAGUE.issuperset(words(operation.operation_id)):
        yield operation.operation_id
    own = [word for word in words(operation.name) if word != "api"]
    own = own[:-1] if own[-1:] in (["view"], ["views"]) else own
    nouns, action = _nouns(own), _action(operation, own)
    parts = [_nouns(path_words(part)) for part in operation.path.split("/")]
    parts = [part for part in parts if part]
    resources = [part for part in parts if not re.fullmatch(r"v\d+", part[0])] or [["site"]]
    # A view that is only called "tag" would not say that it deletes one.
    if nouns and not has_other_methods and (len(own) > 1 or operation.method not in _ACTIONS):
        yield "_".join(own)
        others = [part for part in resources if not set(own).issuperset(part)]
        yield "_".join([*chain(*others[-1:]), *own])
    else:
        yield "_".join([*(nouns or resources[-1]), action])
    yield "_".join([*chain(*resources), action])
    whole_path = [word for word in path_words(operation.path) if word not in ("api", action)]
    name = "_".join([*(whole_path or ["site"]), action])
    yield name
    if operation.segments:
        yield f"{name}_by_{'_and_'.join(operation.segments)}"
    while True:
        name += "_" + _digest(operation.method + operation.path)
        yield name


def _nouns(said: list[str]) -> list[str]:
    """Drop the vague words at both ends: "get_user_by_group_by_id" gives "user_by_group"."""
    places = [at for at, word in enumerate(said) if word not in _VAGUE]
    return said[places[0] : places[-1] + 1] if places else []


def _action(operation: Operation, own: list[str]) -> str:
    if operation.method == "POST":
        return next((w for w in own if w in _WRITES), "submit" if operation.declared else "create")
    if operation.method != "GET":
        return _ACTIONS[operation.method]
    if said := [word for word in own if word in ("search", "find", "list")]:
        return said[0]
    return "list" if operation.is_list else "get"


def description(name: str, operation: Operation, described: Description, in_bulk: bool) -> str:
    text = operation.description or described.text
    if not in_bulk:
        own = operation.subject and _sentence(name, operation)
        return text or described.summary or own or f"{operation.method} {operation.path}"
    summary = described.summary
    # A framework makes a summary from the function's name, which adds nothing to a docstring.
    if summary and words(summary) == words(operation.name) and (text or " " not in summary):
        summary = None
    if summary and text and not text.startswith(summary):
        text = f"{summary.rstrip('.')}. {text}"
    return _shortened(text or summary or _sentence(name, operation))


def _sentence(name: str, operation: Operation) -> str:
    """Describe a view that has no docstring, by its name and its model."""
    said, subject = "_".join(words(name)), operation.subject
    ending = next((each for each in _SENTENCES if said.endswith(f"_{each}")), None)
    noun = said.removesuffix(f"_{ending}").replace("_", " ")
    if subject and ending and words(operation.action or ending)[0] in _VAGUE:
        text = _SENTENCES[ending].format_map(subject._asdict())
    elif ending:
        text = _SENTENCES[ending].replace(" one", "").format_map(Subject(noun, noun)._asdict())
    else:
        text = f"{noun.capitalize()}."
    explanation = subject and subject.explanation
    return f"{text} {explanation or f'({operation.method} {operation.path})'}"


def _shortened(text: str) -> str:
    """Keep as many whole paragraphs as fit, and always the first."""
    first, *others = text.strip().split("\n\n")
    for paragraph in others:
        if len(first) + len(paragraph) > MAX_DESCRIPTION:
            break
        first += f"\n\n{paragraph}"
    return first
