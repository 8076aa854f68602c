"""What a scan takes over from Spark, and that it gives Spark's answers."""

import datetime as dt
import random
import struct
from decimal import Decimal

import lance
import pyarrow as pa
import pytest
from support import needs_40, write_long_rows

NAN = float("nan")
[NEGATIVE_NAN] = struct.unpack(">d", bytes.fromhex("fff8000000000000"))


def numbers(db, rows, per_file, more=""):
    db.frame(f"SELECT int(id) id {more} FROM range(0, {rows}, 1, 1)").writeTo(db.t).using("lance").option(
        "max_row_per_file", per_file
    ).create()


def scanned(db, text):
    """The query's rows, and how many rows its first scan gave to Spark."""
    db.set("spark.sql.adaptive.enabled", "false")
    frame = db.frame(text)
    rows = [tuple(row) for row in frame.collect()]
    scan = frame._jdf.queryExecution().executedPlan().collectLeaves().head()
    return rows, scan.metrics().apply("numOutputRows").value()


def add_index(db, method, *columns):
    for column in columns if method else []:
        db(f"ALTER TABLE {{t}} CREATE INDEX {column.replace('.', '_')}_idx USING {method} ({column})")


@pytest.mark.core
def test_only_the_selected_fields_of_a_struct_are_read(db):
    pair = "named_struct('n', id, 'heavy', concat(sha2(string(id), 512), sha2(string(-id), 512)))"
    numbers(db, 3000, 3000, f", if(id = 1, NULL, {pair}) s, array({pair}, NULL) list")
    assert db("SELECT s.n, list.n FROM {t} WHERE id < 2") == [(0, [0, None]), (None, [1, None])]
    assert db.ids("s IS NULL") == [1]
    assert db.ids("s.n = 7") == [7]
    assert scanned(db, "SELECT id FROM {t} WHERE s.n = 7") == ([(7,)], 1)
    for column in ["s", "list"]:
        light, heavy = (db.metrics(f"SELECT {column}.{f} FROM {{t}}")["bytes read"] for f in ["n", "heavy"])
        assert 0 < light < heavy / 5


def test_fields_inside_maps_and_nested_lists_can_be_selected(db):
    pair = "named_struct('a', id, 'b', string(id))"
    numbers(db, 2, 2, f", map('k', {pair}) m, array(named_struct('x', 1, 'inner', array({pair}))) deep")
    assert db("SELECT m['k'].b, deep[0].inner.a FROM {t}") == [("0", [0]), ("1", [1])]
    assert db("SELECT e.inner[0].b FROM {t} LATERAL VIEW explode(deep) AS e") == [("0",), ("1",)]


@pytest.mark.core
def test_limit_and_offset_read_only_their_rows(db):
    numbers(db, 100, 10)
    db("DELETE FROM {t} WHERE id % 7 = 0 OR id BETWEEN 20 AND 29")
    live = [(i,) for i in range(100) if i % 7 and not 20 <= i <= 29]
    assert "limit: 5" in db.plan("SELECT id FROM {t} LIMIT 5")
    assert "offset: 12" in db.plan("SELECT id FROM {t} LIMIT 9 OFFSET 12")
    for limit, offset in [(5, 0), (9, 12), (500, 70), (3, 500)]:
        expected = live[offset : offset + limit]
        assert scanned(db, f"SELECT id FROM {{t}} LIMIT {limit} OFFSET {offset}") == (expected, len(expected))
    assert db("SELECT id FROM {t} OFFSET 70") == live[70:]
    assert db("SELECT id FROM (SELECT id FROM {t} OFFSET 5) LIMIT 3") == live[5:8]
    assert db("SELECT id FROM (SELECT id FROM {t} LIMIT 10) WHERE id > 8") == live[7:10]
    assert db("SELECT id FROM {t} WHERE id > 50 LIMIT 3 OFFSET 2") == [(53,), (54,), (55,)]
    assert db.one("SELECT count(*) FROM (SELECT id FROM {t} LIMIT 30 OFFSET 60)") == len(live) - 60


def test_top_n_gives_sparks_order_from_few_rows(by_path):
    db = by_path
    rng = random.Random(1)
    xs = rng.choices([None, NAN, NEGATIVE_NAN, -0.0, 0.0, 1.5, -2.0, float("inf")], k=400)
    table = pa.table({"id": range(400), "x": xs, "s": rng.choices([None, "", "Z", "a", "é", "🐢"], k=400)})
    lance.write_dataset(table, db.path, max_rows_per_file=100)
    db.spark.read.option("topN_push_down", "false").table(db.t).createOrReplaceTempView("unpushed")
    assert "limit: top 7 by x, id" in db.plan("SELECT id FROM {t} ORDER BY x, id LIMIT 7")
    assert "limit: top" not in db.plan("SELECT id FROM unpushed ORDER BY x, id LIMIT 7")
    for order in ["x, id", "x DESC, id DESC", "x NULLS LAST, s DESC, id", "s DESC NULLS FIRST, x, id"]:
        query = f"SELECT id FROM %s WHERE id > 3 ORDER BY {order} LIMIT 60 OFFSET 20"
        rows, read = scanned(db, query % db.t)
        assert rows == db(query % "unpushed")
        assert read <= 160
    computed = "SELECT id FROM %s ORDER BY s, -id LIMIT 7"
    assert db(computed % db.t) == db(computed % "unpushed")


@pytest.mark.core
def test_a_join_filters_the_scan_at_run_time(db):
    numbers(db, 5000, 1000, ", string(id) name")
    keys = db.spark.createDataFrame([(7, "x"), (4321, "x"), (None, "x"), (9, "y")], "id INT, kind STRING")
    keys.createOrReplaceTempView("wanted")
    query = "SELECT /*+ BROADCAST(w) */ name FROM {t} t JOIN wanted w ON t.id = w.id WHERE kind = '%s'"
    assert sorted(db(query % "x")) == [("4321",), ("7",)]
    rows, read = scanned(db, query % "x")
    assert (sorted(rows), read) == ([("4321",), ("7",)], 2)
    assert scanned(db, query % "none") == ([], 0)


def test_small_fragments_share_tasks(db):
    numbers(db, 200, 10)
    everything = [(i,) for i in range(200)]
    assert db.tasks("SELECT id FROM {t}") == (everything, [1])
    db.set("spark.lancet.scan.taskBytes", "660k")
    assert db.tasks("SELECT id FROM {t}") == (everything, [4])
    assert "tasks: 4" in db.plan("SELECT id FROM {t}")


def test_a_large_fragment_is_split(db):
    numbers(db, 10_000, 10_000, ", sha2(string(id), 512) s")
    db("DELETE FROM {t} WHERE id % 3 = 0")
    size = db.dataset().get_fragments()[0].data_files()[0].file_size_bytes
    db.set("spark.lancet.scan.taskBytes", str(size // 5))
    live = [(i, 128) for i in range(10_000) if i % 3]
    assert db.tasks("SELECT id, length(s) FROM {t}") == (live, [5])
    assert db.tasks("SELECT id FROM {t}")[1] == [1]
    assert db("SELECT id, length(s) FROM {t} WHERE id >= 4000") == [row for row in live if row[0] >= 4000]


def test_statistics_let_spark_broadcast_a_small_table(db):
    numbers(db, 1000, 500)
    db("DELETE FROM {t} WHERE id < 100")
    assert "rowCount=900" in db.plan("COST SELECT id FROM {t}")
    assert "BroadcastHashJoin" in db.plan("SELECT * FROM range(100000000) r JOIN {t} t ON r.id = t.id")


@pytest.mark.core
@pytest.mark.parametrize("stable", ["false", "true"])
def test_metadata_columns(db, stable):
    properties = f"TBLPROPERTIES ('enable_stable_row_ids' = '{stable}')"
    db.create([(1, "a"), (2, "b")], [(3, "c"), (4, "d")], properties=properties)
    db("DELETE FROM {t} WHERE id = 3")
    last = 2**32 + 1
    assert db.spark.table(db.t).columns == ["id", "body"]
    assert db("SELECT _fragid, _rowaddr FROM {t}") == [(0, 0), (0, 1), (1, last)]
    row_ids = db.dataset().to_table(with_row_id=True)["_rowid"].to_pylist()
    assert row_ids == [0, 1, 3 if stable == "true" else last]
    assert db("SELECT _rowid FROM {t}") == [(i,) for i in row_ids]
    assert db("SELECT id, _rowid FROM {t}") == list(zip([1, 2, 4], row_ids, strict=True))
    for condition in ["_fragid = 1", f"_rowaddr = {last}", f"_rowid = {row_ids[2]}"]:
        assert db.ids(condition) == [4]
    if stable == "true":
        versions = db("SELECT _row_created_at_version, _row_last_updated_at_version FROM {t}")
        assert versions == [(2, 2), (2, 2), (3, 3)]
        assert db.ids("_row_created_at_version > 2") == [4]


@pytest.mark.parametrize("method", [None, pytest.param("btree", marks=pytest.mark.core), "bitmap"])
def test_null_is_neither_true_nor_false(db, method):
    db.create([(1, 1, True), (2, 2, False), (3, None, None)], columns="id INT, x INT, b BOOLEAN")
    add_index(db, method, "x", "b")
    assert ("scalar index: x_idx" in db.plan("SELECT id FROM {t} WHERE x = 1")) == bool(method)
    cases = {
        "x <> 7": [1, 2],
        "NOT (x = 1)": [2],
        "x IN (1, NULL)": [1],
        "x NOT IN (1, NULL)": [],
        "NOT (x <=> 1)": [2, 3],
        "NOT (x = 1 AND id = 1)": [2, 3],
        "NOT (b IS TRUE)": [2, 3],
        "NOT (b IS FALSE)": [1, 3],
        "NOT b": [2],
    }
    assert {condition: db.ids(condition) for condition in cases} == cases
    db("DELETE FROM {t} WHERE x <> 1")
    assert db.ids("true") == [1, 3]


@pytest.mark.parametrize("method", [None, "btree", "bitmap", "zonemap", "bloomfilter"])
def test_floats_compare_as_in_spark(by_path, method):
    db = by_path
    xs, ys = [-0.0, 0.0, 5.0, NAN, NEGATIVE_NAN], [0.0, -0.0, NEGATIVE_NAN, NEGATIVE_NAN, NAN]
    lance.write_dataset(pa.table({"id": [1, 2, 3, 4, 5], "x": xs, "y": ys}), db.path, max_rows_per_file=3)
    add_index(db, method, "x")
    cases = {
        "x = 0D": [1, 2],
        "x < 0D": [],
        "x <= -0.0D": [1, 2],
        "x > 1D": [3, 4, 5],
        "x = double('NaN')": [4, 5],
        "x < double('NaN')": [1, 2, 3],
        "x IN (0D, double('NaN'))": [1, 2, 4, 5],
        "x = y": [1, 2, 4, 5],
        "x < y": [3],
    }
    assert {condition: db.ids(condition) for condition in cases} == cases


@pytest.mark.core
@pytest.mark.parametrize("method", [None, "btree"])
def test_awkward_names_and_literals_are_pushed(db, method):
    rows = [(1, "it's", Decimal("10.50"), dt.date(2024, 2, 29)), (2, "its", Decimal(1), dt.date(2024, 3, 1))]
    db.create(rows, columns="id INT, `user` STRING, `Unit Price` DECIMAL(9,2), ShipDate DATE")
    cases = {"`user`": '"it\'s"', "`Unit Price`": "10.50", "shipdate": "DATE '2024-02-29'"}
    for n, (column, value) in enumerate(cases.items()):
        if method:
            db(f"ALTER TABLE {{t}} CREATE INDEX i{n} USING {method} ({column})")
        query = f"SELECT id FROM {{t}} WHERE {column} = {value}"
        assert scanned(db, query) == ([(1,)], 1)
        assert (f"scalar index: i{n}" in db.plan(query)) == bool(method)


def test_timestamp_literals_follow_the_session_time_zone(db):
    db.create(columns="id INT, at TIMESTAMP, wall TIMESTAMP_NTZ")
    db("INSERT INTO {t} VALUES (1, TIMESTAMP '2024-01-01 00:00:00', TIMESTAMP_NTZ '2024-01-01 00:00:00')")
    db.set("spark.sql.session.timeZone", "Asia/Tokyo")
    assert db.ids("at = TIMESTAMP '2024-01-01 09:00:00' AND wall = TIMESTAMP_NTZ '2024-01-01'") == [1]
    assert db.ids("at = TIMESTAMP '2024-01-01 00:00:00'") == []


@pytest.mark.core
@needs_40
def test_collated_strings_are_not_compared_as_bytes(db):
    db.create([(1, "Oak"), (2, "oak"), (3, "elm")])
    add_index(db, "btree", "body")
    assert db.ids("body COLLATE UTF8_LCASE = 'OAK'") == [1, 2]
    assert db.ids("startswith(body, 'OA' COLLATE UTF8_LCASE)") == [1, 2]
    assert db("SELECT id FROM {t} ORDER BY body COLLATE UTF8_LCASE LIMIT 1") == [(3,)]
    db.fails("CREATE TABLE {t}_collated (body STRING COLLATE UTF8_LCASE) USING lance", "column 'body'")


def test_pushdown_and_indexes_can_be_turned_off(db):
    numbers(db, 50, 50)
    add_index(db, "btree", "id")
    query = "SELECT id FROM plain WHERE id = 7"
    db.spark.read.option("pushDownFilters", "false").table(db.t).createOrReplaceTempView("plain")
    assert scanned(db, query) == ([(7,)], 50)
    db.spark.read.option("use_scalar_index", "false").table(db.t).createOrReplaceTempView("plain")
    assert scanned(db, query) == ([(7,)], 1)
    assert "scalar index" not in db.plan(query)


TEXTS = ["", "oak", "Oak", "oak tree", "cloak", "it's", "50%", "a_b", "a\\b", "żółw", "line\nbreak"]
FLOATS = [f"double('{x}')" for x in ["NaN", "-0.0", "0.0", "1.5", "-Infinity", "Infinity"]]
PATTERNS = ["oak%", "%oak", "%oak%", "_ak", "%\\%", "a\\_b", "a_b", "%\\\\%", "%e_b%", "%ół%", "%tree%", "%"]


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


LITERALS = {
    "n": ["-2147483648", "-1", "0", "1", "2", "2147483647"],
    "x": FLOATS,
    "s": [quoted(text) for text in TEXTS],
    "b": ["true", "false"],
    "d": ["-1.50", "0.00", "0.01", "99.99"],
    "day": ["DATE '1969-12-31'", "DATE '1970-01-01'", "DATE '2024-02-29'"],
    "at": ["TIMESTAMP '1969-12-31 23:59:59.999999'", "TIMESTAMP '1970-01-01'", "TIMESTAMP '2024-02-29'"],
    "inner.k": ["1L", "2L", "3L"],
}
INDEXED = {
    None: [],
    "btree": list(LITERALS),
    "bitmap": list(LITERALS),
    "zonemap": ["n", "x", "s", "d", "day", "at"],
    "bloomfilter": ["n", "x", "s", "day", "at"],
    "ngram": ["s"],
    "label_list": ["tags"],
}


def random_row(rng, i):
    def maybe(value):
        return "NULL" if rng.random() < 0.2 else value

    *cells, k = (maybe(rng.choice(values)) for values in LITERALS.values())
    tags = ", ".join(maybe(quoted(tag)) for tag in rng.sample(TEXTS[:4], rng.randrange(3)))
    inner = maybe(f"named_struct('k', bigint({k}))")
    return f"({i}, {', '.join(cells)}, {inner}, {maybe(f'array({tags})')})"


def random_predicate(rng, favoured, depth):
    if depth and rng.random() < 0.6:
        left, right = (random_predicate(rng, favoured, depth - 1) for _ in range(2))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    column = rng.choice(favoured if favoured and rng.random() < 0.7 else [*LITERALS, "tags"])
    if column == "tags":
        return f"array_contains(tags, {quoted(rng.choice(TEXTS[:5]))})"
    if column == "s" and rng.random() < 0.5:
        function = rng.choice(["startswith", "endswith", "contains"])
        return rng.choice(
            [f"s LIKE {quoted(rng.choice(PATTERNS))}", f"{function}(s, {rng.choice(LITERALS['s'])})"]
        )
    one, other = rng.choices(LITERALS[column], k=2)
    comparisons = [f"{operator} {one}" for operator in ["=", "<>", "<", "<=", ">", ">=", "<=>"]]
    lists = [f"IN ({one}, {other})", f"NOT IN ({one}, {other})", f"IN ({one}, NULL)"]
    return f"{column} {rng.choice([*comparisons, *lists, f'BETWEEN {one} AND {other}', 'IS NULL'])}"


@pytest.mark.parametrize("method", INDEXED)
@pytest.mark.sampled
def test_random_predicates_agree_with_plain_spark(db, method):
    rng = random.Random(str(method))
    db.create(
        columns="""id INT, n INT, x DOUBLE, s STRING, b BOOLEAN, d DECIMAL(4,2), day DATE, at TIMESTAMP,
            inner STRUCT<k: BIGINT>, tags ARRAY<STRING>"""
    )
    values = ", ".join(random_row(rng, i) for i in range(120))
    names = ", ".join(db.spark.table(db.t).columns)
    db(f"CREATE OR REPLACE TEMP VIEW source AS SELECT * FROM VALUES {values} AS v({names})")
    db("INSERT INTO {t} SELECT * FROM source WHERE id < 90")
    add_index(db, method, *INDEXED[method])
    db("INSERT INTO {t} SELECT * FROM source WHERE id >= 90")
    db("DELETE FROM {t} WHERE id % 11 = 0")
    predicates = [random_predicate(rng, INDEXED[method], 2) for _ in range(50)]
    truth = db(f"SELECT id, {', '.join(predicates)} FROM source WHERE id % 11 <> 0")
    query = " UNION ALL ".join(f"SELECT {n}, id FROM {{t}} WHERE {p}" for n, p in enumerate(predicates, 1))
    frame = db.frame(query)
    found = frame.collect()
    for n, predicate in enumerate(predicates, 1):
        assert sorted(i for m, i in found if m == n) == [row[0] for row in truth if row[n]], predicate
    plan = frame._jdf.queryExecution().executedPlan().toString()
    assert "filter: " in plan
    assert ("scalar index: " in plan) == bool(method)


@pytest.mark.parametrize("version", ["2.0", "stable"])
def test_batches_follow_the_length_of_the_columns_that_are_read(by_path, version):
    write_long_rows(by_path.path, [(i, f"oak {i}") for i in range(40)], data_storage_version=version)
    by_path.set("spark.sql.adaptive.enabled", "false")

    def read(value):
        frame = by_path.frame(f"SELECT {value} FROM {{t}}")
        values = [value for (value,) in frame.collect()]
        plan = frame._jdf.queryExecution().executedPlan()
        while plan.nodeName() != "ColumnarToRow":
            plan = plan.children().head()
        return values, plan.metrics().apply("numInputBatches").value()

    lengths, batches = read("length(body)")
    assert lengths == [1 << 20] * 40 and batches >= 10
    assert read("id") == (list(range(40)), 1)
