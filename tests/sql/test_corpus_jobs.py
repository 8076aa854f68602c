"""What the corpus jobs share: no state of the table and no budget changes their rows."""

import random
from collections import Counter

import pytest
from submit import submit
from support import WORDS, bm25, close_to, corpus


def test_the_jobs_that_use_the_index_follow_the_rows_through_its_states(by_path):
    db, texts = by_path, dict(corpus(120, seed=51))
    db.create(*(list(texts.items())[start : start + 40] for start in (0, 40, 80)))
    db("CREATE OR REPLACE TEMP VIEW rules AS VALUES ('fox owl'), ('salt') AS (query)")

    def check():
        rows = db("SELECT _query.query, id, _score FROM MATCH_JOIN('{t}', 'body', 'rules', 'query')")
        pairs = [(rule, bm25(texts.items(), rule)) for rule in ["fox owl", "salt"]]
        assert len(rows) == sum(len(scores) for _, scores in pairs)
        assert all(
            {i: own for query, i, own in rows if query == rule} == close_to(scores) for rule, scores in pairs
        )
        counts = Counter(word for text in texts.values() for word in set((text or "").split()))
        assert dict(db("SELECT term, doc_freq FROM TERMS('{t}', 'body')")) == counts

    db.index("num_segments = 3")
    db("ALTER TABLE {t} UPDATE COLUMNS body FROM (SELECT id, 'salt' AS body FROM {t} WHERE id < 9) ON id")
    texts |= dict.fromkeys(range(9), "salt")
    check()
    db.dataset().delete("id > 110")
    texts = {i: text for i, text in texts.items() if i <= 110}
    db.dataset().optimize.compact_files(defer_index_remap=True)
    check()
    db.dataset().create_scalar_index("body", "INVERTED", name="i", replace=True)
    check()


def outgrow_every_buffer(db):
    """Each job has a few MiB here, and more than that of records, terms, queries or pairs."""
    # More rows have one run than a task holds of it.
    rows = 70_000
    body = "concat('a b c d e u', IF(id = 7, 8, id), ' v', IF(id = 7, 8, id), IF(id = 7, ' more', ''))"
    db(f"CREATE TABLE {{t}} USING lance AS SELECT id, {body} AS body FROM range(0, {rows}, 1, 2)")
    assert db("SELECT _left.id, _right.id, _similarity FROM NEAR_DUPLICATES('{t}', 'body', 0.7)") == [
        (7, 8, 0.75)
    ]
    terms = "SELECT count(*), count(DISTINCT term), sum(doc_freq) FROM TERMS('{t}', 'body') WHERE term > 'u'"
    assert db(terms) == [(2 * rows - 2, 2 * rows - 2, 2 * rows)]
    db("CREATE TEMP VIEW rules AS VALUES (1, 'b'), (2, 'c AND NOT u5') AS (n, query)")
    pairs = "SELECT _query.n, count(*), sum(id) FROM MATCH_JOIN('{t}', 'body', 'rules', 'query') GROUP BY 1"
    assert sorted(db(pairs)) == [(1, rows, sum(range(rows))), (2, rows - 1, sum(range(rows)) - 5)]
    padding = " ".join(random.Random(1).choices(WORDS, k=20)) + "." * 500
    item = f"IF(id < 3, 'too short', concat('e u', id * 10, ' v', id * 10, ' {padding}'))"
    db(f"CREATE TEMP VIEW items AS SELECT id AS n, {item} AS text FROM range(0, 3000, 1, 4)")
    leaks = "SELECT _query.n, id FROM OVERLAP_JOIN('{t}', 'body', 'items', 'text', 3)"
    assert sorted(db(leaks)) == [(n, 10 * n) for n in range(3, 3000)]


@pytest.mark.parametrize(
    "master", ["local[2]", pytest.param("local-cluster[2,1,1024]", marks=pytest.mark.slow)]
)
def test_a_small_budget_changes_no_result(tmp_path, master):
    log = submit(outgrow_every_buffer, tmp_path, {"spark.lancet.memory": "64m", "spark.master": master})
    assert "OVERLAP_JOIN does not look for 3 of the queries, which have fewer than 3 words" in log
