"""One day of a table that has a year of them, and planning as the fragments grow."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from statistics import median

from pyspark.sql import DataFrame

from .engines import Lancet
from .measure import Figure, check, race
from .planning import ROUNDS, WARM_UPS, cpu_seconds
from .workspace import Workspace

DAYS = 365
FIRST_DAY = date(2026, 1, 1)
WARM_UP_DAYS, TIMED_DAYS = 60, 40
# The smaller table has this many times fewer fragments.
TIMES = 10


def with_days(rows: DataFrame) -> DataFrame:
    return rows.selectExpr("*", f"date_add(DATE '{FIRST_DAY}', int(id % {DAYS})) AS day")


def one_day(work: Workspace) -> Iterator[Figure]:
    spark, ours, theirs = work.spark, Lancet.at(work.spark, work.new_path()), work.new_path("")
    rows = with_days(work.parquet)
    rows.write.format("lance").partitionBy("day").save(str(ours.path))
    # Parquet too gets one file for each day, and a view, so that its folders are listed only once.
    rows.repartition("day").write.partitionBy("day").parquet(str(theirs))
    spark.read.parquet(str(theirs)).createOrReplaceTempView("days")

    def read(name: str, day: int) -> tuple[int, ...]:
        where = f"day = DATE '{FIRST_DAY + timedelta(days=day)}'"
        return tuple(
            spark.sql(f"SELECT sum(id), sum(octet_length(body)) FROM {name} WHERE {where}").collect()[0]
        )

    sides = [partial(read, ours.name), partial(read, "days")]
    own, peer = race(work.pid, sides, range(WARM_UP_DAYS), range(WARM_UP_DAYS, WARM_UP_DAYS + TIMED_DAYS))
    check("sums of each day", tuple(own.answers), tuple(peer.answers))
    label, note = f"Read one of {DAYS} days", f"median of {TIMED_DAYS} days, each read once"
    yield Figure(label, own.median, "Spark on partitioned Parquet", peer.median, 1, note=note, peak=own.peak)


def planning(work: Workspace) -> Iterator[Figure]:
    """Each fragment is a partition of its own, which is the most that planning can have to tell apart."""
    spark, fragments = work.spark, work.options.partitions

    def create(count: int) -> Lancet:
        table = Lancet.at(spark, work.new_path())
        spark.range(count).selectExpr("id", "id AS k").write.format("lance").partitionBy("k").save(
            str(table.path)
        )
        check("rows of one partition", spark.sql(f"SELECT id FROM {table.name} WHERE k = 7").first(), (7,))
        return table

    def cost(table: Lancet, where: str) -> float:
        # No cache knows a copy.
        copy = table.copy(work.new_path())
        started = cpu_seconds(work.pid)
        spark.sql(f"SELECT * FROM {copy.name} WHERE {where}")._jdf.queryExecution().toRdd().getNumPartitions()
        return cpu_seconds(work.pid) - started

    many, few = create(fragments), create(fragments // TIMES)
    for name, where in {"one partition": "k = 7", "all but one": "k <> 7"}.items():
        pairs = [(cost(many, where), cost(few, where)) for _ in range(WARM_UPS + ROUNDS)]
        ours, theirs = map(median, zip(*pairs[WARM_UPS:], strict=True))
        label, peer = (
            f"CPU time to plan a scan of {name}, of {fragments:,}",
            f"ourselves with {fragments // TIMES:,}",
        )
        yield Figure(label, ours, peer, theirs, TIMES, note="table not yet cached")
