"""What a search means, in each state of the index."""

import lance
import pyarrow as pa
import pytest
from support import bm25, close_to, corpus


def numbered(*texts, start=1):
    return list(enumerate(texts, start))


def test_counts_see_the_search_and_deletions(db):
    db.create(numbered("red fox", "red hen", "blue jay"))
    db.index()
    assert db.ids("lance_match(body, 'red')") == [1, 2]
    assert db.ids("lance_match(body, 'red') AND id > 1") == [2]
    assert db.ids("lance_match(body, 'owl')") == []
    db("DELETE FROM {t} WHERE id = 1")
    assert db.ids("lance_match(body, 'red')") == [2]


def test_counts_read_only_what_they_need(db):
    db.create(corpus(3000, seed=1))
    db.index()
    assert db.tasks("SELECT count(*) FROM {t}") == ([(3000,)], [])
    assert "count: from the manifest" in db.plan("SELECT count(*) FROM {t}")
    count = "SELECT count(*) FROM {t} WHERE lance_match(body, '%s')"
    db(count % "oak")
    assert db.metrics(count % "elm")["bytes read"] == 0
    assert db.metrics(count % "fox hen")["bytes read"] > 0
    warm = db.metrics(count % "hen fox")
    assert (warm["bytes read"], warm["uncovered rows scanned"], warm["segments searched"]) == (0, 0, 1)
    assert warm["cache hits"] > 0
    assert warm["rows matched"] == db.one(count % "hen fox")


def test_appends_are_searched_before_and_after_a_refresh(db):
    db.create([(1, "fox")])
    db.index()
    for row in numbered("fox", "hen", "fox", start=2):
        db.append([row])
    assert db.ids("lance_match(body, 'fox')") == [1, 2, 4]
    db("ALTER TABLE {t} REFRESH INDEX i")
    assert db.ids("lance_match(body, 'fox')") == [1, 2, 4]


@pytest.mark.parametrize(("task_bytes", "tasks"), [("128m", 2), ("1", 4)])
def test_no_split_repeats_a_row(db, task_bytes, tasks):
    db.create([(1, "fox")], [(2, "fox")])
    db.index("num_segments = 1")
    db.append([(3, "fox")])
    db.append([(4, "fox")])
    db.set("spark.lancet.scan.taskBytes", task_bytes)
    db.set("spark.lancet.search.execution", "distributed")
    assert db.tasks("SELECT id FROM {t} WHERE lance_match(body, 'fox')")[1] == [tasks]
    assert db.ids("lance_match(body, 'fox')") == [1, 2, 3, 4]


def test_statistics_are_global(db):
    documents = numbered(*["oak"] * 99, "elm", *["elm"] * 99, "oak")
    db.create(documents[:100], documents[100:])
    db.index("num_segments = 2")
    db.set("spark.lancet.search.execution", "distributed")
    scores = db.scores("lance_match(body, 'oak')")
    assert len(set(scores.values())) == 1
    assert scores == close_to(bm25(documents, "oak"))


def test_scores_ignore_filters_and_coverage(db):
    documents = numbered("oak", "elm", *["oak"] * 8)
    db.create(documents[:2])
    db.index()
    db.append(documents[2:])
    expected = bm25(documents, "oak elm")
    for _ in range(2):
        assert db.scores("lance_match(body, 'oak elm') AND id <= 2") == close_to(
            {1: expected[1], 2: expected[2]}
        )
        assert db("SELECT id FROM {t} WHERE lance_match(body, 'oak elm') ORDER BY _score DESC LIMIT 1") == [
            (2,)
        ]
        db("ALTER TABLE {t} REFRESH INDEX i")


def test_top_k_is_the_head_of_the_whole_ranking(db):
    rows = [
        (5000 - i, body, title, i % 7)
        for (i, body), (_, title) in zip(corpus(5000, 2), corpus(5000, 3), strict=True)
    ]
    db.create(columns="id INT, body STRING, title STRING, day INT")
    db.append(rows, max_row_per_file=1250)
    db.index("num_segments = 4")
    db.index("num_segments = 3", column="title", name="j")
    for search in ["lance_match(body, 'oak sand')", "lance_multi_match('oak sand', body, title)"]:
        for condition in [
            search,
            f"{search} AND day = 0",
            f"{search} AND id % 7 = 0",
            f"{search} AND id < 9",
        ]:
            scores = db.scores(condition)
            ranked = sorted(scores.items(), key=lambda row: (-row[1], row[0]))
            for route, k in [("driver", 1), ("distributed", 3), ("driver", 10)]:
                db.set("spark.lancet.search.execution", route)
                assert (
                    db(f"SELECT id, _score FROM {{t}} WHERE {condition} ORDER BY _score DESC, id LIMIT {k}")
                    == ranked[:k]
                )


def test_fuzzy_words_come_from_every_row(db):
    db.create([(1, "cart")])
    db.index()
    db.append(numbered("card", "crat", "Carts", "dart", start=2))
    assert db.ids("lance_match(body, 'CART', 'fuzziness=1')") == [1, 2, 4, 5]
    assert db.ids("lance_match(body, 'cart', ' Fuzziness = 2 ')") == [1, 2, 3, 4, 5]
    assert db.ids("lance_match(body, 'cart', 'fuzziness=auto,prefix_length=1')") == [1, 2, 4]
    scores = db.scores("lance_match(body, 'cart', 'fuzziness=1')")
    assert scores[2] == close_to(scores[1] / 2)


@pytest.mark.parametrize("segments", [1, 4])
def test_a_cap_keeps_the_nearest_live_words(db, segments):
    db.create()
    db.append(
        numbered(*[f"car{n}" for n in range(9, -1, -1)], *[f"ca{n}t" for n in range(10)], "cart"),
        max_row_per_file=6,
    )
    db.index(f"num_segments = {segments}")
    db("DELETE FROM {t} WHERE body = 'ca0t'")
    capped = "lance_match(body, 'cart', 'fuzziness=1,max_expansions=5')"
    assert db.ids(capped) == [12, 13, 14, 15, 21]
    db("CACHE TABLE {t}")
    assert db.ids(capped) == [12, 13, 14, 15, 21]
    db("UNCACHE TABLE {t}")


@pytest.mark.parametrize("options", ["with_position = true", "with_position = false", "train = false"])
def test_phrases(db, options):
    db.create(numbered("cold tea", "tea cold", "cup in tea", "cup tea", "cold green sweet tea", "x y x y z"))
    db.index(options)
    db.append(numbered("cold tea now", "cup strong tea", start=7))
    assert db.ids("lance_phrase(body, 'cold tea')") == [1, 7]
    assert db.ids("lance_match_phrase(body, 'cup of tea')") == [3, 8]
    assert db.ids("lance_phrase(body, 'cold tea', 1)") == [1, 7]
    assert db.ids("lance_phrase(body, 'cold tea', 2)") == [1, 5, 7]
    assert db.ids("lance_phrase(body, 'x y x y z', 5)") == [6]


def test_nulls_and_queries_without_terms(db):
    db.create(numbered("cat", "catalog", "dog", None, ""))
    db.index()
    assert db.ids("lance_match(body, 'cat') OR id = 3") == [1, 3]
    assert db.ids("NOT lance_match(body, 'cat')") == [2, 3, 5]
    for query in ["''", "'?!'", "'the of'"]:
        assert db.ids(f"lance_match(body, {query}, 'operator=AND') OR lance_phrase(body, {query})") == []
        assert db.ids(f"NOT lance_match(body, {query})") == [1, 2, 3, 5]
    assert db.ids("lance_match(body, NULL) IS NULL") == [1, 2, 3, 4, 5]
    assert db.scores("lance_match(body, NULL) OR id = 1") == {1: 0}


def test_multi_match(db):
    rows = [
        (1, "red", "fox"),
        (2, "red fox", None),
        (3, None, None),
        (4, None, "hen"),
        (5, "fox", "fox fox red"),
    ]
    db.create(rows, columns="id INT, body STRING, title STRING")
    db.index()
    assert db.ids("lance_multi_match('red fox', 'operator=AND', body, title)") == [2, 5]
    assert db.ids("NOT lance_multi_match('fox', body, title)") == [4]
    body, title = (bm25([(row[0], row[column]) for row in rows], "red fox") for column in (1, 2))
    best = {i: 2 * max(body.get(i, 0), title.get(i, 0)) for i in (1, 2, 5)}
    assert db.scores("lance_multi_match('red fox', 'boost=2', body, title)") == close_to(best)


def test_arrays_and_nested_fields(db):
    rows = [
        (1, ["cold", None, "tea"], ("Running", 1)),
        (2, [], None),
        (3, None, (None, 2)),
        (4, ["tea"], ("run", 3)),
    ]
    db.create(rows, columns="id INT, tags ARRAY<STRING>, `my doc` STRUCT<`a.b`: STRING, n: INT>")
    for indexed in [False, True]:
        assert db.ids("lance_phrase(tags, 'cold tea')") == [1]
        assert db.ids("NOT lance_match(tags, 'cold')") == [2, 4]
        assert db.ids("lance_match(`MY DOC`.`a.b`, 'run')") == ([4] if indexed else [1, 4])
        assert db.ids("lance_match('`my doc`.`a.b`', 'run') IS NULL") == [2, 3]
        assert ("index: none" not in db.plan("SELECT id FROM {t} WHERE lance_match(tags, 'x')")) == indexed
        db.index("with_position = true", column="tags")
        db.index("stem = false", column="`my doc`.`A.B`", name="j")
    assert db("SELECT lance_phrase(array('cold', NULL, 'tea'), 'cold tea')") == [(True,)]


@pytest.mark.parametrize("stable", [True, False])
@pytest.mark.parametrize("rewrite", ["update", "in place"])
def test_old_postings_never_return(by_path, stable, rewrite):
    db = by_path
    db.create(
        numbered("old pear", "old pear", "old pear"),
        [(4, "plum")],
        properties=f"TBLPROPERTIES (enable_stable_row_ids = '{stable}')",
    )
    db.index("num_segments = 1")
    if rewrite == "update":
        db.dataset().update({"body": "'new pear'"}, "id = 1")
    else:
        db(
            "CREATE OR REPLACE TEMP VIEW v AS SELECT _rowaddr, _fragid, 'new pear' AS body "
            "FROM {t} WHERE id = 1"
        )
        db("ALTER TABLE {t} UPDATE COLUMNS body FROM v")
    db("DELETE FROM {t} WHERE id = 2")
    live = [(1, "new pear"), (3, "old pear"), (4, "plum")]
    for step in ["SELECT 1", "ALTER TABLE {t} REFRESH INDEX i", "OPTIMIZE {t}"]:
        db(step)
        assert [db.ids(f"lance_match(body, '{word}')") for word in ["old", "new", "pear"]] == [
            [3],
            [1],
            [1, 3],
        ]
        assert db.scores("lance_match(body, 'old pear')") == close_to(bm25(live, "old pear"))
        assert db.dataset().to_table(["id"], full_text_query="old")["id"].to_pylist() == [3]


@pytest.mark.parametrize("stable", [True, False])
def test_states_that_pylance_leaves(by_path, stable):
    db, live = by_path, dict(corpus(200, seed=6))

    def table(ids):
        return pa.table(
            {"id": list(ids), "body": pa.array([live[i] for i in ids], pa.string()), "n": list(ids)}
        )

    def check():
        assert db.scores("lance_match(body, 'fox oak')") == close_to(bm25(live.items(), "fox oak"))
        assert db.ids("lance_match(body, 'fox')") == sorted(bm25(live.items(), "fox"))

    lance.write_dataset(table(live), db.path, max_rows_per_file=50, enable_stable_row_ids=stable)
    db.dataset().create_scalar_index("id", "BTREE")
    db.dataset().create_scalar_index("body", "INVERTED")
    live |= dict.fromkeys(range(10), "hen")
    db.dataset().merge_insert("id").when_matched_update_all().execute(table(range(10)).drop_columns("n"))
    check()
    db.dataset().optimize.optimize_indices()
    check()
    db.dataset().update({"n": "-1"}, "id >= 190")
    db.dataset().delete("id % 3 = 0")
    live = {i: text for i, text in live.items() if i % 3}
    check()
    db.dataset().optimize.compact_files(defer_index_remap=not stable)
    check()
    db.dataset().optimize.optimize_indices()
    check()


@pytest.mark.parametrize(
    ("options", "texts", "query"),
    [
        ("base_tokenizer = 'icu'", ["我们喜欢北京的烤鸭", "上海很大"], "北京"),
        ("base_tokenizer = 'ICU'", ["東京タワーに行きました", "大阪の城"], "東京"),
        (
            "base_tokenizer = 'ngram', min_ngram_length = 2, max_ngram_length = 2",
            ["我们喜欢北京的烤鸭", "上海很大"],
            "北京",
        ),
        ("language = 'german'", ["Die alten Häuser", "Der Garten"], "Haus"),
        ("custom_stop_words = array('fox'), block_size = 256", ["the hen", "fox"], "the fox"),
    ],
)
def test_languages(db, options, texts, query):
    db.create(numbered(*texts))
    db.index(options)
    db.append(numbered(*texts, start=3))
    scores = db.scores(f"lance_match(body, '{query}')")
    assert scores == {1: scores[1], 3: scores[1]}


def test_explain_searches_nothing_and_a_rare_word_is_broadcast(db):
    db(
        "CREATE TABLE {t} AS SELECT id, concat(if(id = 7, 'rare ', 'common '), "
        "sha2(string(id), 512)) AS body "
        "FROM range(5000)"
    )
    db.index()
    db.set("spark.sql.autoBroadcastJoinThreshold", "20k")
    join = "SELECT * FROM {t} a JOIN range(1000000) b USING (id) WHERE lance_match(body, '%s')"
    assert "BroadcastHashJoin" in db.plan(join % "rare")
    assert "BroadcastHashJoin" not in db.plan(join % "common")
    db.set("spark.lancet.search.execution", "distributed")
    for limit in ["", "LIMIT 5"]:
        assert (
            db.tasks(
                f"EXPLAIN SELECT id FROM {{t}} WHERE lance_match(body, 'rare') ORDER BY _score DESC {limit}"
            )[1]
            == []
        )


def test_the_read_option_chooses_the_route(db):
    db.create([(1, "fox")])
    frame = db.spark.read.option("fts.distributed_topn", "true").table(db.t).where("lance_match(body, 'fox')")
    assert (
        "route: distributed"
        in frame.orderBy(frame["_score"].desc()).limit(1)._jdf.queryExecution().toString()
    )


def test_uncovered_text_is_tokenised_once(db):
    db.create(corpus(100, seed=7))
    db.index()
    db.append(corpus(50, seed=8))
    query = "SELECT id FROM {t} WHERE lance_match(body, 'fox') ORDER BY _score DESC"
    assert "covered: 66.66%" in db.plan(query)
    assert db.metrics(f"{query} LIMIT 3")["uncovered rows scanned"] == 50


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("lance_match(body, 'x', 'fuzzyness=1')", ["lance_match", "'fuzzyness'", "did you mean 'fuzziness'"]),
        ("lance_match(body, 'x', 'boost=1,BOOST=2')", ["'boost' is given twice"]),
        ("lance_match(body, 'x', 'fuzziness=3')", ["'fuzziness' must be 0, 1, 2 or auto"]),
        ("lance_match(body, 'x', 'boost=-1')", ["'boost' must be a number from 0"]),
        ("lance_match(body, 'x', 'AND')", ["name=value"]),
        ("lance_match(body, 'x', body)", ["constant string"]),
        ("lance_multi_match('x', 'fuzziness=1', body)", ["lance_multi_match", "operator, boost"]),
        ("lance_phrase(body, 'x', -1)", ["lance_phrase", "slop must be from 0"]),
        ("lance_match(id, 'x')", ["STRING or ARRAY<STRING>", "INT"]),
        ("lance_match(picture, 'x')", ["STRING or ARRAY<STRING>", "BINARY"]),
        ("lance_match(body, 1)", ["query must be STRING"]),
        ("lance_match(body)", ["Usage: lance_match(column, query[, options])"]),
        ("lance_match(body, CAST(X'61FF62' AS STRING))", ["not valid UTF-8"]),
        ("lance_match(body, repeat('x ', 600000))", ["the limit is 1048576"]),
        ("lance_match(body, repeat('x ', 70000))", ["the limit is 65536"]),
        (
            "lance_match(lower(body), 'x', 'fuzziness=1,max_expansions=2')",
            ["needs a column of a Lance table"],
        ),
        ("_score > 0", ["_score", "needs a search"]),
        ("NOT lance_match(body, 'x') ORDER BY _score", ["needs a search"]),
    ],
)
def test_bad_input_fails_at_analysis(db, condition, words):
    db.create(
        columns="id INT, body STRING, picture BINARY",
        properties="TBLPROPERTIES ('picture.lance.encoding' = 'blob')",
    )
    with pytest.raises(Exception) as caught:
        db.frame(f"SELECT id FROM {{t}} WHERE {condition}")
    assert type(caught.value).__name__ == "AnalysisException"
    assert all(word in str(caught.value) for word in words), str(caught.value)


def test_indexes_that_cannot_serve_say_why(by_path):
    db = by_path
    db.create([(1, "hello", ["a"])], columns="id INT, body STRING, tags ARRAY<STRING>")
    db.fails(
        "ALTER TABLE {t} CREATE INDEX i USING fts (body) WITH (base_tokenizer = 'jieba/default')",
        "model files",
        "icu",
    )
    db.index("base_tokenizer = 'ngram'")
    db.fails("SELECT id FROM {t} WHERE lance_phrase(body, 'hello', 1)", "ngram")
    db.dataset().create_scalar_index(
        "tags", "INVERTED", document_granularity=lance.query.DocumentGranularity.LIST_ELEMENT
    )
    db.fails("SELECT id FROM {t} WHERE lance_match(tags, 'a')", "each element")
    db.fails("SELECT id FROM SEARCH('{t}', 'a')", "each element", "without 'tags'")
