"""Time and peak memory at one and at ten times the rows. Each heavy step runs once, in a new JVM."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from . import budget, corpus, corpus_jobs, embeddings, engines, join, vectors
from .corpus import Corpus
from .embeddings import Embeddings
from .engines import Lancet, Pylance
from .measure import Cost, Figure, Ranking, check, check_overlap
from .queries import Queries
from .search import JOB, KINDS, TIMED, check_answers, searched, trivial_job
from .workspace import WARM_UP_ROWS, Workspace

TIMES = 10
# pylance is slow on the larger tables, so it answers only this many of a step's queries.
CHECKS = 3
VECTOR_QUERIES = 200


class Steps(NamedTuple):
    rows: int
    # The peak of Spark alone in the JVM that ran them.
    alone: int
    costs: dict[str, Cost]


class Size(NamedTuple):
    source: Corpus
    table: Lancet
    steps: Steps


def figures(few: Steps, many: Steps) -> Iterator[Figure]:
    for step, cost in many.costs.items():
        label = f"{step}, {many.rows:,} rows"
        yield from budget.compared(label, cost, f"ourselves on {few.rows:,} rows", few.costs[step])
        yield budget.share(label, cost.peak, many.alone)


def write_scan_build(work: Workspace, rows: int) -> Size:
    source, table = corpus.generated(work.packages, rows), Lancet.at(work.spark, work.new_path())
    small = Lancet.at(work.spark, work.new_path())
    with budget.metered(work, source.folder) as meter:
        meter.jvm.run(small.write, corpus.generated(work.packages, min(WARM_UP_ROWS, work.rows)).folder)
        for _ in range(3):
            meter.jvm.run(small.scan)
        costs = {
            "Write": meter.cost(table.write, source.folder),
            "Scan of all text": (scan := meter.cost(table.scan)),
            "Full-text build with positions": meter.cost(table.build),
        }
    check("rows and bytes", scan.answer, budget.scan_parquet(source.folder))
    check("rows left uncovered", table.describe_index()["num_unindexed_rows"], 0)
    return Size(source, table, Steps(rows, meter.alone, costs))


@cache
def text_tables(work: Workspace) -> tuple[Size, Size, Queries]:
    """Both are generated, so that they differ only in size. The queries come from the smaller."""
    few, many = (write_scan_build(work, rows) for rows in (work.rows, work.rows * TIMES))
    return few, many, Queries(few.source.bodies())


def text(work: Workspace) -> Iterator[Figure | str]:
    few, many, queries = text_tables(work)
    yield from figures(few.steps, many.steps)
    readers = [Pylance(size.table.path) for size in (many, few)]
    for kind, method in KINDS.items():
        sides = [getattr(many.table, method), getattr(few.table, method), trivial_job(work)]
        asked, (ours, theirs, job), note = searched(work, queries, sides)
        for own, reader in zip([ours, theirs], readers, strict=True):
            check_answers(method, asked, own, reader, step=TIMED // CHECKS)
        label, is_top, route = (
            f"{kind}, {many.steps.rows:,} rows",
            method == "top",
            many.table.route(asked[0]),
        )
        peer, target = f"ourselves on {work.rows:,} rows", TIMES if is_top else None
        yield Figure(label, ours.median, peer, theirs.median, target, note=note, peak=ours.peak)
        note = f"default settings; route {route}"
        yield Figure(label, ours.median, JOB, job.median, 1 if is_top else None, note=note, peak=ours.peak)
    for size in few, many:
        yield f"{size.source.describe()} {size.table.index_remark()}"


def tops(table: Lancet, queries: list[str]) -> list[Ranking]:
    return [table.top(query) for query in queries]


def search_and_join(work: Workspace, size: Size, singles: list[str], joined: list[str]) -> Steps:
    folder, reader = work.questions(pa.array(joined)), Pylance(size.table.path)
    with budget.metered(work, size.source.folder) as meter:
        meter.jvm.run(engines.view, folder.name, folder)
        searches = meter.cost(tops, size.table, singles)
        the_join = meter.cost(size.table.join, "body", folder.name)
    join.check_sample(dict(enumerate(searches.answer)), singles, reader, CHECKS)
    join.check_sample(join.rankings(the_join.answer), joined, reader, CHECKS)
    costs = {
        f"{len(singles)} searches": searches,
        f"SEARCH_JOIN, {len(joined):,} queries of 3 words": the_join,
    }
    return Steps(size.steps.rows, meter.alone, costs)


def text_join(work: Workspace) -> Iterator[Figure]:
    few, many, queries = text_tables(work)
    singles, joined = queries.mixed(TIMED), queries.of(3, work.options.questions // 4)
    yield from figures(*(search_and_join(work, size, singles, joined) for size in (few, many)))


def run_jobs(work: Workspace, size: Size, small: Lancet, texts: list[str], items: Path) -> Steps:
    rules, counted = work.questions(pa.array(texts)), "MATCH_JOIN, counted by rule"
    steps: dict[str, Callable[[Lancet], Callable[[], object]]] = {
        counted: lambda table: partial(table.rule_counts, rules.name),
        "OVERLAP_JOIN": lambda table: partial(table.overlaps, items.name),
        "TERMS": lambda table: table.vocabulary,
        "NEAR_DUPLICATES": lambda table: table.duplicates,
    }
    with budget.metered(work, size.source.folder) as meter:
        for folder in rules, items:
            meter.jvm.run(engines.view, folder.name, folder)
        # A cold JVM would flatter the ratio.
        for step in steps.values():
            meter.jvm.run(step(small))
        costs = {name: meter.cost(step(size.table)) for name, step in steps.items()}
    reader = Pylance(size.table.path)
    for number, rule in [own for own in enumerate(texts) if " AND " in own[1]][:CHECKS]:
        expected = reader.count(rule.replace(" AND ", " "), "intersection")
        check(f"count of {rule!r}", costs[counted].answer.get(number, 0), expected)
    return Steps(size.steps.rows, meter.alone, costs)


def jobs(work: Workspace) -> Iterator[Figure]:
    few, many, queries = text_tables(work)
    count, small = work.options.questions, Lancet.at(work.spark, work.new_path())
    small.write(corpus.generated(work.packages, min(WARM_UP_ROWS, work.rows)).folder)
    rules = corpus_jobs.rules(queries, count // 2)
    items = work.questions(pa.array(corpus_jobs.items(few.source.bodies(), count, seed=0)))
    for figure in figures(*(run_jobs(work, size, small, rules, items) for size in (few, many))):
        yield replace(figure, target=12) if figure.unit == "s" else figure


def build_and_joins(work: Workspace, rows: int, queries: np.ndarray) -> Steps:
    table, folder = vectors.new_table(work, Embeddings(rows)), work.questions(embeddings.column(queries))
    lists, probes = work.embeddings.lists, work.embeddings.probes
    with budget.metered(work, work.corpus.folder) as meter:
        meter.jvm.run(engines.view, folder.name, folder)
        build = meter.cost(table.build_ivf, lists)
        indexed = meter.cost(table.join, "vector", folder.name, f"nprobes={probes}")
        exact = meter.cost(table.join, "vector", folder.name, "bypass_vector_index=true")
    near, true = (vectors.neighbours(cost.answer, len(queries)) for cost in (indexed, exact))
    check_overlap("true neighbours", vectors.recall(near.ids, true.ids), vectors.LEAST_RECALL)
    reader = Pylance(table.path)
    expected = np.array([reader.exact_distances(query) for query in queries[:CHECKS]])
    vectors.check_distances("distances at each rank", true.distances[:CHECKS], expected)
    costs = {
        f"`ivf_flat` build, {lists} lists": build,
        f"Vector join, `ivf_flat`, {len(queries)} queries": indexed,
        f"Exact vector join, {len(queries)} queries": exact,
    }
    return Steps(rows, meter.alone, costs)


def vector_joins(work: Workspace) -> Iterator[Figure]:
    rows, [queries] = work.embeddings.rows, vectors.draw_queries("growth", [VECTOR_QUERIES])
    yield from figures(*(build_and_joins(work, size, queries) for size in (rows, rows * TIMES)))
