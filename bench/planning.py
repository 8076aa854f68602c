"""The driver's CPU time on a table of many fragments, beside the same rows in a few."""

import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

import lance
from pyspark.sql import SparkSession

from . import corpus
from .engines import Lancet
from .measure import Figure, check
from .queries import Queries
from .workspace import Workspace

FEW = 10
FRAGMENT_ROWS = 10
WARM_UPS = 2
ROUNDS = 5
POLL_SECONDS = 0.02
SLEEP_IN_EVERY_SLOT = "SELECT reflect('java.lang.Thread', 'sleep', 3600000L) FROM range(2)"


def cpu_seconds(pid: int) -> float:
    # What clock_getcpuclockid returns on Linux. Python lacks it, and /proc counts only in 10 ms ticks.
    return time.clock_gettime(~pid << 3 | 2)


@contextmanager
def until_its_job(spark: SparkSession, action: Callable[[], object]) -> Iterator[None]:
    """Enters when the action has submitted a Spark job, and cancels the job on leaving."""
    context, group = spark.sparkContext, str(uuid.uuid4())
    tracker = context.statusTracker()

    def act() -> None:
        context.setJobGroup(group, "planning", interruptOnCancel=True)
        action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(act)
        try:
            while not tracker.getJobIdsForGroup(group):
                if running.done():
                    raise RuntimeError("the statement started no job") from running.exception()
                time.sleep(POLL_SECONDS)
            yield
        finally:
            context.cancelJobGroup(group)


def run(work: Workspace) -> Iterator[Figure]:
    spark, pid, fragments = work.spark, work.pid, work.options.fragments
    rows = corpus.generate(work.generator, 0, fragments * FRAGMENT_ROWS)
    [query] = Queries(rows["body"]).of(3, 1)

    def create(count: int) -> Lancet:
        dataset = lance.write_dataset(rows, path := work.new_path(), max_rows_per_file=rows.num_rows // count)
        check("fragments", len(dataset.get_fragments()), count)
        table = Lancet.at(spark, path)
        table.build()
        return table

    # Each returns the JVM's CPU clock at the moment when its plan is done.
    def scan(table: Lancet) -> float:
        spark.sql(f"SELECT * FROM {table.name}")._jdf.queryExecution().toRdd().getNumPartitions()
        return cpu_seconds(pid)

    def search(table: Lancet) -> float:
        spark.sql(f"EXPLAIN {table.top_statement(query)}").collect()
        return cpu_seconds(pid)

    def index(table: Lancet) -> float:
        with until_its_job(spark, table.build):
            return cpu_seconds(pid)

    def cost(plan: Callable[[Lancet], float], table: Lancet) -> float:
        # No cache knows a copy.
        copy = table.copy(work.new_path())
        started = cpu_seconds(pid)
        return plan(copy) - started

    many, few = create(fragments), create(FEW)
    check(f"top 10 of {query!r}", many.top(query), few.top(query))
    # With every task slot taken, a build's tasks cannot start and add to the driver's time.
    with until_its_job(spark, lambda: spark.sql(SLEEP_IN_EVERY_SLOT).collect()):
        for name, plan in {"a scan": scan, "a search": search, "CREATE INDEX": index}.items():
            pairs = [(cost(plan, many), cost(plan, few)) for _ in range(WARM_UPS + ROUNDS)]
            ours, theirs = map(median, zip(*pairs[WARM_UPS:], strict=True))
            label = f"CPU time to plan {name}, {fragments:,} fragments"
            yield Figure(
                label, ours, f"the same rows in {FEW} fragments", theirs, note="table not yet cached"
            )
