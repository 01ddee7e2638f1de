"""Random pydantic types, each with a value for a tool to return and one for a client to send."""

import collections
import dataclasses
import enum
import ipaddress
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import pydantic as p
from pydantic import Field


class Example(NamedTuple):
    type: Any
    returned: Any
    sent: Any


class Tree(p.BaseModel):
    when: datetime
    children: list[Tree] = []
    parent: Tree | None = None


class Careless(p.BaseModel):
    """Pydantic checks neither these defaults nor what the serializers give."""

    name: str = None
    count: int = Field(0, gt=0)
    day: date = date(2026, 5, 1)

    @p.field_serializer("day")
    def ordinal(self, day):
        return day.toordinal()

    @p.computed_field
    def lasts(self) -> timedelta:
        return timedelta(days=400, microseconds=1)


class Point(NamedTuple):
    x: int
    label: str = ""


def same(annotation, value, **limits):
    return Example(Annotated[annotation, Field(**limits)] if limits else annotation, value, value)


Level = enum.IntEnum("Level", "low high")
Colour = enum.Enum("Colour", {"red": "red", "none": ""})
Access = enum.Flag("Access", "read write")
NOW, ID = "2026-05-01T09:30:00Z", uuid.UUID(int=7, version=4)
PATTERNS = {
    r"^[a-z]+\d{1,3}$": "ab1",
    r"^(?P<word>\w+)$": "ab",
    r"(?i)^AB$": "ab",
    r"\Aa\-b\z": "a-b",
    r"^[[:alpha:]]+$": "ab",
    r"^\#\d+\ x$": "#1 x",
    r"^\p{Greek}$": "λ",
    r"^[\w\-.]+@(?:a|b)*?$": "x-y@ab",
    r"^a]}$": "a]}",
    re.compile(r"^a{,2}b++(?=c)c\Z"): "abc",
    re.compile("^ab$", re.IGNORECASE): "ab",
}
LEAVES = [
    *(same(type(value), value) for value in ("", "é😀", 0, -(2**40), 1.5, 1e300, True)),
    *(same(str, text, pattern=pattern) for pattern, text in PATTERNS.items()),
    *(same(Literal[values], values[-1]) for values in [("a",), (1, 2), ("a", 1, None), (True,)]),
    same(Any, {"a": [1, None]}),
    same(list, [1, "a"]),
    same(dict, {"a": None}),
    same(p.JsonValue, {"a": [1.5]}),
    same(str, "😀😀", min_length=2, max_length=2),
    same(int, 6, gt=0, le=6, multiple_of=3),
    same(float, 0.5, ge=0, lt=float("inf")),
    same(int | str, 1),
    same(bytes | str, "text"),
    same(p.StrictInt, 1),
    same(p.FiniteFloat, -0.0),
    Example(Annotated[str, Field(pattern=r"^\w+$")], "é", "e"),
    Example(Annotated[float, Field(multiple_of=0.1)], 0.3, 0.2),
    Example(Annotated[str, p.StringConstraints(to_upper=True, pattern="^[a-zß]$")], "ß", "a"),
    Example(datetime, datetime(2026, 5, 1, 9, 30), NOW),
    Example(p.AwareDatetime, datetime(1900, 1, 1, tzinfo=timezone(timedelta(seconds=3208))), NOW),
    Example(p.PastDatetime, datetime(1, 1, 1, tzinfo=UTC), "2020-01-01T00:00:00Z"),
    Example(Annotated[date, Field(gt=date(2020, 1, 1))], date.max, "2026-05-01"),
    Example(time, time(9, 30), "09:30:00Z"),
    Example(timedelta, timedelta(seconds=1.5), "PT1S"),
    Example(timedelta, timedelta(days=-1), "P1D"),
    Example(Decimal, Decimal("1E+30"), "1.10"),
    Example(Annotated[Decimal, Field(max_digits=4, decimal_places=2, ge=0)], Decimal("1E+1"), "1"),
    Example(Fraction, Fraction(1, 3), "1/3"),
    Example(complex, 1 + 2j, "1+2j"),
    Example(bytes, b"\xff\xfe", "//4="),
    Example(Annotated[bytes, Field(max_length=2)], b"\xff\xfe", "//4="),
    Example(p.Base64Bytes, b"YQ==", "//4="),
    Example(p.Base64Str, "YQ==", "YQ=="),
    Example(Annotated[p.SecretStr, Field(min_length=12)], p.SecretStr("x" * 12), "x" * 12),
    Example(p.SecretBytes, p.SecretBytes(b"x"), "//4="),
    Example(p.ByteSize, 1024, "1KiB"),
    Example(uuid.UUID, ID, str(ID)),
    Example(p.UUID4, ID, str(ID)),
    Example(Path, Path("a b"), "a"),
    Example(re.Pattern, re.compile(r"(?P<a>b)\Z"), "a+"),
    Example(p.AnyUrl, "https://a.example/a|b?c={d}", "https://a.example/"),
    Example(p.HttpUrl, "https://é.example/[x]", "https://a.example/"),
    Example(p.EmailStr, "é@münchen.de", "a@example.com"),
    Example(p.NameEmail, "Ada <a@example.com>", "Ada <a@example.com>"),
    Example(ipaddress.IPv6Address, ipaddress.IPv6Address("fe80::1%eth0"), "::1"),
    Example(p.IPvAnyNetwork, "10.0.0.0/8", "10.0.0.0/8"),
    Example(p.Json[list[int]], "[1]", "[1]"),
    Example(Level, Level.high, 2),
    Example(Colour, Colour.none, ""),
    Example(Access, Access.read | Access.write, 1),
    Example(Point, Point(1), [1, "a"]),
    Example(tuple[()], (), []),
    Example(set[datetime], {datetime(2026, 5, 1)}, [NOW]),
    Example(frozenset[p.SecretStr], frozenset(map(p.SecretStr, "ab")), ["a"]),
    Example(dict[int, bool], {1: True}, {"1": True}),
    Example(dict[Level, int], {Level.low: 1}, {}),
    Example(dict[Colour, int], {Colour.red: 1}, {"red": 1}),
    Example(dict[uuid.UUID, int], {ID: 1}, {str(ID): 1}),
    Example(dict[Annotated[str, Field(pattern=r"^(?P<a>\-)$")], int], {"-": 1}, {"-": 1}),
    Example(collections.Counter[str], collections.Counter("aab"), {"a": 1}),
    Example(Annotated[int, p.PlainSerializer(lambda number: f"#{number}")], 1, 1),
    Example(Annotated[int, p.WrapSerializer(lambda number, inner: [inner(number)])], 1, 1),
    Example(Tree, Tree(when=datetime.min, children=[Tree(when=NOW)]), {"when": NOW}),
    Example(Careless, Careless(), {}),
]


def example(random, depth=3):
    if depth == 0 or random.random() < 0.25:
        return random.choice(LEAVES)
    one, other = example(random, depth - 1), example(random, depth - 1)
    return random.choice(COMBINATIONS)(random, one, other)


def collection(random, one, _):
    kind = random.choice([list, Sequence, collections.deque])
    returned = (list if kind is Sequence else kind)([one.returned])
    limits = random.choice([Field(), Field(min_length=1, max_length=1)])
    return Example(Annotated[kind[one.type], limits], returned, [one.sent])


def mapping(_, one, __):
    return Example(dict[str, one.type], {"$ref": one.returned}, {"$ref": one.sent})


def pair(_, one, other):
    kind = tuple[one.type, other.type]
    return Example(kind, (one.returned, other.returned), [one.sent, other.sent])


def optional(random, one, _):
    kind = Annotated[one.type, "optional"] | None
    return Example(kind, random.choice([one.returned, None]), one.sent)


def typed_dict(random, one, other):
    name = random.choice(["type", "properties", "default", "format", "required", "items"])
    kind = TypedDict("Row", {name: one.type, "rest": NotRequired[other.type]})
    return Example(kind, {name: one.returned}, {name: one.sent, "rest": other.sent})


def dataclass(_, one, other):
    note = ("note", Annotated[other.type, "optional"] | None, None)
    kind = dataclasses.make_dataclass("Record", [("it", one.type), note])
    return Example(kind, {"it": one.returned}, {"it": one.sent, "note": other.sent})


def model(random, one, other):
    config = random.choice([{}, {"extra": "forbid"}, {"extra": "allow"}, {"title": "A / b"}])
    fields = {"it": (one.type, Field(alias="theIt")), "other": (other.type, Field(exclude=True))}
    kind = p.create_model("Model", __config__=config, **fields)
    returned = {"theIt": one.returned, "other": other.returned}
    return Example(kind, returned, {"theIt": one.sent, "other": other.sent})


def tagged_union(random, one, other):
    first = p.create_model("First", tag=(Literal["a"], "a"), it=(one.type, ...))
    second = p.create_model("Second", tag=(Literal["b"], "b"), it=(other.type, ...))
    kind = Annotated[first | second, Field(discriminator=random.choice(["tag", None]))]
    return Example(kind, {"tag": "a", "it": one.returned}, {"tag": "b", "it": other.sent})


COMBINATIONS = [collection, mapping, pair, optional, typed_dict, dataclass, model, tagged_union]
