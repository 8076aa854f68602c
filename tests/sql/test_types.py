"""Types, from Spark to Lance and back, with pylance as the other reader and writer."""

import datetime as dt
import json
import random
import zlib
from decimal import Decimal

import lance
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row
from pyspark.sql import types as T
from support import needs_35

EPOCH = dt.datetime(1970, 1, 1)
PAIR = pa.struct([("a", pa.int32()), ("b", pa.string())])

# A SQL type, the Arrow type that stores it, and some of its values.
SQL_TYPES = [
    ("BOOLEAN", pa.bool_(), ["true", "false"]),
    ("TINYINT", pa.int8(), ["-128", "127"]),
    ("SMALLINT", pa.int16(), ["-32768", "32767"]),
    ("INT", pa.int32(), ["-2147483648", "2147483647"]),
    ("BIGINT", pa.int64(), ["-9223372036854775808", "9223372036854775807"]),
    ("FLOAT", pa.float32(), ["'NaN'", "'-0.0'"]),
    ("DOUBLE", pa.float64(), ["'-Infinity'", "4.9E-324"]),
    ("DECIMAL(9,2)", pa.decimal128(9, 2), ["-9999999.99", "0.01"]),
    ("DECIMAL(18,0)", pa.decimal128(18, 0), ["-999999999999999999", "0"]),
    ("DECIMAL(38,10)", pa.decimal128(38, 10), ["-" + "9" * 28 + "." + "9" * 10, "0.0000000001"]),
    ("STRING", pa.string(), ["''", "'żółw 🐢'"]),
    ("BINARY", pa.binary(), ["X''", "X'00FF'"]),
    ("DATE", pa.date32(), ["'0001-01-01'", "'9999-12-31'"]),
    ("TIMESTAMP", pa.timestamp("us", "UTC"), ["'1969-12-31 23:59:59.999999'", "'2024-02-29 12:00:00'"]),
    ("TIMESTAMP_NTZ", pa.timestamp("us"), ["'1582-10-10 00:00:00'", "'2024-03-31 02:30:00'"]),
    ("INTERVAL DAY TO SECOND", pa.duration("us"), ["INTERVAL '-1 02:03:04.5' DAY TO SECOND", "NULL"]),
    ("ARRAY<INT>", pa.list_(pa.int32()), ["array()", "array(1, NULL)"]),
    ("STRUCT<a: INT, b: STRING>", PAIR, ["struct(1, 'x')", "struct(NULL, NULL)"]),
    ("ARRAY<STRUCT<a: INT, b: STRING>>", pa.list_(PAIR), ["array(NULL, struct(1, NULL))", "array()"]),
    ("MAP<STRING, INT>", pa.map_(pa.string(), pa.int32()), ["map()", "map('a', 1, 'b', NULL)"]),
]

# An Arrow type that Spark lacks, the SQL type it is read as, a value, and that value as text.
ARROW_TYPES = {
    "uint8": (pa.uint8(), "smallint", 255, "255"),
    "uint16": (pa.uint16(), "int", 65535, "65535"),
    "uint32": (pa.uint32(), "bigint", 2**32 - 1, "4294967295"),
    "uint64": (pa.uint64(), "bigint", 2**63 - 1, "9223372036854775807"),
    "half": (pa.float16(), "float", 1.5, "1.5"),
    "large_text": (pa.large_string(), "string", "oak", "oak"),
    "large_bytes": (pa.large_binary(), "binary", b"elm", "elm"),
    "fixed_bytes": (pa.binary(3), "binary", b"ash", "ash"),
    "date64": (pa.date64(), "date", dt.date(1969, 12, 31), "1969-12-31"),
    "seconds": (pa.timestamp("s"), "timestamp_ntz", -1, "1969-12-31 23:59:59"),
    "millis": (pa.timestamp("ms", "Asia/Tokyo"), "timestamp", 1, "1970-01-01 00:00:00.001"),
    "nanos": (pa.timestamp("ns", "UTC"), "timestamp", 1000, "1970-01-01 00:00:00.000001"),
    "time32": (pa.time32("s"), "bigint", 2, "2000000000"),
    "time64": (pa.time64("us"), "bigint", 2, "2000"),
    "decimal256": (pa.decimal256(20, 2), "decimal(20,2)", Decimal("-1.25"), "-1.25"),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), "string", "fir", "fir"),
    "vector": (pa.list_(pa.float32(), 2), "array<float>", [1, 2], "[1.0, 2.0]"),
    "half_vector": (pa.list_(pa.float16(), 2), "array<float>", [0.5, 2.0], "[0.5, 2.0]"),
    "large_list": (pa.large_list(pa.uint8()), "array<smallint>", [200], "[200]"),
    "named_child": (pa.list_(pa.field("element", pa.large_string())), "array<string>", ["a"], "[a]"),
    "inner": (pa.struct([("d", pa.date64())]), "struct<d:date>", {"d": 0}, "{1970-01-01}"),
    "map": (pa.map_(pa.string(), pa.uint16()), "map<string,int>", [("k", 7)], "{k -> 7}"),
    "nothing": (pa.null(), "void", None, None),
}


def arrow_types_table():
    columns = {name: pa.array([value, None], kind) for name, (kind, _, value, _) in ARROW_TYPES.items()}
    return pa.table({"id": [1, 2], **columns})


def stored(db):
    return db.dataset().to_table().sort_by("id")


@pytest.mark.core
def test_every_sql_type_returns_as_it_was_written(db):
    def row(i):
        cells = [
            f"CAST({[*values, 'NULL'][i]} AS {sql}) c{n}" for n, (sql, _, values) in enumerate(SQL_TYPES)
        ]
        return f"SELECT {i} id, {', '.join(cells)}"

    source = " UNION ALL ".join(row(i) for i in range(3))
    db.create(columns="id INT, " + ", ".join(f"c{n} {sql}" for n, (sql, _, _) in enumerate(SQL_TYPES)))
    db(f"INSERT INTO {{t}} {source}")
    text = "SELECT " + ", ".join(f"CAST(c{n} AS STRING)" for n in range(len(SQL_TYPES)))
    assert db(f"{text} FROM {{t}} ORDER BY id") == db(f"{text} FROM ({source}) ORDER BY id")
    # The driver copies a top-k's rows by a way of its own.
    db.set("spark.lancet.search.execution", "driver")
    top = f"{text} FROM {{t}} WHERE lance_match(c10, 'yew') OR id >= 0 ORDER BY _score DESC, id LIMIT 3"
    assert "LancetGather" in db.plan(top)
    assert db(top) == db(f"{text} FROM ({source}) ORDER BY id")
    assert db.spark.table(db.t).dtypes == db.frame(source).dtypes
    assert db.dataset().schema.types[1:] == [kind for _, kind, _ in SQL_TYPES]


@pytest.mark.core
def test_arrow_types_are_read_as_the_nearest_sql_type(by_path):
    db = by_path
    lance.write_dataset(arrow_types_table(), db.path)
    assert db.spark.table(db.t).dtypes[1:] == [(name, sql) for name, (_, sql, _, _) in ARROW_TYPES.items()]
    rows = db(f"SELECT {', '.join(f'CAST({name} AS STRING)' for name in ARROW_TYPES)} FROM {{t}} ORDER BY id")
    assert rows == [tuple(text for *_, text in ARROW_TYPES.values()), (None,) * len(ARROW_TYPES)]


def test_writes_keep_the_arrow_schema_of_a_pylance_table(by_path):
    db = by_path
    made = lance.write_dataset(arrow_types_table(), db.path)
    first, second = made.to_table().to_pylist()
    db("INSERT INTO {t} SELECT * FROM {t}")
    assert db.dataset().schema == made.schema
    assert stored(db).to_pylist() == [first, first, second, second]
    db("INSERT OVERWRITE {t} SELECT * FROM {t} WHERE id = 1")
    assert db.dataset().schema == made.schema
    assert db.dataset().schema.field("named_child").type.value_field.name == "element"
    assert stored(db).to_pylist() == [first, first]


@needs_35
def test_an_update_keeps_the_arrow_schema(by_path):
    db = by_path
    made = lance.write_dataset(arrow_types_table(), db.path)
    rows = made.to_table().to_pylist()
    db("UPDATE {t} SET id = id + 10")
    assert db.dataset().schema == made.schema
    assert stored(db).to_pylist() == [row | {"id": row["id"] + 10} for row in rows]


def test_a_copy_keeps_the_marked_types(db, by_path):
    names = ["large_text", "large_bytes", "fixed_bytes", "date64", "vector", "half_vector", "inner"]
    made = lance.write_dataset(arrow_types_table().select(["id", *names]), by_path.path)
    db(f"CREATE TABLE {{t}} USING lance AS SELECT * FROM {by_path.t}")
    assert db.dataset().schema.types == made.schema.types
    assert stored(db).to_pylist() == made.to_table().to_pylist()


def test_properties_choose_stored_types(db):
    db.create(
        columns="id INT, v ARRAY<FLOAT>, h ARRAY<FLOAT>, s STRING, b BINARY",
        properties="""TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '2', 'h.arrow.float16' = 'true',
            'h.arrow.fixed-size-list.size' = '1', 's.arrow.large_var_char' = 'true',
            's.lance.compression' = 'zstd', 'b.arrow.fixed-size-binary.byte-width' = '2')""",
    )
    db("INSERT INTO {t} VALUES (1, array(1, 2), array(0.5), 's', X'0102')")
    db("INSERT INTO {t} VALUES (2, NULL, NULL, NULL, NULL)")
    schema = db.dataset().schema
    vectors = [pa.list_(pa.float32(), 2), pa.list_(pa.float16(), 1)]
    assert schema.types[1:] == [*vectors, pa.large_string(), pa.binary(2)]
    assert schema.field("s").metadata[b"lance-encoding:compression"] == b"zstd"
    db.fails("INSERT INTO {t} VALUES (3, array(1, 2, 3), NULL, NULL, NULL)", "column 'v'")
    db.fails("INSERT INTO {t} VALUES (3, NULL, NULL, NULL, X'01')", "column 'b'")
    assert db("SELECT * FROM {t} ORDER BY id") == [(1, [1, 2], [0.5], "s", b"\1\2"), (2, *[None] * 4)]


@pytest.mark.core
def test_char_and_varchar_are_stored_as_strings(db):
    db.create(columns="v VARCHAR(5), c CHAR(2), list ARRAY<VARCHAR(5)>")
    db("ALTER TABLE {t} ADD COLUMN more VARCHAR(5)")
    db("INSERT INTO {t} VALUES ('oak', 'ab', array('elm'), 'ash')")
    assert db("SELECT * FROM {t}") == [("oak", "ab", ["elm"], "ash")]
    assert db.dataset().schema.types == [pa.string(), pa.string(), pa.list_(pa.string()), pa.string()]


def test_an_mllib_vector_is_refused_with_the_fix(db):
    frame = db.spark.createDataFrame([(1, Vectors.dense([1.5, 2]))], ["id", "v"])
    with pytest.raises(Exception, match="column 'v'.*vector_to_array"):
        frame.writeTo(db.t).using("lance").create()


def test_a_value_that_does_not_fit_is_refused(by_path):
    lance.write_dataset(pa.table({"small": pa.array([1], pa.uint8())}), by_path.path)
    for value in [-1, 256]:
        by_path.fails(f"INSERT INTO {{t}} VALUES ({value})", "column 'small'")
    assert by_path("SELECT * FROM {t}") == [(1,)]


def whole(bits):
    return lambda rng: rng.choice([-(2**bits), 2**bits - 1, rng.randrange(-100, 100)])


def decimal(digits, scale):
    return lambda rng: Decimal(f"{rng.randrange(1 - 10**digits, 10**digits)}E-{scale}")


LEAVES = {
    T.IntegerType(): whole(31),
    T.StringType(): lambda rng: "".join(rng.choices("ab é🐢\0", k=rng.randrange(20))),
    T.BooleanType(): lambda rng: rng.random() < 0.5,
    T.ByteType(): whole(7),
    T.ShortType(): whole(15),
    T.LongType(): whole(63),
    T.FloatType(): lambda rng: rng.randrange(-999, 999) / 8,
    T.DoubleType(): lambda rng: rng.uniform(-1e300, 1e300),
    T.DecimalType(7, 2): decimal(7, 2),
    T.DecimalType(18, 18): decimal(18, 18),
    T.DecimalType(38, 5): decimal(38, 5),
    T.BinaryType(): lambda rng: rng.randbytes(rng.randrange(20)),
    T.DateType(): lambda rng: EPOCH.date() + dt.timedelta(rng.randrange(-50_000, 50_000)),
    T.TimestampNTZType(): lambda rng: EPOCH + dt.timedelta(microseconds=rng.randrange(10**15)),
}


def random_type(rng, depth):
    shape = rng.choice(["leaf", "array", "struct", "map"]) if depth else "leaf"
    if shape == "array":
        return T.ArrayType(random_type(rng, depth - 1))
    if shape == "map":
        return T.MapType(rng.choice(list(LEAVES)[:2]), random_type(rng, depth - 1))
    if shape == "struct":
        fields = [T.StructField(f"f{n}", random_type(rng, depth - 1)) for n in range(rng.randint(1, 3))]
        return T.StructType(fields)
    return rng.choice(list(LEAVES))


def random_value(rng, kind):
    if rng.random() < 0.2:
        return None
    size = range(rng.randrange(4))
    if isinstance(kind, T.ArrayType):
        return [random_value(rng, kind.elementType) for _ in size]
    if isinstance(kind, T.MapType):
        return {LEAVES[kind.keyType](rng): random_value(rng, kind.valueType) for _ in size}
    if isinstance(kind, T.StructType):
        return {field.name: random_value(rng, field.dataType) for field in kind}
    return LEAVES[kind](rng)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.core), *range(1, 10)])
def test_random_schemas_make_the_round_trip(db, seed):
    rng = random.Random(seed)
    fields = [T.StructField(f"c{n}", random_type(rng, 3)) for n in range(8)]
    schema = T.StructType([T.StructField("id", T.IntegerType()), *fields])
    rows = [{"id": i} | {f.name: random_value(rng, f.dataType) for f in fields} for i in range(60)]
    writer = db.spark.createDataFrame(rows, schema).writeTo(db.t).using("lance")
    writer.option("batch_size", rng.choice([1, 7, 100])).create()
    assert stored(db).to_pylist(maps_as_pydicts="strict") == rows
    read = db.spark.read.option("batch_size", rng.choice([3, 16, 100])).table(db.t)
    assert read.schema == schema
    assert sorted((row.asDict(recursive=True) for row in read.collect()), key=lambda row: row["id"]) == rows


@pytest.mark.core
def test_slices_of_batches_keep_their_values(db):
    def row(i):
        cells = [i % 3 == 0, f"s{i}", [i] * (i % 4), Row(a=i, b=None if i % 2 else "even")]
        return (i, *[None if i % (5 + n) == 0 else cell for n, cell in enumerate(cells)])

    columns = "id INT, flag BOOLEAN, s STRING, list ARRAY<INT>, pair STRUCT<a: INT, b: STRING>"
    db.create([row(i) for i in range(100)], columns=columns)
    db("DELETE FROM {t} WHERE id % 9 = 1")
    live = [row(i) for i in range(100) if i % 9 != 1]
    read = db.spark.read.option("batch_size", 7).table(db.t)
    read.createOrReplaceTempView("sliced")
    assert db("SELECT * FROM sliced") == live
    assert db("SELECT * FROM sliced LIMIT 20 OFFSET 3") == live[3:23]
    assert db("SELECT * FROM sliced WHERE id > 10 AND flag") == [r for r in live if r[0] > 10 and r[1]]


@pytest.mark.parametrize("batch_size", [1, 3, 17])
def test_wide_decimals_beside_narrow_and_empty_columns(db, batch_size):
    extremes = [Decimal(f"{sign}{digits}E-10") for sign in "+-" for digits in ["9" * 38, 1, 2**63, 2**64]]
    rows = [(i, extremes[i % 8], []) for i in range(40)]
    db.create(columns="id TINYINT, d DECIMAL(38,10), none ARRAY<STRING>")
    db.append(rows, batch_size=str(batch_size))
    assert db("SELECT * FROM {t} ORDER BY id") == rows
    assert [tuple(row.values()) for row in stored(db).to_pylist()] == rows


def test_an_unreadable_column_fails_by_name_and_blocks_no_other(by_path):
    db = by_path
    wide, huge = pa.array([Decimal(10**50), None], pa.decimal256(60, 0)), pa.array([2**63, 1], pa.uint64())
    lance.write_dataset(pa.table({"id": [1, 2], "wide": wide, "huge": huge}), db.path)
    db.fails("SELECT * FROM {t}", "column 'wide'")
    db.fails("SELECT id FROM {t} WHERE wide IS NULL", "column 'wide' has a stored type")
    db.fails("SELECT huge FROM {t}", "column 'huge'")
    assert db.ids("id > 0") == [1, 2]
    assert db("SELECT huge FROM {t} WHERE id = 2") == [(1,)]
    db("DELETE FROM {t} WHERE id = 1")
    assert db.ids("id > 0") == [2]


@pytest.mark.parametrize("indexed", [False, True])
def test_filters_on_nanoseconds_agree_with_the_microseconds_shown(by_path, indexed):
    db = by_path
    times = pa.array([-1, 0, 999, 1000], pa.timestamp("ns", "UTC"))
    made = lance.write_dataset(pa.table({"id": [1, 2, 3, 4], "at": times}), db.path)
    if indexed:
        made.create_scalar_index("at", "BTREE")
    assert db("SELECT unix_micros(at) FROM {t} ORDER BY id") == [(-1,), (0,), (0,), (1,)]
    assert db.ids("at = TIMESTAMP '1969-12-31 23:59:59.999999'") == [1]
    for operator, ids in {"=": [2, 3], "<=": [1, 2, 3], ">": [4], "<": [1], "<>": [1, 4]}.items():
        assert db.ids(f"at {operator} TIMESTAMP '1970-01-01'") == ids
    assert db.ids("at < TIMESTAMP '9999-01-01'") == [1, 2, 3, 4]


def test_json_is_read_and_written_as_text(by_path, db):
    documents = pa.array(['{"a": [1, 2]}', None], pa.json_())
    made = lance.write_dataset(pa.table({"id": [1, 2], "doc": documents}), by_path.path)
    by_path("""INSERT INTO {t} VALUES (3, '{"a": "x"}')""")
    by_path.fails("INSERT INTO {t} VALUES (4, '{broken')", "JSON")
    db(f"CREATE TABLE {{t}} USING lance AS SELECT * FROM {by_path.t}")
    for table in [by_path, db]:
        values = table("SELECT get_json_object(doc, '$.a') FROM {t} ORDER BY id")
        assert values == [("[1,2]",), (None,), ("x",)]
        assert table.ids("doc IS NULL") == [2]
        assert table.ids("doc LIKE '%x%'") == [3]
        assert table.dataset().schema.types[1] == made.schema.types[1]
        assert json.loads(stored(table)["doc"][2].as_py()) == {"a": "x"}


BLOBS = [b"small", None, b"", random.Random(1).randbytes(200_000)]


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_blobs_from_pylance_are_read_as_their_bytes(by_path, version):
    db = by_path
    if version == "2.1":
        field, blobs = pa.field("data", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), BLOBS
    else:
        field, blobs = lance.blob_field("data"), lance.blob_array(BLOBS)
    table = pa.table([range(4), blobs], schema=pa.schema([("id", pa.int32()), field]))
    made = lance.write_dataset(table, db.path, data_storage_version=version)
    assert db("SELECT * FROM {t} ORDER BY id") == list(enumerate(BLOBS))
    assert db.ids("data IS NULL") == [1]
    db("INSERT INTO {t} SELECT id + 4, data FROM {t}")
    assert db("SELECT * FROM {t} ORDER BY id") == list(enumerate(BLOBS * 2))
    assert db("SELECT data FROM {t} WHERE id = 7") == [(BLOBS[3],)]
    assert db.dataset().schema == made.schema


@pytest.mark.parametrize("version", ["2.1", "2.2"])
def test_blobs_from_spark_are_blobs_to_pylance(db, version):
    properties = f"TBLPROPERTIES ('data.lance.encoding' = 'blob', 'file_format_version' = '{version}')"
    db.create(list(enumerate(BLOBS)), columns="id INT, data BINARY", properties=properties)
    assert db("SELECT * FROM {t} ORDER BY id") == list(enumerate(BLOBS))
    assert [blob.read() for blob in db.dataset().take_blobs("data", indices=[0, 3])] == [BLOBS[0], BLOBS[3]]
    assert ("lance.blob.v2" in str(db.dataset().schema.field("data").type)) == (version == "2.2")


@pytest.mark.core
def test_invalid_utf8_is_a_clear_error(db):
    rows = [(1, "fox 🦊"), (2, "a\0b")]
    db.create(rows)
    bad = "CAST(X'61FF62' AS STRING)"
    db.fails(f"INSERT INTO {{t}} VALUES (3, {bad})", "UTF-8", "body")
    db.fails(f"SELECT id FROM {{t}} WHERE lance_match(body, {bad})", "UTF-8")
    assert db.ids(f"body = {bad}") == []
    assert db.ids(f"body < {bad}") == [2]
    assert db("SELECT * FROM {t} ORDER BY id") == rows


def batch_sizes(db, text):
    """The number of rows in each batch that the query's scan gives to Spark."""
    db.set("spark.sql.adaptive.enabled", "false")
    scan = db.frame(text)._jdf.queryExecution().executedPlan().collectLeaves().head().scan()
    scan.reportDriverMetrics()
    sizes = []
    for part in scan.planInputPartitions():
        reader = scan.createReaderFactory().createColumnarReader(part)
        while reader.next():
            sizes.append(reader.get().numRows())
        reader.close()
    return sizes


@pytest.mark.parametrize("compressible", [False, True])
@pytest.mark.sampled
def test_batches_of_large_values_are_bounded_in_bytes(db, tmp_path, compressible):
    rows, size = 150, 4 << 20
    body = b"a" * size if compressible else random.Random(2).randbytes(size)
    (tmp_path / "body").write_bytes(body)
    db.spark.read.format("binaryFile").load(str(tmp_path / "body")).createOrReplaceTempView("large")
    db(f"""CREATE TABLE {{t}} USING lance AS SELECT id, concat(binary(string(id)), content) data
        FROM large LATERAL VIEW explode(sequence(1, {rows})) AS id""")
    assert len(db.dataset().get_fragments()) == 1
    sums = [(i, zlib.crc32(body, zlib.crc32(b"%d" % i))) for i in range(1, rows + 1)]
    assert sorted(db("SELECT id, crc32(data) FROM {t}")) == sums
    db.set("spark.lancet.scan.taskBytes", "1g")
    sizes = batch_sizes(db, "SELECT data FROM {t}")
    assert sum(sizes) == rows
    assert max(sizes) * size <= 64 << 20
    db("DROP TABLE {t} PURGE")
