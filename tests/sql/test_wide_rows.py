"""Updates that leave wide columns alone, and blobs that travel as references."""

import hashlib
import random
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from pyspark.sql.functions import udf
from support import needs_35

BLOB = 70_000


def image(i):
    return None if i % 50 == 3 else b"" if i % 50 == 4 else random.Random(i).randbytes(BLOB + i)


def fill(db, rows=200, properties="", clause=""):
    db.create(
        columns="id INT NOT NULL, body STRING NOT NULL, label STRING, image BINARY",
        properties=f"{clause} TBLPROPERTIES ('image.lance.encoding' = 'blob'{properties})",
    )
    db.append([(i, f"oak w{i}", None, image(i)) for i in range(rows)], max_rows_per_file=rows // 2)


def stored_bytes(db):
    return sum(file.stat().st_size for file in Path(db.path, "data").rglob("*") if file.is_file())


def assert_holds(db, labels):
    assert sorted(db("SELECT id, label, image FROM {t}")) == [
        (i, own, image(i)) for i, own in sorted(labels.items())
    ]
    stored = db.dataset().to_table(["id", "label"]).to_pylist()
    assert {row["id"]: row["label"] for row in stored} == labels


def bytes_read(db, text):
    """The rows, and what all the scans and fetches of blobs read."""
    db.set("spark.sql.adaptive.enabled", "false")
    frame, total = db.frame(text), 0
    rows, nodes = sorted(map(tuple, frame.collect()), key=repr), [frame._jdf.queryExecution().executedPlan()]
    for node in nodes:
        nodes += [node.children().apply(at) for at in range(node.children().size())]
        total += node.metrics().apply("bytes read").value() if node.metrics().contains("bytes read") else 0
    return rows, total


@needs_35
@pytest.mark.parametrize("stable", [False, pytest.param(True, marks=pytest.mark.core)])
def test_many_rows_get_a_new_file_for_their_column_and_few_move(db, stable):
    fill(db, properties=f", enable_stable_row_ids = {stable}")
    db.index()
    db("ALTER TABLE {t} CREATE INDEX labels USING bitmap (label)")
    before, addresses = stored_bytes(db), db("SELECT id, _rowaddr FROM {t} ORDER BY id")
    assert "image#" not in db.plan("UPDATE {t} SET label = body").split("BatchScan")[1]
    db("UPDATE {t} SET label = concat('n', id % 3) WHERE id > 9")
    labels = {i: f"n{i % 3}" if i > 9 else None for i in range(200)}
    assert stored_bytes(db) - before < before / 1000
    assert db("SELECT id, _rowaddr FROM {t} ORDER BY id") == addresses
    assert {name: own["indexed_percent"] for name, own in db.indexes().items()} == {"i": 100, "labels": 0}
    assert db.ids("label = 'n1'") == [i for i in labels if labels[i] == "n1"]
    if stable:
        assert db("SELECT DISTINCT id > 9, _row_last_updated_at_version FROM {t} ORDER BY 1") == [
            (False, 2),
            (True, 5),
        ]

    # One fragment gets a new file and loses a row. The other has one row move, and one is new.
    ids = db("SELECT id, _rowid FROM {t} ORDER BY id")
    db("""MERGE INTO {t} t USING (SELECT int(id) id FROM range(400) WHERE id < 80 OR id IN (150, 303)) s
          ON t.id = s.id WHEN MATCHED AND s.id = 5 THEN DELETE WHEN MATCHED THEN UPDATE SET label = 'm'
          WHEN NOT MATCHED THEN INSERT (id, body, label) VALUES (s.id, 'elm', 'm')""")
    labels |= dict.fromkeys([*range(80), 150, 303], "m")
    del labels[5]
    assert_holds(db, labels)
    assert stored_bytes(db) - before < 2 * BLOB
    assert db.indexes()["i"]["num_unindexed_rows"] == 2
    assert set(ids) - set(db("SELECT id, _rowid FROM {t}")) == {ids[5], ids[5 if stable else 150]}
    db("ALTER TABLE {t} REFRESH INDEXES")
    assert db.ids("lance_match(body, 'w150 w5 w6')") == [6, 150]
    assert db.dataset().count_rows("label = 'm'") == len(db.ids("label = 'm'")) == 81


@needs_35
def test_rows_move_to_their_partitions_with_their_blobs(db):
    fill(db, 80, clause="PARTITIONED BY (label)")
    db("UPDATE {t} SET label = concat('n', id % 2)")
    db("UPDATE {t} SET body = 'elm' WHERE id < 4")
    db("DELETE FROM {t} WHERE length(image) > 70077")
    db("UPDATE {t} SET image = image, body = md5(image) WHERE length(image) = 70009")
    assert db.ids(f"body = '{hashlib.md5(image(9)).hexdigest()}'") == [9]
    assert_holds(db, {i: f"n{i % 2}" for i in range(78)})
    assert all(len(set(rows)) == 1 for rows in db.fragments("label"))
    assert "partitions: 1 of 2," in db.plan("SELECT id FROM {t} WHERE label = 'n1'")


@needs_35
def test_a_rewritten_column_never_loses_a_rivals_change(db):
    db.create([(i, "oak") for i in range(40)])
    path = db.path

    @udf("string")
    def with_rival(i):
        if i == 0:
            lance.dataset(path).update({"body": "'rival'"}, "id = 39")
        return "elm"

    db.spark.udf.register("with_rival", with_rival)
    db.fails("UPDATE {t} SET body = with_rival(id) WHERE id < 30", "another writer changed the table first")
    assert db("SELECT body, count(*) FROM {t} GROUP BY 1 ORDER BY 1") == [("oak", 39), ("rival", 1)]


@pytest.mark.core
@pytest.mark.parametrize(
    "version",
    ["2.2", pytest.param("2.0", marks=pytest.mark.slow), pytest.param("2.1", marks=pytest.mark.slow)],
)
def test_blobs_are_read_only_for_the_rows_that_are_left(db, version):
    fill(db, properties=f", file_format_version = '{version}'")
    db("DELETE FROM {t} WHERE id = 8")
    db("CREATE OR REPLACE TEMP VIEW wanted AS SELECT * FROM VALUES (3), (4), (7), (7), (8), (150) AS (id)")
    whole, images = stored_bytes(db), {i: image(i) for i in range(200) if i != 8}
    rows, read = bytes_read(db, "SELECT id, image FROM {t}")
    assert (dict(rows), read > whole * 0.9) == (images, True)

    def digest(i):
        return images[i] if images[i] is None else hashlib.md5(images[i]).hexdigest()

    kept = [3, 4, 7, 7, 150]
    lengths = [(i, own if own is None else len(own)) for i, own in images.items()]
    for text, expected, blobs in [
        (
            "SELECT /*+ MERGE(t) */ id, image FROM {t} t JOIN wanted USING (id)",
            [(i, images[i]) for i in kept],
            2,
        ),
        (
            "SELECT id, md5(own) FROM wanted LEFT JOIN (SELECT id, image own FROM {t}) USING (id)",
            [(i, digest(i)) for i in kept] + [(8, None)],
            2,
        ),
        ("SELECT image FROM {t} WHERE reverse(body) = '7w kao'", [(images[7],)], 1),
        ("SELECT image FROM {t} WHERE id IN (SELECT id + 100 FROM wanted WHERE id = 7)", [(images[107],)], 1),
        ("SELECT image FROM {t} ORDER BY abs(id - 77) LIMIT 1", [(images[77],)], 1),
        ("SELECT id, length(image) FROM {t}", lengths, 0),
        ("SELECT length(image) FROM {t} ORDER BY id DESC LIMIT 1", [(BLOB + 199,)], 0),
        (
            "SELECT length(image) FROM {t} WHERE lance_match(body, 'w7') ORDER BY _score DESC LIMIT 1",
            [(BLOB + 7,)],
            0,
        ),
        ("SELECT id, image FROM {t} WHERE length(image) > 70198", [(199, images[199])], 1),
        (
            "SELECT count(image), sum(octet_length(image)) FROM {t}",
            [(195, sum(n or 0 for _, n in lengths))],
            0,
        ),
        ("SELECT id FROM {t} WHERE image IS NULL", [(3,), (53,), (103,), (153,)], 0),
        ("SELECT count(DISTINCT image) FROM {t} JOIN range(0, 200, 50) r ON r.id + 4 = {t}.id", [(1,)], 0),
    ]:
        rows, read = bytes_read(db, text)
        assert rows == sorted(expected, key=repr), text
        # Two tasks may each have a row 7.
        assert blobs * BLOB <= read < (blobs + ("wanted" in text) + 0.9) * BLOB, text
    assert db("SELECT a.id FROM {t} a JOIN {t} b ON a.id + 150 = b.id AND a.image = b.image") == [(4,)]


def test_two_blob_columns_are_written_to_another_table_through_a_shuffle(by_path, db):
    blob = {"lance-encoding:blob": "true"}
    schema = pa.schema(
        [("id", pa.int32()), *(pa.field(name, pa.large_binary(), metadata=blob) for name in "ab")]
    )
    rows = [(i, image(i), image(i + 1)) for i in range(300)]
    lance.write_dataset(
        pa.table(list(zip(*rows, strict=True)), schema=schema), by_path.path, data_storage_version="2.1"
    )
    query = f"SELECT /*+ REPARTITION(3, id) */ * FROM {by_path.t}"
    assert db.plan(query).count("FetchBlobs") == 2
    assert "FetchBlobs" not in db.plan(f"SELECT * FROM {by_path.t} WHERE id > 5 ORDER BY id LIMIT 3")
    db(f"CREATE TABLE {{t}} AS {query}")
    assert sorted(db("SELECT * FROM {t}")) == rows


def test_blobs_of_the_legacy_format_and_outside_the_table_have_lengths(by_path, db, tmp_path):
    properties = "TBLPROPERTIES ('image.lance.encoding' = 'blob', file_format_version = 'LEGACY')"
    db.create([(1, b"hello"), (2, None)], columns="id INT, image BINARY", properties=properties)
    (tmp_path / "outside").write_bytes(b"hello")
    schema = pa.schema([("id", pa.int32()), lance.blob_field("image")])
    rows = pa.table([[1, 2], lance.blob_array([f"file://{tmp_path}/outside", None])], schema=schema)
    lance.write_dataset(rows, by_path.path, allow_external_blob_outside_bases=True)
    for own in [db, by_path]:
        assert sorted(own("SELECT id, length(image), image FROM {t}")) == [(1, 5, b"hello"), (2, None, None)]


@needs_35
@pytest.mark.parametrize("version", ["2.2", "2.1", "2.0"])
@pytest.mark.parametrize("condition", ["id % 4 > 0", "id = 1"])
@pytest.mark.sampled
def test_either_way_keeps_what_sql_does_not_show(by_path, version, condition):
    db, ids = by_path, range(40)
    stamp = pa.timestamp("ns", "UTC")
    columns = {
        "id": pa.array(ids, pa.uint16()),
        "at": pa.array(ids, stamp),
        "kind": pa.array([f"k{i % 3}" for i in ids], pa.dictionary(pa.int8(), pa.string())),
        "s": pa.array([{"n": i, "at": i} for i in ids], pa.struct([("n", pa.int64()), ("at", stamp)])),
        "v": pa.array([[i, 1] for i in ids], pa.list_(pa.float32(), 2)),
        "tags": pa.array([["a"] * (i % 3) for i in ids], pa.large_list(pa.large_string())),
    }
    before = lance.write_dataset(pa.table(columns), db.path, data_storage_version=version).to_table()
    db("ALTER TABLE {t} CREATE INDEX near USING ivf_flat (v) WITH (num_partitions = 1)")
    db("ALTER TABLE {t} CREATE INDEX numbers USING btree (s.n)")
    db.index(column="tags")
    db(f"""UPDATE {{t}} SET s.n = -s.n, kind = 'new', v = array(-id, 1), tags = array('oak')
           WHERE id IN (SELECT id FROM range(40) WHERE {condition})""")
    changed, after = db.ids(condition), db.dataset().to_table().sort_by("id")
    assert (after.schema, after["at"]) == (before.schema, before["at"])
    assert after.flatten()["s.at"] == before["at"]
    assert db.ids("s.n < 0") == db.ids("kind = 'new'") == db.ids("lance_match(tags, 'oak')") == changed
    assert db.dataset().count_rows("s.n < 0") == len(changed)
    assert db("SELECT id FROM VECTOR_SEARCH('{t}', array(-1, 1), 1)") == [(1,)]
    assert len(db.dataset().get_fragments()) == (1 if len(changed) > 1 else 2)


@needs_35
@pytest.mark.slow
def test_references_never_show_whatever_the_plan(db):
    fill(db, 20)
    one, two, one_row = image(1), image(2), "JOIN range(1, 2) USING (id)"
    for text, expected in [
        ("SELECT lag(image) OVER (ORDER BY id) FROM {t} LIMIT 3", [(None,), (image(0),), (one,)]),
        ("SELECT image FROM (SELECT *, rank() OVER (ORDER BY id) r FROM {t}) WHERE r = 2", [(one,)]),
        ("SELECT image FROM {t} ORDER BY id DESC", [(image(i),) for i in reversed(range(20))]),
        (
            "WITH c AS (FROM {t} SELECT *) SELECT a.image, b.image FROM c a, c b WHERE a.id = 1 AND b.id = 2",
            [(one, two)],
        ),
        ("SELECT image FROM {t} LATERAL VIEW explode(array(1, 2)) AS x WHERE id = 1", [(one,), (one,)]),
        ("SELECT (SELECT max(image) FROM {t} u WHERE u.id = r.id) FROM range(1, 2) r", [(one,)]),
        (
            "SELECT id FROM {t} t WHERE EXISTS (FROM range(1) r SELECT 1 WHERE length(image) = 70001 + r.id)",
            [(1,)],
        ),
        ("SELECT length(image) FROM {t} WHERE id = 1 GROUP BY image", [(BLOB + 1,)]),
        (f"SELECT image AS a, image AS b, length(image) FROM {{t}} {one_row}", [(one, one, BLOB + 1)]),
        (f"SELECT image, _score > 0 FROM {{t}} {one_row} WHERE lance_match(body, 'w1')", [(one, True)]),
    ]:
        assert db(text) == expected, text
    db(
        "MERGE INTO {t} t USING {t} s ON t.id = s.id - 1 AND t.id = 1 "
        "WHEN MATCHED THEN UPDATE SET image = s.image"
    )
    assert db(f"SELECT image FROM {{t}} {one_row}") == [(two,)]
    assert db(f"SELECT image FROM {{t}} VERSION AS OF 2 {one_row}") == [(one,)]
