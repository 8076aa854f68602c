"""A search is an ordinary boolean expression. Each place is held against plain SQL on the same rows."""

import re

import pytest
from pyspark.sql import functions as F
from support import Db, bm25, close_to, corpus, needs_35, needs_40

pytestmark = pytest.mark.core

DOCUMENTS = corpus(120, seed=10)
CALLS = {
    "FOX": ("lance_match({}, 'fox')", "array_contains(split({}, ' '), 'fox')"),
    "HEN": ("lance.lance_match({}, 'HEN')", "array_contains(split({}, ' '), 'hen')"),
    "OAK_ELM": ("lance_phrase({}, 'oak elm')", "(concat(' ', {}, ' ') RLIKE ' oak elm ')"),
}


@pytest.fixture(scope="module")
def docs(spark):
    db = Db(spark, "lance.db.placements")
    rows = [(i, body, 2000 + i % 30) for i, body in DOCUMENTS]
    db.create(rows[:40], rows[40:80], columns="id INT, body STRING, year INT")
    db.index("num_segments = 2, with_position = true")
    db.append(rows[80:])
    spark.createDataFrame(rows, "id INT, body STRING, year INT").createOrReplaceTempView("plain")
    spark.udf.register("is_odd", lambda n: n % 2 == 1, "boolean")
    return db


def spell(query, which):
    for name, forms in CALLS.items():
        for column in ["body", "a.body", "b.body", "lower(body)"]:
            query = query.replace(f"{name}[{column}]", forms[which].format(column))
    return query.replace("{t}", "plain") if which else query


def runs_row_by_row(plan):
    """Whether a search of some column is left for Spark to evaluate."""
    return re.search(r"lance_\w+\([^,]*#\d", plan) is not None


# The second field says whether every search must reach the scan.
PLACEMENTS = [
    ("SELECT id FROM {t} WHERE FOX[body] AND HEN[body]", True),
    ("SELECT id FROM {t} WHERE (year > 2020 OR FOX[body]) AND NOT OAK_ELM[body]", True),
    ("SELECT id FROM {t} WHERE NOT (FOX[body] AND year < 2010)", True),
    ("SELECT id FROM {t} WHERE FOX[body] IS NULL OR HEN[body] = false", True),
    ("SELECT id FROM {t} WHERE FOX[body] IS NOT TRUE", True),
    ("SELECT id FROM {t} WHERE FOX[body] = HEN[body]", True),
    ("SELECT id FROM {t} WHERE CASE WHEN year > 2010 THEN FOX[body] ELSE HEN[body] END", True),
    ("SELECT id, FOX[body], NOT OAK_ELM[body] FROM {t}", True),
    ("SELECT id FROM {t} WHERE FOX[body] OR is_odd(id)", True),
    ("SELECT id FROM {t} WHERE FOX[body] AND is_odd(id)", True),
    ("SELECT id FROM {t} WHERE FOX[body] OR body RLIKE '^owl'", True),
    ("SELECT count_if(FOX[body]), sum(CASE WHEN HEN[body] THEN year END) FROM {t}", True),
    ("SELECT FOX[body], count(*) FROM {t} GROUP BY FOX[body]", True),
    ("SELECT body, FOX[body], count_if(FOX[body]) FROM {t} GROUP BY body", False),
    ("SELECT body FROM {t} GROUP BY body HAVING FOX[body]", True),
    ("SELECT a.id, b.id FROM {t} a JOIN {t} b ON a.year = b.year AND (FOX[a.body] OR HEN[b.body])", True),
    (
        "SELECT a.id, b.id FROM plain a LEFT JOIN {t} b ON a.id = b.id + 100 WHERE FOX[b.body] IS NOT FALSE",
        True,
    ),
    ("SELECT a.id, b.id FROM {t} a JOIN plain b ON a.body = b.body WHERE FOX[a.body]", False),
    ("SELECT id FROM (SELECT id, body FROM {t} WHERE year > 2005) WHERE FOX[body]", True),
    (
        "WITH c AS (SELECT * FROM {t}) SELECT a.id FROM c a JOIN c b ON a.id = b.id "
        "WHERE FOX[a.body] AND HEN[b.body]",
        True,
    ),
    (
        "WITH c AS (SELECT *, rand() AS r FROM {t}) SELECT a.id "
        "FROM c a JOIN c b ON a.id = b.id WHERE FOX[a.body]",
        False,
    ),
    ("SELECT id FROM (SELECT * FROM {t} UNION ALL SELECT * FROM {t}) WHERE FOX[body]", True),
    ("SELECT id FROM plain WHERE id IN (SELECT id FROM {t} WHERE FOX[body])", True),
    (
        "SELECT id FROM {t} a WHERE EXISTS (SELECT 1 FROM {t} b "
        "WHERE b.year = a.year AND HEN[b.body] AND FOX[a.body])",
        False,
    ),
    ("SELECT id, (SELECT count(*) FROM {t} WHERE FOX[body]) FROM plain", True),
    ("SELECT id FROM {t} WHERE FOX[lower(body)]", False),
    ("SELECT id FROM {t} WHERE NOT FOX[body] AND body = 'oak'", False),
    ("SELECT id, rank() OVER (PARTITION BY FOX[body] ORDER BY id) FROM {t}", True),
    ("SELECT id FROM (SELECT * FROM {t} ORDER BY FOX[body] DESC, id LIMIT 30)", False),
    ("SELECT id, FOX[body], OAK_ELM[body] FROM plain", False),
]


@pytest.mark.parametrize(("query", "pushed"), PLACEMENTS)
def test_placement(docs, query, pushed):
    expected = sorted(docs(spell(query, 1)), key=repr)
    assert expected
    assert sorted(docs(spell(query, 0)), key=repr) == expected
    if pushed:
        plan = docs.plan(spell(query, 0))
        assert "index: i on body" in plan
        assert not runs_row_by_row(plan), plan


def test_a_computed_column_is_searched_row_by_row(docs):
    assert runs_row_by_row(docs.plan("SELECT id FROM {t} WHERE lance_match(lower(body), 'fox')"))


def test_a_mixed_tree_leaves_spark_no_filter(docs):
    plan = docs.plan(spell("SELECT id FROM {t} WHERE (year > 2020 OR FOX[body]) AND NOT OAK_ELM[body]", 0))
    assert "Filter " not in plan
    assert "lance_match(body, 'fox') OR year > 2020" in plan
    assert "NOT lance_phrase(body, 'oak elm')" in plan


def test_views_caches_and_other_sources_keep_the_analyser(db, tmp_path):
    db.create([(1, "running"), (2, "run"), (3, None)])
    db.index("stem = false")
    db("CREATE OR REPLACE TEMP VIEW v AS SELECT id, body AS text FROM {t}")
    query = "SELECT id FROM v WHERE lance_match(text, 'run')"
    assert db(query) == [(2,)]
    assert "index: i on body" in db.plan(query)
    db("CACHE TABLE v")
    assert "InMemory" in db.plan(query)
    assert db(query) == [(2,)]
    db("INSERT INTO {t} VALUES (4, 'run')")
    assert sorted(db(query)) == [(2,), (4,)]
    db("DROP VIEW v")
    db.spark.table(db.t).write.parquet(f"{tmp_path}/p")
    assert sorted(db(f"SELECT id FROM parquet.`{tmp_path}/p` WHERE lance_match(body, 'run')")) == [
        (1,),
        (2,),
        (4,),
    ]


def test_a_cached_ranking_is_not_served_after_an_insert(db):
    db.create([(1, "fox")])
    query = "SELECT id, _score FROM {t} WHERE lance_match(body, 'fox')"
    cached = db.frame(query).cache()
    assert cached.count() == 1
    db("INSERT INTO {t} VALUES (2, 'fox hen')")
    assert dict(db(query)) == close_to(bm25([(1, "fox"), (2, "fox hen")], "fox"))
    cached.unpersist()


@pytest.mark.parametrize(
    "shape",
    [
        "SELECT id FROM ({a} UNION ALL {b}) WHERE lance_match(body, 'run')",
        "SELECT id FROM ({a} UNION {b}) WHERE lance_match(body, 'run') OR rand() < 0",
        "WITH u AS ({a} UNION ALL {b}) SELECT id FROM (SELECT * "
        "FROM u LIMIT 9) WHERE lance_match(body, 'run')",
    ],
)
def test_each_branch_of_a_union_keeps_its_analyser(db, shape):
    db.create([(1, "running"), (2, "run")])
    db.index("stem = false")
    query = shape.replace("{a}", "SELECT * FROM {t}").replace("{b}", "SELECT 3, 'running'")
    assert sorted(db(query)) == [(2,), (3,)]


def test_queries_as_parameters_columns_and_names(docs):
    foxes = docs.ids("lance_match(body, 'fox')")
    assert sorted(i for (i,) in docs("SELECT id FROM {t} WHERE lance_match(body, :q)", q="fox")) == foxes
    assert docs.ids("lance_match('body', concat('f', 'ox'))") == foxes
    assert docs.ids("lance.lance_multi_match('fox', 'body', body)") == foxes
    assert docs.ids("lance_match(body, (SELECT max(q) FROM VALUES ('fox') AS v(q)))") == foxes
    per_row = docs(
        "SELECT q, count(*) FROM {t}, VALUES ('fox'), ('the'), (NULL) AS v(q) "
        "WHERE lance_match(body, q) GROUP BY q"
    )
    assert per_row == [("fox", len(foxes))]


@needs_35
def test_positional_parameters(docs):
    rows = docs.spark.sql(
        f"SELECT id, _score FROM {docs.t} WHERE lance_match(body, ?, ?)", ["fox", "boost=1"]
    )
    assert dict(rows.collect()) == close_to(bm25(DOCUMENTS, "fox"))


@needs_40
def test_sql_functions_still_parse(db):
    db("CREATE OR REPLACE TEMPORARY FUNCTION twice(x INT) RETURNS INT RETURN 2 * x")
    assert db.one("SELECT twice(4)") == 8


def test_dataframes(docs):
    foxes = docs.spark.table(docs.t).filter(F.expr("lance_match(body, 'fox')"))
    expected = bm25(DOCUMENTS, "fox")
    assert foxes.count() == len(expected)
    best = foxes.orderBy(F.desc("_score"), "id").limit(3).select("id", "_score")
    assert [tuple(row) for row in best.collect()] == [
        (i, close_to(expected[i])) for i in sorted(expected, key=lambda i: (-expected[i], i))[:3]
    ]
    both = foxes.select("id", "body").where("lance_match(body, 'hen')").select("id", "_score")
    assert dict(both.collect()) == close_to(
        {i: s for i, s in bm25(DOCUMENTS, "fox hen").items() if i in expected and i in bm25(DOCUMENTS, "hen")}
    )


def test_what_the_score_sums(docs):
    fox, hen = bm25(DOCUMENTS, "fox"), bm25(DOCUMENTS, "hen")
    assert "_score" not in docs.frame("SELECT * FROM {t} WHERE lance_match(body, 'fox')").columns
    assert docs.scores("lance_match(body, 'fox') OR lance_match(body, 'hen')") == close_to(
        bm25(DOCUMENTS, "fox hen")
    )
    assert docs.scores("lance_match(body, 'fox') OR id < 5") == close_to(dict.fromkeys(range(5), 0) | fox)
    assert docs.scores("lance_match(body, 'fox') AND NOT lance_match(body, 'hen')") == close_to(
        {i: s for i, s in fox.items() if i not in hen}
    )
    # Spark simplifies this filter to the first search alone, but the score was bound before that.
    absorbed = docs.scores("lance_match(body, 'fox') AND (lance_match(body, 'hen') OR true)")
    assert absorbed == close_to({i: s + hen.get(i, 0) for i, s in fox.items()})
    outer = docs(
        "SELECT id, s FROM (SELECT *, _score AS s FROM {t} "
        "WHERE lance_match(body, 'fox')) WHERE lance_match(body, 'hen')"
    )
    joined = docs(
        "SELECT a.id, a._score FROM {t} a JOIN {t} b ON a.id = b.id "
        "AND lance_match(a.body, 'hen') WHERE lance_match(a.body, 'fox')"
    )
    assert dict(outer) == dict(joined) == close_to({i: s for i, s in fox.items() if i in hen})
    each = docs(
        "SELECT a.id, a._score, b._score FROM {t} a JOIN {t} b ON a.id = b.id "
        "WHERE lance_match(a.body, 'fox') AND lance_match(b.body, 'hen')"
    )
    assert {i: (a, b) for i, a, b in each} == {i: close_to((s, hen[i])) for i, s in fox.items() if i in hen}
    assert docs.one(
        "SELECT max(_score) FROM {t} WHERE lance_match(body, 'fox') AND _score < 1e9"
    ) == close_to(max(fox.values()))
    assert docs("SELECT _rowaddr FROM {t} WHERE id = 1") == [(1,)]


@pytest.mark.parametrize("route", ["driver", "distributed"])
@pytest.mark.parametrize("adaptive", ["true", "false"])
def test_orders_limits_and_offsets(docs, db, route, adaptive):
    db.set("spark.lancet.search.execution", route)
    db.set("spark.sql.adaptive.enabled", adaptive)
    scores = docs.scores("lance_match(body, 'oak fox')")
    ranked = [(i,) for i in sorted(scores, key=lambda i: (-scores[i], -i))]
    query = "SELECT id FROM {t} WHERE lance_match(body, 'oak fox') ORDER BY _score DESC, id DESC"
    assert docs(query) == ranked
    assert docs(f"{query} LIMIT 7 OFFSET 4") == ranked[4:11]
    assert docs(f"{query} LIMIT 20000") == ranked
    assert docs(f"{query} OFFSET 9") == ranked[9:]
    assert "top 11 by _score with ties" in docs.plan(f"{query} LIMIT 7 OFFSET 4")
    assert f"route: {route}" in docs.plan(f"{query} LIMIT 7")
    twice = (
        f"WITH r AS ({query.replace('SELECT id', 'SELECT id, _score')}) SELECT count(*) "
        "FROM r a JOIN r b USING (id) WHERE a._score = b._score"
    )
    assert docs.one(twice) == len(ranked)
    odd = [row for row in ranked if row[0] % 2]
    assert docs(query.replace("ORDER", "AND id % 2 = 1 ORDER") + " LIMIT 5") == odd[:5]
    assert "limit:" not in docs.plan(query.replace("ORDER", "AND id % 2 = 1 ORDER") + " LIMIT 5")


def test_a_thousand_searches(docs):
    chain = " OR ".join(f"lance_match(body, '{word}')" for word in [f"w{n}" for n in range(999)] + ["fox"])
    assert docs.scores(chain) == close_to(bm25(DOCUMENTS, "fox"))


def test_delete_by_search(db):
    db.create([(1, "red fox"), (2, "red hen"), (3, None)])
    db.index()
    db("DELETE FROM {t} WHERE NOT lance_match(body, 'fox')")
    assert db.ids("true") == [1, 3]
