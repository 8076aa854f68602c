"""What only a Spark of its own can show: separate executors, a missing extension, and the log."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import SPARK

pytestmark = pytest.mark.core

PRELUDE = """
import sys, pathlib, launch
from support import Db, bm25, close_to, corpus
spark = launch.start(pathlib.Path(sys.argv[1]), {settings!r})
db = Db(spark, "lance.docs")
documents = corpus(200, seed=1)
"""


def run(folder, settings, script):
    """Returns the log."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([os.path.dirname(__file__), *sys.path]),
        "SPARK_SCALA_VERSION": "2.12" if SPARK < (4, 0) else "2.13",
    }
    program = PRELUDE.format(settings=settings) + textwrap.dedent(script) + "spark.stop()"
    done = subprocess.run(
        [sys.executable, "-c", program, folder], env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stderr


def test_separate_executors_and_one_warning_for_uncovered_rows(tmp_path):
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.lancet.search.execution": "distributed",
        "spark.worker.ui.port": "0",
    }
    script = """
        db.create(documents[:75], documents[75:150])
        db.index("num_segments = 2")
        db.append(documents[150:])
        expected = bm25(documents, "fox")
        assert db.scores("lance_match(body, 'fox')") == close_to(expected)
        db("ALTER TABLE {t} REFRESH INDEX i")
        db("OPTIMIZE {t}")
        best = db("SELECT _score FROM {t} WHERE lance_match(body, 'fox') ORDER BY _score DESC LIMIT 3")
        assert [score for (score,) in best] == close_to(sorted(expected.values())[:-4:-1])
        for text in ["body", "lower(body)"]:
            assert db.ids(f"lance_match({text}, 'fox')") == sorted(expected)
    """
    log = run(tmp_path, settings, script)
    assert log.count("have no full-text index") == 1
    assert "WARN lance_index" not in log
    assert "25.00% of the rows of lance.docs" in log
    assert "ALTER TABLE lance.docs REFRESH INDEX i" in log


def test_attaching_to_a_running_session_and_the_log_level(tmp_path):
    script = """
        db.create(documents)
        assert db.ids("id < 2") == [0, 1]
        db("CREATE TEMP VIEW kept AS SELECT * FROM {t}")
        db.fails("SELECT id FROM {t} WHERE lance.lance_match(body, 'fox')", "Lancet.attach")
        spark._jvm.io.lancet.spark.Lancet.attach(spark._jsparkSession)
        spark.sql("SET spark.lancet.log.level = debug")
        db.index()
        spark.sql("SET spark.lancet.log.level = off")
        db("ALTER TABLE {t} DROP INDEX i")
        assert db.scores("lance_match(body, 'fox')") == close_to(bm25(documents, "fox"))
        foxes = db.one("SELECT count(*) FROM kept WHERE lance_match(body, 'fox')")
        assert foxes == len(bm25(documents, "fox"))
    """
    log = run(tmp_path, {"spark.sql.extensions": ""}, script)
    assert [f"DEBUG lancet_core::table::commit: committing version {n}" in log for n in (1, 3, 4)] == [
        False,
        True,
        False,
    ]
