"""Statements that change rows, columns and properties, alone and against rivals."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from pyspark.sql.functions import col, lit
from servers import paused
from support import arrive, forget_last_batch, needs_35, stream

ROWS = [(1, "red fox"), (2, "red hen"), (3, "blue jay"), (4, None)]
STABLE = "TBLPROPERTIES ('enable_stable_row_ids' = 'true')"
either_row_ids = pytest.mark.parametrize("properties", ["", STABLE], ids=["addresses", "stable"])


def data_files(db):
    return {file.path for fragment in db.dataset().get_fragments() for file in fragment.data_files()}


def frame(db, *values):
    return db.spark.createDataFrame(list(values), "id INT, body STRING").coalesce(1)


def in_one_commit(db, statement):
    before = db.dataset().version
    db(statement)
    assert db.dataset().version == before + 1


@pytest.mark.core
def test_insert_overwrite_replaces_every_row(db):
    db.create(ROWS[:2], ROWS[2:], properties="TBLPROPERTIES ('team' = 'search')")
    db.index()
    in_one_commit(db, "INSERT OVERWRITE {t} SELECT id + 10, body FROM {t} WHERE id < 3")
    assert db.rows() == [(11, "red fox"), (12, "red hen")]
    assert db.indexes()["i"]["num_indexed_rows"] == 0
    assert db.ids("lance_match(body, 'fox')") == [11]
    assert dict(db("SHOW TBLPROPERTIES {t}"))["team"] == "search"
    in_one_commit(db, "INSERT OVERWRITE {t} SELECT * FROM {t} WHERE false")
    assert db.rows() == []


@pytest.mark.core
def test_create_or_replace_is_atomic(db):
    broken = "SELECT if(id = 9, raise_error(concat('bad row ', id)), id) n FROM range(10)"
    db.fails(f"CREATE OR REPLACE TABLE {{t}} USING lance AS {broken}", "bad row 9")
    assert not db.spark.catalog.tableExists(db.t)
    db.fails("REPLACE TABLE {t} (n INT) USING lance", "TABLE_OR_VIEW_NOT_FOUND")
    db.create(ROWS)
    db.fails(f"CREATE OR REPLACE TABLE {{t}} USING lance AS {broken}", "bad row 9")
    db.fails("CREATE TABLE {t} (n INT) USING lance", "ALREADY_EXISTS")
    db("CREATE TABLE IF NOT EXISTS {t} (n INT) USING lance")
    assert db.rows() == ROWS
    in_one_commit(
        db, "CREATE OR REPLACE TABLE {t} USING lance AS SELECT length(body) n FROM {t} WHERE id = 1"
    )
    assert db.rows() == [(7,)]
    assert db("SELECT * FROM {t} VERSION AS OF 2") == ROWS


def test_replace_forgets_the_old_properties(db):
    db.create(ROWS, properties="TBLPROPERTIES ('old' = '1', 'both' = '1')")
    in_one_commit(db, "REPLACE TABLE {t} (n INT) USING lance TBLPROPERTIES ('both' = '2')")
    properties = dict(db("SHOW TBLPROPERTIES {t}"))
    assert (properties.get("old"), properties["both"], db.rows()) == (None, "2", [])


@pytest.mark.core
def test_overwrite_by_condition(db):
    db.create(ROWS[:2], ROWS[2:])
    frame(db, (5, "red owl")).writeTo(db.t).overwrite(col("body").startswith("red"))
    assert (db.rows(), db.dataset().version) == ([*ROWS[2:], (5, "red owl")], 4)
    frame(db, (6, "new")).writeTo(db.t).overwrite((col("body") != "blue jay") & (col("id") > 0))
    assert db.rows() == [*ROWS[2:], (6, "new")]
    frame(db, (7, "all")).writeTo(db.t).overwrite(lit(True))
    assert db.rows() == [(7, "all")]


@pytest.mark.core
def test_save_modes_on_a_path(by_path):
    db = by_path

    def save(mode, row, **options):
        frame(db, row).write.format("lance").mode(mode).options(**options).save(db.path)
        return db.rows()

    assert save("errorifexists", ROWS[0]) == ROWS[:1]
    with pytest.raises(Exception, match="already exists"):
        save("errorifexists", ROWS[1])
    assert save("ignore", ROWS[1]) == ROWS[:1]
    assert save("append", ROWS[1]) == ROWS[:2]
    assert save("overwrite", ROWS[2]) == [ROWS[2]]
    assert save("append", ROWS[3], write_mode="overwrite") == [ROWS[3]]
    db.spark.range(1).write.format("lance").mode("overwrite").save(db.path)
    assert db.spark.read.format("lance").load(db.path).dtypes == [("id", "bigint")]


def test_write_options(db):
    writer = frame(db, *ROWS).writeTo(db.t).using("lance").option("max_row_per_file", 3)
    writer.options(
        file_format_version="2.0", use_large_var_types="true", enable_stable_row_ids="true"
    ).create()
    dataset = db.dataset()
    assert [fragment.count_rows() for fragment in dataset.get_fragments()] == [3, 1]
    assert (dataset.data_storage_version, dataset.schema.types[1]) == ("2.0", pa.large_string())
    assert dict(db("SHOW TBLPROPERTIES {t}"))["enable_stable_row_ids"] == "true"
    for name, value in {"max_row_per_file": "0", "write_mode": "upsert", "file_format_version": "9"}.items():
        with pytest.raises(Exception, match=name):
            db.append(ROWS, **{name: value})
    db.append(ROWS, max_batch_bytes="1")
    assert db.rows() == sorted(ROWS * 2, key=repr)


def test_table_properties(db):
    db.create(properties="COMMENT 'notes' TBLPROPERTIES ('a' = '1', 'file_format_version' = '2.1')")
    db("ALTER TABLE {t} SET TBLPROPERTIES ('b' = '2', 'C' = '3')")
    db("ALTER TABLE {t} UNSET TBLPROPERTIES ('b')")
    fixed = {"enable_stable_row_ids": "false", "file_format_version": "2.1"}
    assert dict(db("SHOW TBLPROPERTIES {t}")) == {"a": "1", "C": "3", **fixed}
    assert db.dataset().config() == {"a": "1", "C": "3", "comment": "notes"}
    db.fails("ALTER TABLE {t} SET TBLPROPERTIES ('enable_stable_row_ids' = 'true')", "fixed")


def test_what_is_left_out_says_so(db):
    db.create(ROWS)
    db.fails("ALTER TABLE {t} ALTER COLUMN id TYPE BIGINT", "cannot change a column's type")
    assert db.rows() == ROWS


@pytest.mark.core
@either_row_ids
def test_delete_writes_only_deletion_files(db, properties):
    db.create(ROWS[:2], ROWS[2:], [(5, "oak"), (6, "elm")], properties=properties)
    db.index()
    files = data_files(db)
    in_one_commit(db, "DELETE FROM {t} WHERE lance_match(body, 'fox jay')")
    in_one_commit(db, "DELETE FROM {t} WHERE id IN (SELECT id + 5 FROM range(1))")
    assert (db.ids("true"), data_files(db)) == ([2, 4, 6], files)
    in_one_commit(db, "DELETE FROM {t} WHERE NOT lance_match(body, 'red') OR length(body) = 99")
    assert db.rows() == [ROWS[1], ROWS[3]]
    in_one_commit(db, "DELETE FROM {t}")
    assert (db.rows(), list(db.indexes())) == ([], ["i"])


@pytest.mark.core
@needs_35
@either_row_ids
def test_update_is_seen_by_indexes(db, properties):
    db.create(ROWS[:2], ROWS[2:], properties=properties)
    db.index()
    db("ALTER TABLE {t} CREATE INDEX by_id USING btree (id)")
    files = data_files(db)
    in_one_commit(db, "UPDATE {t} SET body = 'pink owl', id = id + 10 WHERE lance_match(body, 'fox jay')")
    assert db.rows() == [(11, "pink owl"), (13, "pink owl"), ROWS[1], ROWS[3]]
    assert files < data_files(db)
    for _ in range(2):
        assert db.ids("lance_match(body, 'fox jay') OR id = 1") == db.ids("id = 3") == []
        assert db.ids("lance_match(body, 'owl')") == db.ids("id > 10") == [11, 13]
        assert db.dataset().to_table(filter="id = 11").num_rows == 1
        db("ALTER TABLE {t} REFRESH INDEX i")


@pytest.mark.core
@needs_35
@either_row_ids
def test_merge(db, properties):
    db.create(ROWS[:2], ROWS[2:], properties=properties)
    db.index()
    in_one_commit(
        db,
        """MERGE INTO {t} t USING (VALUES (1, 'one'), (2, 'two'), (9, 'nine') AS s(id, body)) s ON t.id = s.id
        WHEN MATCHED AND lance_match(t.body, 'hen') THEN DELETE
        WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED THEN INSERT *
        WHEN NOT MATCHED BY SOURCE AND t.body IS NULL THEN UPDATE SET body = 'four'""",
    )
    assert db.rows() == [(1, "one"), (3, "blue jay"), (4, "four"), (9, "nine")]
    assert db.ids("lance_match(body, 'red four nine')") == [4, 9]
    twice = (
        "MERGE INTO {t} t USING (VALUES 1, 1 AS s(id)) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 0"
    )
    db.fails(twice, "MERGE_CARDINALITY_VIOLATION")


@needs_35
def test_changed_rows_keep_their_stable_ids(db):
    db.create(ROWS[:2], ROWS[2:], properties=STABLE)
    db("UPDATE {t} SET body = 'x' WHERE id IN (2, 3)")
    db("""MERGE INTO {t} t USING (VALUES (3, 'y'), (5, 'z') AS s(id, body)) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    lineage = "SELECT id, _rowid, _row_created_at_version, _row_last_updated_at_version FROM {t} ORDER BY id"
    assert db(lineage) == [(1, 0, 2, 2), (2, 1, 2, 4), (3, 2, 3, 5), (4, 3, 3, 3), (5, 4, 5, 5)]
    db.dataset().validate()


@needs_35
def test_update_of_a_nested_field(db):
    db("CREATE TABLE {t} USING lance AS SELECT id, named_struct('a', id, 'b', 'x') s FROM range(2)")
    db("UPDATE {t} SET s.b = 'y' WHERE s.a = 1")
    assert db("SELECT s.a, s.b FROM {t} ORDER BY id") == [(0, "x"), (1, "y")]


@pytest.mark.core
@either_row_ids
def test_columns_are_added_and_updated_in_place(db, properties):
    db.create(ROWS[:2], ROWS[2:], [(5, "oak")], properties=properties)
    db.index()
    db("DELETE FROM {t} WHERE id = 1")
    addresses = db("SELECT id, _rowaddr, _rowid FROM {t}")
    view = "CREATE OR REPLACE TEMP VIEW fresh AS SELECT _rowaddr, _fragid, %s FROM {t} WHERE %s"
    db(view % ("id * 10 n, upper(body) loud", "id < 4"))
    in_one_commit(db, "ALTER TABLE {t} ADD COLUMNS n, loud FROM fresh")
    db(view % ("'pink owl' body, -id n", "id IN (3, 5)"))
    in_one_commit(db, "ALTER TABLE {t} UPDATE COLUMNS body, n FROM fresh")
    assert db.rows() == [
        (2, "red hen", 20, "RED HEN"),
        (3, "pink owl", -3, "BLUE JAY"),
        (4, None, None, None),
        (5, "pink owl", -5, None),
    ]
    assert db("SELECT id, _rowaddr, _rowid FROM {t}") == addresses
    assert db.ids("lance_match(body, 'jay oak')") == []
    assert db.ids("lance_match(body, 'owl hen')") == [2, 3, 5]


def test_a_bad_view_changes_no_column(db):
    db.create(ROWS)
    for query, statement, words in [
        ("1 n FROM {t}", "ADD COLUMNS n", "_rowaddr"),
        ("_rowaddr, _fragid, body FROM {t}", "ADD COLUMNS body", "already has"),
        ("_rowaddr, _fragid, 1 n FROM {t}", "UPDATE COLUMNS n", "no column 'n'"),
        ("_rowaddr, _fragid, explode(array('a', 'b')) body FROM {t}", "UPDATE COLUMNS body", "two rows"),
    ]:
        db(f"CREATE OR REPLACE TEMP VIEW bad AS SELECT {query}")
        db.fails(f"ALTER TABLE {{t}} {statement} FROM bad", words)
    assert db.rows() == ROWS


@pytest.mark.core
def test_columns_are_added_renamed_and_dropped(db):
    db.create(ROWS[:1])
    db.index()
    db("ALTER TABLE {t} ADD COLUMNS (n INT COMMENT 'a count', s STRUCT<a: INT, b: INT>)")
    db("INSERT INTO {t} VALUES (2, 'hen', 5, struct(6, 7))")
    db("ALTER TABLE {t} RENAME COLUMN body TO text")
    db("ALTER TABLE {t} RENAME COLUMN s.b TO c")
    db("ALTER TABLE {t} DROP COLUMN s.a")
    assert ("n", "int", "a count") in db("DESCRIBE {t}")
    assert db("SELECT id, text, n, s.c FROM {t}") == [(1, "red fox", None, None), (2, "hen", 5, 7)]
    assert db.ids("lance_match(text, 'fox')") == db.ids("n IS NULL") == [1]
    assert db.indexes()["i"]["fields"] == ["text"]
    db("ALTER TABLE {t} DROP COLUMNS (text, s)")
    db("ALTER TABLE {t} DROP COLUMN IF EXISTS text")
    db("ALTER TABLE {t} ADD COLUMN text STRING")
    assert (db.rows(), db.indexes()) == ([(1, None, None), (2, 5, None)], {})
    db.fails("ALTER TABLE {t} ADD COLUMN must INT NOT NULL", "is NULL in the rows that exist")


@pytest.mark.parametrize("version", ["2.0", "2.1"])
def test_new_files_use_the_tables_field_ids_and_format(db, version):
    properties = f"TBLPROPERTIES ('file_format_version' = '{version}')"
    db.create([(7, 8, 9)], columns="a INT, b INT, c INT", properties=properties)
    db("ALTER TABLE {t} DROP COLUMN b")
    db("INSERT OVERWRITE {t} VALUES (1, 3)")
    db("INSERT INTO {t} VALUES (4, 6)")
    assert db.rows() == [(1, 3), (4, 6)]
    files = [file for fragment in db.dataset().get_fragments() for file in fragment.data_files()]
    assert {f"{file.file_major_version}.{file.file_minor_version}" for file in files} == {version}
    assert db.dataset().data_storage_version == version


def test_primary_key(db):
    db.create([(1, "a", 2)], columns="id INT NOT NULL, body STRING, part INT NOT NULL")
    db.fails("ALTER TABLE {t} SET UNENFORCED PRIMARY KEY (body)", "NOT NULL")
    assert db("ALTER TABLE {t} SET UNENFORCED PRIMARY KEY (part, id)") == [("OK", "part, id")]
    db.fails("ALTER TABLE {t} SET UNENFORCED PRIMARY KEY (id)", "only once")
    db.fails("INSERT INTO {t} VALUES (NULL, 'b', 2)", "id")
    db("INSERT INTO {t} VALUES (1, 'b', 2)")
    assert db.rows() == [(1, "a", 2), (1, "b", 2)]
    assert db.dataset().schema.field("id").metadata[b"lance-schema:unenforced-primary-key:position"] == b"2"


@pytest.mark.parametrize("table", [pytest.param("db", marks=pytest.mark.core), "by_path"])
def test_a_replayed_epoch_is_written_once(request, table, tmp_path):
    db = request.getfixturevalue(table)
    db.create()
    arrive(tmp_path, 1)
    arrive(tmp_path, 2)
    stream(db, tmp_path)
    db("INSERT INTO {t} VALUES (0, 'between')")
    db("VACUUM {t} RETAIN 0 HOURS")
    forget_last_batch(tmp_path)
    arrive(tmp_path, 3)
    stream(db, tmp_path)
    assert db.ids("true") == [0, 1, 2, 3]
    assert {file.name for file in Path(db.path.removeprefix("file://"), "data").iterdir()} == data_files(db)
    stream(db, tmp_path, checkpoint="another")
    assert db.ids("true") == [0, 1, 1, 2, 2, 3, 3]


@pytest.mark.core
def test_concurrent_appends_all_succeed(db):
    db.create()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: db(f"INSERT INTO {{t}} VALUES ({i}, 'x')"), range(16)))
    assert (db.ids("true"), db.dataset().version) == (list(range(16)), 17)


def counters(db, properties=""):
    db.create([(1, 0), (2, 0)], columns="id INT, n INT", properties=properties)


INCREMENTS = {
    "update": "UPDATE {t} SET n = pause(n) + 1 WHERE id = 1",
    "merge": """MERGE INTO {t} t USING (SELECT 1 id) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET n = pause(t.n) + 1""",
    "columns": "ALTER TABLE {t} UPDATE COLUMNS n FROM plus_one",
}


@needs_35
@pytest.mark.parametrize("rival", ["update", "columns"])
@pytest.mark.parametrize("first", INCREMENTS)
def test_no_update_is_lost(db, tmp_path, first, rival):
    counters(db)
    view = "CREATE OR REPLACE TEMP VIEW %s AS SELECT _rowaddr, _fragid, %s n FROM {t} WHERE id = 1"
    db.spark.udf.register("pause", lambda value: value, "int")
    db(view % ("plus_one", "pause(n) + 1"))
    db(view % ("plus_ten", "n + 10"))
    with paused(db, tmp_path, INCREMENTS[first]) as outcome:
        if rival == "update":
            db.dataset().update({"n": "n + 10"}, "id = 1")
        else:
            db("ALTER TABLE {t} UPDATE COLUMNS n FROM plus_ten")
    assert db.rows() == [(1, 10), (2, 0)]
    assert "run the statement again" in str(outcome.exception())


@needs_35
@either_row_ids
def test_changes_to_other_rows_do_not_conflict(db, tmp_path, properties):
    db.create([(1, 0), (2, 0), (3, 0)], columns="id INT, n INT", properties=properties)
    with paused(db, tmp_path, INCREMENTS["update"]) as outcome:
        db("DELETE FROM {t} WHERE id = 2")
        db("INSERT INTO {t} VALUES (4, 0)")
    outcome.result()
    assert db.rows() == [(1, 1), (3, 0), (4, 0)]


@needs_35
def test_an_update_does_not_bring_back_a_deleted_row(db, tmp_path):
    counters(db)
    with paused(db, tmp_path, INCREMENTS["update"]) as outcome:
        db("DELETE FROM {t} WHERE id = 1")
    assert db.rows() == [(2, 0)]
    assert "run the statement again" in str(outcome.exception())


@needs_35
@pytest.mark.parametrize("matched", ["", "WHEN MATCHED THEN UPDATE SET *"], ids=["insert", "upsert"])
def test_two_merges_insert_a_key_once(db, tmp_path, matched):
    db.create(columns="id INT NOT NULL, n INT")
    db("ALTER TABLE {t} SET UNENFORCED PRIMARY KEY (id)")
    merge = f"""MERGE INTO {{t}} t USING (SELECT 7 id, %s n) s ON t.id = s.id
        {matched} WHEN NOT MATCHED THEN INSERT *"""
    with paused(db, tmp_path, merge % "pause(1)") as outcome:
        db(merge % "2")
    assert db.rows() == [(7, 2)]
    assert "run the statement again" in str(outcome.exception())


def test_of_two_creates_one_wins(db, tmp_path):
    with paused(db, tmp_path, "CREATE TABLE {t} USING lance AS SELECT pause(1) n") as outcome:
        db("CREATE TABLE {t} USING lance AS SELECT 'rival' name")
    assert "already exists" in str(outcome.exception())
    assert db.rows() == [("rival",)]


def test_the_last_batch_is_never_lost(db):
    db.create(columns="size INT, id BIGINT")
    for size in [0, 1, 8, 9]:
        tasks = db.spark.range(0, 50, 1, 50)
        batch = tasks.selectExpr(f"{size} size", f"explode(array_repeat(id, {size})) id")
        batch.writeTo(db.t).option("batch_size", 8).append()
    assert db("SELECT size, count(id) FROM {t} GROUP BY size ORDER BY size") == [(1, 50), (8, 400), (9, 450)]


def test_a_failure_in_mid_write_gives_its_cause_and_commits_nothing(by_path):
    db = by_path
    lance.write_dataset(pa.table({"id": [0]}), db.path)

    def fragile(value):
        if value == 450:
            raise ValueError("the real cause")
        return value

    db.spark.udf.register("fragile", fragile, "long")
    with pytest.raises(Exception, match="the real cause"):
        source = db.frame("SELECT fragile(id) id FROM range(0, 500, 1, 2)")
        source.writeTo(db.t).option("batch_size", 8).append()
    assert (db.rows(), db.dataset().version) == ([(0,)], 1)
