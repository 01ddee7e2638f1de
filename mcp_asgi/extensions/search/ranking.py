"""Rank tools for a query, by BM25F: rare words count most, and so do words in a tool's name."""

import math
from collections import defaultdict
from collections.abc import Sequence

from mcp_asgi.extensions.search.words import MEANINGS, asks_to_read, joined_stems, stems
from mcp_asgi.handlers.items import Item
from mcp_asgi.server.catalog import is_read_only

MAX_QUERY, MAX_TEXT = 500, 2000  # In characters. The rest is not read.

_WEIGHTS = {"name": 3.0, "description": 1.0, "arguments": 0.3}
_SATURATION, _LENGTH_EFFECT = 1.2, 0.75  # BM25's usual k1 and b.
_OWN_WORD = 0.3  # What a word that has synonyms adds to the score of its meaning.
_READER_BONUS = 1.25  # For a read-only tool, if the query asks to read.


class Index:
    """For each term, the tools that have it and their scores. It holds no tool itself."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._places = {item.key: place for place, item in enumerate(items)}
        self._readers = {place for place, item in enumerate(items) if is_read_only(item)}
        counts: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        texts = [_texts(item) for item in items]
        for field, weight in _WEIGHTS.items():
            column = [stems(text[field][:MAX_TEXT]) for text in texts]
            average = sum(map(len, column)) / max(len(column), 1) or 1
            for place, found in enumerate(column):
                share = weight / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(found) / average)
                for term in _with_meanings(found):
                    counts[term][place] += share
        self._scores = {term: _scores(each, len(items)) for term, each in counts.items()}

    def search(self, query: str) -> Sequence[int]:
        """Return the places of the matching tools, best first. An empty query matches all."""
        query = query[:MAX_QUERY].strip()
        if not query:
            return range(len(self._places))
        totals: dict[int, float] = defaultdict(float)
        for term, weight in _query_terms(query).items():
            for place, score in self._scores.get(term, ()):
                totals[place] += weight * score
        if asks_to_read(query):
            for place in self._readers.intersection(totals):
                totals[place] *= _READER_BONUS
        if query in self._places:
            totals[self._places[query]] = math.inf
        return sorted(totals, key=totals.__getitem__, reverse=True)


def _query_terms(query: str) -> dict[str, float]:
    terms: dict[str, float] = {}
    for each in stems(query) + joined_stems(query):
        meanings = MEANINGS.get(each, ())
        terms[each] = _OWN_WORD if meanings else 1
        terms |= dict.fromkeys(meanings, 1)
    return terms


def _texts(item: Item) -> dict[str, str]:
    listing = item.listing
    properties = listing["inputSchema"].get("properties")  # An upstream's may be anything.
    return {
        "name": f"{item.key} {listing.get('title', '')}",
        "description": str(listing.get("description", "")),
        "arguments": " ".join(properties) if isinstance(properties, dict) else "",
    }


def _with_meanings(found: list[str]) -> list[str]:
    return found + [meaning for each in found for meaning in MEANINGS.get(each, ())]


def _scores(counts: dict[int, float], total: int) -> list[tuple[int, float]]:
    rarity = math.log(1 + (total - len(counts) + 0.5) / (len(counts) + 0.5))
    return [(place, rarity * count / (_SATURATION + count)) for place, count in counts.items()]
