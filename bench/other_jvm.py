"""A Spark session with settings of its own. It needs a process, because PySpark keeps one JVM for each."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from . import engines


def start(folder: Path, settings: dict[str, str]) -> int:
    return engines.jvm_pid(engines.start(folder, settings))


def stop() -> None:
    SparkSession.active().stop()


class Jvm:
    def __init__(self, pool: ProcessPoolExecutor, folder: Path, settings: dict[str, str]) -> None:
        self._pool = pool
        self.pid: int = self.run(start, folder, settings)

    def run(self, step: Callable[..., Any], *args: Any) -> Any:
        """The step is a module's function, or a method of a `Lancet` table."""
        return self._pool.submit(step, *args).result()


@contextmanager
def started(folder: Path, settings: dict[str, str]) -> Iterator[Jvm]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        jvm = Jvm(pool, folder, settings)
        try:
            yield jvm
        finally:
            jvm.run(stop)
