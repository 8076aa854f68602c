"""Writing and scanning beside lance-spark, which has a JVM of its own and takes turns with ours."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lance

from . import cached, other_jvm
from .engines import Lancet
from .measure import Figure, check, race
from .other_jvm import Jvm
from .storage import SCANS, WRITES, digest
from .workspace import SETTINGS, Workspace

VERSION = "0.4.0"
PEER = f"lance-spark {VERSION}"
# Spark has these already, in the versions that it needs.
LEFT_OUT = ("jackson-core", "jackson-databind-2", "jackson-annotations", "jackson-datatype", "netty", "guava")


def settings(jars: list[Path]) -> dict[str, str]:
    class_path = os.pathsep.join(str(jar) for jar in jars if not jar.name.startswith(LEFT_OUT))
    return SETTINGS | {
        "spark.jars": "",
        "spark.driver.extraClassPath": class_path,
        "spark.sql.extensions": "org.lance.spark.extensions.LanceSparkSessionExtensions",
        "spark.sql.catalog.lance": "org.lance.spark.LanceNamespaceSparkCatalog",
    }


def write(work: Workspace, jvm: Jvm, label: str, options: dict[str, str]) -> tuple[Figure, Lancet]:
    """Only our side gets the options. Gives a table that the peer wrote too."""
    spark, source = work.spark, work.corpus.folder
    own, other = ([Lancet.at(spark, work.new_path()) for _ in range(WRITES + 1)] for _ in range(2))
    sides = [lambda turn: own[turn].write(source, options), lambda turn: jvm.run(other[turn].write, source)]
    ours, theirs = race(work.pid, sides, [0], range(1, WRITES + 1))
    for table in own[-1], other[-1]:
        check("rows written", digest(spark.table(table.name)), digest(work.parquet))
    return Figure(label, ours.median, PEER, theirs.median, None if options else 1, peak=ours.peak), other[-1]


def compare(work: Workspace, jvm: Jvm) -> Iterator[Figure]:
    figure, table = write(work, jvm, "Write", {})
    yield figure
    version = lance.dataset(table.path).data_storage_version
    yield write(work, jvm, f"Write in its file format, {version}", {"file_format_version": version})[0]

    # Its Lance is older than ours, so both read the table that it wrote.
    ours, theirs = race(work.pid, [Lancet.scan, partial(jvm.run, Lancet.scan)], [table] * 2, [table] * SCANS)
    check("bytes scanned", set(ours.answers), set(theirs.answers))
    yield Figure("Scan of all text", ours.median, PEER, theirs.median, 1, peak=ours.peak)


def run(work: Workspace) -> Iterator[Figure | str]:
    try:
        jars = cached.jars("lance-spark", VERSION, work.cache)
    except cached.Unresolved as error:
        yield f"{PEER} was not measured, because Maven does not resolve it: {error}"
        return
    with other_jvm.started(work.new_path(""), settings(jars)) as jvm:
        yield from compare(work, jvm)
    yield f"{PEER} has no full-text search in SQL, so search and count have no ratio to it."
