"""Rows with a blob and a vector: what a change of their label writes, and what a selective join reads."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from . import budget, engines, resident
from .measure import Figure, check
from .report import amount
from .workspace import Workspace

BLOB_BYTES = 100_000
DIMENSION = 384
FRAGMENTS = 4
BATCH_ROWS = 100
# The join keeps one row in so many.
KEPT = 100
SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("label", pa.string()),
        ("vector", pa.list_(pa.float32(), DIMENSION)),
        lance.blob_field("image"),
    ]
)


def image(row: int) -> bytes:
    return np.random.default_rng(row).bytes(BLOB_BYTES)


def batch(ids: range) -> pa.RecordBatch:
    numbers = np.random.default_rng(ids.start).random(len(ids) * DIMENSION, np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(numbers, DIMENSION)
    return pa.record_batch([ids, ["new"] * len(ids), vectors, lance.blob_array([*map(image, ids)])], SCHEMA)


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def query(text: str, path: Path) -> tuple[int, ...]:
    rows = SparkSession.active().sql(text.format(table=engines.attach(path).name)).collect()
    return tuple(rows[0]) if rows else ()


def run(work: Workspace) -> Iterator[Figure]:
    rows, path, keys = max(work.options.rows // 50, KEPT), work.new_path(), work.new_path("")
    batches = (batch(range(at, min(at + BATCH_ROWS, rows))) for at in range(0, rows, BATCH_ROWS))
    lance.write_dataset(
        pa.RecordBatchReader.from_batches(SCHEMA, batches), path, max_rows_per_file=-(-rows // FRAGMENTS)
    )
    kept = np.random.default_rng(0).choice(rows, rows // KEPT, replace=False)
    keys.mkdir()
    pq.write_table(pa.table({"id": kept, "body": ["key"] * len(kept)}), keys / "keys.parquet")
    whole, peer, peaks = size(path), "the table's bytes", []
    checksums = [zlib.crc32(image(row)) for row in range(rows)]

    with budget.metered(work, keys) as meter:

        def reading(label: str, text: str, answer: int, target: float | None) -> Figure:
            # The first run also reads classes and the library.
            meter.cost(query, text, path)
            before = resident.bytes_read(meter.jvm.pid)
            seconds, peak, found = meter.cost(query, text, path)
            check(label, found, (answer,))
            peaks.append(peak)
            read = resident.bytes_read(meter.jvm.pid) - before
            return Figure(
                f"{label}: bytes read", read, peer, whole, target, "B", f"in {amount(seconds, 's')}"
            )

        seconds, peak, _ = meter.cost(query, "UPDATE {table} SET label = concat('class ', id % 10)", path)
        check(
            "rows of one label", lance.dataset(path).count_rows("label = 'class 3'"), len(range(3, rows, 10))
        )
        peaks.append(peak)
        note = f"{rows:,} rows in {amount(seconds, 's')}"
        yield Figure(
            "Set a label on every row: bytes written", size(path) - whole, peer, whole, 0.02, "B", note
        )

        join, joined = f"A join that keeps {1 / KEPT:.0%} of the rows", sum(checksums[row] for row in kept)
        both = "SELECT sum(if(array_max(vector) <= 1, crc32(image), 0)) FROM {table} JOIN source USING (id)"
        yield reading(f"{join}, with their blobs and vectors", both, joined, 0.03)
        # Spark's reads of its own shuffle files count too.
        shuffled = "SELECT /*+ MERGE(t) */ sum(crc32(image)) FROM {table} t JOIN source USING (id)"
        yield reading(f"{join}, with their blobs, through a shuffle", shuffled, joined, 0.03)
        yield reading(
            "The length of every blob", "SELECT sum(length(image)) FROM {table}", rows * BLOB_BYTES, None
        )
        shuffle = "SELECT sum(crc32(image)) FROM (SELECT /*+ REPARTITION(4, label) */ * FROM {table})"
        yield reading("Every blob, after a shuffle", shuffle, sum(checksums), None)
        peaks.append(
            meter.cost(query, "UPDATE {table} SET image = concat(image, X'00') WHERE id % 4 = 0", path).peak
        )
        yield budget.share("These, and a change to a quarter of the blobs", max(peaks), meter.alone)
