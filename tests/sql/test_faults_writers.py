"""Four writers, a refresher, a compactor and two readers share a table."""

import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest
from support import SPARK, WORDS, bm25, close_to

WRITERS = 4
QUERY = "oak fox"
SEARCH = f"FROM {{t}} WHERE lance_match(body, '{QUERY}')"
READS = {
    "scan": "SELECT id, body FROM {t}",
    "search": f"SELECT id, _score {SEARCH}",
    "top": f"SELECT id, _score {SEARCH} ORDER BY _score DESC LIMIT 3",
    "count": f"SELECT count(*) {SEARCH}",
}


class Writer:
    """Changes only the ids that are its own, so it knows each state that they go through."""

    def __init__(self, number, steps):
        self._random, self._next_id = random.Random(number), number
        self.states, self.statements = [self._new_rows(5)], []
        kinds = [self._insert, self._delete] + ([self._update, self._merge] if SPARK >= (3, 5) else [])
        for step in range(steps):
            rows = dict(self.states[-1])
            self.statements.append(kinds[(number + step) % len(kinds)](rows, self._random.choice(list(rows))))
            self.states.append(rows)

    def _text(self, old=""):
        while (text := " ".join(self._random.choices(WORDS[:7], k=self._random.randint(1, 6)))) == old:
            pass
        return text

    def _new_rows(self, count):
        first, self._next_id = self._next_id, self._next_id + count * WRITERS
        return {i: self._text() for i in range(first, self._next_id, WRITERS)}

    def _insert(self, rows, _):
        rows |= (new := self._new_rows(3))
        return f"INSERT INTO {{t}} VALUES {values(new)}"

    def _delete(self, rows, chosen):
        del rows[chosen]
        return f"DELETE FROM {{t}} WHERE id = {chosen}"

    def _update(self, rows, chosen):
        # Applied twice, this would show.
        rows[chosen] += " fox"
        return f"UPDATE {{t}} SET body = concat(body, ' fox') WHERE id = {chosen}"

    def _merge(self, rows, chosen):
        rows |= (new := self._new_rows(1) | {chosen: self._text(rows[chosen])})
        return (
            f"MERGE INTO {{t}} t USING (VALUES {values(new)} AS new(id, body)) s ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )


def values(rows):
    return ", ".join(map(str, rows.items()))


def until_committed(db, statement):
    """Only a conflict that asks for it is tried again."""
    while True:
        try:
            return db(statement)
        except Exception as error:
            if not re.search("run (the statement|OPTIMIZE) again", str(error)):
                raise


def read(db, kind):
    """The kind, the version that the plan names, and the answer."""
    before = db.dataset().version
    frame = db.frame(READS[kind])
    rows = [tuple(row) for row in frame.collect()]
    version = int(re.search(r"version: (\d+)", frame._jdf.queryExecution().executedPlan().toString())[1])
    assert version >= before
    return kind, version, rows


def history(db, writers, first):
    """The rows of each version. By pylance, each is the one before, or that and one writer's next step."""

    def model(steps):
        return sorted(row for w, step in zip(writers, steps, strict=True) for row in w.states[step].items())

    steps, versions = [0] * WRITERS, {}
    for version in range(first, db.dataset().version + 1):
        table = lance.dataset(db.path, version).to_table()
        stored = sorted(zip(table["id"].to_pylist(), table["body"].to_pylist(), strict=True))
        candidates = [steps] + [
            [*steps[:n], steps[n] + 1, *steps[n + 1 :]]
            for n, writer in enumerate(writers)
            if steps[n] < len(writer.statements)
        ]
        steps = next((candidate for candidate in candidates if model(candidate) == stored), None)
        assert steps, f"no step leads to version {version}"
        versions[version] = stored
    assert steps == [len(writer.statements) for writer in writers]
    return versions


def check(kind, answer, rows):
    scores = bm25(rows, QUERY)
    if kind == "scan":
        assert sorted(answer) == rows
    elif kind == "count":
        assert answer == [(len(scores),)]
    else:
        best = sorted(scores.values(), reverse=True)[: 3 if kind == "top" else None]
        assert sorted((score for _, score in answer), reverse=True) == close_to(best)
        assert dict(answer) == close_to({i: scores.get(i) for i, _ in answer})
        assert len(dict(answer)) == len(answer)


@pytest.mark.parametrize(
    ("steps", "stable"),
    [(1, False), *(pytest.param(12, stable, marks=pytest.mark.slow) for stable in [False, True])],
)
def test_every_read_equals_the_model_at_its_version(by_path, steps, stable):
    db, writers = by_path, [Writer(number, steps) for number in range(WRITERS)]
    db.create(properties=f"TBLPROPERTIES (enable_stable_row_ids = {stable})")
    db(f"INSERT INTO {{t}} VALUES {', '.join(values(writer.states[0]) for writer in writers)}")
    db.index()
    first, written, reads = db.dataset().version, threading.Event(), []

    def write(writer):
        for statement in writer.statements:
            until_committed(db, statement)

    def repeat(action):
        """Once more after the last write, too."""
        while not written.is_set():
            action()
        action()

    background = [
        lambda: until_committed(db, "ALTER TABLE {t} REFRESH INDEX i"),
        lambda: until_committed(db, "OPTIMIZE {t}"),
        lambda: reads.extend(read(db, kind) for kind in ["scan", "top"]),
        lambda: reads.extend(read(db, kind) for kind in ["search", "count"]),
    ]
    with ThreadPoolExecutor(WRITERS + len(background)) as pool:
        others = [pool.submit(repeat, action) for action in background]
        try:
            list(pool.map(write, writers))
        finally:
            written.set()
        for other in others:
            other.result()
    versions = history(db, writers, first)
    for kind, version, answer in reads:
        check(kind, answer, versions[version])
