"""A commit checks the rows, the columns and the table that its statement read."""

import contextlib
import time
from pathlib import Path

import pyarrow as pa
import pytest
from catalogs import at_once
from proxy import COMMIT, ProxiedDb, relay
from servers import paused
from support import arrive, stream

ROWS = [(1, "fox"), (2, "hen")]
AGAIN = "run the statement again"


@pytest.mark.parametrize(
    "overwrite",
    ["INSERT OVERWRITE {t}", pytest.param("REPLACE TABLE {t} USING lance AS", marks=pytest.mark.core)],
)
@pytest.mark.parametrize(
    ("rival", "ids"),
    [("INSERT INTO {t} VALUES (3, 'jay')", [1, 2, 3]), ("DELETE FROM {t} WHERE id = 2", [1])],
)
def test_an_overwrite_undoes_no_change_that_it_did_not_see(db, tmp_path, overwrite, rival, ids):
    db.create(ROWS)
    with paused(db, tmp_path, f"{overwrite} SELECT pause(id) id, body FROM {{t}}") as outcome:
        db(rival)
    assert AGAIN in str(outcome.exception())
    assert [i for i, _ in db.rows()] == ids


def test_an_overwrite_goes_on_beside_maintenance_and_keeps_the_new_index(db, tmp_path):
    db.create([(1, "Häuser")], [(2, "Baum")])
    with paused(db, tmp_path, "INSERT OVERWRITE {t} SELECT pause(id) + 10, body FROM {t}") as outcome:
        db("OPTIMIZE {t}")
        db.index("language = 'German'")
    outcome.result()
    assert db.ids("lance_match(body, 'Haus')") == [11]


def test_a_value_does_not_land_in_a_column_that_took_anothers_place(db, tmp_path):
    db.create(columns="id INT, salary INT")
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(1), 9000") as outcome:
        db("ALTER TABLE {t} DROP COLUMN salary")
        db("ALTER TABLE {t} ADD COLUMN age INT")
    assert "the columns were changed" in str(outcome.exception())
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(2), 40") as outcome:
        db("ALTER TABLE {t} ADD COLUMN name STRING")
    outcome.result()
    assert db.rows() == [(2, 40, None)]


def test_a_batch_of_a_stream_does_not_land_in_a_replaced_table(db, tmp_path):
    db.create()
    arrive(tmp_path, 1)
    with paused(db, tmp_path, lambda: stream(db, tmp_path, columns=["pause(7) id", "'x' body"])) as outcome:
        db("REPLACE TABLE {t} (age INT, name STRING) USING lance")
    assert AGAIN in str(outcome.exception())
    assert db.rows() == []


def test_a_write_does_not_land_in_a_dropped_table(db, tmp_path):
    db.create()
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(1), 'lost'") as outcome:
        db("DROP TABLE {t}")
        db.create()
    assert "was dropped" in str(outcome.exception())


def test_a_new_table_is_not_committed_without_its_files(by_path, tmp_path):
    db = by_path
    # One task has written its file by the time that the other pauses.
    slow = "SELECT 1 n UNION ALL SELECT pause(int(id)) FROM range(0, 1, 1, 1)"
    with paused(db, tmp_path, f"CREATE TABLE {{t}} USING lance AS {slow}") as outcome:
        while not list(Path(db.path).glob("data/*.lance")):
            time.sleep(0.02)
        db.create()
        db("DROP TABLE {t} PURGE")
    assert "files were deleted" in str(outcome.exception())
    assert not db.spark.catalog.tableExists(db.t)


@pytest.mark.parametrize("keeps_read_version", [False, True])
def test_a_gap_in_the_history_is_a_conflict(db, tmp_path, keeps_read_version):
    db.create([(1, "a"), (2, "b"), (3, "c")])
    if keeps_read_version:
        db("ALTER TABLE {t} CREATE TAG held")
    with paused(db, tmp_path, "DELETE FROM {t} WHERE pause(id) = 1") as outcome:
        db.dataset().delete("id = 2")
        db("INSERT INTO {t} VALUES (4, 'd')")
        db("VACUUM {t} RETAIN 0 HOURS")
    assert AGAIN in str(outcome.exception())
    assert [i for i, _ in db.rows()] == [1, 3, 4]


def test_staged_addresses_that_are_out_of_date_are_refused(db):
    db.create(ROWS)
    staged = db("SELECT _rowaddr, id * 10 FROM {t}")
    db.spark.createDataFrame(staged, "_rowaddr BIGINT, n INT").createOrReplaceTempView("staged")
    db.dataset().update({"body": "'owl'"}, "id = 2")
    db.fails("ALTER TABLE {t} ADD COLUMNS n FROM staged", "out of date")
    assert db.rows() == [(1, "fox"), (2, "owl")]


@pytest.mark.core
def test_if_not_exists_succeeds_when_it_loses_a_race(db, tmp_path):
    def together(statement):
        assert at_once(db, [statement] * 4) == [None] * 4

    together("CREATE TABLE IF NOT EXISTS {t} (id INT, body STRING) USING lance")
    db.append(ROWS)
    together("ALTER TABLE {t} CREATE INDEX IF NOT EXISTS i USING fts (body)")
    assert (db.dataset().version, db.rows(), list(db.indexes())) == (3, ROWS, ["i"])
    db("DROP TABLE {t}")
    with paused(db, tmp_path, "CREATE TABLE IF NOT EXISTS {t} USING lance AS SELECT pause(1) n") as outcome:
        db.create(ROWS)
    outcome.result()
    assert db.rows() == ROWS


def test_a_first_commit_is_sent_again_after_a_conflict_with_nobody(spark):
    with contextlib.ExitStack() as stack:
        db = ProxiedDb(spark, stack)
        busy = db.proxy.inject(
            lambda exchange: exchange.refuse(409, "ConditionalRequestConflict"), COMMIT, times=2
        )
        db("CREATE TABLE {t} AS SELECT 1 id, 'fox' body")
        assert (len(busy.hits), db.stored()) == (2, ROWS[:1])


@pytest.mark.parametrize(
    "overwrite",
    [
        "INSERT OVERWRITE {t} SELECT * FROM {t}",
        "CREATE OR REPLACE TABLE {t} USING lance AS SELECT 0 more, v, body, id FROM {t}",
    ],
)
def test_index_definitions_survive_an_overwrite(db, overwrite):
    db.create(
        [(1, "Häuser", [1.0, 0.0]), (2, "Baum", [9.0, 9.0])],
        columns="id INT, body STRING, v ARRAY<FLOAT>",
        properties="TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '2')",
    )
    db.index("language = 'German'")
    db("CREATE INDEX near ON {t} USING ivf_flat (v) WITH (distance_type = 'cosine', num_partitions = 1)")
    db("CREATE INDEX by_id ON {t} (id)")
    definitions = {name: (index["fields"], index["index_type"]) for name, index in db.indexes().items()}
    db(overwrite)
    for covered in [0, 2]:
        indexes = db.indexes()
        assert {
            name: (index["fields"], index["index_type"]) for name, index in indexes.items()
        } == definitions
        assert {index["num_indexed_rows"] for index in indexes.values()} == {covered}
        assert db.ids("lance_match(body, 'Haus')") == db.ids("id = 1") == [1]
        assert db.dataset().to_table(["id"], full_text_query="Haus")["id"].to_pylist() == [1]
        assert db("SELECT id FROM VECTOR_SEARCH('{t}', array(1, 1), 1)") == [(2,)]
        for name in indexes:
            db(f"ALTER TABLE {{t}} REFRESH INDEX {name}")
    db("REPLACE TABLE {t} (body INT) USING lance")
    assert db.indexes() == {}


@pytest.mark.parametrize("statement", ["RESTORE {t} VERSION AS OF 1", "ALTER TABLE {t} PUBLISH BRANCH x"])
def test_new_content_never_discards_a_commit_that_came_first(spark, statement):
    with contextlib.ExitStack() as stack:
        db = ProxiedDb(spark, stack)
        db("CREATE TABLE {t} AS SELECT 1 id, 'fox' body")
        db("INSERT INTO {t} VALUES (2, 'hen')")
        db("ALTER TABLE {t} CREATE BRANCH x")
        db("DELETE FROM {t}.branch_x WHERE id = 2")

        def let_rival_in(exchange):
            db.dataset().insert(pa.table({"id": pa.array([3], pa.int32()), "body": ["jay"]}))
            relay(exchange)

        db.proxy.inject(let_rival_in, COMMIT, times=1)
        db.fails(statement, "nothing was")
        assert db.stored() == [*ROWS, (3, "jay")]

        db("ALTER TABLE {t} CREATE OR REPLACE BRANCH x")
        db("INSERT INTO {t}.branch_x VALUES (4, 'owl')")
        db("DELETE FROM {t}.branch_x WHERE id > 1 AND id < 4")
        db(statement)
        db("ALTER TABLE {t} DROP BRANCH x")
        assert db.stored() == ([(1, "fox")] if "RESTORE" in statement else [(1, "fox"), (4, "owl")])
