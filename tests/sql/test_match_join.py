"""MATCH_JOIN and the plain joins that become it, against brute force and against the nested loop."""

import random
import re
from collections import Counter

import pytest
from support import WORDS, Db, bm25, close_to, corpus, needs_35

DOCUMENTS = corpus(300, seed=31)
LIVE = [(i, body) for i, body in DOCUMENTS if i % 10 != 3]
JOIN = "MATCH_JOIN('{t}', 'body', 'rules', 'query'%s)"
# Each with what it means for a text's words.
RULES = [
    ("fox", lambda words: "fox" in words),
    ("fox", lambda words: "fox" in words),
    ("oak AND NOT elm", lambda words: "oak" in words and "elm" not in words),
    ('"oak elm" OR sal*', lambda words: "oak elm" in " ".join(words) or "salt" in words),
    ("NOT oak", lambda words: "oak" not in words),
    ("gild~1", lambda words: "gold" in words),
    ("unheard", lambda words: False),
    ("", lambda words: False),
    (None, lambda words: False),
]
PAIRS = sorted(
    (i, n)
    for i, body in LIVE
    if body is not None
    for n, (_, holds) in enumerate(RULES)
    if holds(body.split())
)


@pytest.fixture(scope="module")
def table(spark):
    """Two segments, rows that they do not cover, and deleted ones."""
    db = Db(spark, "lance.db.tagged")
    rows = [(i, body, WORDS[i % 3]) for i, body in DOCUMENTS]
    stable = "TBLPROPERTIES ('enable_stable_row_ids' = 'true')"
    db.create(rows[:100], rows[100:200], columns="id INT, body STRING, title STRING", properties=stable)
    db.index("num_segments = 2, with_position = true")
    db.append(rows[200:])
    db("DELETE FROM {t} WHERE id % 10 = 3")
    db("CREATE OR REPLACE TEMP VIEW plain AS SELECT id, concat(body, '') AS body, title FROM {t}")
    return db.t


def ask(db, queries):
    db.spark.createDataFrame(list(enumerate(queries)), "n INT, query STRING").createOrReplaceTempView("rules")


@pytest.fixture
def docs(db, table):
    db.t = table
    ask(db, [query for query, _ in RULES])
    return db


@pytest.mark.core
def test_each_row_pairs_with_each_rule_that_it_satisfies(docs):
    frame = docs.frame(f"SELECT * FROM {JOIN % ''}")
    assert frame.columns == ["id", "body", "title", "_query", "_score"]
    rows = frame.collect()
    assert sorted((row.id, row._query.n) for row in rows) == PAIRS
    assert all(
        row.body == DOCUMENTS[row.id][1] and row._query.query == RULES[row._query.n][0] for row in rows
    )
    scores = {row.id: row._score for row in rows if row._query.n == 0}
    assert scores == close_to(bm25(LIVE, "fox"))


@pytest.mark.core
@pytest.mark.parametrize(
    ("columns", "expected"),
    [("_query.n", Counter(n for _, n in PAIRS)), ("id", Counter(i for i, _ in PAIRS))],
)
def test_counts_come_from_the_postings(docs, columns, expected):
    query = f"SELECT {columns}, count(*) FROM {JOIN % ''} GROUP BY 1"
    plan = docs.plan(query)
    assert "counted in the postings" in plan and "scored" not in plan
    assert dict(docs(query)) == expected


def test_other_aggregates_see_every_pair(docs):
    assert docs.one(f"SELECT count(*) FROM {JOIN % ''}") == len(PAIRS)
    assert docs.one(f"SELECT count(*) FROM {JOIN % ''} WHERE _query.n = 6") == 0
    assert docs(f"SELECT count(*), sum(_query.n) FROM {JOIN % ''}") == [
        (len(PAIRS), sum(n for _, n in PAIRS))
    ]
    assert docs.one(f"SELECT count(*) FROM {JOIN % ''} WHERE id > _query.n") == sum(i > n for i, n in PAIRS)


def test_rules_in_many_partitions_fill_few_batches(docs):
    rng = random.Random(1)
    rules = [(n, " AND ".join(rng.sample(WORDS, 2))) for n in range(2200)]
    docs.spark.createDataFrame(rules, "n INT, query STRING").repartition(9).createOrReplaceTempView("rules")
    texts = [set(body.split()) for _, body in LIVE if body]
    counts = {n: sum(set(rule.split(" AND ")) <= words for words in texts) for n, rule in rules}
    query = f"SELECT _query.n, count(*) FROM {JOIN % ''} GROUP BY 1"
    assert dict(docs(query)) == {n: count for n, count in counts.items() if count}
    # Three batches, each in two segments.
    assert docs.metrics(query, "LancetCorpusJob")["segments searched"] == 6


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "search"),
    [
        (
            "syntax=match, fuzziness=1, max_expansions=1",
            "lance_match(body, '%s', 'fuzziness=1, max_expansions=1')",
        ),
        ("Syntax = Phrase, slop=1", "lance_phrase(body, '%s', 1)"),
        ("operator=AND, k1=2", "lance_query(body, '%s', 'operator=AND, k1=2')"),
    ],
)
def test_options_and_scores_are_those_of_the_single_search(docs, options, search):
    ask(docs, texts := ["oak elm", "fix ash"])
    join = JOIN % f", {options!r}"
    explained = docs(f"SELECT _query.n, id, _score, lance_explain(_score).score FROM {join}")
    one = "SELECT %d, id, _score, lance_explain(_score).score FROM {t} WHERE " + search
    expected = docs(" UNION ALL ".join(one % each for each in enumerate(texts)))
    assert sorted(explained) == sorted(expected) != []
    assert sorted(docs(f"SELECT _query.n, id FROM {join}")) == sorted(row[:2] for row in expected)


def test_a_rule_names_only_the_listed_columns(docs):
    ask(docs, ["title:elm AND body:fox"])
    found = docs("SELECT id FROM MATCH_JOIN('{t}', 'body, title', 'rules', 'query')")
    assert sorted(i for (i,) in found) == [i for i, n in PAIRS if n == 0 and i % 3 == 1]
    docs.fails(f"SELECT id FROM {JOIN % ''}", "for 'title:elm AND body:fox'")


def test_a_bad_rule_is_quoted_even_if_no_row_passes(docs):
    ask(docs, ["fox", "(oak OR elm"])
    docs.fails(f"SELECT id FROM {JOIN % ', NULL, %r' % 'id < 0'}", "MATCH_JOIN, for '(oak OR elm'", "bracket")
    docs.fails(f"SELECT id FROM {JOIN % ', %r' % 'fuzziness=1'}", "give syntax=match")
    # A rule that the join's condition rules out is not read.
    assert docs("SELECT n FROM rules ANTI JOIN {t} ON n = 0 AND lance_query(body, query)") == [(1,)]


def test_a_filter_may_ask_for_new_rows_and_use_the_rule(docs):
    new = "_row_created_at_version > 3 AND id % 2 = _query.n % 2"
    found = docs(f"SELECT id, _query.n, _score FROM {JOIN % f', NULL, {new!r}'}")
    assert sorted(row[:2] for row in found) == [(i, n) for i, n in PAIRS if i >= 200 and i % 2 == n % 2]
    assert all(score == pytest.approx(bm25(LIVE, "fox")[i], rel=1e-5) for i, n, score in found if n < 2)


@needs_35
def test_a_view_and_a_table_argument(docs):
    docs("CREATE OR REPLACE TEMP VIEW few AS SELECT id + 1 AS next, body AS text FROM {t} WHERE id < 50")
    found = docs("SELECT next - 1, _query.n FROM MATCH_JOIN('few', 'text', TABLE(rules), 'query')")
    assert sorted(found) == [(i, n) for i, n in PAIRS if i < 50]


ON = "lance_query(d.body, r.query)"
NESTED = re.compile("NestedLoop|Cartesian")
PLAIN = [
    f"SELECT d.*, r.* FROM %s d JOIN rules r ON {ON}",
    f"SELECT id FROM %s d ANTI JOIN rules r ON {ON} AND r.n <> 4",
    f"SELECT n FROM rules r SEMI JOIN %s d ON {ON} AND id > 280",
    f"SELECT id FROM %s d WHERE NOT EXISTS (SELECT 1 FROM rules r WHERE {ON} AND n < 4)",
    "SELECT id, n FROM rules r, %s d WHERE lance_match(body, query) AND id % 7 > n AND title = 'oak'",
    "SELECT n, count(*) FROM %s d JOIN rules r ON lance_phrase(body, concat(query, ' oak')) GROUP BY n",
    f"SELECT id FROM %s d SEMI JOIN rules r ON {ON} AND id % 9 < n",
    f"SELECT n FROM rules r ANTI JOIN %s d ON {ON}",
    f"SELECT id, n FROM %s d LEFT JOIN rules r ON {ON}",
    f"SELECT id, n FROM %s d RIGHT JOIN rules r ON {ON} AND id < n * 9",
    f"SELECT d.id, n FROM %s d JOIN {{t}} e ON e.id = d.id + 1 JOIN rules r ON {ON} WHERE e.title = 'oak'",
    f"SELECT id, n FROM %s d JOIN rules r ON {ON} WHERE lance_match(title, 'elm')",
    f"SELECT id, EXISTS (SELECT 1 FROM rules r WHERE {ON} AND n = 0) FROM %s d WHERE id < 0 OR"
    f" EXISTS (SELECT 1 FROM rules r WHERE {ON} AND n = 2)",
    f"SELECT id, r.n, s.n FROM %s d JOIN rules r ON {ON} JOIN rules s ON lance_match(title, s.query)",
    "SELECT id, n FROM %s d JOIN rules r ON lance_multi_match(query, title, body)",
]


@pytest.mark.parametrize("query", [pytest.param(PLAIN[0], marks=pytest.mark.core), *PLAIN[1:]])
def test_a_plain_join_gets_the_plan_and_the_rows_of_the_nested_loop(docs, query):
    fast, slow = (query.replace("%s", table) for table in ["{t}", "plain"])
    plan = docs.plan(fast)
    assert "MATCH_JOIN" in plan and not NESTED.search(plan) and NESTED.search(docs.plan(slow))
    assert Counter(docs(fast)) == Counter(docs(slow)) != {}


def test_a_plain_join_keeps_the_score_and_the_version_of_its_table(docs):
    scored = f"SELECT id, n, _score FROM {{t}} d JOIN rules r ON {ON} WHERE lance_match(body, 'oak')"
    assert "MATCH_JOIN" in docs.plan(scored)
    rows, scores = docs(scored), bm25(LIVE, "oak")
    assert sorted(row[:2] for row in rows) == [(i, n) for i, n in PAIRS if i in scores]
    assert {i: score for i, _, score in rows} == close_to({i: scores[i] for i, _, _ in rows})
    docs.spark.read.option("version", 2).table(docs.t).createOrReplaceTempView("early")
    early = f"SELECT id FROM early d JOIN rules r ON {ON} AND n = 0"
    assert "MATCH_JOIN" in docs.plan(early)
    assert sorted(docs(early)) == [(i,) for i in sorted(bm25(DOCUMENTS[:100], "fox"))]


def test_an_equality_keeps_its_own_join(docs):
    query = f"SELECT id, n FROM {{t}} d JOIN rules r ON {ON} AND id = n"
    assert "MATCH_JOIN" not in docs.plan(query)
    assert sorted(docs(query)) == [(i, n) for i, n in PAIRS if i == n]


def test_rules_delete_rows(db):
    db.create([(1, "red fox"), (2, "blue jay"), (3, None)])
    ask(db, ["fox", "owl"])
    delete = "DELETE FROM {t} d WHERE EXISTS (SELECT 1 FROM rules r WHERE lance_match(d.body, r.query))"
    db(delete)
    assert db.rows() == [(2, "blue jay"), (3, None)]
