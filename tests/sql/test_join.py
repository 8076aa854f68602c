"""SEARCH_JOIN, against brute force and against SEARCH."""

import random
from collections import defaultdict

import pytest
from submit import submit
from support import WORDS, Db, bm25, close_to, corpus, needs_35

DOCUMENTS = corpus(900, seed=21)
LIVE = [(i, body) for i, body in DOCUMENTS if i % 10 != 3]
JOIN = "SEARCH_JOIN('{t}', 'body', 'questions', 'text', %s)"


@pytest.fixture(scope="module")
def table(spark):
    db = Db(spark, "lance.db.joined")
    rows = [(i, body, [float(i % 31), float(i % 11)]) for i, body in DOCUMENTS]
    db.create(rows[:300], rows[300:600], columns="id INT, body STRING, vector ARRAY<FLOAT>")
    db.index("num_segments = 2")
    db.append(rows[600:])
    db("DELETE FROM {t} WHERE id % 10 = 3")
    return db.t


@pytest.fixture
def docs(db, table):
    db.t = table
    return db


def ask(db, texts):
    db.spark.createDataFrame(list(enumerate(texts)), "n INT, text STRING").createOrReplaceTempView(
        "questions"
    )


def by_query(rows):
    """Each query's ids and measures, in the order of their ranks."""
    found = defaultdict(list)
    for n, rank, i, measure in sorted(rows):
        found[n].append((i, measure))
        assert rank == len(found[n])
    return found


def assert_best(found, texts, k, keep=lambda i: True):
    scores = {text: bm25(LIVE, text or "") for text in set(texts)}
    for n, text in enumerate(texts):
        best = sorted(filter(keep, scores[text]), key=lambda i: (-round(scores[text][i], 9), i))[:k]
        assert [i for i, _ in found[n]] == best
        assert dict(found[n]) == close_to({i: scores[text][i] for i in best})


@pytest.mark.parametrize(
    ("execution", "route"), [("auto", "by queries"), ("distributed", "queries and 3 parts")]
)
def test_each_query_gets_its_best_rows(docs, execution, route):
    rng = random.Random(5)
    texts = [" ".join(rng.choices(WORDS[:9], k=2)) for _ in range(2500)] + [None, "", "unheard"]
    ask(docs, texts)
    docs.set("spark.lancet.search.execution", execution)
    query = f"SELECT _query.n, _rank, id, _score FROM {JOIN % 3}"
    assert route in docs.plan(query)
    assert_best(by_query(docs(query)), texts, 3)


@pytest.mark.core
@pytest.mark.parametrize("execution", ["auto", "distributed"])
def test_any_filter_comes_before_the_top_k(docs, execution):
    texts = ["fox", "owl cat"]
    ask(docs, texts)
    docs.set("spark.lancet.search.execution", execution)
    query = f"SELECT _query.n, _rank, id, _score FROM {JOIN}"
    assert_best(by_query(docs(query % "4, NULL, 'id % 7 = 1'")), texts, 4, lambda i: i % 7 == 1)
    assert docs(query % "4, '', 'false'") == []


@pytest.mark.parametrize("options", ["operator=AND", "slop=1", "fuzziness=1, max_expansions=1"])
def test_options_give_what_search_gives(docs, options):
    texts = ["oak elm", "fix oak", "ash ash"]
    ask(docs, texts)
    docs.set("spark.lancet.search.execution", "distributed")
    found = by_query(docs(f"SELECT _query.n, _rank, id, _score FROM {JOIN % f'6, {options!r}'}"))
    assert found[0]
    for n, text in enumerate(texts):
        assert found[n] == docs(f"SELECT id, _score FROM SEARCH('{{t}}', '{text}', 6, '{options}')")


@pytest.mark.parametrize("execution", ["auto", "distributed"])
def test_a_vector_column_gives_nearest_neighbours(docs, execution):
    docs.set("spark.lancet.search.execution", execution)
    docs(
        "CREATE OR REPLACE TEMP VIEW points AS"
        " VALUES (0, array(1.5, 2.0)), (1, array(30.0, 9.0)), (2, NULL) AS (n, v)"
    )
    found = by_query(
        docs("SELECT _query.n, _rank, id, _distance FROM SEARCH_JOIN('{t}', 'vector', 'points', 'v', 5)")
    )
    assert sorted(found) == [0, 1]
    for n, (x, y) in enumerate([(1.5, 2), (30, 9)]):
        distances = sorted(((i % 31 - x) ** 2 + (i % 11 - y) ** 2, i) for i, _ in LIVE)
        assert found[n] == [(i, distance) for distance, i in distances[:5]]


@pytest.mark.core
def test_the_result_has_whole_rows_and_reads_only_what_is_used(docs):
    docs("CREATE OR REPLACE TEMP VIEW nested AS SELECT map(1, 'a') m, named_struct('the text', 'sand') s")
    join = "SEARCH_JOIN('{t}', 'BODY', 'nested', 's.`the text`', 1)"
    [row] = docs.frame(f"SELECT * FROM {join}").collect()
    assert list(row.asDict()) == ["id", "body", "vector", "_query", "_score", "_rank"]
    assert (row.body, row._query.m, row._query.s) == (DOCUMENTS[row.id][1], {1: "a"}, ("sand",))
    [step] = [
        line
        for line in docs.plan(f"SELECT id FROM {join} WHERE _rank < 2").splitlines()
        if "SearchJoin" in line
    ]
    assert "id#" in step and "body#" not in step and "vector#" not in step
    assert docs(
        f"WITH j AS (SELECT * FROM {join}) SELECT a.id, b.id FROM j a JOIN j b ON a._rank = b._rank"
    ) == [(row.id, row.id)]


@pytest.mark.core
@needs_35
def test_named_arguments_and_a_query_as_the_queries(docs):
    rows = docs(
        "WITH q AS (SELECT 0 n, 'fox' text) SELECT _query.n, _rank, id, _score FROM SEARCH_JOIN("
        "table => '{t}', search_column => 'body', queries => TABLE(q), query_column => 'text', k => 2)"
    )
    assert_best(by_query(rows), ["fox"], 2)


def test_an_empty_table_or_no_queries_give_no_rows(db):
    db.create()
    ask(db, ["fox"])
    assert db(f"SELECT * FROM {JOIN % 3}") == []
    db.append([(1, "fox")])
    ask(db, [])
    assert db(f"SELECT * FROM {JOIN % 3}") == []


def test_bad_joins_are_refused(docs):
    ask(docs, ["fox"])
    for arguments, words in {
        "'body', 'questions', 'txt'": "txt is not among those of the queries: n, text",
        "'body', 'questions', 'n'": "must be STRING, not INT",
        "'vector', 'questions', 'text'": "must be an array of numbers",
        "'body', 'unheard', 'text'": "`unheard` cannot be found",
        "'body', 'questions'": "needs the argument 'query_column'",
        "'body', 'questions', 'text', 0": "from 1 to 100000",
        "'body', 'questions', 'text', 1, 'offset=1'": "unknown option 'offset'",
    }.items():
        docs.fails(f"SELECT * FROM SEARCH_JOIN('{{t}}', {arguments})", words)


def join_a_million(db):
    db.create(DOCUMENTS[:60])
    db.index("num_segments = 1")
    words = ", ".join(map(repr, WORDS))
    db(
        f"CREATE TEMP VIEW questions AS SELECT array({words})[id % {len(WORDS)}] text, repeat(uuid(), 20) pad"
        " FROM range(0, 1000000, 1, 2)"
    )
    found = db(f"SELECT _query.text, max(_score), count(*) FROM {JOIN % 1} GROUP BY 1")
    best = {word: max(bm25(DOCUMENTS[:60], word).values(), default=0) for word in WORDS}
    assert {word: score for word, score, _ in found} == close_to({w: s for w, s in best.items() if s})
    assert {count for _, _, count in found} == {1_000_000 // len(WORDS)}


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_million_queries_need_less_heap_than_their_rows_take(tmp_path):
    submit(join_a_million, tmp_path, {"spark.driver.memory": "512m"}, seconds=1700)
