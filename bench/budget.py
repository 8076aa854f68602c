"""Work in a JVM that does nothing else, whose peak memory is held against `spark.lancet.memory`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from . import engines, other_jvm
from .measure import Cost, Figure, cost
from .other_jvm import Jvm
from .report import amount
from .workspace import Workspace

BUDGET_MIB = 1024
HEAP_MIB = 512
SETTINGS = {"spark.driver.memory": f"{HEAP_MIB}m", "spark.lancet.memory": f"{BUDGET_MIB}m"}
# A heap that is all resident from the start cannot pass for growth.
RESIDENT_HEAP = {"spark.driver.extraJavaOptions": f"-Xms{HEAP_MIB}m -XX:+AlwaysPreTouch"}


class Meter(NamedTuple):
    jvm: Jvm
    # The peak of Spark without Lancet's work, as it scans Parquet.
    alone: int

    def cost(self, step: Callable[..., Any], *args: Any) -> Cost:
        return cost(self.jvm.pid, self.jvm.run, step, *args)


def scan_parquet(folder: Path) -> tuple[int, ...]:
    engines.view("source", folder)
    return engines.read_all(SparkSession.active(), "source")


@contextmanager
def metered(work: Workspace, parquet: Path) -> Iterator[Meter]:
    with other_jvm.started(work.new_path(""), SETTINGS | RESIDENT_HEAP) as jvm:
        yield Meter(jvm, cost(jvm.pid, jvm.run, scan_parquet, parquet).peak)


def compared(label: str, ours: Cost, peer: str, theirs: Cost) -> Iterator[Figure]:
    yield Figure(label, ours.seconds, peer, theirs.seconds, peak=ours.peak)
    note = f"a budget of {BUDGET_MIB} MiB and a heap of {HEAP_MIB} MiB"
    yield Figure(f"{label}: peak memory", ours.peak, peer, theirs.peak, unit="B", note=note)


def share(label: str, peak: int, alone: int) -> Figure:
    note = f"Spark's scan of Parquet peaks at {amount(alone, 'B')}"
    added = max(0, peak - alone)
    return Figure(f"{label}: memory added to Spark's", added, "the budget", BUDGET_MIB << 20, 1, "B", note)
