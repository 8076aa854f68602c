"""Times rivals in turn, and holds their answers against each other."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# Ids and scores, best first.
Ranking = list[tuple[int, float]]
SCORE_TOLERANCE = 1e-5


class Unusable(Exception):
    """An input is missing or malformed. The message names the fix."""


class Mismatch(Exception):
    """Two sides gave different answers, so their times mean nothing."""


@dataclass(frozen=True)
class Figure:
    work: str
    ours: float
    peer: str
    theirs: float
    # The highest ratio that is good enough.
    target: float | None = None
    unit: str = "s"
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.theirs else math.nan

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio <= self.target


@dataclass
class Samples:
    """One side's times. Its answers include those of the warm-up."""

    warm_up: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def timed(work: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = work(*args)
    return time.perf_counter() - started, answer


def race(
    sides: Sequence[Callable[[Any], Any]], warm_up: Iterable[Any], inputs: Iterable[Any]
) -> list[Samples]:
    """Gives each input to every side in turn, so that a busy moment slows them all."""
    samples = [Samples() for _ in sides]
    turns = list(zip(sides, samples, strict=True))
    for warm, values in [(False, warm_up), (True, inputs)]:
        for value in values:
            for side, own in turns:
                seconds, answer = timed(side, value)
                (own.seconds if warm else own.warm_up).append(seconds)
                own.answers.append(answer)
            # Whoever goes second pays for the first one's garbage.
            turns.reverse()
    return samples


def same_ranking(ours: Ranking, theirs: Ranking) -> bool:
    """Either side may pick any of the rows that tie at the cut."""

    def close(a: float, b: float) -> bool:
        return math.isclose(a, b, rel_tol=SCORE_TOLERANCE)

    scores = dict(theirs)
    return len(dict(ours)) == len(ours) == len(theirs) and all(
        close(score, at_rank) and close(score, scores.get(key, theirs[-1][1]))
        for (key, score), (_, at_rank) in zip(ours, theirs, strict=True)
    )


def check(what: str, ours: Any, theirs: Any) -> None:
    if not (same_ranking(ours, theirs) if isinstance(ours, list) else ours == theirs):
        raise Mismatch(f"{what}: we gave {ours}, and the peer {theirs}")
