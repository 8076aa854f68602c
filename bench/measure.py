"""Times rivals in turn, and holds their answers against each other."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import resident

# Ids and scores, best first.
Ranking = list[tuple[int, float]]
SCORE_TOLERANCE = 1e-5
# What Spark has in local[2], and so what each peer gets.
CORES = 2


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
    # Our process's peak resident bytes during the work, or 0.
    peak: int = 0
    # The target is then the lowest such ratio.
    higher_is_better: bool = False

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs if self.theirs else math.nan

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return self.ratio >= self.target if self.higher_is_better else self.ratio <= self.target


@dataclass
class Samples:
    """One side's times, answers and peak memory, without those of the warm-up."""

    seconds: list[float] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    peak: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def timed(work: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = work(*args)
    return time.perf_counter() - started, answer


class Cost(NamedTuple):
    seconds: float
    peak: int
    answer: Any


def cost(pid: int, work: Callable[..., Any], *args: Any) -> Cost:
    resident.reset(pid)
    seconds, answer = timed(work, *args)
    return Cost(seconds, resident.peak(pid), answer)


def race(
    pid: int, sides: Sequence[Callable[[Any], Any]], warm_up: Iterable[Any], inputs: Iterable[Any]
) -> list[Samples]:
    """Gives each input to every side in turn, so that a busy moment slows them all. Peaks are of `pid`."""
    samples = [Samples() for _ in sides]
    turns = list(zip(sides, samples, strict=True))
    for warm, values in [(False, warm_up), (True, inputs)]:
        for value in values:
            for side, own in turns:
                seconds, peak, answer = cost(pid, side, value)
                if warm:
                    own.seconds.append(seconds)
                    own.answers.append(answer)
                    own.peak = max(own.peak, peak)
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


def check_overlap(what: str, share: float, least: float) -> None:
    """For answers that may differ in part."""
    if share < least:
        raise Mismatch(f"{what}: the answers share {share:.0%} of their rows, and not {least:.0%} or more")


def check(what: str, ours: Any, theirs: Any) -> None:
    if not (same_ranking(ours, theirs) if isinstance(ours, list) else ours == theirs):
        raise Mismatch(f"{what}: we gave {ours}, and the peer {theirs}")


def check_near(what: str, ours: int, theirs: int, most: int) -> None:
    if abs(ours - theirs) > most:
        raise Mismatch(f"{what}: we gave {ours}, and the peer {theirs}, which is more than {most} off")
