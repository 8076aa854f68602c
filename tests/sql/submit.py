"""Runs a function of a test module in a Spark of its own, by way of spark-submit."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from pyspark.sql import SparkSession
from support import Db, bm25, close_to, corpus

import launch

DOCUMENTS = corpus(200, seed=1)
FOXES = bm25(DOCUMENTS, "fox")
JAR = Path(os.environ["LANCET_JAR"])


def environment(folder):
    """With a Spark home in `folder`, because workers write into theirs."""
    real, home = Path(os.environ["SPARK_HOME"]), folder / "spark"
    if not home.exists():
        home.mkdir()
        for name in ["bin", "jars", "python"]:
            (home / name).symlink_to(real / name)
    [library] = real.glob("jars/scala-library-*.jar")
    return os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SCALA_VERSION": library.name.removeprefix("scala-library-")[:4],
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in [Path(__file__).parent, *sys.path]),
    }


def command(tool, folder, settings):
    """A setting of None is left out."""
    flags = {"spark.jars": "--jars", "spark.jars.packages": "--packages", "spark.master": "--master"}
    words = [str(folder / "spark" / "bin" / tool)]
    # The executors end before an optimising compiler pays off.
    quick = {"spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1", "spark.worker.ui.port": "0"}
    for key, value in (launch.settings(folder) | quick | settings).items():
        if value is not None:
            words += [flags[key], str(value)] if key in flags else ["--conf", f"{key}={value}"]
    return words


def run(words, folder, variables=None, stdin="", seconds=500):
    done = subprocess.run(
        words,
        env=environment(folder) | (variables or {}),
        cwd=folder,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert done.returncode == 0, done.stderr[-3000:] + done.stdout[-9000:]
    return done


def submit(job, folder, settings, *arguments, variables=None, wrapper=(), seconds=500):
    """Calls `job(db, *arguments)`, and returns the log.

    Nothing calls `spark.stop()`, so a thread of ours that kept the JVM alive would time this out.
    """
    call = [__file__, job.__module__, job.__name__, *map(str, arguments)]
    done = run(
        [*wrapper, *command("spark-submit", folder, settings), *call], folder, variables, seconds=seconds
    )
    return done.stderr + done.stdout


def main_job(db):
    """Writes, indexes, searches, counts and maintains, and provokes a native error in a task."""
    db.create(DOCUMENTS[:75], DOCUMENTS[75:150])
    db.index("num_segments = 2")
    db.append(DOCUMENTS[150:])
    assert db.scores("lance_match(body, 'fox')") == close_to(FOXES)
    db.fails("INSERT INTO {t} VALUES (-1, CAST(X'FF' AS STRING))", "not valid UTF-8")
    db("ALTER TABLE {t} REFRESH INDEX i")
    db("OPTIMIZE {t}")
    best = db("SELECT _score FROM {t} WHERE lance_match(body, 'fox') ORDER BY _score DESC LIMIT 3")
    assert [score for (score,) in best] == close_to(sorted(FOXES.values())[:-4:-1])
    db("CREATE OR REPLACE TEMP VIEW asked AS SELECT 'fox' AS text")
    assert (
        db("SELECT _score FROM SEARCH_JOIN('{t}', 'body', 'asked', 'text', 3, '', 'id >= 0') ORDER BY _rank")
        == best
    )
    for text in ["body", "lower(body)"]:
        assert db.ids(f"lance_match({text}, 'fox')") == sorted(FOXES)


def session_db():
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    return Db(spark, "lance.docs")


if __name__ == "__main__":
    module, function, *rest = sys.argv[1:]
    getattr(importlib.import_module(module), function)(session_db(), *rest)
