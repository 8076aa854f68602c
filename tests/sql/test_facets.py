"""Counts of a search by stored columns, against Spark's own GROUP BY and a count in Python."""

from collections import Counter

import pytest
from support import corpus

FOX = "lance_match(body, 'fox oak')"
PUSHED = "count: pushed, by ["


def is_hit(body):
    return bool({"fox", "oak"} & set((body or "").split()))


def rows_from_the_scan(db, query):
    db.set("spark.sql.adaptive.enabled", "false")
    db.set("spark.lancet.search.execution", "distributed")
    frame = db.frame(query)
    frame.collect()
    scan = frame._jdf.queryExecution().executedPlan().collectLeaves().head()
    db.restore()
    return scan.metrics().apply("numOutputRows").value()


@pytest.mark.core
def test_groups_are_counted_in_every_state_of_the_index(db):
    rows = [(i, body, [None, "en", "", "EN", "de"][i % 5], 1990 + i % 3) for i, body in corpus(600, seed=3)]
    query = f"SELECT lang, year, count(*) FROM {{t}} WHERE {FOX} AND id > 5 GROUP BY year, lang"

    def check(live):
        expected = Counter((lang, year) for i, body, lang, year in live if is_hit(body) and i > 5)
        for route, jobs in [("distributed", True), ("auto", False)]:
            db.set("spark.lancet.search.execution", route)
            found, tasks = db.tasks(query)
            assert Counter(found) == Counter((*key, count) for key, count in expected.items())
            assert bool(tasks) == jobs
        assert (None, 1990) in expected and PUSHED + "year, lang]" in db.plan(query)

    db.create(rows[:200], rows[200:400], columns="id INT, body STRING, lang STRING, year INT")
    check(rows[:400])
    db.index("num_segments = 2")
    check(rows[:400])
    assert rows_from_the_scan(db, query) <= 2 * 15
    db.append(rows[400:])
    db("DELETE FROM {t} WHERE id % 7 = 0")
    check([row for row in rows if row[0] % 7])
    assert db("SELECT lang, count(*) FROM {t} WHERE lance_match(body, 'absent') GROUP BY lang") == []


def test_keys_of_each_simple_type_and_the_clauses_above_them(db):
    keys = {
        "flag": "id % 2 = 0",
        "tiny": "tinyint(id % 3)",
        "price": "cast(id % 4 / 8 AS DECIMAL(20, 3))",
        "day": "date_add(date '1969-12-30', id % 4)",
        "at": "timestamp_micros(id % 3 - 1)",
        "bytes": "unhex(hex(254 + id % 2))",
        "`a b`": "repeat('é', id % 3)",
        "ratio": "element_at(array(0D, -0D, double('nan')), id % 3 + 1)",
        "meta": "named_struct('n', id % 2, 'lang', nullif(id % 3, 1))",
        "tags": "array(id % 2)",
    }
    columns = ", ".join(f"if(id % 11 = 0, NULL, {value}) {name}" for name, value in keys.items())
    db.spark.createDataFrame(corpus(200, seed=4), "id INT, body STRING").createOrReplaceTempView("texts")
    db(f"CREATE TABLE {{t}} USING lance AS SELECT id, body, {columns} FROM texts")
    plain = f"(SELECT id, body, {columns} FROM texts) WHERE body RLIKE 'fox|oak'"
    left_to_spark = ["ratio", "meta", "tags", "tiny + 1", "lance_match(body, 'elm')"]
    cases = [(f"SELECT {key}, count(*) FROM %s GROUP BY 1", False) for key in left_to_spark]
    cases += [
        (f"SELECT {', '.join(list(keys)[:7])}, meta.lang, meta.n, count(1) FROM %s GROUP BY ALL", True),
        ("SELECT count(*) n, TINY FROM %s GROUP BY tiny HAVING n > 20 ORDER BY n DESC, tiny LIMIT 2", True),
        ("SELECT count(*) * 2 FROM %s GROUP BY flag", True),
        ("SELECT flag, count(*), max(id) FROM %s GROUP BY flag", False),
        ("SELECT flag, count(tiny) FROM %s GROUP BY flag", False),
        ("SELECT flag, count(*) FROM %s AND hash(id) > 0 GROUP BY flag", False),
    ]
    for query, is_pushed in cases:
        ours = query % f"{{t}} WHERE {FOX}"
        assert sorted(map(repr, db(ours))) == sorted(map(repr, db(query % plain))), query
        assert (PUSHED in db.plan(ours)) == is_pushed, query


def create_dated(db):
    """Times around the changes of clocks, and at the ends of months and years."""
    starts = "array(-2208988800, 946684800, 1325203200, 1540090800, 1711846800, 4110220800)"
    at = f"timestamp_seconds({starts}[id % 6] + (id - 600) * 211)"
    columns = f"{at} at, to_date({at}) day, cast({at} AS TIMESTAMP_NTZ) clock, id % 3 year"
    arrays = "array('a', 'b', 'a'), array('b', NULL), array(), NULL, array(string(id % 4), 'c')"
    tags = f"array({arrays})[id % 5] tags"
    rows = f"SELECT int(id) id, if(id % 7 = 0, 'hen', 'fox') body, {columns}, {tags} FROM range(1200)"
    db(f"CREATE TABLE {{t}} USING lance AS {rows} WHERE id % 5 < 4")
    db.index()
    db(f"INSERT INTO {{t}} {rows} WHERE id % 5 = 4")
    db("DELETE FROM {t} WHERE id % 11 = 0")


def assert_counted(db, query, key):
    ours = query % f"{{t}} WHERE {FOX}"
    found, jobs = db.tasks(ours)
    assert Counter(found) == Counter(db(query % "{t} WHERE body = 'fox'")), query
    assert (f"{PUSHED}{key}]" in db.plan(ours) and not jobs) if key else PUSHED not in db.plan(ours), query
    return ours


@pytest.mark.core
def test_elements_and_units_of_time_are_counted_in_the_search(db):
    create_dated(db)
    tags = "SELECT tag, count(*) n FROM (SELECT explode(tags) tag FROM %s) GROUP BY tag"
    for query, key in {
        tags: "elements of tags",
        "SELECT year(at), count(*) FROM %s AND at > '1990-01-01' GROUP BY 1 ORDER BY 1 LIMIT 3": "year of at",
        "SELECT upper(tag), year, count(*) FROM (SELECT * FROM %s) LATERAL VIEW OUTER explode(tags) AS tag "
        "GROUP BY 1, 2 HAVING count(*) > 1": "year, elements of tags",
    }.items():
        assert_counted(db, query, key)
    assert rows_from_the_scan(db, tags % f"{{t}} WHERE {FOX}") <= 4 * 10
    db.set("spark.lancet.search.execution", "distributed")
    assert Counter(db(tags % f"{{t}} WHERE {FOX}")) == Counter(db(tags % "{t} WHERE body = 'fox'"))


@pytest.mark.sampled
@pytest.mark.parametrize(
    "zone", ["America/Sao_Paulo", "Pacific/Apia", "America/Nuuk", "Asia/Kathmandu", "UTC"]
)
def test_units_of_time_are_those_of_the_sessions_zone(db, zone):
    create_dated(db)
    db.set("spark.sql.session.timeZone", zone)
    for keys, key in {
        "date_trunc('Month', at), year(at), date_trunc('day', clock)": "month of at, day of clock",
        "date_trunc('hour', at), date_trunc('yyyy', day)": "hour of at, year of day",
        "date_trunc('week', at), trunc(day, 'week'), quarter(day)": "week of at, day of day",
        "to_date(at), month(clock)": "day of at, month of clock",
        "year(at), at": None,
    }.items():
        assert_counted(db, f"SELECT {keys}, count(*) FROM %s GROUP BY ALL", key)


def test_other_uses_of_an_array_are_left_to_spark(db):
    create_dated(db)
    for query in [
        "SELECT a, b, count(*) FROM (SELECT * FROM %s) LATERAL VIEW explode(tags) AS a "
        "LATERAL VIEW explode(tags) AS b GROUP BY a, b",
        "SELECT tag, count(*) FROM (SELECT explode(tags) tag FROM %s AND size(tags) > 2) GROUP BY tag",
        "SELECT tag, count(tag) FROM (SELECT explode(tags) tag FROM %s) GROUP BY tag",
        "SELECT pos, count(*) FROM (SELECT posexplode(tags) FROM %s) GROUP BY pos",
    ]:
        assert_counted(db, query, None)


@pytest.mark.slow
def test_many_groups_come_as_partial_counts(db):
    groups = 20_000
    rows = f"SELECT 'fox' body, lpad(id % {groups}, 500, '0') key FROM range(0, {3 * groups}, 1, 1)"
    db(f"CREATE TABLE {{t}} USING lance AS {rows}")
    query = f"SELECT key, count(*) n FROM {{t}} WHERE {FOX} GROUP BY key"
    db.index()
    assert "route: driver, or distributed (tasks: 1) for many" in db.plan(query) and PUSHED in db.plan(query)
    rows, tasks = db.tasks(f"{query} ORDER BY key DESC")
    assert rows == [(str(key).zfill(500), 3) for key in reversed(range(groups))] and tasks
    assert db(f"{query} ORDER BY key LIMIT 1") == rows[-1:]
    summary = f"SELECT count(*), min(n), max(n) FROM ({query})"
    assert db(summary) == [(groups, 3, 3)]
    assert rows_from_the_scan(db, summary) > groups


@pytest.mark.core
def test_few_groups_are_sorted_and_filtered_without_a_job(db):
    body = "if(id = 77, 'owl', if(id % 3 = 0, 'hen', 'fox'))"
    rows = f"SELECT int(id) id, {body} body, id % 5 year FROM range(9000)"
    db(f"CREATE TABLE {{t}} USING lance AS {rows}")
    db.index()
    query = "SELECT year, count(*) n FROM %s GROUP BY year HAVING year != 1 ORDER BY n DESC, year"
    # The rare word comes first, so that it finds no codes in the cache.
    for word in ["owl", "fox", "owl"]:
        expected = db(query % f"({rows}) WHERE body = '{word}'")
        assert db.tasks(query % f"{{t}} WHERE lance_match(body, '{word}')") == (expected, [])
    db.dataset().update({"year": "9"}, "id = 77")
    assert db(query % "{t} WHERE lance_match(body, 'owl')") == [(9, 1)]
