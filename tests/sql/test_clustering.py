"""OPTIMIZE by partition, with WHERE, and with an order."""

import random
from datetime import datetime

import lance
import pyarrow as pa
import pytest
from servers import paused
from submit import submit
from support import bm25, close_to, corpus
from test_partitions import COLUMNS, DOCUMENTS, append_mixed, daily, is_apart, same


def sizes(db):
    return sorted((rows[0][0], len(rows)) for rows in db.fragments("day"))


@pytest.mark.core
def test_optimize_keeps_partitions_apart_and_takes_where(db):
    daily(db, DOCUMENTS[:60])
    db.append(DOCUMENTS[60:])
    db.index("num_segments = 2")
    assert db("OPTIMIZE {t} WHERE day = 9 OR 1 = 0") == db("OPTIMIZE {t} WHERE false") == [(0, 0, 0, 0)]
    assert db(
        "optimize {t} where DAY = '1' or day = 1 + 1 /* with */ with (target_rows_per_fragment = 99)"
    ) == [(4, 2, 4, 2)]
    assert sizes(db) == [(0, 15), (0, 15), (1, 30), (2, 30), (3, 15), (3, 15)]
    assert db("OPTIMIZE {t} WITH (max_source_fragments = 2)") == [(2, 1, 2, 1)]
    db("OPTIMIZE {t}")
    assert sizes(db) == [(day, 30) for day in range(4)]
    assert "partitions: 1 of 4," in db.plan("SELECT * FROM {t} WHERE day = 1")
    assert db.indexes()["i"]["indexed_percent"] == 100
    assert db.scores("lance_match(body, 'fox')") == close_to(bm25([row[:2] for row in DOCUMENTS], "fox"))


def test_optimize_splits_mixed_fragments_and_enters_uniform_ones(db):
    daily(db, DOCUMENTS[:60])
    append_mixed(db, DOCUMENTS[60:])
    db.index()
    db("OPTIMIZE {t}")
    assert sizes(db) == [(day, 30) for day in range(4)] and db.rows() == same(DOCUMENTS)
    assert db.indexes()["i"]["indexed_percent"] == 100
    append_mixed(db, [(500, "fox", 8)])
    assert db("OPTIMIZE {t}") == [(0, 0, 0, 0)]
    assert "partitions: 1 of 5," in db.plan("SELECT * FROM {t} WHERE day = 1")
    version = db.dataset().version
    db("OPTIMIZE {t}")
    assert db.dataset().version == version


@pytest.mark.parametrize("stable", ["false", pytest.param("true", marks=pytest.mark.core)])
def test_an_order_keeps_row_ids_versions_and_indexes(db, stable):
    rng = random.Random(5)
    rows = [(i, text, rng.choice([None, *range(50)]), [float(i), 1.0]) for i, text in corpus(600, seed=4)]
    properties = f"TBLPROPERTIES (enable_stable_row_ids = {stable}, 'v.arrow.fixed-size-list.size' = 2)"
    db.create(rows[:200], rows[200:400], columns=f"{COLUMNS}, v ARRAY<FLOAT>", properties=properties)
    db.index("num_segments = 2")
    for name, how in {
        "b": "btree (id)",
        "m": "bitmap (day)",
        "z": "zonemap (day)",
        "v": "ivf_flat (v) WITH (num_partitions = 2)",
    }.items():
        db(f"ALTER TABLE {{t}} CREATE INDEX {name} USING {how}")
    db.append(rows[400:])
    db("DELETE FROM {t} WHERE id % 10 = 3")
    rows = [row for row in rows if row[0] % 10 != 3]
    lineage = "SELECT id, _rowid, _row_created_at_version, _row_last_updated_at_version FROM {t}"
    before = sorted(db(lineage))
    assert db("OPTIMIZE {t} ORDER BY day DESC NULLS FIRST, id WITH (target_rows_per_fragment = 200)")[0][
        :2
    ] == (3, 3)
    stored = [row for fragment in db.fragments("day", "id") for row in fragment]
    assert stored == sorted(
        ((day, i) for i, _, day, _ in rows), key=lambda row: (-99 if row[0] is None else -row[0], row[1])
    )
    assert db.rows() == same(rows)
    assert stable == "false" or sorted(db(lineage)) == before
    assert {index["indexed_percent"] for index in db.indexes().values()} == {100}
    scores = bm25([row[:2] for row in rows], "fox")
    assert db.scores("lance_match(body, 'fox')") == close_to(scores)
    assert db.ids("day = 7") == [i for i, _, day, _ in rows if day == 7]
    dataset = db.dataset()
    dataset.validate()
    assert sorted(dataset.to_table(full_text_query="fox")["id"].to_pylist()) == sorted(scores)
    assert sorted(dataset.to_table(filter="id < 5")["id"].to_pylist()) == [0, 1, 2, 4]
    assert dataset.to_table(nearest={"column": "v", "q": [250, 1], "k": 1})["id"].to_pylist() == [250]


def test_an_order_of_one_partition_leaves_no_stale_postings(db):
    daily(db, properties="TBLPROPERTIES (enable_stable_row_ids = true)")
    db.index("num_segments = 1")
    db("ALTER TABLE {t} CREATE INDEX b USING btree (id)")
    assert db("OPTIMIZE {t} WHERE day = 1 SORT BY id DESC") == [(1, 1, 1, 1)]
    assert is_apart(db, "day") and db.fragments("id")[-1] == [(i,) for i in range(117, 0, -4)]
    scores = bm25([row[:2] for row in DOCUMENTS], "fox")
    assert db.scores("lance_match(body, 'fox')") == close_to(scores)
    assert sorted(db.dataset().to_table(full_text_query="fox")["id"].to_pylist()) == sorted(scores)
    assert db.dataset().count_rows("id < 8") == 8


def test_a_z_order_makes_each_fragment_narrow_in_every_column(db):
    db(
        "CREATE TABLE {t} AS SELECT pow(2, id % 32) AS x, string(100 + id div 32) AS y"
        " FROM range(1024) ORDER BY rand(1)"
    )
    before = db.rows()
    db("OPTIMIZE {t} ZORDER BY (x, Y) WITH (target_rows_per_fragment = 64)")
    spreads = [
        tuple(len(set(column)) for column in zip(*rows, strict=True)) for rows in db.fragments("x", "y")
    ]
    assert spreads == [(8, 8)] * 16 and db.rows() == before


def test_an_order_keeps_every_stored_value(by_path):
    columns = {
        "id": pa.array([2, 0, 1], pa.uint64()),
        "fine": pa.array([1, None, 3], pa.timestamp("ns")),
        "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "coded": pa.array(["a", None, "b"], pa.dictionary(pa.int8(), pa.string())),
        "json": pa.array(['{"a":1}', None, "[]"], pa.json_()),
        "nested": pa.array([{"at": [datetime(2026, 1, 1)]}, None, {"at": []}]),
        "pairs": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int32())),
        "blob": lance.blob_array([b"x" * 100_000, None, b"y"]),
    }
    lance.write_dataset(pa.table(columns), by_path.path, max_rows_per_file=2, data_storage_version="2.2")
    before = by_path.dataset().to_table(blob_handling="all_binary").to_pandas().sort_values("id")
    by_path("OPTIMIZE {t} ORDER BY id")
    assert by_path.dataset().to_table(blob_handling="all_binary").to_pandas().to_string(
        index=False
    ) == before.to_string(index=False)
    assert by_path("SELECT length(blob) FROM {t}") == [(None,), (1,), (100_000,)]


def sort_beyond_memory(db):
    db("CREATE TABLE {t} AS SELECT id, hash(id) AS k, repeat(md5(string(id)), 30) AS body FROM range(100000)")
    db("OPTIMIZE {t} ORDER BY k")
    keys = db.dataset().to_table(["k"])["k"].to_pylist()
    assert keys == sorted(keys)
    assert db(
        "SELECT count(DISTINCT id), count_if(k = hash(id) AND body = repeat(md5(string(id)), 30)) FROM {t}"
    ) == [(100_000, 100_000)]


@pytest.mark.slow
def test_rows_that_outgrow_memory_are_sorted_on_disk(tmp_path):
    submit(sort_beyond_memory, tmp_path, {"spark.lancet.memory": "64m"})


def test_an_order_and_a_rival_lose_nothing(db, tmp_path):
    daily(db)
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(500), 'new', 1") as insert:
        db("OPTIMIZE {t} ORDER BY id DESC")
    insert.result()
    with paused(db, tmp_path, "DELETE FROM {t} WHERE pause(id) = 5") as delete:
        db("OPTIMIZE {t} ORDER BY id")
    assert "another writer" in str(delete.exception())
    assert db.rows() == same([*DOCUMENTS, (500, "new", 1)])


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        ("WHERE", "expected a condition"),
        ("WHERE length(body) > 1", "must compare columns with constants"),
        ("WHERE lance_match(body, 'fox')", "cannot search"),
        ("WHERE dya = 1", "cannot be resolved"),
        ("ZORDER BY (dya)", "did you mean 'day'"),
        ("ZORDER BY (id DESC)", "expected ')'"),
        ("ORDER BY _rowaddr", "name a stored column"),
        ("ORDER BY id WITH (max_source_fragments = 1)", "rewrites every fragment"),
    ],
)
def test_a_bad_optimize_changes_nothing(db, rest, error):
    daily(db)
    db.fails(f"OPTIMIZE {{t}} {rest}", error)
    assert db.dataset().version == 2
