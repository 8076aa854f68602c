"""Documents of any number, for sizes that the real text does not reach."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import words

KNOWN_WORDS = 30_000
# Words beyond those follow a power law without end, so the vocabulary grows as the text to this power.
HEAPS_EXPONENT = 0.55
SYLLABLE = re.compile(r"[b-df-hj-np-tv-z]+[aeiou]+")
SYLLABLES = 512
MOST_SYLLABLES = 5
ENDINGS = ["n", "t", "rs", "ted", "ting", "tion", "lly", "ness"]
# This share of words repeats one of those before, as a row's subject and that of its neighbours do.
REPEATS, FARTHEST_REPEAT = 0.25, 10_000
LENGTH_DEVIATION = 0.8
TICKETS = 1 << 22


class Generator:
    def __init__(self, entries: Iterable[str]) -> None:
        """The dictionary gives the frequent words with their frequencies, and the syllables of new ones."""
        counts = words.spellings([pa.array(entries)])
        known, frequencies = zip(*counts.most_common(KNOWN_WORDS), strict=True)
        self.known = pa.array(f"{word} " for word in known)
        # A random ticket names a known word, or one past them for a new word.
        shares = np.cumsum(frequencies) / counts.total()
        self.tickets = np.searchsorted(shares, np.arange(TICKETS) / TICKETS).astype(np.uint16)
        syllables = Counter(syllable for word in known for syllable in SYLLABLE.findall(word))
        self.syllables = pa.array(["", *(syllable for syllable, _ in syllables.most_common(SYLLABLES))])
        self.endings = pa.array(f"{ending} " for ending in ENDINGS)
        self.word_bytes = pc.mean(pc.binary_length(self.draw(np.random.default_rng(0), 1 << 18))).as_py()

    def spell(self, ranks: np.ndarray) -> pa.Array:
        """A rank's digits are its ending and its syllables."""
        left, ending = np.divmod(ranks, len(ENDINGS))
        parts = []
        for _ in range(MOST_SYLLABLES):
            parts.append(self.syllables.take(np.where(left > 0, left % SYLLABLES + 1, 0)))
            left //= SYLLABLES
        return pc.binary_join_element_wise(*parts, self.endings.take(ending), "")

    def draw(self, rng: np.random.Generator, count: int) -> pa.Array:
        """Words, each with a space after it."""
        picks = self.tickets[rng.integers(TICKETS, size=count, dtype=np.int32)].astype(np.int32)
        new = np.flatnonzero(picks == len(self.known))
        ranks = KNOWN_WORDS * (1 + rng.pareto(1 / HEAPS_EXPONENT - 1, len(new)))
        picks[new] += np.arange(len(new), dtype=np.int32)
        again = np.flatnonzero(rng.random(count, np.float32) < REPEATS)
        back = (FARTHEST_REPEAT ** rng.random(len(again), np.float32)).astype(np.int64)
        picks[again] = picks[np.maximum(again - back, 0)]
        return pa.concat_arrays([self.known, self.spell(ranks.clip(max=2**60).astype(np.int64))]).take(picks)

    def bodies(self, seed: int, count: int, mean_bytes: float) -> pa.Array:
        rng = np.random.default_rng([1, seed])
        centre = np.log(mean_bytes / self.word_bytes) - LENGTH_DEVIATION**2 / 2
        ends = np.cumsum(np.rint(rng.lognormal(centre, LENGTH_DEVIATION, count)).clip(1).astype(np.int64))
        # The words already lie one after another, so a document is a pair of offsets.
        _, offsets, data = self.draw(rng, ends[-1]).buffers()
        bounds = np.frombuffer(offsets, np.int32)[np.append(0, ends)]
        return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(bounds), data])
