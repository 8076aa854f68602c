"""OVERLAP_JOIN, against Python's sets of words."""

import random
import re
import unicodedata
from collections import Counter

import pytest
from support import WORDS, Db

COLUMNS = "id, _query.n, _overlap, _coverage, _spans"


def plain(word):
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word.lower()))


def words(text):
    """Each folded, with its start and end."""
    return [(plain(found[0]), *found.span()) for found in re.finditer(r"[^\W_]+", text or "")]


def runs(text, n):
    own = [word for word, _, _ in words(text)]
    return [tuple(own[start : start + n]) for start in range(len(own) - n + 1)]


def covered(all_runs, shared, n):
    return {start + nth for start, run in enumerate(all_runs) if run in shared for nth in range(n)}


def expected(documents, items, n=13, min_length=8, max_frequency=None):
    pairs = []
    for number, item in enumerate(items):
        if (size := len(words(item))) < min(n, min_length):
            continue
        length = min(n, size)
        sought = runs(item, length)
        texts = {i: runs(text, length) for i, text in documents}
        rows = Counter(run for own in texts.values() for run in set(own))
        for i, text in documents:
            if shared := {run for run in set(sought) & set(texts[i]) if rows[run] <= (max_frequency or 1e9)}:
                inside, places = covered(texts[i], shared, length), words(text)
                starts = [places[at][1] for at in sorted(inside) if at - 1 not in inside]
                ends = [places[at][2] for at in sorted(inside) if at + 1 not in inside]
                spans = [(start + 1, end - start) for start, end in zip(starts, ends, strict=True)]
                pairs.append((i, number, len(shared), len(covered(sought, shared, length)) / size, spans))
    return sorted(pairs)


def make():
    rng = random.Random(7)

    def text(count):
        return rng.choices([*WORDS, "the", "Café", "42", "running"], k=count)

    items = [text(size) for size in [30, 30, 13, 12, 9, 8, 7, 40]]
    documents = [None, "", "😀 — é"]
    for number in range(120):
        item = items[number % len(items)]
        size = min(len(item), [12, 13, 20, 40][number // len(items) % 4])
        start = rng.randrange(len(item) - size + 1)
        planted = [word.upper() if number % 2 else word for word in item[start : start + size]]
        before, after = (text(rng.choice([0, 5])) for _ in range(2))
        again = ["😀", "ünï", *planted] if number % 5 == 0 else []
        documents.append(rng.choice([" ", ",\n ", " — "]).join(before + planted + after + again))
    items = [" ".join(item) for item in items]
    return list(enumerate(documents)), [*items, items[0], None, ""]


DOCUMENTS, ITEMS = make()
LIVE = [(i, text) for i, text in DOCUMENTS if i % 10 != 5]


@pytest.fixture(scope="module")
def table(spark):
    db = Db(spark, "lance.db.leaky")
    db.create(DOCUMENTS[:60], DOCUMENTS[60:])
    db.index()
    db("DELETE FROM {t} WHERE id % 10 = 5")
    return db.t


def ask(db, items):
    db.spark.createDataFrame(list(enumerate(items)), "n INT, text STRING").createOrReplaceTempView("items")


@pytest.fixture
def docs(db, table):
    db.t = table
    ask(db, ITEMS)
    return db


def found(db, arguments="", columns=COLUMNS):
    return sorted(db(f"SELECT {columns} FROM OVERLAP_JOIN('{{t}}', 'body', 'items', 'text'{arguments})"))


@pytest.mark.core
def test_runs_of_thirteen_and_whole_short_items_are_found_with_their_spans(docs):
    pairs = expected(LIVE, ITEMS)
    assert {n for _, n, *_ in pairs} == {0, 1, 2, 3, 4, 5, 7, 8}
    assert found(docs) == pairs


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        (", 3, 'max_frequency=4'", {"n": 3, "max_frequency": 4}),
        (", NULL, 'N=20, Min_Length=7'", {"n": 20, "min_length": 7}),
    ],
)
def test_options_in_many_tasks(docs, arguments, rule):
    docs.set("spark.lancet.scan.taskBytes", "1k")
    assert found(docs, arguments) == expected(LIVE, ITEMS, **rule)


def test_frequencies_count_before_the_filter(docs):
    pairs = [pair for pair in expected(LIVE, ITEMS, n=3, max_frequency=4) if pair[0] < 30]
    assert found(docs, ", 3, 'max_frequency=4', 'id < 30'") == pairs


def test_spans_are_ready_for_substring_in_any_script(db):
    run = "机器学习模型需要大量的训练数据才能达到很好的效果和性能表现"
    rows = [
        (1, ["😀 前言。", None, run + "。结束"]),
        (2, ["Un cafe\u0301 noir", "au CAFE\u0301!"]),
        (3, None),
    ]
    db.create(rows, columns="id INT, body ARRAY<STRING>")
    ask(db, [run, "noir au café"])
    cut = "id, transform(_spans, s -> substring(concat_ws(' ', body), s.start, s.length))"
    assert found(db, ", 8, 'min_length=3'", cut) == [(1, [run]), (2, ["noir au CAFE\u0301"])]


def test_only_options_stem_words_or_drop_them(db):
    db.create([(1, "the owls hunted")])
    db.index()
    ask(db, ["a owl hunting"])
    assert found(db, ", 2", "id") == []
    assert found(db, ", 2, 'stem=true'", "id, _spans") == [(1, [(5, 11)])]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [(", 65", "from 1 to 64"), (", 5, 'min_length=6'", "from 1 to 5"), (", 5, 'k=3'", "unknown option")],
)
def test_bad_arguments_are_refused(docs, arguments, problem):
    docs.fails(f"SELECT * FROM OVERLAP_JOIN('{{t}}', 'body', 'items', 'text'{arguments})", problem)
