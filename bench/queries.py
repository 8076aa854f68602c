"""Queries of neighbouring words from the documents. No two have the same terms, so each runs once."""

import random
from collections.abc import Callable, Iterator
from functools import cache

import pyarrow as pa

from .measure import Unusable
from .words import WORD, is_lost, terms

# A few documents have megabytes, and splitting all of one for each query would be slow.
MOST_CHARACTERS = 5000
MOST_TRIES = 10_000


@cache
def term(word: str) -> str | None:
    """Only of ASCII, so that a regex and every peer's parser read the word as Lance does."""
    return next(iter(terms(word)), None) if word.isascii() else None


class Queries:
    def __init__(self, bodies: pa.ChunkedArray) -> None:
        self._bodies = bodies
        self._rng = random.Random(0)
        self._seen: set[frozenset[str | None]] = set()

    def of(self, length: int, count: int) -> list[str]:
        return [self._new(self._with_different_terms, length) for _ in range(count)]

    def mixed(self, count: int) -> list[str]:
        """Two or three words, and ten in every tenth query."""
        lengths = (10 if number % 10 == 9 else 2 + number % 2 for number in range(count))
        return [self._new(self._with_different_terms, length) for length in lengths]

    def phrases(self, count: int) -> list[str]:
        """Two or three words with none left out between them."""
        return [self._new(self._phrase, 2 + number % 2) for number in range(count)]

    def prefixes(self, count: int) -> list[str]:
        """The first three to five letters of a longer term, unless stemming would change them."""
        return [self._new(self._prefix, 3 + number % 3) for number in range(count)]

    def _prefix(self, length: int) -> list[str]:
        whole = term(next(self._words(), "")) or ""
        return [whole[:length]] if len(whole) > length and term(whole[:length]) == whole[:length] else []

    def _new(self, draw: Callable[[int], list[str]], length: int) -> str:
        for _ in range(MOST_TRIES):
            if (words := draw(length)) and (key := frozenset(map(term, words)) - {None}) not in self._seen:
                self._seen.add(key)
                return " ".join(words)
        raise Unusable(f"the corpus has too few queries of {length} words; raise --rows or lower --questions")

    def _words(self) -> Iterator[str]:
        """From a random word of a random row, on through the rows that follow."""
        first = self._rng.randrange(len(self._bodies))
        for row in range(first, len(self._bodies)):
            words = WORD.findall(self._bodies[row].as_py()[:MOST_CHARACTERS].lower())
            yield from words[self._rng.randrange(len(words)) :] if row == first and words else words

    def _with_different_terms(self, length: int) -> list[str]:
        """Passes over stop words and repeats, which engines weigh differently."""
        found: dict[str, str] = {}
        for word in self._words():
            if its_term := term(word):
                found.setdefault(its_term, word)
                if len(found) == length:
                    return list(found.values())
        return []

    def _phrase(self, length: int) -> list[str]:
        words = [word for _, word in zip(range(length), self._words(), strict=False)]
        kept = [its_term for word in words if (its_term := term(word))]
        usable = all(word.isascii() and not is_lost(word) for word in words)
        return words if usable and len(set(kept)) == len(kept) > 1 else []
