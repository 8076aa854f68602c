"""Writing and scanning beside lance-spark, which has a JVM of its own and takes turns with ours."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import lance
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


def save(source: Path, path: Path, options: dict[str, str]) -> None:
    SparkSession.active().read.parquet(str(source)).write.format("lance").options(**options).save(str(path))


def read(path: Path) -> tuple[int, ...]:
    spark = SparkSession.active()
    return read_all(spark, Lancet.at(spark, path).name)


def stop() -> None:
    SparkSession.active().stop()


def write(
    work: Workspace, there: Callable[..., Any], label: str, options: dict[str, str]
) -> tuple[Figure, Path]:
    """Only our side gets the options. Gives a table that the peer wrote too."""
    spark, source = work.spark, work.corpus_folder
    own, other = ([work.new_path() for _ in range(WRITES + 1)] for _ in range(2))
    sides = [lambda turn: save(source, own[turn], options), lambda turn: there(save, source, other[turn], {})]
    ours, theirs = race(sides, [0], range(1, WRITES + 1))
    for path in own[-1], other[-1]:
        check("rows written", digest(spark.table(Lancet.at(spark, path).name)), digest(work.parquet))
    return Figure(label, ours.median, PEER, theirs.median, None if options else 1), other[-1]


def compare(work: Workspace, there: Callable[..., Any]) -> Iterator[Figure]:
    figure, table = write(work, there, "Write", {})
    yield figure
    version = lance.dataset(table).data_storage_version
    yield write(work, there, f"Write in its file format, {version}", {"file_format_version": version})[0]

    # Its Lance is older than ours, so both read the table that it wrote.
    ours, theirs = race([read, partial(there, read)], [table] * 2, [table] * SCANS)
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
