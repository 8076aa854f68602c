"""TERMS, against Python's counts, in each state of the index."""

from collections import Counter
from pathlib import Path

import pytest
from support import corpus

# Common words, and one of each row's own.
DOCUMENTS = [(i, text and f"{text} u{i // 2}") for i, text in corpus(500, seed=41)]


def expected(documents, passes=lambda i, words: True, least=1):
    table = [(i, text.split()) for i, text in documents if text]
    chosen = [words for i, words in table if passes(i, words)]
    tokens, rows = (
        Counter(w for words in chosen for w in words),
        Counter(w for words in chosen for w in set(words)),
    )
    everywhere = Counter(word for _, words in table for word in set(words))

    def row(term):
        p, q = rows[term] / len(chosen), everywhere[term] / len(table)
        return term, rows[term], tokens[term], everywhere[term], pytest.approx(max(p - q, 0) * p / q)

    return [row(term) for term in sorted(rows) if rows[term] >= least]


def terms(db, columns="*", arguments="", where="true"):
    return sorted(db(f"SELECT {columns} FROM TERMS('{{t}}', 'body'{arguments}) WHERE {where}"))


def check(db, documents):
    everything = expected(documents)
    assert terms(db) == everything
    assert terms(db, "term, doc_freq") == [row[:2] for row in everything]
    filtered = expected(documents, lambda i, words: "fox" in words and i > 9, least=2)
    assert terms(db, "*", """, 'min_doc_freq=2', "lance_match(body, 'fox') AND id > 9\"""") == filtered


@pytest.mark.core
def test_counts_are_of_the_live_rows_in_every_state(db):
    db.create(DOCUMENTS[:201], DOCUMENTS[201:401])
    db.index("num_segments = 2")
    check(db, DOCUMENTS[:401])
    db.append(DOCUMENTS[401:])
    db("DELETE FROM {t} WHERE id < 40")
    check(db, DOCUMENTS[40:])


def test_a_clean_index_answers_without_the_text_and_a_damaged_guide_does_not(by_path):
    db = by_path
    db.create(DOCUMENTS)
    db.index()
    query = "SELECT term, doc_freq FROM TERMS('{t}', 'body') WHERE term LIKE 'u1%'"
    rows = [row[:2] for row in expected(DOCUMENTS) if row[0].startswith("u1")]
    assert "prefix: u1" in db.plan(query)
    assert sorted(db(query)) == rows
    metrics = db.metrics(query)
    assert (metrics["uncovered rows scanned"], metrics["rows matched"]) == (0, len(rows))
    [shelves] = Path(db.path).glob("_indices/*/lancet_shelves_v1.bin")
    shelves.write_bytes(shelves.read_bytes()[:-1] + b"?")
    assert terms(db, "term, doc_freq") == [row[:2] for row in expected(DOCUMENTS)]


def test_terms_are_as_the_column_is_analysed(db):
    db.create([(1, ["The Owls", None, "owl"]), (2, None), (3, ["the"])], columns="id INT, body ARRAY<STRING>")
    assert terms(db) == [("owl", 1, 2, 1, 0.0)]
    assert terms(db, "doc_freq", ", '', 'id > 1'") == []
    db.index("stem = false, remove_stop_words = false")
    assert terms(db, "term, doc_freq", where="term = 'owl' OR doc_freq = 2") == [("owl", 1), ("the", 2)]
    assert terms(db, "term", where="term = 'owl'") == [("owl",)]
    db.fails("SELECT * FROM TERMS('{t}', 'id')", "must be STRING or ARRAY<STRING>")
    db.fails("SELECT * FROM TERMS('{t}', 'body', 'columns=id')", "unknown option")
