import threading
import time
from pathlib import Path

import pytest


def eventually(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the condition never held")


def test_a_cancelled_build_frees_its_task_and_commits_nothing(db):
    db(
        "CREATE TABLE {t} AS SELECT id, repeat(concat('word', id % 997, ' '), 2000) AS body "
        "FROM range(0, 10000, 1, 1)"
    )
    context, errors = db.spark.sparkContext, []

    def open_calls():
        return db.spark._jvm.io.lancet.spark.Engine.status().getOpenCalls()

    def build():
        context.setJobGroup("doomed", "build")
        errors.append(db.fails("ALTER TABLE {t} CREATE INDEX i USING fts (body)", "cancelled"))

    before = open_calls()
    thread = threading.Thread(target=build)
    thread.start()
    # The statement's own call, and its task's.
    eventually(lambda: open_calls() == before + 2)
    context.cancelJobGroup("doomed")
    thread.join()
    eventually(lambda: open_calls() == before)
    assert (len(errors), db.indexes(), db.dataset().version) == (1, {}, 1)
    assert not list(Path(db.path).glob("_indices/*/metadata.lance"))
