"""Searches that a REST catalog answers through `queryTable`."""

import contextlib
import itertools

import pytest
from servers import Rest, Store
from support import Db, bm25, close_to, corpus
from werkzeug import Response

import launch

NUMBERS = itertools.count()
TAGS = ["it's", "back\\slash", "end\\", "\\'; --", "') OR (true", "plain"]
ROWS = [(i, body, TAGS[i % 6], float(i)) for i, body in corpus(240, seed=31)]
COLUMNS = "id INT, body STRING, `The tag` STRING, price DOUBLE"
# A server may take a k of zero at its word, or for its default.
EVERY_ROW = 2**31 - 1
TOP = "SELECT id, _score FROM {t} WHERE %s ORDER BY _score DESC, id LIMIT 5"


def connect(spark, rest, **options):
    name = f"served{next(NUMBERS)}"
    spark.conf.set(f"spark.sql.catalog.{name}", launch.CATALOG)
    for key, value in {"impl": "rest", "uri": rest.uri, **options}.items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
    return Db(spark, f"{name}.docs")


def fill(db):
    db.create(ROWS[:120], ROWS[120:], columns=COLUMNS)
    db.index("num_segments = 2, with_position = true")


@pytest.fixture
def served(spark, tmp_path):
    with contextlib.ExitStack() as stack:
        rest = Rest(stack, root=str(tmp_path))
        db = connect(spark, rest)
        stack.callback(db.restore)
        fill(db)
        yield db, rest


@pytest.fixture(scope="module")
def locked_out(spark):
    """A table that its catalog can read and Spark cannot, and the same table with access."""
    with contextlib.ExitStack() as stack:
        store = Store(stack)
        rest = Rest(stack, root=f"s3://{store.bucket}/root", **store.options("storage."))
        owner = connect(spark, rest, **store.options("storage."))
        fill(owner)
        yield connect(spark, rest, **store.options("storage.", key="refused")), rest, owner


def asked(db, rest, query, **args):
    """The rows, and what the server was asked for them."""
    frame = db.frame(query, **args)
    rest.queries.clear()
    return [tuple(row) for row in frame.collect()], list(rest.queries)


def rounded(rows):
    return [[round(value, 3) if isinstance(value, float) else value for value in row] for row in rows]


def assert_local_answer(db, rows, query, **args):
    local = db(query.replace("{t}", f"lance.`{db.path}`"), **args)
    assert local and [i for i, _ in rows] == [i for i, _ in local]
    assert dict(rows) == close_to(dict(local))


def test_a_top_k_goes_to_the_catalog_if_the_answer_is_the_same(served):
    db, rest = served
    for query in [
        "SELECT id, _score FROM SEARCH('{t}', 'fox hen', 5)",
        "SELECT id, _score FROM SEARCH('{t}', 'oak', 3, 'offset=2')",
        TOP % "lance_match(body, 'fox oak', 'operator=AND, boost=2') AND id >= 20",
        TOP % "lance_phrase(body, 'oak elm')",
        TOP % "(lance_match(body, 'fox') OR lance_match(body, 'jay')) AND NOT lance_match(body, 'oak')",
    ]:
        assert "route: namespace" in db.plan(query)
        rows, requests = asked(db, rest, query)
        assert requests[0]["k"] == 6 and requests[0]["version"] == db.dataset().version
        assert db.metrics(query)["segments searched"] == 0
        assert_local_answer(db, rows, query)


def test_facets_are_left_to_spark_where_the_server_answers(served):
    db, rest = served
    query = "SELECT `The tag`, count(*) FROM {t} WHERE lance_match(body, 'fox') GROUP BY 1 ORDER BY 1"
    local, requests = asked(db, rest, query)
    assert requests == [] and "count: pushed" in db.plan(query)
    db.set("spark.lancet.search.backend", "namespace")
    rows, requests = asked(db, rest, query)
    assert requests and rows == local and "count: pushed" not in db.plan(query)


def test_values_stay_text_in_the_servers_filter(served):
    db, rest = served
    for tag, test in itertools.product(TAGS, ["`The tag` = :tag", "contains(`The tag`, :tag)"]):
        query = TOP % f"lance_match(body, 'oak') AND {test}"
        rows, requests = asked(db, rest, query, tag=tag)
        assert "`The tag`" in requests[0]["filter"] and rest.failures == 0
        assert {TAGS[i % 6] for i, _ in rows} == {tag}
        assert_local_answer(db, rows, query, tag=tag)


def test_other_searches_run_here(served):
    db, rest = served

    def runs_here(query):
        rows, requests = asked(db, rest, query)
        assert requests == [] and "route: namespace" not in db.plan(query)
        assert_local_answer(db, rows, query)

    fox = TOP % "lance_match(body, 'fox')"
    for condition in [
        "lance_match(body, 'fix', 'fuzziness=1')",
        "lance_phrase(body, 'oak elm', 1)",
        "lance_match(body, 'fox’s')",
        "lance_match(body, 'fox', 'k1=2')",
        "lance_match(body, 'fox') OR id = 3",
        "lance_match(body, 'fox') AND price > 1",
        "lance_match(body, 'fox') AND id % 2 = 0",
    ]:
        runs_here(TOP % condition)
    db.set("spark.lancet.search.backend", "local")
    runs_here(fox)
    db.set("spark.lancet.search.backend", "auto")
    db.append([(999, "fox", "", 0.0)])
    runs_here(fox)
    db("ALTER TABLE {t} REFRESH INDEX i")
    assert asked(db, rest, fox)[1]
    db("DELETE FROM {t} WHERE id = 0")
    runs_here(fox)
    db("ALTER TABLE {t} OPTIMIZE INDEX i")
    db("DELETE FROM {t} WHERE id >= 120")
    runs_here(fox)


def test_dead_postings_that_the_manifest_hides_keep_a_search_here(served):
    db, rest = served
    db.index("num_segments = 1")
    db("DELETE FROM {t} WHERE id >= 120")
    rows, requests = asked(db, rest, "SELECT id, _score FROM SEARCH('{t}', 'fox', 200)")
    assert requests == []
    assert dict(rows) == close_to(bm25([row[:2] for row in ROWS[:120]], "fox"))


@pytest.mark.parametrize(("status", "asks_again"), [(404, False), (501, False), (500, True), (200, True)])
def test_a_catalog_that_lacks_the_endpoint_or_fails(served, status, asks_again):
    db, rest = served
    rest.query_reply = Response("no Arrow", status)
    query = TOP % "lance_match(body, 'fox')"
    rows, requests = asked(db, rest, query)
    assert requests
    assert_local_answer(db, rows, query)
    assert bool(asked(db, rest, query)[1]) == asks_again
    db.set("spark.lancet.search.backend", "namespace")
    db.fails(query, "the catalog could not answer the query")


def test_the_namespace_backend_takes_what_the_server_can_express(served):
    db, rest = served
    db.set("spark.lancet.search.backend", "namespace")
    rows, [request] = asked(db, rest, "SELECT id, _score FROM {t} WHERE lance_match(body, 'fox')")
    assert request["k"] == EVERY_ROW
    assert dict(rows) == close_to(bm25([row[:2] for row in ROWS], "fox"))
    assert asked(db, rest, "SELECT id FROM {t} WHERE id = 1") == ([(1,)], [])
    db.fails("SELECT id FROM {t} WHERE lance_match(body, 'fox') OR id = 1", "cannot answer", "auto or local")
    for search in ["lance_query(body, 'fox -oak')", "lance_match(body, 'fox', 'b=0')"]:
        db.fails(f"SELECT id FROM {{t}} WHERE {search}", "it has no query strings")
    db.fails(f"SELECT id FROM SEARCH('{db.path}', 'fox')", "cannot search a path")


def test_without_storage_the_server_answers(locked_out):
    db, rest, owner = locked_out
    for query, k in {
        "SELECT * FROM SEARCH('{t}', 'fox hen', 4)": 5,
        TOP % "lance_match(body, 'fox') AND id > 9": 6,
        TOP % "lance_match(body, 'fox') AND id % 2 = 0": EVERY_ROW,
        "SELECT count(*) FROM {t} WHERE lance_match(body, 'fox')": EVERY_ROW,
        "SELECT id, body, _fragid FROM {t} WHERE id IN (3, 200) ORDER BY id": EVERY_ROW,
        "SELECT id FROM {t} LIMIT 2 OFFSET 3": 5,
    }.items():
        assert "route: namespace (no access to storage)" in db.plan(query)
        rows, requests = asked(db, rest, query)
        assert requests[0]["k"] == k
        assert rows and rounded(rows) == rounded(owner(query))


def test_without_storage_vectors_are_searched_too(locked_out):
    db, _, owner = (Db(each.spark, each.t + "_v") if isinstance(each, Db) else each for each in locked_out)
    sized = "TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '2')"
    owner.create(columns="id INT, v ARRAY<FLOAT>, at TIMESTAMP, day DATE", properties=sized)
    owner("INSERT INTO {t} SELECT id, array(id, 1), timestamp(id), date_from_unix_date(id) FROM range(9)")
    query = "SELECT * FROM VECTOR_SEARCH('{t}', array(4, 1), 2, 'filter=%s')"
    for condition in ["true", "at > timestamp_seconds(4)", "day < date_from_unix_date(4)"]:
        assert len(db(query % condition)) == 2 and db(query % condition) == owner(query % condition)
    db.fails(query % "id % 2 = 0", "Spark has a filter left")


def test_without_storage_the_rest_is_an_error_that_says_why(locked_out):
    db, _, _ = locked_out
    db("CREATE OR REPLACE TEMP VIEW wanted AS SELECT 'fox' q")
    for query, words in {
        "SELECT id FROM {t} WHERE lance_match(body, 'fox') OR id = 1": "only joined by AND",
        "SELECT id FROM {t} WHERE lance_match(body, 'fox') AND price > 1": "a comparison of 'price'",
        "SELECT * FROM SEARCH_JOIN('{t}', 'body', 'wanted', 'q')": "needs the table's files",
        "DELETE FROM {t} WHERE id = 1": "needs the table's files",
    }.items():
        db.fails(query, words, "403")
    db.fails("SELECT lance_tokenize(body) FROM {t}", "index is out of reach")
    db.set("spark.lancet.search.backend", "local")
    try:
        db.fails("SELECT * FROM SEARCH('{t}', 'fox')", "needs the table's files")
    finally:
        db.restore()
