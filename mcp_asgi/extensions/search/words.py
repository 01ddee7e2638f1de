"""Turn text into terms, so that "listOrders" and "show the order" have some in common."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from mcp_asgi.extensions.search import synonyms

_CAMEL_CASE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Chinese and Japanese have no spaces, so each pair of characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([{_UNSPACED}]|[^\W_{_UNSPACED}]+)")
_ENDINGS = (
    (re.compile(r"(?<=..)ie[sd]$"), "y"),
    (re.compile(r"(?<=.[^su])s$"), ""),
    (re.compile(r"(?<=...)(ing|ed)$|(?<=...[st])ion$|(?<=....)(ment|al)$"), ""),
    (re.compile(r"(?<=...)e$"), ""),
    (re.compile(r"(?<=..)(.)\1$"), r"\1"),
)
_FILLERS = """a an the this that these those it its is are was were be been do does did to of in on
at for from with by as and or if so can could would should will please want need you your we our
us there has have had into about"""
_SKIPPED = frozenset(_FILLERS.split())
_READING = frozenset(synonyms.READING.split())
_PARTICLES = frozenset(synonyms.PARTICLES.split())
_VERB_DISTANCE = 4


def words(text: str) -> list[str]:
    """Split at spaces, punctuation and capitals. Case and accents do not count."""
    text = _CAMEL_CASE.sub(" ", text).casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return [pair or word for pair, word in _WORD.findall(text)]


@lru_cache(20_000)
def stem(word: str) -> str:
    """Cut the commonest English endings. The result need not be a word."""
    for ending, replacement in _ENDINGS:
        word = ending.sub(replacement, word)
    return word


def stems(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in _SKIPPED]


def joined_stems(text: str) -> list[str]:
    """Find the words that are written in two parts, as "check out" and "roll it back" are."""
    found = words(text)
    pairs = list(pairwise(found))
    for place, word in enumerate(found):
        if word in _PARTICLES:
            pairs += [(verb, word) for verb in found[max(place - _VERB_DISTANCE, 0) : place]]
    return [stem(first + second) for first, second in pairs]


def asks_to_read(text: str) -> bool:
    return not _READING.isdisjoint(words(text)[:1])


def _meanings() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for number, group in enumerate(synonyms.GROUPS):
        for each in dict.fromkeys(map(stem, group)):
            found.setdefault(each, []).append(f"~{number}")
    return found


# From a stem to the terms that it shares with its synonyms. No word has their "~".
MEANINGS = _meanings()
