"""Full-text builds over more text than the memory budget, each in a JVM that does nothing else."""

from collections.abc import Iterator

import lance
import pyarrow as pa

from . import corpus, other_jvm, resident
from .budget import BUDGET_MIB, HEAP_MIB, SETTINGS
from .engines import Lancet, Pylance
from .measure import Figure, check, cost
from .queries import Queries
from .report import amount
from .workspace import Workspace

BATCH_BYTES = 5_000_000
FRAGMENTS = 4
# The mean lengths of short and of long documents.
ROW_BYTES = [corpus.ROW_BYTES, corpus.ROW_BYTES * 100]


def measure(work: Workspace, row_bytes: int) -> Figure:
    generator, table = work.generator, Lancet.at(work.spark, work.new_path())
    rows, step = int(work.options.memory_gb * 1e9 / row_bytes), BATCH_BYTES // row_bytes
    tables = (corpus.generate(generator, at, min(step, rows - at), row_bytes) for at in range(0, rows, step))
    reader = pa.RecordBatchReader.from_batches(corpus.SCHEMA, (b for one in tables for b in one.to_batches()))
    written = lance.write_dataset(reader, table.path, max_rows_per_file=-(-rows // FRAGMENTS))
    [query] = Queries(written.head(step)["body"]).of(3, 1)

    with other_jvm.started(work.new_path(""), SETTINGS) as jvm:
        jvm.run(table.open)
        before = resident.peak(jvm.pid)
        seconds, peak, _ = cost(jvm.pid, jvm.run, table.build)
        check("rows left uncovered", jvm.run(table.describe_index)["num_unindexed_rows"], 0)
        check(f"count of {query!r}", jvm.run(table.count, query), Pylance(table.path).count(query))
    return Figure(
        f"Peak resident memory, build over {work.options.memory_gb:g} GB in rows of {row_bytes:,} bytes",
        peak,
        f"budget of {BUDGET_MIB} MiB plus heap of {HEAP_MIB} MiB",
        (BUDGET_MIB + HEAP_MIB) << 20,
        unit="B",
        note=f"completed {rows:,} rows in {amount(seconds, 's')}; {amount(before, 'B')} before the build",
    )


def run(work: Workspace) -> Iterator[Figure]:
    return (measure(work, row_bytes) for row_bytes in ROW_BYTES)
