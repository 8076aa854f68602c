"""A commit whose reply is lost is applied once, and its files are never removed."""

import contextlib
from dataclasses import dataclass, field

import pytest
from proxy import COMMIT, ProxiedDb, after_forwarding, cut, deny, internal_error, reset
from support import bm25, close_to, corpus, needs_35

DOCUMENTS = corpus(40, seed=4)
NEW = [(40, "fox"), (41, "red fox"), (42, "hen")]
VALUES = ", ".join(map(str, NEW))


@dataclass
class Change:
    statement: str
    rows: list
    segments: list = field(default_factory=list)
    commits: int = 1


INSERT = Change(f"INSERT INTO {{t}} VALUES {VALUES}", DOCUMENTS + NEW)
# Lance reserves the new fragment's id in a commit of its own.
COMPACT = Change("OPTIMIZE {t}", DOCUMENTS, commits=2)
BUILD = Change("ALTER TABLE {t} CREATE INDEX i USING fts (body) WITH (num_segments = 1)", DOCUMENTS, [[0, 1]])
DELETE = Change("DELETE FROM {t} WHERE id < 3", DOCUMENTS[3:])
OVERWRITE = Change(f"INSERT OVERWRITE {{t}} VALUES {VALUES}", NEW)
MERGE = Change(
    f"MERGE INTO {{t}} t USING (VALUES (0, 'owl'), {VALUES} AS new(id, body)) s ON t.id = s.id "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    [(0, "owl"), *DOCUMENTS[1:], *NEW],
)
each_change = pytest.mark.parametrize(
    "change",
    [
        pytest.param(INSERT, id="insert"),
        pytest.param(COMPACT, id="compact", marks=pytest.mark.slow),
        pytest.param(BUILD, id="build", marks=pytest.mark.slow),
        pytest.param(DELETE, id="delete", marks=pytest.mark.slow),
        pytest.param(OVERWRITE, id="overwrite", marks=pytest.mark.slow),
        pytest.param(MERGE, id="merge", marks=[pytest.mark.slow, needs_35]),
    ],
)
each_loss = pytest.mark.parametrize(
    "loss",
    [cut, *(pytest.param(loss, marks=pytest.mark.slow) for loss in [reset, internal_error])],
)


@pytest.fixture
def db(spark):
    with contextlib.ExitStack() as stack:
        yield ProxiedDb(spark, stack)


def assert_applied_once(db, change):
    assert (db.dataset().version, db.segments()) == (1 + change.commits, change.segments)
    assert db.stored() == change.rows
    assert db.scores("lance_match(body, 'fox')") == close_to(bm25(change.rows, "fox"))


@each_change
@each_loss
def test_a_commit_that_landed_succeeds(db, change, loss):
    db.load(DOCUMENTS, fragments=2)
    lost = [
        db.proxy.inject(after_forwarding(loss), rf"PUT \S*/{2**64 - 1 - version}\.manifest", times=1)
        for version in range(2, 2 + change.commits)
    ]
    db(change.statement)
    assert all(rule.hits for rule in lost)
    assert_applied_once(db, change)


@each_loss
def test_a_create_that_landed_is_not_taken_for_a_rivals(db, loss):
    lost = db.proxy.inject(after_forwarding(loss), COMMIT, times=1)
    db(f"CREATE TABLE {{t}} AS SELECT * FROM VALUES {VALUES} AS new(id, body)")
    assert (len(lost.hits), db.dataset().version, db.stored()) == (1, 1, NEW)


@pytest.mark.slow
@each_change
def test_a_commit_that_landed_is_found_under_a_later_one(db, change):
    db.load(DOCUMENTS, fragments=2)

    def commit_a_rival(exchange):
        db.dataset().update_config({"rival": "was here"})
        cut(exchange)

    db.proxy.inject(after_forwarding(commit_a_rival), COMMIT, skip=change.commits - 1, times=1)
    db(change.statement)
    assert (db.dataset().version, db.segments()) == (2 + change.commits, change.segments)
    assert db.stored() == change.rows


@each_change
def test_an_outcome_that_cannot_be_checked_says_so_and_removes_nothing(db, change):
    db.load(DOCUMENTS, fragments=2)
    files = []

    def go_dark(exchange):
        files.extend(db.proxy.store.files())
        # Deleting still works, so that a wrong clean-up would show.
        db.proxy.inject(deny, r"(GET|HEAD) \S*_versions")
        cut(exchange)

    db.proxy.inject(after_forwarding(go_dark), COMMIT, skip=change.commits - 1, times=1)
    error = db.fails(change.statement, "may or may not have been applied")
    assert "nothing was committed" not in str(error)
    db.proxy.heal()
    assert db.proxy.store.files() == files
    assert_applied_once(db, change)


def test_a_commit_that_the_store_refuses_is_no_unknown_outcome(db):
    db.load(DOCUMENTS, fragments=2)
    db.proxy.inject(deny, COMMIT)
    assert "may or may not" not in str(db.fails(INSERT.statement, "403 Forbidden"))


@each_change
def test_a_commit_that_lands_after_its_statement_failed_finds_its_files(db, change):
    db.load(DOCUMENTS, fragments=2)
    held = []

    def hold(exchange):
        held.append(exchange)
        reset(exchange)

    db.proxy.inject(hold, COMMIT, skip=change.commits - 1, times=1)
    error = db.fails(change.statement, ".manifest", "may or may not have been applied")
    assert "nothing was committed" not in str(error)
    assert (db.stored(), db.dataset().version) == (DOCUMENTS, change.commits)
    held[0].forward()
    assert_applied_once(db, change)
