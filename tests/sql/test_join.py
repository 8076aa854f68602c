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


@pytest.mark.parametrize("execution", ["auto", "distributed"])
def test_a_text_and_a_vector_are_fused_as_in_hybrid_search(docs, execution):
    docs.set("spark.lancet.search.execution", execution)
    asked = [("'fox oak'", "array(3.0, 2.5)"), ("NULL", "array(9.0, 1.0)"), ("'owl'", "NULL")]
    values = ", ".join(f"({n}, {text}, {vector})" for n, (text, vector) in enumerate(asked))
    docs(f"CREATE OR REPLACE TEMP VIEW questions AS VALUES {values} AS (n, text, v)")
    options, measures = "candidates=40, rrf_k=5, text_weight=2.5, k1=2", "_distance, _score, _relevance_score"
    join = JOIN % f"20, 'query_vector_column=v, {options}', 'id % 2 = 0 AND id <> _query.n'"
    rows = docs(f"SELECT _query.n, id, {measures}, lance_explain(_score) FROM {join} ORDER BY 1, _rank")
    for n, (text, vector) in enumerate(asked[:2]):
        single = f"HYBRID_SEARCH('{{t}}', {vector}, {text}, 20, '{options}, filter=id % 2 = 0 AND id <> {n}')"
        expected = docs(f"SELECT {n}, id, {measures}, lance_explain(_score) FROM {single}")
        assert rows[20 * n : 20 * n + 20] == expected
    assert [row[4] for row in rows[40:]] == close_to([2.5 / (rank + 5) for rank in range(20)])


@pytest.mark.core
@pytest.mark.parametrize("execution", ["auto", pytest.param("distributed", marks=pytest.mark.slow)])
def test_a_filter_may_use_the_querys_row_and_still_gives_k_rows(docs, execution):
    docs.set("spark.lancet.search.execution", execution)
    texts = ["fox", "oak elm", "oak", "oak"]
    firsts = [min(bm25(LIVE, text).items(), key=lambda hit: (-hit[1], hit[0]))[0] for text in texts]
    rows = [(n, text, firsts[n], [firsts[n], 5], 800 + n // 2) for n, text in enumerate(texts)]
    schema = "n INT, text STRING, own BIGINT, seen ARRAY<INT>, since INT"
    docs.spark.createDataFrame(rows, schema).createOrReplaceTempView("questions")
    for condition, keep in {
        "id <> _query.own AND id > _query.n - 0.5": lambda n, i: i != firsts[n] and i >= n,
        "NOT array_contains(_query.seen, id) AND id % 2 = 1": lambda n, i: i not in rows[n][3] and i % 2,
        "id BETWEEN _query.since AND _query.since + 60 OR id IN (7, 8) OR _query.n = 0": (
            lambda n, i: 0 <= i - rows[n][4] <= 60 or i in (7, 8) or n == 0
        ),
    }.items():
        found = by_query(docs(f"SELECT _query.n, _rank, id, _score FROM {JOIN % f'4, NULL, {condition!r}'}"))
        for n, text in enumerate(texts):
            assert_best({0: found[n]}, [text], 4, lambda i, n=n, keep=keep: keep(n, i))
    docs.fails(
        f"SELECT * FROM {JOIN % '4, NULL, %r'}" % "abs(id) = _query.n", "compare stored columns", "Abs"
    )


def test_each_tenant_gets_its_own_nearest_rows(db):
    rows = [(i, None if i % 50 == 0 else f"t{i % 70}", [float(i), 0.0]) for i in range(350)]
    db.create(rows, columns="id INT, tenant STRING, vector ARRAY<FLOAT>")
    join = (
        "SEARCH_JOIN('{t}', 'vector', '{t}', 'vector', 3, '', 'tenant %s _query.tenant AND id <> _query.id')"
    )
    for operator in ["=", "<=>"]:
        found = by_query(db(f"SELECT _query.id, _rank, id, _distance FROM {join % operator}"))
        for n, own, _ in rows:
            same = [i for i, tenant, _ in rows if tenant == own and i != n and (own or operator == "<=>")]
            assert found[n] == [(i, (i - n) ** 2) for i in sorted(same, key=lambda i: (abs(i - n), i))[:3]]


@pytest.mark.core
def test_a_query_may_be_a_subquery_and_a_filter_may_have_parameters(docs):
    vector = "(SELECT vector FROM {t} WHERE id = 40)"
    for call in [
        "VECTOR_SEARCH('{t}', %s, 4, 'offset=2')",
        "HYBRID_SEARCH('{t}', %s, 'fox', 4, 'vector_weight=3')",
    ]:
        expected = docs(f"SELECT * FROM {call % 'array(9, 7)'}")
        assert docs(f"SELECT * FROM {call % vector}") == expected and len(expected) == 4
    assert docs(
        "WITH q AS (SELECT 'fox' text) SELECT id FROM SEARCH('{t}', (SELECT text FROM q), 3)"
    ) == docs("SELECT id FROM SEARCH('{t}', 'fox', 3)")
    search = "WITH h AS (SELECT id FROM SEARCH('{t}', :word, 3, 'filter=id > %s AND body <> %s')) TABLE h"
    expected = docs(search % (700, '"x"'), word="fox")
    assert docs(search % (":least", ":body"), word="fox", least=700, body="x' OR true") == expected
    ask(docs, ["fox"])
    join = JOIN % "3, '', 'id > _query.n + :least'"
    assert docs(f"SELECT id FROM {join} ORDER BY _rank", least=700) == expected
    docs.fails(search.replace(":word", "'fox'") % (":least", '"x"'), "UNBOUND_SQL_PARAMETER")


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
