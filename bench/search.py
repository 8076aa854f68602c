"""Top 10 and COUNT, through Spark SQL. A time is the median over all queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from .engines import Lancet, Pylance
from .measure import Figure, Samples, check, race
from .report import amount
from .workspace import Workspace

KINDS = {"Top 10 with `_score`": "top", "COUNT": "count"}
EXECUTION = "spark.lancet.search.execution"


@contextmanager
def routed(work: Workspace, route: str) -> Iterator[None]:
    work.spark.conf.set(EXECUTION, route)
    try:
        yield
    finally:
        work.spark.conf.unset(EXECUTION)


def compare(
    work: Workspace, method: str, table: Lancet, peer: Lancet | Pylance, passes: int, with_job: bool = False
) -> list[Samples]:
    """Our samples, the peer's, and if asked those of a Spark job that does nothing."""
    sides = [getattr(table, method), getattr(peer, method)]
    if with_job:
        sides.append(lambda _: work.spark.sql("SELECT id FROM range(0, 1, 1, 1)").collect())
    samples = race(sides, work.queries, work.queries * passes)
    asked = work.queries * (passes + 1)
    for query, ours, theirs in zip(asked, samples[0].answers, samples[1].answers, strict=True):
        check(f"{method} of {query!r}", ours, theirs)
    return samples


def first_run(ours: Samples) -> str:
    """Shows what a query costs before its words are in any cache."""
    return f"first run {amount(median(ours.warm_up), 's')}"


def beside_a_job(work: Workspace, table: Lancet, label: str, passes: int, target: float) -> Iterator[Figure]:
    for kind, method in KINDS.items():
        ours, pylance, job = compare(work, method, table, work.peer, passes, with_job=True)
        note = f"{first_run(ours)}; pylance without Spark {amount(pylance.median, 's')}"
        yield Figure(
            kind + label, ours.median, "a Spark job of one trivial task", job.median, target, note=note
        )


def beside_clean(work: Workspace, table: Lancet, peer: Lancet, label: str) -> Iterator[Figure]:
    """The peer has the same rows, so it must give the same answers."""
    for kind, method in KINDS.items():
        ours, theirs = compare(work, method, table, peer, passes=2)
        note = f"{first_run(ours)}, the peer's {amount(median(theirs.warm_up), 's')}"
        yield Figure(kind + label, ours.median, "ourselves on a clean index", theirs.median, 2, note=note)


def clean(work: Workspace) -> Iterator[Figure]:
    yield from beside_a_job(work, work.indexed.table, "", passes=2, target=1)


def distributed(work: Workspace) -> Iterator[Figure]:
    table = work.four_segments
    with routed(work, "distributed"):
        yield from beside_a_job(work, table, ", distributed on four segments", passes=1, target=3)


def deleted(work: Workspace) -> Iterator[Figure]:
    table = work.indexed.table.copy(work.new_path())
    Pylance(table.path).dataset.delete("id % 100 = 0")
    rebuilt = table.copy(work.new_path())
    # These queries read no positions, and the build is quicker without them.
    rebuilt.build("with_position = false")
    yield from beside_clean(work, table, rebuilt, ", 1% of rows deleted")


def uncovered(work: Workspace) -> Iterator[Figure]:
    refreshed = work.appended.copy(work.new_path())
    refreshed.refresh()
    yield from beside_clean(work, work.appended, refreshed, ", 1% of rows uncovered")
