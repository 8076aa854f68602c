"""Time and peak memory at ten times the rows, and with more segments. Each heavy step runs once."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import corpus, engines, memory
from .engines import Lancet, Pylance
from .measure import Figure, Samples, check, race, timed
from .report import amount
from .search import KINDS, first_run
from .storage import read_all
from .workspace import WARM_UP_ROWS, Workspace

TIMES = 10
SEGMENTS = [1, 16, 128]
# A heap that is all resident from the start cannot pass for growth.
SETTINGS = memory.SETTINGS | {"spark.driver.extraJavaOptions": f"-Xms{memory.HEAP_MIB}m -XX:+AlwaysPreTouch"}
LIMITS = f"a budget of {memory.BUDGET_MIB} MiB and a heap of {memory.HEAP_MIB} MiB"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def cost(pid: int, step: Callable[[], object]) -> Cost:
    # This brings the process's peak down to what it holds now.
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return Cost(timed(step)[0], memory.peak_resident_bytes(pid))


def write_scan_build(
    folder: Path, source: Path, path: Path, warm_up_rows: int
) -> tuple[int, dict[str, Cost]]:
    """First the peak memory of Spark alone, as it scans the source."""
    with engines.start(folder, SETTINGS) as spark:
        pid, rows = engines.jvm_pid(spark), spark.read.parquet(str(source))
        small, table = Lancet.at(spark, folder / "small.lance"), Lancet.at(spark, path)
        rows.createOrReplaceTempView("source")
        alone = cost(pid, lambda: read_all(spark, "source")).peak_bytes
        rows.where(f"id < {warm_up_rows}").write.format("lance").save(str(small.path))
        for _ in range(3):
            read_all(spark, small.name)
        return alone, {
            "Write": cost(pid, lambda: rows.write.format("lance").save(str(path))),
            "Scan of all text": cost(pid, lambda: read_all(spark, table.name)),
            "Full-text build with positions": cost(pid, table.build),
        }


def build(folder: Path, path: Path, segments: int) -> Cost:
    with engines.start(folder, SETTINGS) as spark:
        table = Lancet.at(spark, path)
        spark.table(table.name).limit(1).collect()
        return cost(engines.jvm_pid(spark), lambda: table.build(f"num_segments = {segments}"))


def costs(label: str, ours: Cost, peer: str, theirs: Cost) -> Iterator[Figure]:
    yield Figure(label, ours.seconds, peer, theirs.seconds)
    yield Figure(f"{label}: peak memory", ours.peak_bytes, peer, theirs.peak_bytes, unit="B", note=LIMITS)


def searches(work: Workspace, method: str, tables: list[Lancet]) -> list[Samples]:
    return race([getattr(table, method) for table in tables], work.queries, work.queries)


def route(work: Workspace, table: Lancet) -> str:
    """A larger index may leave the driver, and then a search pays for Spark's jobs."""
    [[plan]] = work.spark.sql(f"EXPLAIN {table.top_statement(work.queries[0])}").collect()
    return str(re.findall(r"route: (\w+)", plan)[0])


def more_rows(work: Workspace) -> Iterator[Figure]:
    sources = [corpus.parquet(work.entries, rows, work.cache) for rows in (work.rows, work.rows * TIMES)]
    paths, warm_up_rows = [work.new_path() for _ in sources], min(WARM_UP_ROWS, work.rows // 10)
    (_, few), (alone, many) = (
        memory.apart(write_scan_build, work.new_path(""), source, path, warm_up_rows)
        for source, path in zip(sources, paths, strict=True)
    )
    tables = [Lancet.at(work.spark, path) for path in paths]
    for source, table in zip(sources, tables, strict=True):
        work.spark.read.parquet(str(source)).createOrReplaceTempView("source")
        check("rows and bytes", read_all(work.spark, table.name), read_all(work.spark, "source"))
        check("rows left uncovered", table.describe_index()["num_unindexed_rows"], 0)
    label, peer = f", {work.rows * TIMES:,} rows", f"ourselves on {work.rows:,} rows"
    for step in many:
        yield from costs(step + label, many[step], peer, few[step])
        added, note = many[step].peak_bytes - alone, f"Spark's scan of Parquet peaks at {amount(alone, 'B')}"
        yield Figure(
            f"{step}{label}: memory added to Spark's",
            added,
            "the budget",
            memory.BUDGET_MIB << 20,
            1,
            "B",
            note,
        )

    routes = f"route {route(work, tables[1])}, the peer's {route(work, tables[0])}"
    readers = [Pylance(path) for path in paths]
    for kind, method in KINDS.items():
        theirs, ours = samples = searches(work, method, tables)
        for own, reader in zip(samples, readers, strict=True):
            for query, answer in list(zip(work.queries, own.answers, strict=False))[::20]:
                check(f"{method} of {query!r}", answer, getattr(reader, method)(query))
        target = TIMES if method == "top" else None
        yield Figure(
            kind + label, ours.median, peer, theirs.median, target, note=f"{first_run(ours)}; {routes}"
        )
    for path in paths:
        shutil.rmtree(path)


def more_segments(work: Workspace) -> Iterator[Figure]:
    source = work.load(work.parquet, max_row_per_file=str(work.rows // max(SEGMENTS)))
    tables = [source.copy(work.new_path()) for _ in SEGMENTS]
    builds = []
    for table, segments in zip(tables, SEGMENTS, strict=True):
        builds.append(memory.apart(build, work.new_path(""), table.path, segments))
        check("segments", table.describe_index()["num_segments"], segments)
    peer = "ourselves on one segment"
    for segments, built in zip(SEGMENTS[1:], builds[1:], strict=True):
        yield from costs(f"Full-text build without positions, {segments} segments", built, peer, builds[0])

    for kind, method in KINDS.items():
        theirs, *others = searches(work, method, tables)
        for segments, table, ours in zip(SEGMENTS[1:], tables[1:], others, strict=True):
            for query, our, their in zip(work.queries * 2, ours.answers, theirs.answers, strict=True):
                check(f"{method} of {query!r} on {segments} segments", our, their)
            note = f"{first_run(ours)}; route {route(work, table)}"
            yield Figure(f"{kind}, {segments} segments", ours.median, peer, theirs.median, note=note)


def run(work: Workspace) -> Iterator[Figure]:
    yield from more_rows(work)
    yield from more_segments(work)
