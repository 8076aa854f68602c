"""PARTITIONED BY: what a write puts in a fragment, what an overwrite replaces, and what a read skips."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import lance
import pyarrow as pa
import pytest
from pyspark.sql import functions as f
from servers import paused
from support import SPARK, Db, arrive, bm25, close_to, corpus, needs_35, stream

COLUMNS = "id INT, body STRING, day INT"
DOCUMENTS = [(i, text, i % 4) for i, text in corpus(120, seed=3)]
MODE = "spark.sql.sources.partitionOverwriteMode"


def daily(db, rows=DOCUMENTS, properties=""):
    db.create(rows, columns=COLUMNS, properties=f"PARTITIONED BY (day) {properties}")


def shown(db, spec=""):
    return [line for (line,) in db(f"SHOW PARTITIONS {{t}} {spec}")]


def is_apart(db, *columns):
    return all(len(set(rows)) == 1 for rows in db.fragments(*columns))


def append_mixed(db, rows):
    stored = [dict(zip(["id", "body", "day"], row, strict=True)) for row in rows]
    lance.write_dataset(pa.Table.from_pylist(stored, db.dataset().schema), db.path, mode="append")


def same(rows):
    return sorted(rows, key=repr)


@pytest.mark.core
def test_a_write_gives_each_partition_one_fragment(db):
    db.create(columns=COLUMNS, properties="PARTITIONED BY (day)")
    db.spark.createDataFrame([*DOCUMENTS, (-1, "fox", None)], COLUMNS).repartition(5).writeTo(db.t).append()
    assert same(set(rows).pop() for rows in db.fragments("day")) == [(0,), (1,), (2,), (3,), (None,)]
    assert is_apart(db, "day") and len(db.rows()) == 121
    assert shown(db) == ["day=0", "day=1", "day=2", "day=3", "day=null"]
    assert shown(db, "PARTITION (DAY = ' 2')") == ["day=2"]
    assert "PARTITIONED BY (day)" in db.one("SHOW CREATE TABLE {t}")
    assert not [key for key, _ in db("SHOW TBLPROPERTIES {t}") if "partition" in key]


START = datetime(1969, 11, 30, 22, 30, tzinfo=UTC)
STEPS = [timedelta(0), timedelta(minutes=29, seconds=59), timedelta(minutes=30), timedelta(hours=1.5)]
TIMES = [START + timedelta(days=days) + step for days in (0, 1, 31, 400) for step in STEPS]
TYPED = "id BIGINT, name STRING, ts TIMESTAMP, d DATE, price DECIMAL(5, 2), place STRUCT<x: INT, y: INT>"
TYPED_ROWS = [(i - 3, f"né/{i % 3}", at, at.date(), Decimal(i % 2), (i, i % 2)) for i, at in enumerate(TIMES)]
TYPED_ROWS += [(None,) * 6]


def conditions(rng):
    def comparison():
        row = rng.choice(TYPED_ROWS[:-1])
        column, value = rng.choice(
            [
                ("id", f"{row[0]}L"),
                ("name", f"'{row[1]}'"),
                ("ts", f"TIMESTAMP '{row[2]}'"),
                ("ts", f"TIMESTAMP '{row[2].date()}'"),
                ("d", f"DATE '{row[3]}'"),
                ("price", f"CAST({row[4]} AS DECIMAL(5, 2))"),
                ("place.y", row[5][1]),
            ]
        )
        tests = [f"{sign} {value}" for sign in ["=", "<", "<=", ">", ">=", "<>", "<=>"]]
        return f"{column} {rng.choice([*tests, 'IS NULL', 'IS NOT NULL', f'IN ({value}, NULL)'])}"

    forms = ["{}", "{}", "NOT ({})", "{} AND {}", "{} OR {}", "NOT ({} AND {})", "({}) IS NULL OR {}"]
    return [rng.choice(forms).format(comparison(), comparison()) for _ in range(30)]


@pytest.mark.parametrize(
    ("terms", "count", "first", "narrow"),
    [
        ("years(d)", 4, "d_year=1969", "d >= DATE '1971-01-01'"),
        ("month(ts), name", 11, "ts_month=1969-11/name=né%2F0", "ts < '1969-12-01' AND name = 'né/1'"),
        ("days(ts)", 8, "ts_day=1969-11-30", "ts < TIMESTAMP '1969-12-01'"),
        ("days(d), price", 12, "d_day=1969-11-30/price=0.00", "d = '1969-11-30' AND price > 0"),
        ("hours(ts)", 13, "ts_hour=1969-11-30-22", "ts = TIMESTAMP '1969-11-30 23:00:00'"),
        pytest.param(
            "bucket(3, id), place.y",
            7,
            "id_bucket=0/place.y=0",
            "id = 4 AND place.y = 1",
            marks=pytest.mark.core,
        ),
        ("bucket(64, name), ts", 17, None, "ts = TIMESTAMP '1969-11-30 23:00:00'"),
    ],
)
@pytest.mark.sampled
def test_pruning_changes_no_answer(db, terms, count, first, narrow):
    db.create(TYPED_ROWS, columns=TYPED, properties=f"PARTITIONED BY ({terms})")
    db.spark.createDataFrame(TYPED_ROWS, TYPED).localCheckpoint().createOrReplaceTempView("plain")
    assert len(shown(db)) == len(db.dataset().get_fragments()) == count
    assert first in (None, shown(db)[0])
    assert f"partitions: 1 of {count}" in db.plan(f"SELECT * FROM {{t}} WHERE {narrow}")
    asked = [narrow, *conditions(random.Random(terms))]
    [expected] = db(
        f"SELECT {', '.join(f'collect_list(if({c}, nvl(id, 99), NULL))' for c in asked)} FROM plain"
    )
    for condition, ids in zip(asked, expected, strict=True):
        found = db(f"SELECT nvl(id, 99) FROM {{t}} WHERE {condition}")
        assert sorted(i for (i,) in found) == sorted(ids), condition
        assert db.one(f"SELECT count(*) FROM {{t}} WHERE {condition}") == len(ids), condition


@pytest.mark.parametrize(
    "term",
    [
        "bucket(5, id)",
        "bucket(5, name)",
        "bucket(5, d)",
        "bucket(5, ts)",
        "years(ts)",
        "months(d)",
        "days(ts)",
        "hours(ts)",
    ],
)
def test_spark_shuffles_by_the_values_that_cut_the_fragments(db, term):
    db.create(TYPED_ROWS, columns=TYPED, properties=f"PARTITIONED BY ({term})")
    pairs = db(f"SELECT DISTINCT _fragid, lance.{term} FROM {{t}}")
    assert len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}) > 1
    if "bucket" in term:
        assert sorted(f"{term[10:-1]}_bucket={value}" for _, value in pairs) == shown(db)


@pytest.mark.core
def test_a_search_skips_partitions_and_scores_by_the_whole_table(db):
    daily(db)
    scores = {i: score for i, score in bm25([row[:2] for row in DOCUMENTS], "fox").items() if i % 4 == 2}
    search = "lance_match(body, 'fox') AND day = 2"
    for route in ["driver", "distributed"]:
        db.set("spark.lancet.search.execution", route)
        assert db.scores(search) == close_to(scores)
        assert db.ids(search) == sorted(scores)
        best = db(f"SELECT _score FROM {{t}} WHERE {search} ORDER BY _score DESC LIMIT 3")
        assert [score for (score,) in best] == close_to(sorted(scores.values())[:-4:-1])
        db.index("num_segments = 4")
    assert db.tasks(f"SELECT count(*) FROM {{t}} WHERE {search}") == ([(len(scores),)], [1])
    assert db.tasks("SELECT count(*) FROM {t} WHERE day < 2") == ([(60,)], [])
    assert db.metrics("SELECT count(*) FROM {t} WHERE day < 2")["bytes read"] == 0


@pytest.mark.core
def test_a_joins_filter_skips_partitions(db, tmp_path):
    daily(db)
    db.set("spark.lancet.scan.taskBytes", "1")
    db.spark.createDataFrame([(1, "a"), (2, "b")], "day INT, label STRING").write.parquet(
        str(tmp_path / "days")
    )
    join = f"SELECT id FROM {{t}} JOIN parquet.`{tmp_path}/days` USING (day) WHERE label = 'b'"
    db.set("spark.sql.adaptive.enabled", "false")
    rows, tasks = db.tasks(join)
    assert sorted(rows) == [(i,) for i in range(2, 120, 4)]
    assert (
        tasks[-1]
        == db.tasks("SELECT id FROM {t} WHERE day = 2")[1][-1]
        < db.tasks("SELECT id FROM {t}")[1][-1]
    )


@pytest.mark.core
@pytest.mark.parametrize("terms", ["day, bucket(4, id)", "id"])
def test_tables_partitioned_alike_join_without_a_shuffle(db, terms):
    other = Db(db.spark, db.t + "_other")
    for table in db, other:
        table.create(
            DOCUMENTS[:20], DOCUMENTS[20:24], columns=COLUMNS, properties=f"PARTITIONED BY ({terms})"
        )
    db.set("spark.sql.sources.v2.bucketing.enabled", "true")
    db.set("spark.sql.sources.v2.bucketing.pushPartValues.enabled", "true")
    db.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    join = f"SELECT a.id, b.day FROM {{t}} a JOIN {other.t} b ON a.id = b.id"
    assert "Exchange" not in db.plan(join)
    assert sorted(db(join)) == [(i, i % 4) for i in range(24)]
    append_mixed(other, [(i, "fox", 9) for i in range(8)])
    assert "Exchange" in db.plan(join)
    assert len(db(join)) == 32


@pytest.mark.core
@pytest.mark.parametrize("stable", ["false", "true"])
def test_an_overwrite_replaces_its_partitions_and_keeps_the_index(db, stable):
    daily(db, properties=f"TBLPROPERTIES (enable_stable_row_ids = {stable})")
    db.index()
    append_mixed(db, [(200, "fox", 0), (201, "fox", 1), (202, "fox", 3)])
    db("INSERT OVERWRITE {t} PARTITION (day = 0) VALUES (300, 'fox')")
    db.set(MODE, "dynamic")
    db("INSERT OVERWRITE {t} VALUES (301, 'red fox', 1), (302, 'hen', 7)")
    db("INSERT OVERWRITE {t} SELECT * FROM {t} WHERE day = 99")
    expected = [row for row in DOCUMENTS if row[2] > 1]
    expected += [(202, "fox", 3), (300, "fox", 0), (301, "red fox", 1), (302, "hen", 7)]
    assert db.rows() == same(expected)
    assert db.indexes()["i"]["num_indexed_rows"] == 60
    assert db.scores("lance_match(body, 'fox')") == close_to(bm25([row[:2] for row in expected], "fox"))
    db.set(MODE, "static")
    db("INSERT OVERWRITE {t} VALUES (1, 'fox', 5)")
    assert shown(db) == ["day=5"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("DATE", "2026-01-31"),
        ("STRING", "a''b"),
        ("DECIMAL(5, 2)", "1.5"),
        ("TINYINT", "3"),
        ("TIMESTAMP", "2026-01-31 12:00:00"),
    ],
)
def test_a_static_partition_of_any_type(db, kind, value):
    db(f"CREATE TABLE {{t}} (id INT, k {kind}) PARTITIONED BY (k)")
    db("INSERT INTO {t} VALUES (0, NULL)")
    for i in 1, 2:
        db(f"INSERT OVERWRITE {{t}} PARTITION (k = '{value}') VALUES ({i})")
    assert db.ids("true") == [0, 2]
    db("INSERT OVERWRITE {t} PARTITION (k = NULL) VALUES (3)")
    assert db.ids("true") == [2, 3]


@pytest.mark.core
def test_the_dataframe_writers(db, by_path):
    frame = db.spark.createDataFrame(DOCUMENTS, COLUMNS)
    frame.writeTo(db.t).partitionedBy(f.bucket(2, "id"), f.col("day")).create()
    frame.where("id = 0").writeTo(db.t).overwritePartitions()
    assert len(shown(db)) == 8 and 90 < len(db.rows()) < 120

    def save(rows, mode, *columns, **options):
        writer = rows.write.format("lance").mode(mode).options(**options)
        (writer.partitionBy(*columns) if columns else writer).save(by_path.path)

    save(frame, "error", "DAY")
    save(frame.limit(2), "append")
    assert is_apart(by_path, "day")
    with pytest.raises(Exception, match="is partitioned by day, not by id"):
        save(frame, "append", "id")
    save(frame.where("id = 0"), "overwrite", "day", partitionOverwriteMode="dynamic")
    db.set(MODE, "DYNAMIC")
    save(frame.where("id = 1").select("day", "id", "body"), "overwrite")
    assert len(by_path.rows()) == 62
    with pytest.raises(Exception, match="is partitioned by day, not by id"):
        save(frame, "overwrite", "id")
    save(frame.where("id < 2"), "overwrite", "id", partitionOverwriteMode="static")
    assert shown(by_path) == ["id=0", "id=1"]


@pytest.mark.parametrize(
    ("rival", "conflicts"),
    [
        ("INSERT OVERWRITE {t} PARTITION (day = 2) VALUES (500, 'x')", False),
        ("INSERT INTO {t} VALUES (500, 'x', 9)", False),
        ("DELETE FROM {t} WHERE day = 3", False),
        ([(500, "x", 2), (501, "x", 3)], False),
        ("INSERT OVERWRITE {t} PARTITION (day = 1) VALUES (500, 'x')", True),
        ("INSERT INTO {t} VALUES (500, 'x', 1)", True),
        ([(500, "x", 2), (501, "x", 1)], True),
    ],
)
@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_an_overwrite_conflicts_only_with_writers_of_its_partitions(db, tmp_path, mode, rival, conflicts):
    daily(db)
    db.set(MODE, mode)
    with paused(db, tmp_path, "INSERT OVERWRITE {t} PARTITION (day = 1) SELECT pause(400), 'new'") as ours:
        db(rival) if isinstance(rival, str) else append_mixed(db, rival)
        theirs = db.rows()
    if conflicts:
        assert "another writer changed the table" in str(ours.exception())
        assert db.rows() == theirs
    else:
        ours.result()
        assert db.rows() == same([row for row in theirs if row[2] != 1] + [(400, "new", 1)])


def test_two_overwrites_of_a_new_partition_conflict(db, tmp_path):
    daily(db)
    db.set(MODE, "dynamic")
    with paused(db, tmp_path, "INSERT OVERWRITE {t} SELECT pause(400), 'new', 8") as ours:
        db("INSERT OVERWRITE {t} VALUES (401, 'new', 8)")
    assert "another writer changed the table" in str(ours.exception())
    assert db.ids("day = 8") == [401]


@pytest.mark.core
@needs_35
@pytest.mark.parametrize("stable", ["false", "true"])
def test_row_changes_move_rows_to_their_partitions(db, stable):
    daily(db, properties=f"TBLPROPERTIES (enable_stable_row_ids = {stable})")
    ids = dict(db("SELECT id, _rowid FROM {t}"))
    assert "partitions: 1 of 4" in db.plan("UPDATE {t} SET day = id % 3 WHERE day = 3")
    db("UPDATE {t} SET day = id % 3 WHERE day = 3")
    db(
        "MERGE INTO {t} t USING (SELECT * FROM VALUES (0, 5), (999, 6) AS s(id, day)) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET day = s.day"
        " WHEN NOT MATCHED THEN INSERT (id, body, day) VALUES (s.id, 'x', s.day)"
    )
    db("DELETE FROM {t} WHERE day = 2")
    expected = [(i, text, 5 if i == 0 else i % 3 if day == 3 else day) for i, text, day in DOCUMENTS]
    assert db.rows() == same([row for row in expected if row[2] != 2] + [(999, "x", 6)])
    assert is_apart(db, "day") and "no known" not in db.plan("SELECT * FROM {t}")
    assert stable == "false" or all(ids.get(i, own) == own for i, own in db("SELECT id, _rowid FROM {t}"))


def test_other_writers_leave_the_answers_right(db):
    daily(db)
    rows = list(DOCUMENTS)

    def check():
        for day in 1, 7:
            assert db.ids(f"day = {day}") == sorted(i for i, _, own in rows if own == day)
        assert shown(db) == sorted({f"day={day}" for *_, day in rows})

    db("CREATE OR REPLACE TEMP VIEW moved AS SELECT _rowaddr, _fragid, 7 AS day FROM {t} WHERE id = 2")
    db("ALTER TABLE {t} UPDATE COLUMNS day FROM moved")
    rows[2] = (*rows[2][:2], 7)
    check()
    db.dataset().update({"day": "1"}, "id = 3")
    rows[3] = (*rows[3][:2], 1)
    check()
    assert "partitions: 1 of 3 (and fragments of no known one: 2)" in db.plan(
        "SELECT * FROM {t} WHERE day = 1"
    )
    db.dataset().optimize.compact_files()
    check()
    db.dataset().update_config({"lancet.partitions": "damaged"})
    check()
    db("OPTIMIZE {t}")
    check()
    assert is_apart(db, "day") and "partitions: 1 of 5," in db.plan("SELECT * FROM {t} WHERE day = 1")


def test_the_partitioning_follows_a_renamed_column_and_keeps_it(db):
    daily(db)
    db("ALTER TABLE {t} RENAME COLUMN day TO k")
    db("ALTER TABLE {t} ADD COLUMNS (day INT)")
    assert "partitions: 1 of 4," in db.plan("SELECT * FROM {t} WHERE k = 1")
    db.fails("ALTER TABLE {t} DROP COLUMN k", "is partitioned by k")
    db.dataset().alter_columns({"path": "k", "name": "j"})
    assert shown(db)[0] == "j=0"
    db.dataset().drop_columns(["j"])
    assert len(db.rows()) == 120
    with pytest.raises(Exception, match="no longer fits its columns"):
        db.spark.table(db.t).limit(1).writeTo(db.t).overwritePartitions()
    db("CREATE OR REPLACE TABLE {t} AS SELECT 1 AS id")
    db.fails("SHOW PARTITIONS {t}", "is not partitioned")


@pytest.mark.parametrize("spec", [{"identity_column": "day"}, {"bucket_column": "id", "num_buckets": 4}])
def test_lance_sparks_partitioning_is_read_and_kept(by_path, spec):
    db, key = by_path, pa.field("id", pa.int32(), False, {"lance-schema:unenforced-primary-key": "true"})
    schema = pa.schema([key, ("day", pa.int32())])
    lance.write_dataset(schema.empty_table(), db.path).initialize_mem_wal(**spec)
    for i in range(3):
        lance.write_dataset(pa.table([[i], [i]], schema=schema), db.path, mode="append")
    column = spec.get("identity_column", "id")
    db(f"ALTER TABLE {{t}} CREATE INDEX z USING zonemap ({column})")
    assert "partitions: 1 of" in db.plan(f"SELECT * FROM {{t}} WHERE {column} = 1")
    assert db.ids(f"{column} = 1") == [1]
    db("INSERT OVERWRITE {t} SELECT int(id), int(id % 4) FROM range(40)")
    assert len(shown(db)) == len(db.dataset().get_fragments()) == 4


def test_partitions_are_dropped_and_truncated(db):
    daily(db)
    append_mixed(db, [(200, "fox", 0), (201, "fox", 3)])
    db.fails("ALTER TABLE {t} DROP PARTITION (day = 0), PARTITION (day = 9)", "has no partition with day = 9")
    db.fails("ALTER TABLE {t} DROP PARTITION (id = 0)", "is no partition column")
    db.fails("ALTER TABLE {t} DROP PARTITION (day = 'x')", "is no value of")
    assert len(db.rows()) == 122
    db("ALTER TABLE {t} DROP IF EXISTS PARTITION (day = 0), PARTITION (day = '9')")
    db("truncate table {t} partition (`Day` = 1)")
    assert shown(db) == ["day=2", "day=3"] and len(db.rows()) == 61


@pytest.mark.parametrize("path", [False, True])
def test_a_stream_keeps_partitions_apart(db, by_path, tmp_path, path):
    db = by_path if path else db
    db.create(properties="PARTITIONED BY (body, bucket(2, id))")
    arrive(tmp_path, 1, "\n".join(map(str, range(20))))
    stream(db, tmp_path, columns=["int(value) id", "string(int(value) % 2) body"])
    assert len(db.rows()) == 20 and len(shown(db)) == len(db.dataset().get_fragments()) == 4


def test_interleaved_partitions_wait_on_disk(by_path):
    by_path("CREATE TABLE {t} (id BIGINT, body STRING) PARTITIONED BY (bucket(7, id))")
    rows = by_path.spark.range(0, 30_000, 1, 1).selectExpr("id", "repeat(string(id), 60) body")
    # A path has no catalog to give Spark the function of a bucket, so nothing is shuffled.
    rows.write.format("lance").option("max_batch_bytes", "64k").mode("append").save(by_path.path)
    assert len(by_path.dataset().get_fragments()) == 7
    assert by_path("SELECT count(DISTINCT id), count_if(body = repeat(string(id), 60)) FROM {t}") == [
        (30_000, 30_000)
    ]
    assert len(by_path("SELECT DISTINCT _fragid, lance.bucket(7, id) FROM {t}")) == 7


@pytest.mark.parametrize(
    ("clause", "error"),
    [
        ("PARTITIONED BY (x)", "other than FLOAT"),
        ("PARTITIONED BY (days(id))", "must be a date or a timestamp"),
        ("PARTITIONED BY (hours(d))", "must be a timestamp"),
        ("PARTITIONED BY (bucket(0, id))", "must be from 1"),
        ("PARTITIONED BY (bucket(2, id, d))", "exactly one column"),
        ("PARTITIONED BY (truncate(2, id))", "use a column, bucket"),
        ("PARTITIONED BY (day(d), days(d))", "twice"),
        ("CLUSTERED BY (id) SORTED BY (d) INTO 2 BUCKETS", "run OPTIMIZE"),
        *[("CLUSTER BY (id)", "run OPTIMIZE")] * (SPARK >= (4, 0)),
    ],
)
def test_what_cannot_partition_is_refused(db, clause, error):
    db.fails(f"CREATE TABLE {{t}} (id INT, x DOUBLE, d DATE) USING lance {clause}", error)
    db("CREATE TABLE {t} (id INT, d DATE) USING lance CLUSTERED BY (id) INTO 2 BUCKETS")
    db.append([(1, date(2026, 1, 31))])
    assert len(shown(db)) == 1
