"""BM25F, `k1`, `b`, synonyms and `lance_explain`, against their formulas and pylance."""

import math

import pytest
from lance.query import CombinedFieldsQuery
from support import Db, close_to, corpus

ROWS = [
    (i, body, title) for (i, body), (_, title) in zip(corpus(300, 41), corpus(340, 42)[::-1], strict=False)
]
COMBINED = """lance_multi_match('%s', 'type=combined_fields, weights="1, 3"%s', body, title)"""


@pytest.fixture(scope="module")
def table(spark):
    db = Db(spark, "lance.db.ranked")
    db.create(ROWS[:150], ROWS[150:], columns="id INT, body STRING, title STRING")
    db.index()
    db.index(column="title", name="titles")
    return db.t


@pytest.fixture
def docs(db, table):
    db.t = table
    return db


def formula(terms, weights=(1, 0), k1=1.2, b=0.75):
    """Each term is a set of words that count as one."""
    fields = [({row[0]: (row[at] or "").split() for row in ROWS}, w) for at, w in enumerate(weights, 1) if w]
    rows = max(sum(map(bool, texts.values())) for texts, _ in fields)
    lengths = {i: sum(w * len(texts[i]) for texts, w in fields) for i, *_ in ROWS}
    scores, average = {}, sum(lengths.values()) / rows
    for words in terms:
        df = max(sum(word in text for text in texts.values()) for texts, _ in fields for word in words)
        for i, length in lengths.items():
            if tf := sum(w * texts[i].count(word) for texts, w in fields for word in words):
                part = tf * (k1 + 1) / (tf + k1 * (1 - b + b * length / average))
                scores[i] = scores.get(i, 0) + part * math.log(1 + (rows - df + 0.5) / (df + 0.5))
    return scores


def test_combined_fields_score_as_in_lance_and_need_each_term_in_some_column(docs):
    found = docs.scores(COMBINED % ("fox owl", ""))
    assert found == close_to(formula([{"fox"}, {"owl"}], (1, 3)))
    query = CombinedFieldsQuery("fox owl", ["body", "title"], boosts=[1.0, 3.0])
    theirs = docs.dataset().to_table(["id", "_score"], full_text_query=query).to_pylist()
    assert found == close_to({row["id"]: row["_score"] for row in theirs})
    both = docs.ids(COMBINED % ("fox owl", ", operator=AND"))
    assert both == docs.ids("lance_match(concat_ws(' ', body, title), 'fox owl', 'operator=AND')")
    assert set(both) > set(docs.ids("lance_multi_match('fox owl', 'operator=AND', body, title)"))
    search = """SEARCH('{t}', 'fox owl', 7, 'type=combined_fields, search_columns="title^3, body"')"""
    assert [score for (score,) in docs(f"SELECT _score FROM {search}")] == sorted(found.values())[:-8:-1]


def test_k1_b_and_synonyms_need_no_new_index(docs):
    assert docs.scores("lance_match(body, 'oak fox', 'K1=0.4, b=1')") == close_to(
        formula([{"oak"}, {"fox"}], k1=0.4, b=1)
    )
    synonyms = "synonyms=“Oaks, elm; elm, yew; owl, blue jay”"
    assert docs.scores(f"lance_match(body, 'oak fox', '{synonyms}')") == close_to(
        formula([{"oak", "elm"}, {"fox"}])
    )
    for query in ["owl", "blue jay"]:
        assert docs.ids(f"lance_match(body, '{query}', '{synonyms}')") == docs.ids(
            "body RLIKE 'owl|blue jay'"
        )
    assert docs.ids(f"""lance_query(body, '"oak"', '{synonyms}')""") == docs.ids("body RLIKE 'oak'")


@pytest.mark.core
def test_the_parts_of_a_score_add_up_wherever_it_is_read(docs):
    docs("CREATE OR REPLACE TEMP VIEW texts AS SELECT id, body, title FROM {t}")
    docs("CREATE OR REPLACE TEMP VIEW asked AS VALUES ('oak elm'), ('fox') AS (text)")
    searches = f"""lance_query(body, 'oak -ash (fix~1 OR "oak elm" OR h*)^2') OR {COMBINED % ("owl", "")}"""
    for source in [
        f"{{t}} WHERE {searches}",
        f"texts WHERE {searches} ORDER BY _score DESC LIMIT 5",
        "SEARCH('{t}', 'oak fox', 5)",
        "SEARCH_JOIN('{t}', 'body', 'asked', 'text', 3)",
    ]:
        rows = docs(f"SELECT _score, lance_explain(_score) FROM {source}")
        assert len(rows) >= 5
        for score, parts in rows:
            assert sum(part.score for part in parts) == close_to(score)
            for part in (part for part in parts if part.term != "h*"):
                norm = 1.2 * (0.25 + 0.75 * part.length / part.average_length)
                assert part.idf == close_to(math.log(1 + (part.n - part.df + 0.5) / (part.df + 0.5)))
                assert part.score == close_to(part.boost * part.idf * 2.2 * part.tf / (part.tf + norm))
    i, body, _ = next(row for row in ROWS if "owl" in (row[1] or ""))
    [part] = docs.one(f"SELECT lance_explain(_score) FROM {{t}} WHERE lance_match(body, 'Owls') AND id = {i}")
    assert part[:5] == ("lance_match(body, 'Owls')", "body", "owl", body.count("owl"), len(body.split()))


def test_bad_ranking_options_are_refused(docs):
    for call, words in {
        "lance_match(body, 'x', 'b=1.5')": "from 0 to 1",
        "lance_match(body, 'x', 'synonyms=a1, b1')": "in double quotes",
        """lance_match(body, 'x', 'synonyms="tv => television"')""": "both ways",
        """lance_match(body, '', 'synonyms="it, tech"')""": "beside stop words",
        "lance_multi_match('x', 'weights=2', body, title)": "each of the 2 searched columns",
        """lance_multi_match('x', 'type=combined_fields, weights="1, 0.5"', body, title)""": "at least 1",
        "lance_multi_match('x', 'type=combined_fields', body, body)": "a column twice",
        "lance_match(body, 'x') AND size(lance_explain(_score * 2)) > 0": "_score as it is",
    }.items():
        docs.fails(f"SELECT id FROM {{t}} WHERE {call}", words)
