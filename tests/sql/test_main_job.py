"""Write, index, search and count, on every version of Spark."""

import lance
import lance.namespace
import pyarrow as pa
import pytest
from support import bm25, close_to, corpus

pytestmark = pytest.mark.core


def test_the_main_job(db, tmp_path):
    documents = corpus(400, seed=1)
    rows = [(i, f"title {i}", body, 1950 + i % 20) for i, body in documents]
    db.spark.createDataFrame(rows, "id INT, title STRING, body STRING, year INT").repartition(
        4
    ).write.parquet(f"{tmp_path}/p")
    db.set("spark.sql.files.maxPartitionBytes", "4m")
    db(f"CREATE TABLE {{t}} AS SELECT id, title, body, year FROM parquet.`{tmp_path}/p`")
    assert db.dataset().version == 1
    assert db.index("num_segments = 4", name="Body_Idx") == [(4, "body_idx")]
    assert db.dataset().version == 2

    top = (
        "SELECT id, title, _score FROM {t} WHERE lance_match(body, 'owl gold') "
        "AND year >= 1960 ORDER BY _score DESC LIMIT 10"
    )
    expected = {i: score for i, score in bm25(documents, "owl gold").items() if i % 20 >= 10}
    found, jobs = db.tasks(top)
    assert [score for _, _, score in found] == close_to(sorted(expected.values(), reverse=True)[:10])
    assert all(title == f"title {i}" and score == close_to(expected[i]) for i, title, score in found)
    assert jobs == []
    for fact in [
        "lance_match(body, 'owl gold') AND year >= 1960",
        "index: body_idx on body (segments: 4, covered: 100%)",
        "top 10 by _score",
    ]:
        assert fact in db.plan(top)

    count = "SELECT count(*) FROM {t} WHERE lance_match(body, 'oak elm', 'operator=AND')"
    both = sum({"oak", "elm"} <= set((body or "").split()) for _, body in documents)
    assert db.tasks(count) == ([(both,)], [])
    assert "count: pushed" in db.plan(count)

    db.set("spark.lancet.search.execution", "distributed")
    assert db.tasks(top) == (found, [4, 4])
    assert db.tasks(count) == ([(both,)], [4])


@pytest.mark.parametrize("segments", [1, 8])
def test_scores_equal_brute_force(db, segments):
    documents = corpus(800, seed=2)
    db.create()
    db.append(documents, max_row_per_file=100)
    db.index(f"num_segments = {segments}")
    assert db.indexes()["i"]["num_segments"] == segments
    for query in ["oak", "sand fox", "cat cat iron"]:
        assert db.scores(f"lance_match(body, '{query}')") == close_to(bm25(documents, query))


def test_appended_rows_are_found_and_ranked(db):
    documents = corpus(300, seed=3)
    db.create(documents[:200])
    db.index()
    db.append(documents[200:])
    assert db.scores("lance_match(body, 'jay')") == close_to(bm25(documents, "jay"))


def test_pylance_reads_our_table_and_uses_our_index(db):
    documents = corpus(200, seed=4)
    db.create(documents[:100], documents[100:])
    db.index("num_segments = 2")
    root = db.spark.conf.get("spark.sql.catalog.lance.root")
    dataset = lance.dataset(
        namespace_client=lance.namespace.DirectoryNamespace(root=root), table_id=db.t.split(".")[1:]
    )
    assert [(row["id"], row["body"]) for row in dataset.to_table().to_pylist()] == documents
    search = dataset.scanner(columns=["id", "_score"], full_text_query="fox salt", fast_search=True)
    assert "MatchQuery" in search.explain_plan()
    assert {row["id"]: row["_score"] for row in search.to_table().to_pylist()} == close_to(
        bm25(documents, "fox salt")
    )


def test_we_read_pylances_table_and_use_its_index(by_path):
    documents = corpus(200, seed=5)
    table = pa.table(list(zip(*documents, strict=True)), names=["id", "body"])
    lance.write_dataset(table, by_path.path).create_scalar_index("body", "INVERTED")
    assert by_path("SELECT * FROM {t}") == documents
    assert by_path.scores("lance_match(body, 'fox salt')") == close_to(bm25(documents, "fox salt"))
    used = by_path.metrics("SELECT id FROM {t} WHERE lance_match(body, 'fox salt')")
    assert (used["segments searched"], used["uncovered rows scanned"]) == (1, 0)


@pytest.mark.parametrize("name", ["lance", "lancet"])
def test_save_modes(spark, tmp_path, name):
    def save(path, mode, *ids):
        spark.createDataFrame([(i,) for i in ids], "id INT").write.format(name).mode(mode).save(str(path))
        return sorted(row.id for row in spark.read.format(name).load(str(path)).collect())

    for mode in ["errorifexists", "ignore", "append", "overwrite"]:
        assert save(tmp_path / mode, mode, 1) == [1]
    path = tmp_path / "append"
    with pytest.raises(Exception, match="already exists"):
        save(path, "errorifexists", 2)
    assert save(path, "ignore", 3) == [1]
    assert save(path, "append", 4) == [1, 4]
    assert save(path, "overwrite", 5) == [5]
    spark.sql("SELECT 'other' AS name").write.format(name).mode("overwrite").save(str(path))
    assert lance.dataset(path).to_table().to_pylist() == [{"name": "other"}]


def test_create_insert_and_drop(db):
    db("CREATE TABLE {t} (id INT NOT NULL, body STRING COMMENT 'the text')")
    assert db("SELECT * FROM {t}") == []
    db("INSERT INTO {t} VALUES (1, 'a'), (2, NULL)")
    assert db("SELECT body, id FROM {t} WHERE id > 0 ORDER BY id") == [("a", 1), (None, 2)]
    assert ("body", "string", "the text") in db("DESCRIBE {t}")
    name = db.t.split(".")[-1]
    assert name in [row[1] for row in db("SHOW TABLES IN lance.db")]
    db.fails("CREATE TABLE {t} (id INT)", "already exists")
    db("DROP TABLE {t}")
    assert name not in [row[1] for row in db("SHOW TABLES IN lance.db")]
    db.fails("SELECT * FROM {t}", "TABLE_OR_VIEW_NOT_FOUND")


def test_a_failed_create_leaves_no_table(db):
    broken = "SELECT id, if(id < 5, 'ok', raise_error(concat('bad row ', id))) AS body FROM range(6)"
    db.fails(f"CREATE TABLE {{t}} AS {broken}", "bad row 5")
    db.fails("SELECT * FROM {t}", "TABLE_OR_VIEW_NOT_FOUND")
    db("CREATE TABLE {t} AS SELECT 1 AS id")
    assert db("SELECT * FROM {t}") == [(1,)]


def test_a_native_error_is_an_exception_with_its_cause(db):
    db.create([(1, "a")])
    db.fails("INSERT INTO {t} VALUES (2, CAST(X'61FF62' AS STRING))", "column 'body'", "not valid UTF-8")
    assert db("SELECT * FROM {t}") == [(1, "a")]


def test_a_closed_handle_is_an_exception(spark):
    jvm = spark._jvm
    request = jvm.io.lancet.proto.Request.newBuilder().setStatus(
        jvm.io.lancet.proto.Empty.getDefaultInstance()
    )
    call = jvm.io.lancet.spark.Engine.start(request)
    call.close()
    call.close()
    with pytest.raises(Exception, match="is closed"):
        call.next()


def test_a_panic_is_an_exception_and_spark_goes_on(spark):
    jvm = spark._jvm
    # A valid flatbuffer with no list of fields, on which Arrow's schema reader panics.
    schema = jvm.io.lancet.shaded.protobuf.ByteString.copyFrom(bytes([8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0]))
    plan = jvm.io.lancet.proto.WritePlan.newBuilder().setStoredSchema(schema).setFileFormat("2.1")
    with pytest.raises(Exception, match="native code panicked: .*unwrap"):
        jvm.io.lancet.spark.Engine.call(jvm.io.lancet.proto.Request.newBuilder().setWriteRows(plan))
    assert spark.sql("SELECT lance_match(lower('Fox'), 'fox')").first()[0] is True
