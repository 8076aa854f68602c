"""DESCRIBE HISTORY, DESCRIBE DETAIL, RESTORE and SHALLOW CLONE."""

import contextlib
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from proxy import ProxiedDb
from support import Db, arrive, forget_last_batch, stream

ROWS = [(1, "oak"), (2, "elm")]


@pytest.mark.core
def test_history_and_detail(db):
    db.create(properties="PARTITIONED BY (bucket(2, id)) COMMENT 'trees' TBLPROPERTIES (team = 'search')")
    db.append(ROWS, userMetadata="load 7")
    db("DELETE FROM {t} WHERE id = 1")
    db.index()
    lance.write_dataset(pa.table({"id": pa.array([3], pa.int32())}), db.path, mode="append")
    history = db.frame("describe  history {t}").collect()
    assert [(row.version, row.operation, row.readVersion, row.userMetadata) for row in history] == [
        (5, "WRITE", 4, None),
        (4, "BUILD INDEX", 3, None),
        (3, "DELETE", 2, None),
        (2, "WRITE", 1, "load 7"),
        (1, "CREATE TABLE", None, None),
    ]
    assert (history[3].operationParameters, history[3].isBlindAppend) == ({"mode": "Append"}, True)
    counts = [
        (row.operationMetrics["numOutputRows"], row.operationMetrics["numDeletedRows"]) for row in history[:4]
    ]
    assert counts == [("1", "0"), ("0", "0"), ("0", "1"), ("2", "0")]
    assert db("DESC HISTORY {t} LIMIT 2") == [tuple(row) for row in history[:2]]

    detail, dataset = db.frame("DESCRIBE DETAIL {t}").first(), db.dataset()
    files = [Path(db.path, "data", file.path) for own in dataset.get_fragments() for file in own.data_files()]
    assert (detail.numFiles, detail.sizeInBytes) == (len(files), sum(file.stat().st_size for file in files))
    assert (detail.format, detail["name"], detail.description, detail.numRows) == ("lance", db.t, "trees", 2)
    assert (detail.partitionColumns, detail.properties["team"]) == (["bucket(2, id)"], "search")
    assert (detail.createdAt, detail.lastModified) == (history[4].timestamp, history[0].timestamp)
    db("VACUUM {t} RETAIN 0 HOURS")
    assert (db.frame("DESCRIBE DETAIL {t}").first().createdAt, len(db("DESCRIBE HISTORY {t}"))) == (None, 1)


@pytest.mark.core
def test_restore_brings_back_rows_columns_and_indexes(db):
    db.create(ROWS)
    db.index()
    db("ALTER TABLE {t} CREATE TAG good")
    [(time,)] = db("SELECT string(current_timestamp())")
    for target in ["TO VERSION AS OF 3", "VERSION AS OF 'good'", f"TO TIMESTAMP AS OF '{time}'"]:
        db("REPLACE TABLE {t} AS SELECT 'bad' AS job")
        outcome = db.frame(f"RESTORE TABLE {{t}} {target}").first()
        assert (outcome.num_removed_files, outcome.num_restored_files) == (1, 1)
        assert (db.rows(), db.indexes()["i"]["indexed_percent"]) == (ROWS, 100)
    assert db("DESCRIBE HISTORY {t} LIMIT 1")[0][2:4] == ("RESTORE", {"version": "3"})
    db.fails("RESTORE {t} VERSION AS OF 99", "has no version")
    db.fails("RESTORE {t} TO 3", "expected VERSION AS OF")
    db.fails("RESTORE {t} TIMESTAMP AS OF current_date() - 9", "no version that early")


def test_restore_refuses_a_version_whose_files_are_gone(db):
    db.create(ROWS)
    [file] = Path(db.path, "data").iterdir()
    db("INSERT OVERWRITE {t} VALUES (3, 'ash')")
    file.unlink()
    db.fails("RESTORE {t} VERSION AS OF 2", file.name, "is gone")
    assert db.rows() == [(3, "ash")]


def test_restore_keeps_a_streams_position(db, tmp_path):
    db.create()
    arrive(tmp_path, 1)
    stream(db, tmp_path)
    db("RESTORE {t} VERSION AS OF 1")
    forget_last_batch(tmp_path)
    stream(db, tmp_path)
    assert db.rows() == []


@pytest.mark.core
def test_a_clone_survives_a_vacuum_of_its_source(db):
    db.create([*ROWS, (3, "ash")], properties="TBLPROPERTIES (team = 'search', enable_stable_row_ids = true)")
    db("DELETE FROM {t} WHERE id = 3")
    db.index()
    db.append([(4, "fir")])
    clone = Db(db.spark, f"{db.t}_clone")
    clone(f"CREATE TABLE {{t}} SHALLOW CLONE {db.t} VERSION AS OF 4 TBLPROPERTIES ('use' = 'test')")
    assert not Path(clone.path, "data").exists()
    db("INSERT OVERWRITE {t} VALUES (5, 'yew')")
    db("VACUUM {t} RETAIN 0 HOURS")
    assert (clone.rows(), clone.indexes()["i"]["indexed_percent"]) == (ROWS, 100)
    assert clone.dataset().config().items() >= {"team": "search", "use": "test"}.items()
    assert clone("SELECT DISTINCT _row_created_at_version FROM {t}") == [(1,)]

    clone.append([(6, "oak")])
    clone("DELETE FROM {t} WHERE id = 2")
    clone("ALTER TABLE {t} REFRESH INDEXES")
    clone("VACUUM {t} RETAIN 0 HOURS")
    assert clone.ids("lance_match(body, 'oak')") == [1, 6]
    assert db.rows() == [(5, "yew")]
    db.fails("DROP TABLE {t} PURGE", "a shallow clone reads this table's files")
    clone("DROP TABLE {t} PURGE")
    assert db("SHOW TAGS FROM {t}") == []
    db("DROP TABLE {t} PURGE")


def test_the_ways_to_make_a_clone(db, tmp_path):
    db.create(ROWS)
    db("ALTER TABLE {t} CREATE BRANCH x")
    db("INSERT INTO {t}.branch_x VALUES (3, 'ash')")
    clone = Db(db.spark, f"{db.t}_clone")
    clone("CREATE TABLE {t} AS SELECT 1.5 AS other")
    clone.fails(f"CREATE TABLE {{t}} SHALLOW CLONE {db.t}", "already exists")
    assert clone(f"CREATE TABLE IF NOT EXISTS {{t}} SHALLOW CLONE {db.t}") == []
    assert db("SHOW TAGS FROM {t}") == []
    clone(f"CREATE OR REPLACE TABLE {{t}} SHALLOW CLONE {db.t}.branch_x")
    assert (clone.rows(), clone.dataset().version) == ([*ROWS, (3, "ash")], 2)
    db.fails("ALTER TABLE {t} DROP BRANCH x", "uses this branch")

    copy = Db(db.spark, f"lance.`{tmp_path}/a copy.lance`", f"{tmp_path}/a copy.lance")
    copy(f"CREATE TABLE {{t}} SHALLOW CLONE {clone.t}")
    assert copy.rows() == clone.rows()
    db.fails("CREATE OR REPLACE TABLE {t} SHALLOW CLONE {t}", "clone of itself")
    db.fails("CREATE TABLE {t}_2 DEEP CLONE {t}", "for a copy of the files")
    db.fails("CREATE TABLE spark_catalog.default.c SHALLOW CLONE {t}", "needs a Lancet catalog")
    db.fails("CREATE TABLE {t}_2 SHALLOW CLONE {t} TBLPROPERTIES (enable_stable_row_ids = true)", "is fixed")
    assert not db.spark.catalog.tableExists(f"{db.t}_2")


def test_a_source_at_the_root_cannot_be_dropped_from_under_its_clone(db):
    source = Db(db.spark, db.t.replace(".db.", ".root_"))
    source.create(ROWS)
    db(f"CREATE TABLE {{t}} SHALLOW CLONE {source.t}")
    source.fails("DROP TABLE {t}", "a shallow clone reads")
    db("DROP TABLE {t} PURGE")
    source("DROP TABLE {t} PURGE")


@pytest.mark.slow
def test_a_clone_in_object_storage(spark):
    with contextlib.ExitStack() as stack:
        db = ProxiedDb(spark, stack)
        clone = Db(spark, db.t.replace("t.lance", "clone.lance"))
        db("CREATE TABLE {t} AS SELECT 1 id, 'fox' body")
        db.index()
        clone(f"CREATE TABLE {{t}} SHALLOW CLONE {db.t}")
        db("INSERT OVERWRITE {t} VALUES (2, 'hen')")
        db("VACUUM {t} RETAIN 0 HOURS")
        assert clone.ids("lance_match(body, 'fox')") == [1]
        clone("DROP TABLE {t} PURGE")
        assert db("SHOW TAGS FROM {t}") == []
