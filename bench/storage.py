"""Writing and scanning, beside Parquet."""

import shutil
from collections.abc import Iterator
from functools import partial

from pyspark.sql import DataFrame

from .engines import read_all
from .measure import Figure, check, race
from .workspace import Workspace

WRITES = 3
SCANS = 5


def digest(frame: DataFrame) -> tuple[int, ...]:
    return tuple(frame.selectExpr("count(*)", "bit_xor(xxhash64(id, body, year))").collect()[0])


def write(work: Workspace) -> Iterator[Figure]:
    source, folder, formats = work.parquet, work.new_path(""), ["lance", "parquet"]

    def save(kind: str, turn: int) -> None:
        source.write.format(kind).save(f"{folder}/{turn}.{kind}")

    ours, theirs = race(work.pid, [partial(save, kind) for kind in formats], [0], range(1, WRITES + 1))
    written = [work.spark.read.format(kind).load(f"{folder}/{WRITES}.{kind}") for kind in formats]
    check("rows written", *map(digest, written))
    shutil.rmtree(folder)
    yield Figure("Write", ours.median, "Spark to Parquet", theirs.median, 0.85, peak=ours.peak)


def scan(work: Workspace) -> Iterator[Figure]:
    def read(name: str, _turn: int) -> tuple[int, ...]:
        return read_all(work.spark, name)

    table = work.load(work.parquet)
    work.parquet.createOrReplaceTempView("corpus")
    ours, theirs = race(
        work.pid, [partial(read, table.name), partial(read, "corpus")], range(2), range(SCANS)
    )
    check("bytes scanned", set(ours.answers), set(theirs.answers))
    check("rows scanned", digest(work.spark.table(table.name)), digest(work.parquet))
    yield Figure("Scan of all text", ours.median, "Spark on Parquet", theirs.median, 1, peak=ours.peak)
