"""min, max and count of columns, against Spark's own over the same rows."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from support import corpus

COLUMNS = "id INT NOT NULL, body STRING, d DATE, at TIMESTAMP, price DECIMAL(9, 2), flag BOOLEAN"
COLUMNS += ", s STRUCT<n: INT>, x DOUBLE"
NAMES = ["id", "body", "d", "at", "flag", "s.n"]
ALL = ", ".join(f"min({name}), max({name}), count({name})" for name in NAMES) + ", count(*)"


def row(i, text):
    values = (
        text,
        date(2026, 1, 1 + i % 28),
        datetime.fromtimestamp(i - 9, UTC),
        Decimal(i - 20) / 4,
        i > 50,
        (i or None,),
        -0.0,
    )
    return (i, *(None if i % 7 == place else value for place, value in enumerate(values)))


ROWS = [row(i, text) for i, text in corpus(90, seed=2)]


def check(db, condition="true", reads=None):
    query = f"SELECT {ALL} FROM {{t}} WHERE {condition}"
    db.frame(f"SELECT * FROM {{t}} WHERE {condition}").localCheckpoint().createOrReplaceTempView("plain")
    assert db(query) == db(f"SELECT {ALL} FROM plain")
    plan = db.plan(query)
    assert "aggregates: [min(id), max(id)" in plan and "HashAggregate" not in plan
    assert reads is None or f"fragments to read: {reads}," in plan


def test_zone_maps_answer_where_they_are_exact(db):
    db.create(columns=COLUMNS)
    check(db, reads=0)
    for part in ROWS[:30], ROWS[30:60]:
        db.append(part)
    check(db, reads=2)
    for number, name in enumerate(NAMES):
        db(f"ALTER TABLE {{t}} CREATE INDEX z{number} USING zonemap ({name}) WITH (rows_per_zone = 8)")
    check(db, reads=0)
    assert db.metrics(f"SELECT {ALL} FROM {{t}}")["bytes read"] == 0
    db("ALTER TABLE {t} CREATE INDEX unbounded USING zonemap (price)")
    assert db("SELECT min(price), max(price) FROM {t}") == [(Decimal(-5), Decimal("9.5"))]
    db.append(ROWS[60:])
    check(db, reads=1)
    db("DELETE FROM {t} WHERE id = 0")
    check(db, reads=2)
    db(
        "CREATE OR REPLACE TEMP VIEW lower AS SELECT _rowaddr, _fragid, DATE '1999-01-01' AS d"
        " FROM {t} WHERE id = 40"
    )
    db("ALTER TABLE {t} UPDATE COLUMNS d FROM lower")
    check(db, reads=3)
    db("OPTIMIZE {t}")
    check(db)


@pytest.mark.parametrize("route", ["driver", "distributed"])
def test_under_a_filter_or_a_search(db, route):
    db.create(ROWS[:45], ROWS[45:], columns=COLUMNS)
    db.set("spark.lancet.search.execution", route)
    for condition in ["id > 40", "id < 0", "lance_match(body, 'fox') AND flag"]:
        check(db, condition)


def test_the_manifest_and_the_partitions_answer(db):
    db.create(ROWS, columns=COLUMNS, properties="PARTITIONED BY (d)")
    db("DELETE FROM {t} WHERE d = '2026-01-28' OR id = 1")
    query = "SELECT min(d), max(d), count(d), count(id) FROM {t} WHERE d > '2026-01-01' OR d IS NULL"
    kept = [d for i, _, d, *_ in ROWS if i != 1 and (d is None or 1 < d.day < 28)]
    days = [d for d in kept if d]
    assert db.tasks(query) == ([(min(days), max(days), len(days), len(kept))], [])
    assert "fragments to read: 0," in db.plan(query)


@pytest.mark.core
def test_spark_keeps_what_is_not_exact_here(db):
    db.create(ROWS, columns=COLUMNS)
    for select in [
        "max(x)",
        "count(DISTINCT id), max(id)",
        "max(id + 1)",
        "sum(id), min(id)",
        "avg(id)",
        "max(s)",
    ]:
        assert "aggregates:" not in db.plan(f"SELECT {select} FROM {{t}}")
    assert db("SELECT flag, max(id) FROM {t} GROUP BY flag ORDER BY 2") == [
        (False, 50),
        (None, 88),
        (True, 89),
    ]
    assert db("SELECT max(id) + 1, max(id), count(x) FROM {t}") == [(90, 89, 78)]
