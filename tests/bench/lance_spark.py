"""Writing and scanning beside lance-spark, which has a JVM of its own and takes turns with ours."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from . import cached, engines
from .engines import Lancet
from .measure import Figure, check, race
from .storage import SCANS, WRITES, digest, read_all
from .workspace import SETTINGS, Workspace

VERSION = "0.4.0"
PEER = f"lance-spark {VERSION}"
# Spark has these already, in the versions that it needs.
LEFT_OUT = ("jackson-core", "jackson-databind-2", "jackson-annotations", "jackson-datatype", "netty", "guava")


def start(folder: Path, jars: list[Path]) -> None:
    class_path = os.pathsep.join(str(jar) for jar in jars if not jar.name.startswith(LEFT_OUT))
    own = {
        "spark.jars": "",
        "spark.driver.extraClassPath": class_path,
        "spark.sql.extensions": "org.lance.spark.extensions.LanceSparkSessionExtensions",
        "spark.sql.catalog.lance": "org.lance.spark.LanceNamespaceSparkCatalog",
    }
    engines.start(folder, SETTINGS | own)


def save(source: Path, path: Path) -> None:
    SparkSession.active().read.parquet(str(source)).write.format("lance").save(str(path))


def read(path: Path) -> tuple[int, ...]:
    spark = SparkSession.active()
    return read_all(spark, Lancet.at(spark, path).name)


def stop() -> None:
    SparkSession.active().stop()


def compare(work: Workspace, there: Callable[..., Any]) -> Iterator[Figure]:
    spark, source = work.spark, work.corpus_folder
    own, other = ([work.new_path() for _ in range(WRITES + 1)] for _ in range(2))
    sides = [lambda turn: save(source, own[turn]), lambda turn: there(save, source, other[turn])]
    ours, theirs = race(sides, [0], range(1, WRITES + 1))
    for path in own[-1], other[-1]:
        check("rows written", digest(spark.table(Lancet.at(spark, path).name)), digest(work.parquet))
    yield Figure("Write", ours.median, PEER, theirs.median, 1)

    # Its Lance is older than ours, so both read the table that it wrote.
    ours, theirs = race([read, partial(there, read)], [other[-1]] * 2, [other[-1]] * SCANS)
    check("bytes scanned", set(ours.answers), set(theirs.answers))
    yield Figure("Scan of all text", ours.median, PEER, theirs.median, 1)


def run(work: Workspace) -> Iterator[Figure | str]:
    try:
        jars = cached.jars("lance-spark", VERSION, work.cache)
    except cached.Unresolved as error:
        yield f"{PEER} was not measured, because Maven does not resolve it: {error}"
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def there(step: Callable[..., Any], *args: Any) -> Any:
            return pool.submit(step, *args).result()

        there(start, work.new_path(""), jars)
        try:
            yield from compare(work, there)
        finally:
            there(stop)
    yield f"{PEER} has no full-text search in SQL, so search and count have no ratio to it."
