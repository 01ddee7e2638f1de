"""Read the YAML at the top of a SKILL.md, by the rules of Agent Skills.

A client parses the file too, and refuses the skill if its result differs from ours. Clients use
YAML 1.2, and PyYAML uses 1.1, where `no` is false, `010` is 8 and `2026-01-01` is a date. So
PyYAML gives the structure, and the plain values are read here by the rules of 1.2.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json

try:
    import yaml
except ImportError:
    raise ConfigurationError(
        "Skills need PyYAML. Install it with: pip install 'mcp-asgi[skills]'"
    ) from None

_BLOCK = re.compile(r"---[ \t]*(\r?\n.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_PLAIN_VALUES: dict[str, Callable[[str], Any]] = {
    r"|~|null|Null|NULL": lambda text: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text.lower() == "true",
    r"[-+]?[0-9]+": int,
    r"0o[0-7]+|0x[0-9a-fA-F]+": lambda text: int(text, 0),
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?": float,
    r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)": lambda text: math.nan,
}


def parse(data: bytes, folder_name: str) -> Json:
    """Return all the fields, or raise ValueError."""
    try:
        block = _BLOCK.match(data.decode())
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    if block is None:
        raise ValueError("it must begin with YAML between two lines of ---, and no byte order mark")
    fields = _load(block[1])
    if not isinstance(fields, dict):
        raise ValueError("its frontmatter must have the fields name and description")
    _check(fields, folder_name)
    return fields


def _check(fields: Json, folder_name: str) -> None:
    for key, limit in _MAX_LENGTHS.items():
        if key == "compatibility" and key not in fields:
            continue
        if not isinstance(value := fields.get(key), str) or not value.strip():
            raise ValueError(f"its frontmatter needs a {key} that is text")
        if len(value) > limit:
            raise ValueError(f"its {key} has {len(value)} characters, and may have {limit}")
    name = fields["name"]
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"its name {name!r} must be words of a-z and 0-9, joined by single hyphens"
        )
    if name != folder_name:
        raise ValueError(f"its name {name!r} must be that of its folder, {folder_name!r}")


def _load(text: str) -> Any:
    """The text begins with the end of the file's first line, so lines count as in the file."""
    if found := re.search("[\x85\u2028\u2029]", text):  # Only YAML 1.1 ends a line at these.
        raise ValueError(f"its frontmatter has {found[0]!a}. Write that as an escape, in quotes")
    try:
        for token in yaml.scan(text, yaml.BaseLoader):
            if isinstance(token, yaml.AliasToken | yaml.TagToken):
                raise _mistake(token, "a YAML alias or tag. Put the value in quotes")
        node = yaml.compose(text, yaml.BaseLoader)
        return node and _value(node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not YAML: {error.problem}") from None
    except (yaml.YAMLError, OverflowError, RecursionError) as error:
        raise ValueError(f"its frontmatter is not YAML: {str(error).splitlines()[0]}") from None


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(each) for each in node.value]
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node)
    fields = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value in fields:
            raise _mistake(key, "a key that is repeated, or is not text")
        fields[_text(key)] = _value(value)
    return fields


def _scalar(node: yaml.ScalarNode) -> Any:
    for pattern, convert in () if node.style else _PLAIN_VALUES.items():
        if re.fullmatch(pattern, node.value):
            value = convert(node.value)
            if isinstance(value, float) and not math.isfinite(value):
                raise _mistake(node, "a number that JSON cannot hold. Put it in quotes")
            return value
    return _text(node)


def _text(node: yaml.ScalarNode) -> str:
    """PyYAML leaves the two halves of an escaped emoji apart, as JSON would write them."""
    text: str = node.value
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise _mistake(node, "an escape that is half a character") from None


def _mistake(place: Any, problem: str) -> ValueError:
    return ValueError(f"line {place.start_mark.line + 1} has {problem}")
