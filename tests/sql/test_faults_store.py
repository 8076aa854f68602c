"""A store that throttles, fails and cuts connections changes no answer."""

import contextlib
import itertools
import re
import threading

import pytest
from proxy import (
    READ_DATA,
    READ_INDEX,
    WRITE_DATA,
    ProxiedDb,
    after_forwarding,
    cut,
    cut_in_body,
    delay,
    internal_error,
    relay,
    throttle,
)
from support import bm25, close_to, corpus

DOCUMENTS = corpus(90, seed=3)
FAULTS = {
    "delay": delay,
    "throttle": throttle,
    "internal error": internal_error,
    "cut": cut,
    "cut in body": cut_in_body,
    "lost reply": after_forwarding(cut),
}


@pytest.fixture
def db(spark):
    with contextlib.ExitStack() as stack:
        yield ProxiedDb(spark, stack)


def first_tries():
    """Selects a request only once, so that a client that tries again gets through."""
    seen = set()

    def is_first(exchange):
        request = (exchange.line, exchange.headers["Range"])
        first = request not in seen
        seen.add(request)
        return first

    return is_first


def vacuum(db, tries=30):
    """It fails on a reply that is cut short, and can be run again."""
    try:
        db("VACUUM {t} RETAIN 0 HOURS")
    except Exception as error:
        if tries == 1 or not re.search("response body error|run VACUUM again", str(error)):
            raise
        vacuum(db, tries - 1)


def live_through(db):
    """Local Spark repeats no task, so every fault has to be absorbed below it."""
    db.create(DOCUMENTS[:30], DOCUMENTS[30:60])
    db.index("num_segments = 2")
    db.append(DOCUMENTS[60:])
    db("DELETE FROM {t} WHERE id % 10 = 0")
    rows = [row for row in DOCUMENTS if row[0] % 10]
    assert db.scores("lance_match(body, 'fox elm')") == close_to(bm25(rows, "fox elm"))
    assert (db.stored(), db.dataset().version, db.segments()) == (rows, 6, [[0], [1]])
    db("ALTER TABLE {t} REFRESH INDEX i")
    db("OPTIMIZE {t}")
    vacuum(db)
    assert db.scores("lance_match(body, 'fox elm')") == close_to(bm25(rows, "fox elm"))
    assert sorted(db("SELECT * FROM {t}")) == db.stored() == rows
    assert db.segments() == [[fragment.fragment_id for fragment in db.dataset().get_fragments()]]


def test_a_mix_of_passing_faults(db):
    faults, turns, is_first = itertools.cycle(FAULTS.values()), itertools.count(), first_tries()
    rule = db.proxy.inject(
        lambda exchange: next(faults)(exchange), lambda exchange: is_first(exchange) and next(turns) % 3 == 0
    )
    db.load(DOCUMENTS[:60], fragments=1)
    db.index()
    db("INSERT INTO {t} VALUES (60, 'red fox')")
    rows = [*DOCUMENTS[:60], (60, "red fox")]
    assert db.scores("lance_match(body, 'fox elm')") == close_to(bm25(rows, "fox elm"))
    assert (db.stored(), db.dataset().version, db.segments()) == (rows, 3, [[0]])
    assert len(rule.hits) >= len(FAULTS)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_every_request_fails_once(db, fault):
    is_first = first_tries()

    def strikes(exchange):
        return is_first(exchange) and not (fault == "cut in body" and "list-type" in exchange.line)

    rule = db.proxy.inject(FAULTS[fault], strikes)
    live_through(db)
    assert {line.split()[0] for line in rule.hits} >= {"GET", "HEAD", "PUT"}


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [(throttle, "SlowDown"), (internal_error, "InternalError")])
@pytest.mark.parametrize(
    ("requests", "statement"),
    [(READ_DATA, "SELECT * FROM {t}"), (WRITE_DATA, "INSERT INTO {t} VALUES (-1, 'fox')")],
    ids=["read", "write"],
)
def test_a_lasting_fault_gives_its_cause(db, fault, cause, requests, statement):
    db.load(DOCUMENTS, fragments=1)
    db.proxy.inject(fault, requests)
    db.fails(statement, cause)
    db.proxy.heal()
    assert (sorted(db("SELECT * FROM {t}")), db.dataset().version) == (DOCUMENTS, 1)


@pytest.mark.slow
def test_a_listing_that_is_cut_short_fails_the_statement_and_changes_nothing(db):
    """The storage client does not repeat such a request."""
    db.load(DOCUMENTS, fragments=1)
    db.proxy.inject(cut_in_body, r"GET \S*list-type")
    db.fails("INSERT INTO {t} VALUES (-1, 'fox')", "Error getting list response body")
    db.proxy.heal()
    assert (sorted(db("SELECT * FROM {t}")), db.dataset().version) == (DOCUMENTS, 1)


def test_listing_indexes_reads_no_postings(db):
    db.load(DOCUMENTS, fragments=1)
    db.dataset().create_scalar_index("body", "INVERTED", name="i")
    postings = READ_INDEX + r"\S*invert\.lance"
    assert db.indexes()["i"]["num_indexed_rows"] == len(DOCUMENTS)
    assert db.proxy.count(postings) == 0
    assert db.ids("lance_match(body, 'fox')") == sorted(bm25(DOCUMENTS, "fox"))
    assert db.proxy.count(postings) > 0


@pytest.mark.parametrize("files", [r"GET \S*/_deletions/", READ_INDEX + r"\S*lancet_head"])
@pytest.mark.parametrize("select", ["count(*)", "id"])
def test_independent_reads_overlap(db, files, select):
    db.load(DOCUMENTS, fragments=3)
    db.index("num_segments = 3" if "head" in files else "num_segments = 1")
    db.dataset().delete("id % 10 = 0")
    together = threading.Barrier(3, timeout=20)

    def wait_for_the_others(exchange):
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait()
        relay(exchange)

    held = db.proxy.inject(wait_for_the_others, files, times=3)
    order = " ORDER BY _score DESC LIMIT 1000" if select == "id" else ""
    rows = db(f"SELECT {select} FROM {{t}} WHERE lance_match(body, 'fox elm'){order}")
    expected = bm25([row for row in DOCUMENTS if row[0] % 10], "fox elm")
    assert sorted(rows) == ([(i,) for i in sorted(expected)] if order else [(len(expected),)])
    assert len(held.hits) == 3 and not together.broken
