"""NEAR_DUPLICATES, against all pairs by brute force."""

import itertools
import random
from fractions import Fraction

import pytest
from support import Db


def make():
    """Families of edited texts, with copies, short texts and a shared notice."""
    rng = random.Random(11)

    def word():
        return f"w{rng.randrange(3000)}"

    notice, texts = [word() for _ in range(30)], [None, "", "?!", "one two", "One, two!", "one two three"]
    for family in range(90):
        base = [word() for _ in range(rng.choice([6, 9, 14, 24, 60]))] + (notice if family % 3 == 0 else [])
        for _ in range(rng.randrange(1, 8)):
            edited = base[rng.choice([0, 0, 1, 2]) :] + [word() for _ in range(rng.choice([0, 0, 1, 3]))]
            if rng.random() < 0.2:
                edited[rng.randrange(len(edited))] = word()
            texts.append(" ".join(edited))
    rng.shuffle(texts)
    return list(enumerate(texts))


DOCUMENTS = make()
LIVE = [(i, text) for i, text in DOCUMENTS if i % 10 != 5]
PAIRS = "SELECT _left.id, _right.id, _similarity FROM NEAR_DUPLICATES('{t}', 'body'%s)"


def runs(text, size):
    words = "".join(c if c.isalnum() else " " for c in (text or "").lower()).split()
    size = min(size, len(words))
    return frozenset(tuple(words[at : at + size]) for at in range(len(words) - size + 1) if words)


def expected(documents, threshold="0.8", size=5, all_pairs=False):
    """`documents` come least first."""
    pairs, leaders, rows = [], {}, []
    for i, own in ((i, runs(text, size)) for i, text in documents):
        if own and not all_pairs and own in leaders:
            pairs.append((leaders[own], i, 1.0))
        elif own:
            leaders[own] = i
            rows.append((i, own))
    least = Fraction(threshold)
    for (i, one), (j, other) in itertools.combinations(rows, 2):
        if (both := len(one & other)) and Fraction(both, len(one | other)) >= least:
            pairs.append((i, j, both / len(one | other)))
    return sorted(pairs)


@pytest.fixture(scope="module")
def table(spark):
    db = Db(spark, "lance.db.copied")
    rows = [(i, text, (f"k{1000 - i:04}",)) for i, text in DOCUMENTS]
    db.create(rows[:150], rows[150:], columns="id INT, body STRING, meta STRUCT<name: STRING>")
    db("DELETE FROM {t} WHERE id % 10 = 5")
    return db.t


@pytest.fixture
def docs(db, table):
    db.t = table
    return db


@pytest.mark.core
def test_no_pair_is_missed_and_none_is_false(docs):
    pairs = expected(LIVE)
    assert {0.8, 1.0} < {similarity for _, _, similarity in pairs}
    assert sorted(docs(PAIRS % "")) == pairs
    assert sorted(docs(PAIRS % ", 0.8F")) == pairs


@pytest.mark.parametrize(
    ("arguments", "order", "rule"),
    [
        (", 0.5, 'key=META.name'", -1, {"threshold": "0.5"}),
        (", '0.7', 'all_pairs=true, shingle_size=2'", 1, {"threshold": "0.7", "size": 2, "all_pairs": True}),
        (", 1", 1, {"threshold": "1"}),
    ],
)
def test_options_in_many_tasks(docs, arguments, order, rule):
    docs.set("spark.lancet.scan.taskBytes", "4k")
    rows, tasks = docs.tasks(PAIRS % arguments)
    assert sorted(rows) == expected(LIVE[::order], **rule)
    assert tasks[0] >= 7 * 3


def test_both_rows_come_whole_or_as_far_as_they_are_read(docs):
    docs("CREATE OR REPLACE TEMP VIEW some AS SELECT -id AS minus, body AS text FROM {t} WHERE id > 20")
    frame = docs.frame("SELECT * FROM NEAR_DUPLICATES('some', 'text', 0.8, '', 'minus > -300')")
    assert frame.columns == ["_left", "_right", "_similarity"]
    texts, pairs = dict(LIVE), expected([row for row in LIVE if 20 < row[0] < 300])
    assert sorted(frame.collect()) == sorted(((-i, texts[i]), (-j, texts[j]), own) for i, j, own in pairs)
    plan = docs.plan("SELECT _right.id FROM NEAR_DUPLICATES('{t}', 'body')")
    assert "id#" in plan and "body#" not in plan and "_similarity" not in plan
    assert docs(PAIRS % ", 0.8, '', 'id < 0'") == []


def test_minhash_gives_most_of_the_pairs_and_no_others(docs):
    exact = set(expected(LIVE))
    near = {pair for pair in exact if pair[2] < 1}
    usual, poor = (docs(PAIRS % f", 0.8, 'method=minhash{more}'") for more in ["", ", num_bands=4"])
    assert len(set(usual)) == len(usual) and exact - near <= set(poor) < set(usual) <= exact
    assert len(near & set(usual)) >= 0.9 * len(near)


def shuffled(db):
    """The bytes that Spark has written for shuffles so far."""
    context = db.spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return context.statusStore().executorList(True).head().totalShuffleWrite()


@pytest.mark.parametrize("method", ["exact", "minhash"])
def test_copies_and_boilerplate_cost_what_their_rows_do(db, method):
    """All pairs of either kind would be millions."""
    notice = " ".join(f"n{number}" for number in range(50))
    own = "concat_ws(' ', transform(sequence(1, 7), nth -> concat('w', id % 1999, 'x', nth)))"
    body = f"IF(id < 2000, concat('{notice} ', {own}, IF(id = 1999, ' more', '')), 'the same text')"
    db(f"CREATE TABLE {{t}} USING lance AS SELECT id, {body} AS body FROM range(0, 4000, 1, 1)")
    before, rows = shuffled(db), db(PAIRS % f", 0.8, 'method={method}'")
    assert sorted(rows) == [(0, 1999, 53 / 54), *((2000, i, 1.0) for i in range(2001, 4000))]
    assert 0 < shuffled(db) - before < 4000 * 2000


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (", 0", "above 0, up to 1"),
        (", 80", "above 0, up to 1"),
        (", 0.8, 'num_bands=4'", "need method=minhash"),
        (", 0.8, 'key=nope'", "NEAR_DUPLICATES: "),
    ],
)
def test_bad_arguments_are_refused(docs, arguments, problem):
    docs.fails(PAIRS % arguments, problem)
