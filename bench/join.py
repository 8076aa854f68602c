"""SEARCH_JOIN on text, beside Tantivy. Every round has queries of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any

import pandas as pd
import pyarrow as pa

from . import engines, other_jvm, tantivy_peer
from .engines import Pylance
from .measure import Figure, Ranking, check, check_near, check_overlap, race
from .report import amount
from .workspace import SETTINGS, Workspace

# Tantivy runs one long query in this many.
LONG_STEP = 20
# Of each round, the queries whose answers are held against pylance's ranks and both peers' counts.
CHECKS = 30
# Tantivy rounds lengths, and breaks ties in another order.
LEAST_OVERLAP = 0.8


def rankings(rows: pd.DataFrame) -> dict[int, Ranking]:
    found: dict[int, Ranking] = defaultdict(list)
    for question, _, key, score in sorted(rows.itertuples(index=False, name=None)):
        found[question].append((key, score))
    return found


def check_sample(found: dict[int, Ranking], queries: list[str], peer: Pylance, count: int) -> None:
    check("queries with an answer", len(found), len(queries))
    for number in range(0, len(queries), max(1, len(queries) // count)):
        check(f"top 10 of {queries[number]!r}", found[number], peer.top(queries[number]))


def overlap(found: dict[int, Ranking], tops: list[Ranking], step: int) -> float:
    pairs = [(dict(found[number * step]), dict(top)) for number, top in enumerate(tops)]
    check("rows found", sum(len(ours) for ours, _ in pairs), sum(len(theirs) for _, theirs in pairs))
    return mean(len(ours.keys() & theirs.keys()) / len(theirs) for ours, theirs in pairs)


def here(step: Callable[..., Any], *args: Any) -> Any:
    return step(*args)


def compare(
    work: Workspace,
    label: str,
    target: float,
    length: int,
    rounds: int,
    step: int = 1,
    jvm: other_jvm.Jvm | None = None,
) -> Figure:
    """Tantivy runs every `step`th query, and its time is scaled up to all of them."""
    table, count, pylance = work.indexed.table, work.options.questions, work.peer
    run, pid = (jvm.run, jvm.pid) if jvm else (here, work.pid)
    # A smaller round warms both sides.
    asked = [work.queries.of(length, size) for size in [count // 10, *[count] * rounds]]
    folders = [work.questions(pa.array(queries)) for queries in asked]
    for folder in folders:
        run(engines.view, folder.name, folder)

    with tantivy_peer.searchers(work.tantivy) as searchers:
        sides = [
            lambda turn: run(table.join, "body", folders[turn].name),
            lambda turn: searchers.tops(asked[turn][::step]),
        ]
        ours, theirs = race(pid, sides, [0], range(1, rounds + 1))

    shares, tantivy = [], tantivy_peer.Tantivy(work.tantivy)
    for queries, rows, tops in zip(asked[1:], ours.answers, theirs.answers, strict=True):
        check_sample(found := rankings(rows), queries, pylance, CHECKS)
        shares.append(overlap(found, tops, step))
        check_overlap("top 10", shares[-1], LEAST_OVERLAP)
    for query in asked[-1][:CHECKS]:
        check(f"count of {query!r}", hits := table.count(query), pylance.count(query))
        check_near(f"count of {query!r}", hits, tantivy.count(query), tantivy_peer.FOLDED_ROWS)
    sample = len(theirs.answers[0])
    note = (
        f"{amount(ours.median / count, 's')} a query; rounds timed: {rounds}; the peer ran {sample:,} "
        f"queries of each, and its top 10 has {mean(shares):.0%} of ours"
    )
    label = f"SEARCH_JOIN, {count:,} queries of {length} words{label}"
    scaled = theirs.median * count / sample
    return Figure(label, ours.median, tantivy_peer.NAME, scaled, target, note=note, peak=ours.peak)


def short(work: Workspace) -> Iterator[Figure | str]:
    yield compare(work, "", 0.15, length=3, rounds=work.options.rounds)
    yield work.indexed.table.index_remark()


def long(work: Workspace) -> Iterator[Figure]:
    yield compare(work, "", 0.2, length=60, rounds=1, step=LONG_STEP)


def small_budget(work: Workspace) -> Iterator[Figure]:
    with other_jvm.started(work.new_path(""), SETTINGS | {"spark.lancet.memory": "64m"}) as jvm:
        yield compare(work, ", 64 MiB", 0.5, length=3, rounds=1, jvm=jvm)
