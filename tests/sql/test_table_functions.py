"""SEARCH and HYBRID_SEARCH, and the arguments that all table functions share."""

import lance
import pytest
from support import Db, bm25, close_to, corpus, needs_35

DOCUMENTS = corpus(600, seed=11)
COLUMNS = "id INT, body STRING, title STRING, vector ARRAY<FLOAT>"


def vector(i):
    return None if i % 13 == 5 else [float(i % 17), float(i % 7)]


@pytest.fixture(scope="module")
def docs(spark):
    """Two segments, an uncovered fragment and deleted rows."""
    db = Db(spark, "lance.db.functions")
    rows = [(i, body, "fox hen" if i % 50 == 0 else "salt", vector(i)) for i, body in DOCUMENTS]
    db.create(rows[:200], rows[200:400], columns=COLUMNS)
    db.index("num_segments = 2, with_position = true")
    db.append(rows[400:])
    db("DELETE FROM {t} WHERE id % 10 = 3")
    return db


LIVE = [(i, body) for i, body in DOCUMENTS if i % 10 != 3]


def best(query, keep=lambda i: True):
    """Ids and scores, best first. Ids are in the order of row addresses."""
    scores = bm25(LIVE, query)
    return sorted(((i, s) for i, s in scores.items() if keep(i)), key=lambda row: (-round(row[1], 9), row[0]))


def assert_ranked(rows, expected):
    assert [i for i, _ in rows] == [i for i, _ in expected]
    assert dict(rows) == close_to(dict(expected))


@pytest.mark.core
def test_search_is_the_ordinary_top_k(docs):
    query = "SELECT id, _score FROM SEARCH('{t}', 'fox jay', 7)"
    rows, jobs = docs.tasks(query)
    assert_ranked(rows, best("fox jay")[:7])
    assert jobs == []
    assert "limit: top 7 by _score, route: driver" in docs.plan(query)
    assert docs.frame("SELECT * FROM search('{t}', 'fox')").columns == [
        "id",
        "body",
        "title",
        "vector",
        "_score",
    ]
    for table in [docs.path, f"lance.`{docs.path}`"]:
        assert_ranked(docs(f"SELECT s.id, s._score FROM SEARCH('{table}', 'fox') s"), best("fox")[:10])


@pytest.mark.core
@needs_35
def test_named_arguments(docs):
    frame = docs.frame(
        "SELECT * FROM SEARCH(TABLE => '{t}', Search_Query => :q, num_results => 3, offset => 2,"
        " columns => array('ID', '_score'), with_row_id => true, operator => 'and')",
        q="fox hen",
    )
    assert frame.columns == ["id", "_score", "_rowid"]
    both = {i for i, body in LIVE if body and {"fox", "hen"} <= set(body.split())}
    assert_ranked([row[:2] for row in frame.collect()], best("fox hen", both.__contains__)[2:5])
    assert {row[2] for row in frame.collect()} <= {i for (i,) in docs("SELECT _rowid FROM {t}")}


@pytest.mark.core
def test_pages_neither_repeat_nor_skip(docs):
    assert "limit: top 5 by _score" in docs.plan("SELECT id FROM SEARCH('{t}', 'owl', 3, 'offset=2')")
    pages = [
        docs(f"SELECT id, _score FROM SEARCH('{{t}}', 'owl', 9, 'offset={9 * page}')") for page in range(4)
    ]
    assert_ranked([row for page in pages for row in page], best("owl")[:36])


@pytest.mark.core
@pytest.mark.parametrize(("condition", "pushed"), [("id >= 300", True), ("abs(id) >= 300", False)])
def test_the_filter_comes_before_the_top_k_and_a_where_after(docs, condition, pushed):
    query = f"SELECT id, _score FROM SEARCH('{{t}}', 'fox', 8, 'filter=\"{condition}\"%s')"
    assert_ranked(docs(query % ""), best("fox", lambda i: i >= 300)[:8])
    assert ("limit: top 8" in docs.plan(query % "")) == pushed
    after = [row for row in best("fox")[:8] if row[0] >= 300]
    assert 0 < len(after) < 8
    assert_ranked(docs(query % ", prefilter=false"), after)
    assert_ranked(docs(f"SELECT id, _score FROM SEARCH('{{t}}', 'fox', 8) WHERE {condition}"), after)


@needs_35
def test_a_search_in_the_filter_adds_nothing_to_the_score(docs):
    hens = {i for i, body in LIVE if body and "hen" in body.split()}
    rows = docs("SELECT id, _score FROM SEARCH('{t}', 'fox', 5, filter => 'lance_match(body, \"hen\")')")
    assert_ranked(rows, best("fox", hens.__contains__)[:5])


def test_full_match_gives_every_match_in_parallel(docs):
    rows, jobs = docs.tasks("SELECT id, _score FROM SEARCH('{t}', 'fox', NULL, 'full_match=true')")
    assert dict(rows) == close_to(bm25(LIVE, "fox"))
    assert jobs == [3]


@pytest.mark.parametrize(
    ("options", "query", "predicate"),
    [
        ("phrase=true", "oak elm", "lance_phrase(body, 'oak elm')"),
        ("slop=1", "fox oak", "lance_phrase(body, 'fox oak', 1)"),
        ("fuzziness=1, boost=2", "fix", "lance_match(body, 'fix', 'fuzziness=1,boost=2')"),
        ('search_columns="body,title"', "fox", "lance_multi_match('fox', body, title)"),
    ],
)
def test_options_mean_what_they_do_in_predicates(docs, options, query, predicate):
    expected = docs.scores(predicate)
    assert expected
    assert dict(docs(f"SELECT id, _score FROM SEARCH('{{t}}', '{query}', 600, '{options}')")) == expected


def test_a_phrase_in_several_columns_scores_the_best_that_has_it(db):
    rows = [
        (1, "red fox", "fox fox red red"),
        (2, "fox red", "fox red"),
        (3, "hen", "red fox"),
        (4, "jay", "owl"),
    ]
    db.create(rows, columns="id INT, body STRING, title STRING")
    db.index()
    db.index(column="title", name="j")
    expected = db.scores("lance_phrase(body, 'red fox')") | db.scores("lance_phrase(title, 'red fox')")
    assert sorted(expected) == [1, 3]
    assert dict(db("SELECT id, _score FROM SEARCH('{t}', 'red fox', 9, 'phrase=true')")) == expected


def test_search_finds_the_indexed_columns_of_the_version(db):
    columns = "id INT, body STRING, tags ARRAY<STRING>, meta STRUCT<note: STRING>"
    db.create([(1, "fox", [], ("",)), (2, "", ["fox"], ("",)), (3, "", [], ("fox",))], columns=columns)
    search = "SELECT id FROM SEARCH('{t}', 'fox', 9, '%s') ORDER BY id"
    db.fails(search % "", "no full-text index", "search_columns")
    assert db(search % "search_columns=META.note") == [(3,)]
    db.index(column="tags")
    version = db.dataset().version
    db.index(column="meta.note", name="j")
    assert db(search % "") == [(2,), (3,)]
    assert db(search % f"version={version}") == [(2,)]


def test_a_stored_score_gives_way_and_a_frame_sees_later_writes(db, docs):
    db(f"CREATE TABLE {{t}} AS SELECT id, body, _score FROM SEARCH('{docs.t}', 'fox', 1)")
    frame = db.frame("SELECT * FROM SEARCH('{t}', 'fox', 9, 'search_columns=body')")
    assert frame.columns == ["id", "body", "_score"]
    db("INSERT INTO {t} VALUES (-1, 'fox', 99)")
    assert [row._score < 1 for row in frame.collect()] == [True, True]


def test_no_query_finds_nothing(docs):
    for call in ["'{t}', NULL", "'{t}', 'the'", "'{t}', 'fox', 0"]:
        assert docs(f"SELECT id FROM SEARCH({call})") == []


@pytest.mark.core
@pytest.mark.parametrize("filtered", [False, True])
def test_hybrid_search_fuses_ranks(docs, filtered):
    def keep(i):
        return not filtered or i % 2 == 0

    distances = {
        i: (vector(i)[0] - 3) ** 2 + (vector(i)[1] - 2.5) ** 2 for i, _ in LIVE if vector(i) and keep(i)
    }
    near, text = sorted(distances, key=lambda i: (distances[i], i))[:40], dict(best("fox", keep)[:40])
    fused = {
        i: sum(1 / (side.index(i) + 5) for side in [near, list(text)] if i in side) for i in {*near, *text}
    }
    winners = sorted(fused, key=lambda i: (-round(fused[i], 9), i))[1:31]
    assert set(winners) & set(near) & set(text)
    options = "candidates=40, rrf_k=5, offset=1" + (", filter=id % 2 = 0" if filtered else "")
    frame = docs.frame(f"SELECT * FROM HYBRID_SEARCH('{{t}}', array(3, 2.5), 'fox', 30, '{options}')")
    appended = [(field.name, field.dataType.typeName(), field.nullable) for field in frame.schema[4:]]
    assert appended == [
        ("_distance", "float", True),
        ("_score", "float", True),
        ("_relevance_score", "float", False),
    ]
    rows = frame.collect()
    assert_ranked([(row.id, row._relevance_score) for row in rows], [(i, fused[i]) for i in winners])
    for row in rows:
        assert (row.body, row.vector) == (DOCUMENTS[row.id][1], vector(row.id))
        assert row._distance == (distances[row.id] if row.id in near else None)
        assert row._score == (close_to(text[row.id]) if row.id in text else None)


@needs_35
def test_hybrid_search_by_named_arguments_and_by_path(docs):
    positional = docs("SELECT * FROM HYBRID_SEARCH('{t}', array(3, 2.5), 'fox', 7, 'rrf_k=5')")
    named = "query => 'fox', query_vector => array(3, 2.5), num_results => 7, rrf_k => 5"
    assert len(positional) == 7
    assert docs(f"SELECT * FROM HYBRID_SEARCH(table => '{docs.path}', {named})") == positional


@pytest.mark.core
def test_all_reads_of_a_table_in_one_query_see_one_version(by_path):
    by_path.create([(1, "fox")])
    frame = by_path.frame("SELECT a.id FROM {t} a JOIN {t} b ON a._rowaddr = b._rowaddr")
    lance.write_dataset(by_path.dataset().to_table(), by_path.path, mode="append")
    assert frame.collect() == [(1,), (1,)]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("SEARCH('{t}')", "needs the argument 'query'"),
        ("SEARCH('{t}', 5)", "'query' must be a string"),
        ("SEARCH('{t}', 'fox', -1)", "'k' must be a whole number"),
        ("SEARCH('{t}', 'fox', 1, '', 2)", "Usage: SEARCH(table, query, k, options)"),
        ("SEARCH('{t}', 'fox', 1, 'ofset=1')", "did you mean 'offset'"),
        ("SEARCH('{t}', 'fox', 1, 'limit=1')", "'k' is given twice"),
        ("SEARCH('{t}', 'fox', 1, 'full_match=true')", "leave out k"),
        ("SEARCH('{t}', 'fox', 1, 'phrase=true, fuzziness=1')", "a phrase takes slop"),
        ("SEARCH('{t}', 'fox', 1, 'operator=XOR')", "SEARCH: option 'operator'"),
        ("SEARCH('{t}', 'fox', 1, 'columns=bdy')", "bdy"),
        ("SEARCH('{t}', 'fox', 1, 'search_columns=id')", "must be STRING"),
        ("SEARCH('{t}', 'fox', 1, 'filter=nothing > 1')", "nothing"),
        ("SEARCH('{t}', CAST(rand() AS STRING))", "must be constant"),
        ("SEARCH('lance.db.absent', 'fox')", "absent"),
        ("SEARCH('spark_catalog.default.x', 'fox')", "cannot be found"),
        ("SEARCH(7, 'fox')", "the name or the path of a table"),
        ("HYBRID_SEARCH('{t}', array(1, 2), 'fox', 1, 'rrf_k=0')", "above 0"),
    ],
)
def test_bad_calls_are_refused_at_once(docs, call, words):
    with pytest.raises(Exception, match=words.replace("(", r"\(").replace(")", r"\)")):
        docs.frame(f"SELECT * FROM {call}")
