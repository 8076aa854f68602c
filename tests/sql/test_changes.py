"""The change feed, held against every version as pylance reads it."""

import random
from collections import Counter
from datetime import UTC

import lance
import pyarrow as pa
import pytest
from support import needs_35

GONE = ("delete", "update_preimage")


def changes(db, *bounds, columns="id, body"):
    arguments = ", ".join(map(repr, [db.t, *bounds]))
    return sorted(db(f"SELECT _commit_version, _change_type, {columns} FROM table_changes({arguments})"))


def assert_replays(db):
    """In the latest columns, of which older versions lack some."""
    dataset, names = db.dataset(), db.spark.table(db.t).columns
    feed = db(f"SELECT _commit_version, _change_type, {', '.join(names)} FROM table_changes('{{t}}', 1)")
    rows = Counter()
    for version in range(1, dataset.version + 1):
        for at, kind, *row in feed:
            if at == version:
                rows[repr(row)] += -1 if kind in GONE else 1
        stored = dataset.checkout_version(version).to_table().to_pylist()
        assert min(rows.values(), default=0) >= 0
        assert +rows == Counter(repr([row.get(name) for name in names]) for row in stored), version
    return feed


def play(db, rng, ids):
    def fresh():
        return [(next(ids), rng.choice(["oak", "elm", None])) for _ in range(rng.choice([3, 40]))]

    def table():
        return pa.Table.from_pylist([{"id": i, "body": text} for i, text in fresh()], db.dataset().schema)

    def some():
        return f"id % {rng.choice([1, 2, 7])} = 0 AND id > {rng.randrange(40)}"

    def merge():
        rows = [{"id": i, "body": "merged"} for i in range(0, 60, 3)]
        source = pa.Table.from_pylist(rows, pa.schema([("id", pa.int32()), ("body", pa.string())]))
        db.dataset().merge_insert("id").when_matched_update_all().execute(source)

    def add_column():
        if "size" not in db.dataset().schema.names:
            db.dataset().add_columns({"size": "id * 2"})

    def restore():
        db(f"RESTORE {{t}} VERSION AS OF {rng.randrange(1, db.dataset().version + 1)}")

    rng.choice(
        [
            lambda: lance.write_dataset(table(), db.path, mode="append"),
            lambda: lance.write_dataset(table(), db.path, mode="append"),
            lambda: lance.write_dataset(table(), db.path, mode="overwrite"),
            lambda: db.dataset().delete(some()),
            lambda: db.dataset().update({"body": "'ash'"}, some()),
            lambda: db.dataset().optimize.compact_files(),
            lambda: db(f"DELETE FROM {{t}} WHERE {some()}"),
            lambda: db(f"UPDATE {{t}} SET body = concat(body, 's') WHERE {some()}"),
            lambda: db(
                "ALTER TABLE {t} UPDATE COLUMNS body "
                f"FROM (SELECT id, 'fir' body FROM {{t}} WHERE {some()}) ON id"
            ),
            lambda: db("OPTIMIZE {t} ORDER BY body"),
            merge,
            add_column,
            restore,
        ]
    )()


@needs_35
@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))])
def test_replaying_the_feed_of_a_random_history_rebuilds_every_version(by_path, seed, stable):
    rng, ids = random.Random(seed), iter(range(40, 10_000))
    first = pa.table({"id": pa.array(range(40), pa.int32()), "body": ["yew"] * 40})
    lance.write_dataset(first, by_path.path, enable_stable_row_ids=stable)
    for _ in range(18):
        play(by_path, rng, ids)
    assert {kind for _, kind, *_ in assert_replays(by_path)} >= {"insert", "delete"}


@pytest.mark.core
def test_bounds_are_inclusive_and_compaction_yields_nothing(db):
    db.create([(1, "oak"), (2, "elm")], [(3, "ash")])
    db("DELETE FROM {t} WHERE id = 1")
    db.index()
    db("OPTIMIZE {t}")
    assert len(db.dataset().get_fragments()) == 1
    last = db.dataset().version
    assert changes(db, 3) == [(3, "insert", 3, "ash"), (4, "delete", 1, "oak")]
    assert changes(db, 0, 2) == [(2, "insert", 1, "oak"), (2, "insert", 2, "elm")]
    assert changes(db, 5) == changes(db, last + 1) == []
    db.fails(f"SELECT * FROM table_changes('{{t}}', {last + 2})", f"they end at version {last}")
    assert db.one("SELECT count(*) FROM table_changes('{t}', 1) WHERE lance_match(body, 'OAKS')") == 2
    assert db("SELECT max(id), count(*) FROM table_changes('{t}', 4, 4)") == [(1, 1)]
    assert len(db("SELECT * FROM table_changes('{t}', 1) LIMIT 2 OFFSET 1")) == 2

    options = {"READCHANGEFEED": "True", "startingVersion": " 3", "endingVersion": 3}
    reader = db.spark.read.options(**options)
    for frame in [reader.table(db.t), reader.format("lance").load(db.path)]:
        assert frame.columns == ["id", "body", "_change_type", "_commit_version", "_commit_timestamp"]
        assert [row[:4] for row in frame.collect()] == [(3, "ash", "insert", 3)]
    assert db(f"SELECT id FROM table_changes('{db.path}', 3, 3)") == [(3,)]


def test_times_choose_versions(db):
    db.create([(1, "oak")], [(2, "elm")], [(3, "ash")])
    times = dict(db("SELECT _commit_version, string(_commit_timestamp) FROM table_changes('{t}', 1)"))
    for own in db.dataset().versions()[1:]:
        assert times[own["version"]][:19] == f"{own['timestamp'].astimezone(UTC):%F %T}"
    assert changes(db, times[3], times[3]) == [(3, "insert", 2, "elm")]
    assert changes(db, "2000-01-01", 2) == [(2, "insert", 1, "oak")]
    assert db("SELECT * FROM table_changes('{t}', current_timestamp() + INTERVAL 1 DAY)") == []


@needs_35
@pytest.mark.parametrize(
    ("stable", "kinds"), [(True, ("update_preimage", "update_postimage")), (False, ("delete", "insert"))]
)
def test_only_a_stable_id_pairs_a_row_that_moved(db, stable, kinds):
    db.create([(1, "oak"), (2, "elm")], properties=f"TBLPROPERTIES (enable_stable_row_ids = {stable})")
    db("""MERGE INTO {t} t USING (SELECT explode(array(1, 2, 3)) id) s ON t.id = s.id
          WHEN MATCHED AND s.id = 2 THEN DELETE WHEN MATCHED THEN UPDATE SET body = 'ash'
          WHEN NOT MATCHED THEN INSERT (id, body) VALUES (s.id, 'fir')""")
    expected = [(kinds[0], 1, "oak"), (kinds[1], 1, "ash"), ("delete", 2, "elm"), ("insert", 3, "fir")]
    assert changes(db, 3) == sorted((3, *change) for change in expected)


def test_a_rewritten_column_gives_only_the_rows_that_differ(db):
    db.create([(1, "oak"), (2, "elm")])
    db("ALTER TABLE {t} UPDATE COLUMNS body FROM (SELECT id, 'elm' AS body FROM {t}) ON id")
    assert changes(db, 3, columns="id") == [(3, "update_postimage", 1), (3, "update_preimage", 1)]


def test_columns_are_followed_through_renames_and_never_mistaken(db):
    db.create([(1, "oak")])
    db("ALTER TABLE {t} RENAME COLUMN body TO text")
    db("ALTER TABLE {t} ADD COLUMNS (year INT)")
    assert changes(db, 1, columns="text, year") == [(2, "insert", "oak", None)]
    db("REPLACE TABLE {t} AS SELECT 2 AS id, 'elm' AS wood")
    assert changes(db, 4, columns="id, wood") == [(5, "delete", 1, None), (5, "insert", 2, "elm")]
    db("REPLACE TABLE {t} AS SELECT 'three' AS id")
    db.fails("SELECT * FROM table_changes('{t}', 2)", "column 'id' is of another type in version")
    assert changes(db, 2, 2) == [(2, "insert", 1, "oak")]


def test_a_gap_names_the_first_usable_version(db):
    db.create([(1, "oak")], [(2, "elm")], [(3, "ash")], [(4, "fir")])
    db("ALTER TABLE {t} CREATE TAG kept AS OF VERSION 1")
    db("VACUUM {t} WITH (before_version = 4)")
    for start in [0, 1, 2, 4, "'2000-01-01'"]:
        db.fails(f"SELECT * FROM table_changes('{{t}}', {start})", "the first usable version is 5")
    assert changes(db, 5) == [(5, "insert", 4, "fir")]


def test_a_branch_has_a_feed_from_its_fork(db):
    db.create([(1, "oak")])
    db("ALTER TABLE {t} CREATE BRANCH x")
    db("INSERT INTO {t}.branch_x VALUES (2, 'elm')")
    assert db("SELECT id FROM table_changes('{t}.branch_x', 3)") == [(2,)]
    assert sorted(db("SELECT id FROM table_changes('{t}.branch_x', 0)")) == [(1,), (2,)]
    db.fails("SELECT id FROM table_changes('{t}.branch_x', 1)", "the first usable version is 2")


def test_options_that_would_be_ignored_are_refused(db):
    db.create([(1, "oak")])
    for options, message in [
        ({"readChangeFeed": True}, "needs 'startingVersion'"),
        ({"startingVersion": 1}, "go with readStream"),
        ({"endingVersion": 1}, "go with readChangeFeed"),
        ({"maxRowsPerTrigger": 1}, "is for readStream"),
        ({"readChangeFeed": True, "startingVersion": "one"}, "a version's number, or latest"),
        ({"readChangeFeed": True, "startingVersion": 1, "startingTimestamp": "2026-01-01"}, "not both"),
        (
            {
                "readChangeFeed": True,
                "startingVersion": 1,
                "timestampAsOf": "2999-01-01",
                "endingTimestamp": "2001-01-01",
            },
            "'timestampAsOf' or 'endingTimestamp', not both",
        ),
        ({"readChangeFed": True}, "did you mean 'readChangeFeed'"),
    ]:
        with pytest.raises(Exception, match=message):
            db.spark.read.options(**options).table(db.t).count()
    db.fails("SELECT * FROM table_changes('{t}')", "Usage")
    db.fails("SELECT * FROM table_changes('spark_catalog.default.none', 1)", "of a Lance table")
    db.fails(
        "SELECT _score FROM table_changes('{t}', 1) WHERE lance_match(body, 'oak')", "cannot be resolved"
    )
