"""`lance_query`, against the SQL made of its leaves."""

import random
import re

import pytest
from support import WORDS, close_to, corpus

ROWS = [
    (i, body, title) for (i, body), (_, title) in zip(corpus(240, 31), corpus(300, 32)[::-1], strict=False)
]
COLUMNS = "id INT, body STRING, title STRING"


def create(db):
    db.create(ROWS[:100], ROWS[100:200], columns=COLUMNS)
    db.index("num_segments = 2, with_position = true")
    db.append(ROWS[200:])
    db("DELETE FROM {t} WHERE id % 13 = 0")


def tree(rng, depth):
    """A query string, and the same as SQL."""
    kind = rng.randrange(6) if depth else 5
    if kind < 3:
        (one, one_sql), (other, other_sql) = tree(rng, depth - 1), tree(rng, depth - 1)
        word = ["AND", "OR", "NOT"][kind]
        return f"({one} {word} {other})", f"({one_sql} {word.replace('NOT', 'AND NOT')} {other_sql})"
    if kind == 3:
        text, sql = tree(rng, depth - 1)
        return f"(NOT {text})", f"(NOT {sql})"
    column, (one, other) = rng.choice(["body", "title"]), rng.choices(WORDS[:8], k=2)
    text, sql = rng.choice(
        [
            (one, f"lance_match({column}, '{one}')"),
            (f"{one}~1", f"lance_match({column}, '{one}', 'fuzziness=1')"),
            (f'"{one} {other}"', f"lance_phrase({column}, '{one} {other}')"),
            (f"{one}-{other}", f"lance_phrase({column}, '{one} {other}')"),
            (f"{one[:1]}*", rf"{column} RLIKE '\\b{one[:1]}'"),
            (f"?{one[1:]}", rf"{column} RLIKE '\\b\\w{one[1:]}\\b'"),
        ]
    )
    return text if column == "body" else f"title:{text}", sql


def test_a_query_is_true_false_and_null_where_its_sql_is(db):
    create(db)
    rng = random.Random(3)
    cases = [tree(rng, 3) for _ in range(20)]
    cases += [("oak elm AND fox OR ash", "body RLIKE 'oak|ash' OR body RLIKE 'elm' AND body RLIKE 'fox'")]
    ours = ", ".join(f"lance_query(body, '{text}')" for text, _ in cases)
    expected = sorted(db(f"SELECT id, {', '.join(sql for _, sql in cases)} FROM {{t}}"))
    assert {value for row in expected for value in row[1:]} == {True, False, None}
    assert "searches: [lance_query" in db.plan(f"SELECT {ours} FROM {{t}}")
    assert sorted(db(f"SELECT id, {ours} FROM {{t}}")) == expected
    computed = "(SELECT id, trim(body) body, trim(title) title FROM {t})"
    assert sorted(db(f"SELECT id, {ours} FROM {computed}")) == expected


@pytest.mark.core
def test_a_query_scores_and_reaches_its_own_tables_columns(db):
    create(db)
    query = "lance_query(body, '“oak elm”\u3000OR TITLE:fox^2')"
    expected = db.scores("lance_phrase(body, 'oak elm') OR lance_match(title, 'fox', 'boost=2')")
    assert db.scores(query) == close_to(expected)
    assert 'read as ("oak elm" OR TITLE:fox^2)' in db.plan(f"SELECT id FROM {{t}} WHERE {query}")
    joined = (
        "SELECT a.id FROM {t} a JOIN {t} b ON a.id = b.id + 1 WHERE lance.lance_query(b.body, 'title:fox')"
    )
    assert sorted(db(joined)) == sorted(db(joined.split("lance.lance_query")[0] + "b.title RLIKE 'fox'"))
    db(f"DELETE FROM {{t}} WHERE {query}")
    assert db.ids(query) == [] and len(db.ids("true")) == len([i for i, *_ in ROWS if i % 13]) - len(expected)


def test_lists_options_and_the_table_functions(db):
    create(db)
    texts = {i: (body or "").split() for i, body, _ in ROWS if i % 13}

    def having(test):
        return sorted(i for i, words in texts.items() if test(words))

    oak, both = db.scores("lance_match(body, 'oak')"), db.scores("lance_match(body, 'oak elm')")
    kept = having(lambda words: "oak" in words and "fox" not in words)
    assert db.scores("lance_query(body, '+oak elm -fox')") == close_to({i: both[i] for i in kept})
    assert db.scores("lance_query(body, 'the AND oak NOT the')") == close_to(oak)
    assert db.scores("lance_query(body, 'oa*^3')") == dict.fromkeys(oak, 3.0)
    first = "SELECT id FROM SEARCH('{t}', 'sa*', %d, 'syntax=query')"
    assert db(first % 999)[:12] == db(first % 12) == [(i,) for i in db.ids("body RLIKE 'sa'")[:12]]
    assert db.metrics(first % 1)["rows matched"] <= 3
    assert db.ids("lance_query(body, '*')") == having(bool)
    two = having(lambda words: len({"oak", "elm", "ash"} & set(words)) > 1)
    assert db.ids("lance_query(body, 'oak elm ash', 'minimum_should_match=2')") == two
    assert db.ids("lance_query(body, 'oak elm', 'operator=and')") == having(
        lambda w: {"oak", "elm"} <= set(w)
    )
    near = having(lambda words: re.search(r"fir( \w+){0,2} ash|ash fir", " ".join(words)))
    assert db.ids("""lance_query(body, '"fir ash"~2')""") == near
    wide = db.scores("""lance_multi_match('fox', 'weights="2, 1"', title, body)""")
    assert db.scores("""lance_query(body, 'fox', 'search_columns="title^2, body"')""") == close_to(wide)

    text = "oak AND title:(elm OR f*)"
    best = db(
        f"SELECT id, _score FROM {{t}} WHERE lance_query(body, '{text}') ORDER BY 2 DESC, _rowaddr LIMIT 5"
    )
    assert db(f"SELECT id, _score FROM SEARCH('{{t}}', '{text}', 5, 'syntax=query')") == best
    db("CREATE OR REPLACE TEMP VIEW rules AS SELECT 'body:oak AND title:(elm OR f*)' text")
    join = (
        "SELECT id, _score FROM SEARCH_JOIN('{t}', '%s', 'rules', 'text', 5, 'syntax=query') ORDER BY _rank"
    )
    assert db(join % "body, title") == best
    db.fails(join % "body", "for 'body:oak AND", "at character 14", "only the searched columns")
    marked = (
        "lance_highlight('a ' || 'oak, an elm and a fox', 'o* \"elm and a fox\" -fox -oak', 'syntax=query')"
    )
    assert db.one(f"SELECT {marked}") == "a <b>oak</b>, an <b>elm</b> and a <b>fox</b>"


def test_wildcards_meet_stems_in_every_kind_of_index(db):
    rare = [(i, f"libra{i} x{i}z") for i in range(10, 3000)]
    db.create([(1, "Libraries"), (2, "the library"), (3, "Élan lib"), (4, "colour color")], rare)
    cases = {
        "library*": [1, 2],
        "ELA*": [3],
        "éla*": [3],
        "colo?r": [4],
        "libra?": [],
        "*999z": [999, 1999, 2999],
    }
    cases |= {"lib*": [1, 2, 3, *range(10, 3000)], "libra29*": [29, *range(290, 300), *range(2900, 3000)]}
    for build in [lambda: None, db.index, lambda: db.dataset().optimize.compact_files()]:
        build()
        found = db(f"SELECT id, {', '.join(f'lance_query(body, {text!r})' for text in cases)} FROM {{t}}")
        assert {text: sorted(row[0] for row in found if row[at]) for at, text in enumerate(cases, 1)} == cases


def test_a_bad_query_is_refused_with_its_place(db):
    db.create([(1, "oak", "elm")], columns=COLUMNS)
    for arguments, words in {
        "'oak AND (elm'": ["at character 9", "add )"],
        "'oak titel:elm'": ["at character 5", "'titel' is no column"],
        "'id:5'": ["must be STRING"],
        "'e-mai*'": ["at character 1", "within one word"],
        "repeat('(', 65)": ["deeper than 64"],
        "'oak', 'search_columns=titel'": ["search_columns names 'titel'"],
        "'oak', 'fuzziness=1'": ["unknown option"],
        "title || ':x'": ["'elm' is no column"],
    }.items():
        db.fails(f"SELECT id FROM {{t}} WHERE lance_query(body, {arguments})", *words)
    assert db.ids("lance_query(body, 'title:' || title, 'search_columns=title')") == [1]
