"""Full-text builds over more text than the memory budget, each in a JVM that does nothing else."""

import multiprocessing
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc

from . import corpus, engines
from .engines import Lancet, Pylance
from .measure import Figure, check, timed
from .report import amount
from .workspace import Workspace

BUDGET_MIB = 1024
HEAP_MIB = 512
SETTINGS = {"spark.driver.memory": f"{HEAP_MIB}m", "spark.lancet.memory": f"{BUDGET_MIB}m"}
BATCH_ENTRIES = 20_000
FRAGMENTS = 4
# The dictionary's entries in each short and each long document.
ENTRIES = [2, 200]


def peak_resident_bytes(pid: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) << 10


def apart(work: Callable[..., Any], *args: Any) -> Any:
    """In a new process, because PySpark keeps one JVM for each."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def build(folder: Path, path: Path, query: str) -> tuple[float, int, int, int]:
    """The time, the peak memory before and after, and the query's count."""
    with engines.start(folder, SETTINGS) as spark:
        table, pid = Lancet.at(spark, path), engines.jvm_pid(spark)
        spark.table(table.name).limit(1).collect()
        before = peak_resident_bytes(pid)
        seconds, _ = timed(table.build)
        peak = peak_resident_bytes(pid)
        check("rows left uncovered", table.describe_index()["num_unindexed_rows"], 0)
        return seconds, before, peak, table.count(query)


def measure(work: Workspace, each: int) -> Figure:
    entries, path, query = work.entries, work.new_path(), work.queries[0]
    row_bytes = each * (pc.mean(pc.binary_length(entries)).as_py() + 1)
    rows, step = int(work.options.memory_gb * 1e9 / row_bytes), BATCH_ENTRIES // each
    tables = (corpus.documents(entries, at, min(step, rows - at), each) for at in range(0, rows, step))
    batches = (batch for table in tables for batch in table.to_batches())
    reader = pa.RecordBatchReader.from_batches(corpus.documents(entries, 0, 1).schema, batches)
    lance.write_dataset(reader, path, max_rows_per_file=-(-rows // FRAGMENTS))

    seconds, before, peak, count = apart(build, work.new_path(""), path, query)
    check(f"count of {query!r}", count, Pylance(path).count(query))
    return Figure(
        f"Peak resident memory, build over {work.options.memory_gb:g} GB in rows of {row_bytes:,.0f} bytes",
        peak,
        f"budget of {BUDGET_MIB} MiB plus heap of {HEAP_MIB} MiB",
        (BUDGET_MIB + HEAP_MIB) << 20,
        unit="B",
        note=f"completed {rows:,} rows in {amount(seconds, 's')}; {amount(before, 'B')} before the build",
    )


def run(work: Workspace) -> Iterator[Figure]:
    return (measure(work, each) for each in ENTRIES)
