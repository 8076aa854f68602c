"""Single searches through Spark SQL. A time is the median of queries that each run once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from .engines import Lancet, Pylance, literal
from .measure import Figure, Samples, check, race
from .queries import Queries
from .report import amount
from .workspace import Workspace

KINDS = {"Top 10 with `_score`": "top", "COUNT": "count"}
EXECUTION = "spark.lancet.search.execution"
JOB = "a Spark job of one trivial task"
WARM_UPS, TIMED, REPEATED = 80, 60, 20


class Searched(NamedTuple):
    asked: list[str]
    # For each side.
    samples: list[Samples]
    note: str


@contextmanager
def routed(work: Workspace, route: str) -> Iterator[None]:
    work.spark.conf.set(EXECUTION, route)
    try:
        yield
    finally:
        work.spark.conf.unset(EXECUTION)


def trivial_job(work: Workspace) -> Callable[[str], object]:
    return lambda _: work.spark.sql("SELECT id FROM range(0, 1, 1, 1)").collect()


def searched(work: Workspace, queries: Queries, sides: list[Callable[[str], Any]]) -> Searched:
    """Other queries warm the JVM. The note has the first two sides' times for queries that they have seen."""
    asked = queries.mixed(TIMED)
    samples = race(work.pid, sides, queries.mixed(WARM_UPS), asked)
    ours, theirs = (amount(side.median, "s") for side in race(work.pid, sides[:2], [], asked[:REPEATED]))
    return Searched(asked, samples, f"repeated {ours}, the peer's {theirs}")


def check_answers(method: str, asked: list[str], ours: Samples, peer: Pylance, step: int = 1) -> None:
    for query, answer in zip(asked[::step], ours.answers[::step], strict=True):
        check(f"{method} of {query!r}", answer, getattr(peer, method)(query))


def beside_a_job(work: Workspace, table: Lancet, label: str, method: str, target: float) -> Figure:
    asked, (ours, job), note = searched(work, work.queries, [getattr(table, method), trivial_job(work)])
    # pylance reads the year of every hit, which is slow.
    check_answers(method, asked, ours, work.peer, step=7 if method == "years" else 1)
    return Figure(label, ours.median, JOB, job.median, target, note=note, peak=ours.peak)


def beside_clean(work: Workspace, table: Lancet, clean: Lancet, label: str) -> Iterator[Figure]:
    """The peer has the same rows, so it must give the same answers."""
    for kind, method in KINDS.items():
        sides = [getattr(table, method), getattr(clean, method)]
        asked, (ours, theirs), note = searched(work, work.queries, sides)
        for query, our, their in zip(asked, ours.answers, theirs.answers, strict=True):
            check(f"{method} of {query!r}", our, their)
        peer = "ourselves on a clean index"
        yield Figure(kind + label, ours.median, peer, theirs.median, 2, note=note, peak=ours.peak)


def clean(work: Workspace) -> Iterator[Figure | str]:
    for kind, method in KINDS.items():
        yield beside_a_job(work, work.indexed.table, kind, method, 1)
    yield work.indexed.table.index_remark()


def query_strings(work: Workspace) -> Iterator[Figure]:
    table = work.indexed.table

    def as_string(words: list[str]) -> str:
        return "lance_query(body, " + literal("({} OR {}) AND NOT {}".format(*words)) + ")"

    def as_sql(words: list[str]) -> str:
        return "({} OR {}) AND NOT {}".format(*(f"lance_match(body, {literal(word)})" for word in words))

    def run(select: str, condition: Callable[[list[str]], str], query: str) -> list[tuple[Any, ...]]:
        statement = select.format(f"{table.name} WHERE {condition(query.split())}")
        return [tuple(row) for row in work.spark.sql(statement).collect()]

    selects = ["SELECT id, _score FROM {} ORDER BY _score DESC LIMIT 10", "SELECT 0, count(*) FROM {}"]
    for kind, select in zip(KINDS, selects, strict=True):
        sides = [partial(run, select, condition) for condition in (as_string, as_sql)]
        # Both sides have the same postings, so the first to ask would pay for the other.
        asked = work.queries.of(3, TIMED)
        ours, theirs = race(work.pid, sides, work.queries.of(3, WARM_UPS) + asked, asked)
        for query, our, their in zip(asked, ours.answers, theirs.answers, strict=True):
            check(f"{kind} of {query!r}", our, their)
        yield Figure(
            f"{kind}, by a query string", ours.median, "its SQL form", theirs.median, 1.1, peak=ours.peak
        )


def facets(work: Workspace) -> Iterator[Figure]:
    yield beside_a_job(work, work.indexed.table, "A search's counts by year", "years", 1)


def distributed(work: Workspace) -> Iterator[Figure]:
    table = work.four_segments
    with routed(work, "distributed"):
        for kind, method in KINDS.items():
            yield beside_a_job(work, table, f"{kind}, distributed on four segments", method, 3)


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
