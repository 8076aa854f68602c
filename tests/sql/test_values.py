"""What is read back equals what was written, in every file format, or the write is refused."""

import lance
import pyarrow as pa
import pytest
from support import needs_35
from test_types import ARROW_TYPES, SQL_TYPES

FORMATS = ["legacy", "2.0", "2.1", "2.2"]
CATEGORY = pa.dictionary(pa.int8(), pa.string())


def stored(db, column):
    return db.dataset().to_table().sort_by("id")[column]


def attempt(db, statement):
    """Whether the statement was carried out. If not, it must have been refused with a cause."""
    try:
        db(statement)
    except Exception as error:
        assert "panicked" not in str(error)
        return False
    return True


def each_format(fast):
    marks = {name: [] if name in fast else [pytest.mark.slow] for name in FORMATS}
    return pytest.mark.parametrize("version", [pytest.param(name, marks=marks[name]) for name in FORMATS])


@pytest.mark.slow
@pytest.mark.parametrize("version", FORMATS)
def test_each_sql_value_returns_or_is_refused(by_path, version):
    db, written = by_path, 0
    for sql, _, values in SQL_TYPES:
        properties = f"TBLPROPERTIES ('file_format_version' = '{version}')"
        if not attempt(db, f"CREATE OR REPLACE TABLE {{t}} (id INT, c {sql}) {properties}"):
            continue
        rows = [f"SELECT {i} id, CAST({value} AS {sql}) c" for i, value in enumerate([*values, "NULL"])]
        rows = [row for row in rows if attempt(db, f"INSERT INTO {{t}} {row}")]
        text = "SELECT id, CAST(c AS STRING) FROM %s ORDER BY id"
        expected = db(text % f"({' UNION ALL '.join(rows)})") if rows else []
        for _ in range(2):
            assert db(text % "{t}") == expected, sql
            assert db.dataset().to_table().num_rows == len(rows)
            db("OPTIMIZE {t}")
        written += len(rows)
    assert written >= (30 if version == "legacy" else 55)


@needs_35
@each_format(fast=["2.2"])
def test_each_arrow_value_survives_every_rewrite(by_path, version):
    db, columns = by_path, {}
    for name, (kind, _, value, _) in ARROW_TYPES.items():
        column = pa.table({name: pa.array([value], kind)})
        try:
            if lance.write_dataset(column, "memory://", data_storage_version=version).to_table() == column:
                columns[name] = column[name]
        except (OSError, pa.ArrowInvalid):
            pass
    if version == "legacy":
        del columns["dictionary"]
    assert len(columns) >= 18
    made = lance.write_dataset(pa.table({"id": [1], **columns}), db.path, data_storage_version=version)
    [row] = made.to_table().to_pylist()
    db(f"INSERT INTO {{t}} SELECT 2, {', '.join(columns)} FROM {{t}}")
    db("UPDATE {t} SET id = id + 10")
    db("OPTIMIZE {t}")
    assert db.dataset().to_table().sort_by("id").to_pylist() == [row | {"id": 11}, row | {"id": 12}]


def test_the_legacy_format_refuses_what_it_would_change(db):
    columns = "n INT, d DATE, a ARRAY<INT>, s STRING"
    db.create(columns=columns, properties="TBLPROPERTIES ('file_format_version' = 'LEGACY')")
    good = ["1", "DATE '2020-01-01'", "array(1)", "NULL"]
    for index, value in [(0, "NULL"), (1, "NULL"), (2, "NULL"), (2, "array(1, NULL)"), (3, "''")]:
        values = ", ".join([*good[:index], value, *good[index + 1 :]])
        db.fails(f"INSERT INTO {{t}} VALUES ({values})", "LEGACY file format cannot store")
    db.fails("ALTER TABLE {t} ADD COLUMN more INT", "LEGACY file format cannot store")
    db(f"INSERT INTO {{t}} VALUES ({', '.join(good)})")
    assert [(n, a, s) for n, _, a, s in db.rows()] == [(1, [1], None)]


@each_format(fast=["2.2"])
def test_a_dictionary_never_outgrows_its_keys(by_path, version):
    db = by_path
    made = pa.table({"id": [-1], "kind": pa.array(["first"]).cast(CATEGORY)})
    lance.write_dataset(made, db.path, data_storage_version=version)
    rows = db.frame("SELECT id, if(id = 5, NULL, string(id)) kind FROM range(0, 300, 1, 1)")
    for count in [128, 129, 130]:
        with pytest.raises(Exception, match="column 'kind'"):
            rows.where(f"id < {count}").union(db.frame("SELECT -2, 'last'")).coalesce(1).writeTo(
                db.t
            ).append()
    if version == "legacy":
        return
    rows.writeTo(db.t).option("batch_size", 50).append()
    expected = sorted([(-1, "first"), *map(tuple, rows.collect())], key=repr)
    assert db.rows() == expected
    assert not attempt(db, "OPTIMIZE {t}")
    db("CREATE OR REPLACE TEMP VIEW more AS SELECT _rowaddr, concat(kind, '') kind FROM {t} WHERE id > 290")
    attempt(db, "ALTER TABLE {t} UPDATE COLUMNS kind FROM more")
    assert db.rows() == expected


@needs_35
@pytest.mark.parametrize("stable", [False, True])
def test_an_update_keeps_the_nanoseconds_that_it_does_not_assign(by_path, stable):
    db, nanos = by_path, pa.timestamp("ns", "UTC")
    times = [1_700_000_000_123_456_789, -1, None]
    table = pa.table(
        {
            "id": [1, 2, 3],
            "at": pa.array(times, nanos),
            "took": pa.array(times, pa.duration("ns")),
            "all": pa.array([[time] for time in times], pa.list_(nanos)),
            "s": pa.array(
                [{"at": time, "n": 0} for time in times], pa.struct([("at", nanos), ("n", pa.int32())])
            ),
        }
    )
    lance.write_dataset(table, db.path, enable_stable_row_ids=stable, max_rows_per_file=2)
    db("UPDATE {t} SET id = id + 10, s.n = 7")
    for column in ["at", "took", "all"]:
        assert stored(db, column) == table[column]
    assert stored(db, "s").flatten() == [table["at"], pa.chunked_array([[7] * 3], pa.int32())]
    db("UPDATE {t} SET at = timestamp_micros(5) WHERE id <> 12")
    assert stored(db, "at").cast(pa.int64()).to_pylist() == [5000, -1, 5000]


def test_a_value_that_the_stored_type_would_change_is_refused(by_path):
    db = by_path
    kinds = {"at": pa.timestamp("s", "UTC"), "clock": pa.time32("s"), "half": pa.float16(), "doc": pa.json_()}
    lance.write_dataset(pa.schema(kinds).empty_table(), db.path)
    for column, value, words in [
        ("at", "timestamp_micros(1500000)", "finer than the stored type"),
        ("clock", "1500", "finer than the stored type"),
        ("clock", "-1000000000", "not a time of day"),
        ("half", "70000", "beyond half precision"),
        ("doc", "''", "not JSON"),
        ("doc", "'[1,,2]'", "not JSON"),
        ("doc", "'[123456789012345678901234567890]'", "beyond 64 bits"),
    ]:
        db.fails(f"INSERT INTO {{t}} ({column}) VALUES ({value})", f"column '{column}'", words)
    db("INSERT INTO {t} VALUES (timestamp_seconds(1), 2000000000, 0.5, '[18446744073709551615]')")
    assert db("SELECT unix_seconds(at), clock, half, doc FROM {t}") == [(1, 2 * 10**9, 0.5, f"[{2**64 - 1}]")]


@pytest.mark.core
def test_text_beyond_a_declared_length_is_refused(db):
    db.create(columns="id INT, v VARCHAR(2), s STRUCT<a: ARRAY<CHAR(2)>>, m MAP<VARCHAR(2), INT>")
    db("ALTER TABLE {t} ADD COLUMN more VARCHAR(2)")
    db("ALTER TABLE {t} RENAME COLUMN s.a TO b")
    shapes = {"v": "%s", "s": "named_struct('b', array(%s))", "m": "map(%s, 1)", "more": "%s"}
    db("INSERT INTO {t} SELECT 1, " + ", ".join(shape % "'北京'" for shape in shapes.values()))
    db("OPTIMIZE {t}")
    for column, shape in shapes.items():
        value = shape % "'oak'"
        db.fails(f"INSERT OVERWRITE {{t}} ({column}) SELECT {value}", f"column '{column}'", "length is 2")
    db("CREATE OR REPLACE TEMP VIEW longer AS SELECT _rowaddr, 'oak' v FROM {t}")
    db.fails("ALTER TABLE {t} UPDATE COLUMNS v FROM longer", "length is 2")
    assert db("SELECT v, s.b, m, more FROM {t}") == [("北京", ["北京"], {"北京": 1}, "北京")]

    for length, legacy in [(1, "true"), (3, "false")]:
        db.set("spark.sql.legacy.charVarcharAsString", legacy)
        db(f"REPLACE TABLE {{t}} (a ARRAY<VARCHAR({length})>)")
        db("INSERT INTO {t} VALUES (array('oak'))")
    db.fails("INSERT INTO {t} VALUES (array('iron'))", "length is 3")


@pytest.mark.core
def test_update_columns_refuses_what_insert_refuses(db):
    db.create([(1, 0)], columns="id INT, n INT")
    db("CREATE OR REPLACE TEMP VIEW big AS SELECT _rowaddr, 3000000000 n FROM {t}")
    db.fails("ALTER TABLE {t} UPDATE COLUMNS n FROM big", "CAST_OVERFLOW")
    assert db.rows() == [(1, 0)]


@pytest.mark.core
def test_a_vector_stays_one_when_its_table_is_replaced(db):
    db.create(
        columns="id INT, v ARRAY<FLOAT>", properties="TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '2')"
    )
    rows = db.spark.createDataFrame([(1, [1.0, 2.0])], "id INT, v ARRAY<FLOAT>")
    for frame in [rows, rows.selectExpr("v", "7 more")]:
        frame.write.format("lance").mode("overwrite").saveAsTable(db.t)
        assert db.dataset().schema.field("v").type == pa.list_(pa.float32(), 2)
    db("REPLACE TABLE {t} TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '1') AS SELECT array(1F) v")
    assert db.dataset().schema.field("v").type == pa.list_(pa.float32(), 1)


def test_no_change_of_columns_leaves_a_table_unreadable(db):
    db.create([(1,)], columns="a INT")
    db("ALTER TABLE {t} ADD COLUMN b INT")
    db.fails("ALTER TABLE {t} DROP COLUMN a", "no stored column left")
    for name in ["_rowaddr", "_ROWID", "__lancet_0"]:
        db.fails(f"ALTER TABLE {{t}} RENAME COLUMN b TO {name}", "reserves")
    db.fails("ALTER TABLE {t} ADD COLUMN _rowoffset INT", "reserves")
    db("INSERT OVERWRITE {t} SELECT * FROM {t}")
    db("ALTER TABLE {t} DROP COLUMN a")
    assert db.rows() == [(None,)]


@pytest.mark.core
def test_an_omitted_nullable_column_gets_null(by_path):
    db = by_path
    db.create(columns="id INT NOT NULL, body STRING, s STRUCT<a: INT>")
    db("INSERT INTO {t} (id) VALUES (1)")
    db.frame("SELECT 2L ID").writeTo(db.t).append()
    db.frame("SELECT 'x' body, 3 id").write.format("lance").mode("append").save(db.path)
    db.frame("SELECT 4 id").write.format("lance").mode("append").saveAsTable(db.t)
    assert db.rows() == [(1, None, None), (2, None, None), (3, "x", None), (4, None, None)]
    db.fails("INSERT INTO {t} (body) VALUES ('no id')", "Cannot find data for", "id")
    db.fails("INSERT INTO {t} VALUES (5)", "columns")
    with pytest.raises(Exception, match="(?i)bodi|cannot find data"):
        db.frame("SELECT 5 id, 'x' bodi").writeTo(db.t).append()
    db("INSERT OVERWRITE {t} (id) VALUES (6)")
    assert db.rows() == [(6, None, None)]
