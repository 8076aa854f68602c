"""Old versions, tags and branches, and tables that take another's place."""

import shutil

import lance
import pyarrow as pa
import pytest
from servers import paused
from support import bm25, close_to, corpus


def history(db):
    """Version 2 has id 1, version 3 has 1 and 2, and version 4 has 2."""
    db.create([(1, "red fox")], [(2, "red hen")])
    db("DELETE FROM {t} WHERE id = 1")


def ids(db, source):
    found = sorted(i for (i,) in db(f"SELECT id FROM {source}"))
    assert db.one(f"SELECT count(*) FROM {source}") == len(found)
    return found


def read_ids(frame):
    return sorted(row.id for row in frame.collect())


@pytest.mark.core
def test_version_as_of(db):
    history(db)
    assert [ids(db, f"{{t}} VERSION AS OF {v}") for v in [1, 2, "'3'", 4]] == [[], [1], [1, 2], [2]]
    assert db("SELECT id FROM {t} VERSION AS OF 3 EXCEPT SELECT id FROM {t}") == [(1,)]
    db.fails("SELECT * FROM {t} VERSION AS OF 5", "no version 5")
    db.fails("SELECT * FROM {t} VERSION AS OF 0", "versions start at 1")
    db.fails("SELECT * FROM {t} VERSION AS OF 'absent'", "tag absent does not exist")
    db("INSERT OVERWRITE {t} SELECT * FROM {t} VERSION AS OF 2")
    assert ids(db, "{t}") == [1]


@pytest.mark.core
def test_timestamp_as_of(db):
    history(db)
    micros = round(db.dataset().versions()[2]["timestamp"].timestamp() * 1e6)
    assert ids(db, f"{{t}} TIMESTAMP AS OF timestamp_micros({micros + 2})") == [1, 2]
    assert ids(db, f"{{t}} TIMESTAMP AS OF timestamp_micros({micros - 2})") == [1]
    assert ids(db, "{t} TIMESTAMP AS OF '2999-01-01'") == [2]
    db.fails("SELECT * FROM {t} TIMESTAMP AS OF '2001-01-01'", "no version that early")


def test_an_old_version_has_its_own_columns(db):
    history(db)
    db("ALTER TABLE {t} RENAME COLUMN body TO text")
    db("ALTER TABLE {t} ADD COLUMN n INT")
    for old in [
        db.frame("SELECT * FROM {t} VERSION AS OF 2"),
        db.spark.read.option("version", 2).table(db.t),
    ]:
        assert [row.asDict() for row in old.collect()] == [{"id": 1, "body": "red fox"}]


@pytest.mark.core
def test_read_options_choose_the_version(db):
    history(db)
    db("ALTER TABLE {t} CREATE TAG first AS OF VERSION 2")
    db("ALTER TABLE {t} CREATE BRANCH side AS OF VERSION 3")
    cases = [("version", "3", [1, 2]), ("version", "first", [1]), ("branch", "side", [1, 2])]
    for option, value, expected in cases:
        assert read_ids(db.spark.read.option(option, value).table(db.t)) == expected, option
        assert read_ids(db.spark.read.format("lance").option(option, value).load(db.path)) == expected, option
    assert read_ids(db.spark.read.format("lance").options(version="3", branch="side").load(db.path)) == [1, 2]


@pytest.mark.parametrize("source", ["name", "path"])
def test_sparks_own_travel_options_are_never_ignored(db, source):
    def read(**options):
        reader = db.spark.read.format("lance").options(**options)
        return read_ids(reader.table(db.t) if source == "name" else reader.load(db.path))

    history(db)
    assert read(versionAsOf="2") == [1]
    with pytest.raises(Exception, match="no version that early|timestampAsOf"):
        read(timestampAsOf="2001-01-01")


@pytest.mark.core
def test_tags(db):
    history(db)
    assert db("ALTER TABLE {t} CREATE TAG newest") == [("newest",)]
    db("ALTER TABLE {t} CREATE TAG `V1.0` AS OF VERSION 2")
    db("ALTER TABLE {t} CREATE TAG same AS OF TAG `V1.0`")
    db("ALTER TABLE {t} CREATE TAG IF NOT EXISTS same")
    db.fails("ALTER TABLE {t} CREATE TAG same", "exists already")
    db.fails("ALTER TABLE {t} CREATE TAG ahead AS OF VERSION 99", "99 does not exist")
    tags = db.frame("SHOW TAGS IN {t}")
    assert tags.columns == ["name", "branch", "version", "created_at", "updated_at", "manifest_size"]
    assert [(tag.name, tag.version) for tag in tags.collect()] == [("V1.0", 2), ("newest", 4), ("same", 2)]
    assert ids(db, "{t} VERSION AS OF 'V1.0'") == [1]
    db("ALTER TABLE {t} DROP TAG same")
    db("ALTER TABLE {t} DROP TAG IF EXISTS same")
    db.fails("ALTER TABLE {t} DROP TAG same", "no tag 'same'")
    assert sorted(db.dataset().tags.list()) == ["V1.0", "newest"]


def test_a_tag_outlives_a_vacuum(db):
    history(db)
    db("ALTER TABLE {t} CREATE TAG kept AS OF VERSION 2")
    assert ids(db, "{t} VERSION AS OF 3") == [1, 2]
    db("VACUUM {t} WITH (before_version = 4)")
    assert ids(db, "{t} VERSION AS OF 'kept'") == [1]
    db.fails("SELECT * FROM {t} VERSION AS OF 3", "vacuumed")


@pytest.mark.core
def test_branches(db):
    history(db)
    assert db("ALTER TABLE {t} CREATE BRANCH side AS OF VERSION 2") == [("side",)]
    side = db.dataset().checkout_version(("side", None))
    lance.write_dataset(pa.table({"id": [7], "body": ["red owl"]}, side.schema), side, mode="append")
    assert (ids(db, "{t}.branch_side"), ids(db, "{t}")) == ([1, 7], [2])
    assert ids(db, "{t}.branch_side VERSION AS OF 2") == [1]
    assert ids(db, "{t} VERSION AS OF 3") == [1, 2]
    db("ALTER TABLE {t} CREATE TAG tip AS OF BRANCH side")
    db("ALTER TABLE {t} CREATE BRANCH twig AS OF BRANCH side VERSION 3")
    assert ids(db, "{t} VERSION AS OF 'tip'") == ids(db, "{t}.branch_twig") == [1, 7]
    assert [row[:3] for row in db("SHOW BRANCHES IN {t}")] == [("side", None, 2), ("twig", "side", 3)]
    db("ALTER TABLE {t} DROP BRANCH twig")
    db("ALTER TABLE {t} DROP BRANCH IF EXISTS twig")
    db.fails("SELECT * FROM {t}.branch_twig", "has no branch 'twig'")
    assert list(db.dataset().branches.list()) == ["side"]


@pytest.mark.core
def test_search_uses_the_index_as_it_was(db):
    documents = corpus(200, seed=4)
    db.create(documents[:100])
    db.index()
    db("ALTER TABLE {t} CREATE TAG indexed")
    db("ALTER TABLE {t} CREATE BRANCH side")
    db.append(documents[100:])
    db("DELETE FROM {t} WHERE id < 50")
    db("ALTER TABLE {t} DROP INDEX i")
    search = "SELECT id, _score FROM %s WHERE lance_match(body, 'fox elm')"
    for source, known, index in [
        ("{t} VERSION AS OF 2", 100, "index: none"),
        ("{t} VERSION AS OF 'indexed'", 100, "covered: 100%"),
        ("{t}.branch_side", 100, "covered: 100%"),
        ("{t} VERSION AS OF 4", 200, "covered: 50%"),
    ]:
        assert dict(db(search % source)) == close_to(bm25(documents[:known], "fox elm")), source
        assert index in db.plan(search % source), source


def test_an_old_version_is_searched_with_its_own_analyser(db):
    db.create([(1, "running")])
    db.index("stem = true")
    db.index("stem = false")
    assert db.ids("lance_match(body, 'run')") == []
    assert ids(db, "{t} VERSION AS OF 3 WHERE lance_match(body, 'run')") == [1]
    assert read_ids(db.spark.read.option("version", 3).table(db.t).where("lance_match(body, 'run')")) == [1]


def test_a_path_without_a_table_says_so(by_path):
    with pytest.raises(Exception, match="no Lance table"):
        by_path.spark.read.format("lance").load(by_path.path)
    by_path.fails("SHOW INDEXES IN {t}", "no Lance table", by_path.path)


def test_a_frame_sees_what_another_writer_commits(by_path):
    db = by_path
    lance.write_dataset(pa.table({"id": [1]}), db.path)
    latest, pinned = db.spark.table(db.t), db.frame("SELECT * FROM {t} VERSION AS OF 1")
    assert latest.count() == 1
    lance.write_dataset(pa.table({"id": [2]}), db.path, mode="append")
    assert (latest.count(), pinned.count()) == (2, 1)
    db.dataset().checkout_version(1).restore()
    assert ids(db, "{t}") == [1]


@pytest.mark.parametrize("stable", [False, True])
@pytest.mark.parametrize("maker", ["spark", "pylance"])
@pytest.mark.sampled
def test_nothing_is_remembered_of_a_dropped_table(by_path, maker, stable):
    db = by_path
    # Each table has the last one's fragments with other rows, in as many versions, then more, then fewer.
    for word, size, more_versions in [("fox", 3, 0), ("hen", 5, 0), ("owl", 2, 2), ("jay", 4, 0)]:
        first, second = ([(i, word) for i in range(start, start + size)] for start in [0, 100])
        if maker == "spark":
            db.create(first, second, properties=f"TBLPROPERTIES ('enable_stable_row_ids' = '{stable}')")
        else:
            table = pa.table(list(zip(*first, *second, strict=True)), names=["id", "body"])
            lance.write_dataset(table, db.path, max_rows_per_file=size, enable_stable_row_ids=stable)
        db.index()
        db("ALTER TABLE {t} CREATE INDEX by_id USING btree (id)")
        db(f"DELETE FROM {{t}} WHERE id = {size - 1}")
        for turn in range(more_versions):
            db.dataset().update_config({"turn": str(turn)})
        live = first[:-1] + second
        assert db("SELECT * FROM {t} WHERE lance_match(body, 'fox hen owl jay') ORDER BY id") == live
        assert db("SELECT _rowid FROM {t} WHERE id = 100") == [(size if stable else 2**32,)]
        db("DROP TABLE {t} PURGE") if maker == "spark" else shutil.rmtree(db.path)
        assert not db.spark.catalog.tableExists(db.t)


@pytest.mark.parametrize("more_versions", [-1, 0, 1])
@pytest.mark.parametrize("age", ["older", "newer"])
def test_a_table_that_is_moved_into_anothers_place_is_read_afresh(by_path, tmp_path, age, more_versions):
    db, other = by_path, tmp_path / "other.lance"

    def make(path, word, size, versions):
        rows = pa.table({"id": [*range(size), 100], "body": [word] * (size + 1)})
        dataset = lance.write_dataset(rows, path, max_rows_per_file=size, enable_stable_row_ids=True)
        dataset.create_scalar_index("body", "INVERTED")
        dataset.delete(f"id = {size - 1}")
        for turn in range(versions):
            dataset.update_config({"turn": str(turn)})

    def check(word, size):
        live = [*range(size - 1), 100]
        assert db("SELECT * FROM {t} ORDER BY id") == [(i, word) for i in live]
        assert db.ids(f"lance_match(body, '{word}')") == live
        assert db("SELECT _rowid FROM {t} WHERE id = 100") == [(size,)]

    tables = [(db.path, "fox", 3, 1), (other, "hen", 5, 1 + more_versions)]
    for table in tables if age == "newer" else reversed(tables):
        make(*table)
    check("fox", 3)
    shutil.rmtree(db.path)
    other.rename(db.path)
    check("hen", 5)


def test_a_write_does_not_land_in_a_table_that_took_its_targets_place(by_path, tmp_path):
    db = by_path
    db.create()
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(1), 'old'") as outcome:
        db("DROP TABLE {t} PURGE")
        db.create([(2, "new")])
    assert "dropped and created again" in str(outcome.exception())
    assert db("SELECT * FROM {t}") == [(2, "new")]
