"""Writing to a branch, and publishing it."""

import shutil
from pathlib import Path

import pytest
from support import SPARK, Db, arrive, bm25, close_to, corpus, needs_35

ROWS = [(1, "oak"), (2, "elm")]


def files_of_main(db):
    root = Path(db.path)
    return {path for path in root.rglob("*") if path.is_file() and path.relative_to(root).parts[0] != "tree"}


def on_branch(db, name="x"):
    """Spark's rows, which pylance must see too."""
    rows = sorted(db(f"SELECT * FROM {{t}}.branch_{name}"))
    stored = db.dataset().checkout_version((name, None)).to_table().to_pylist()
    assert sorted(tuple(row.values()) for row in stored) == rows
    return rows


@pytest.mark.core
def test_statements_on_a_branch_never_touch_main(db):
    db.create(ROWS)
    db("ALTER TABLE {t} CREATE BRANCH x")
    before, branch = files_of_main(db), Db(db.spark, f"{db.t}.branch_x")
    branch("INSERT INTO {t} VALUES (3, 'ash'), (4, 'fir')")
    branch("DELETE FROM {t} WHERE id IN (1, 4)")
    branch.index()
    expected = [(2, "elm"), (3, "ash")]
    if SPARK >= (3, 5):
        branch("UPDATE {t} SET body = 'yew' WHERE id = 2")
        branch(f"MERGE INTO {{t}} b USING {db.t} m ON b.id = m.id WHEN NOT MATCHED THEN INSERT *")
        expected = [(1, "oak"), (2, "yew"), (3, "ash")]
    branch("ALTER TABLE {t} REFRESH INDEXES")
    branch("OPTIMIZE {t}")
    branch("VACUUM {t} RETAIN 0 HOURS")
    assert on_branch(db) == expected
    assert branch.ids("lance_match(body, 'ash')") == [3]
    assert branch.indexes()["i"]["indexed_percent"] == 100
    branch("ALTER TABLE {t} DROP INDEX i")
    assert (files_of_main(db), db.rows(), db.indexes()) == (before, ROWS, {})


@pytest.mark.core
def test_the_option_writes_to_a_branch_in_every_way(db, tmp_path):
    db.create(ROWS)
    db("ALTER TABLE {t} CREATE BRANCH x")
    db("ALTER TABLE {t}.branch_x ADD COLUMNS (year INT)")
    before = files_of_main(db)

    def row(i):
        return db.frame(f"SELECT {i} AS id, 'ash' AS body, 1960 AS year")

    row(3).write.format("lance").option("branch", "x").mode("overwrite").saveAsTable(db.t)
    row(4).writeTo(db.t).option("BRANCH", " x").append()
    row(5).write.format("lance").option("branch", "x").mode("append").save(db.path)
    arrive(tmp_path, 6)
    lines = db.spark.readStream.text(str(tmp_path / "in")).selectExpr(
        "int(value) id", "'ash' body", "1960 year"
    )
    writer = lines.writeStream.options(branch="x", checkpointLocation=str(tmp_path / "checkpoint"))
    writer.format("lance").trigger(availableNow=True).toTable(db.t).awaitTermination()
    assert on_branch(db) == [(i, "ash", 1960) for i in range(3, 7)]
    with pytest.raises(Exception, match="no branch 'xx'; did you mean 'x'"):
        row(7).write.format("lance").option("branch", "xx").mode("overwrite").save(db.path)
    with pytest.raises(Exception, match="no branch 'x'"):
        row(7).write.format("lance").option("branch", "x").save(str(tmp_path / "new.lance"))
    with pytest.raises(Exception, match="give only one"):
        row(7).writeTo(f"{db.t}.branch_x").option("branch", "main").append()
    assert (files_of_main(db), db.rows()) == (before, ROWS)


def test_a_failed_write_leaves_no_file_on_the_branch(db):
    db.create(ROWS)
    db("ALTER TABLE {t} CREATE BRANCH x")
    failing = "SELECT int(id), if(id = 3, raise_error('bad' || ' row'), 'x') FROM range(0, 4, 1, 4)"
    db.fails(f"INSERT INTO {{t}}.branch_x {failing}", "bad row")
    # One task may have finished after Spark gave the job up.
    assert len(list(Path(db.path).glob("tree/x/data/*.lance"))) <= 1


@needs_35
@pytest.mark.parametrize("stable", [False, True])
def test_a_published_branch_is_one_commit_and_outlives_the_branch(db, stable, tmp_path):
    documents, blob = corpus(120, seed=3), b"x" * 200_000
    properties = f"TBLPROPERTIES (enable_stable_row_ids = {stable}, 'image.lance.encoding' = 'blob')"
    db.create(
        [(*own, None) for own in documents[:60]],
        columns="id INT, body STRING, image BINARY",
        properties=properties,
    )
    db.index()
    db("ALTER TABLE {t} CREATE BRANCH x")
    first, second = (Db(db.spark, f"{db.t}.branch_{name}") for name in "xy")
    first.append([(*own, blob if own[0] == 70 else b"") for own in documents[60:]])
    db("ALTER TABLE {t} CREATE BRANCH y AS OF BRANCH x")
    second("DELETE FROM {t} WHERE id % 9 = 0")
    second("ALTER TABLE {t} ADD COLUMNS size FROM (SELECT id, id * 2 AS size FROM {t}) ON id")
    second("ALTER TABLE {t} SET TBLPROPERTIES (team = 'search')")
    second("ALTER TABLE {t} REFRESH INDEXES")
    expected = sorted(second("SELECT * FROM {t}"))

    assert db("ALTER TABLE {t} PUBLISH BRANCH y") == [("main", 3, 4)]
    assert db("ALTER TABLE {t} PUBLISH BRANCH y") == [("main", 4, 4)]
    assert db("SELECT max(_row_created_at_version) FROM {t}") == [(4 if stable else 1,)]
    db("ALTER TABLE {t} DROP BRANCH y")
    db("ALTER TABLE {t} DROP BRANCH x")
    db("VACUUM {t} RETAIN 0 HOURS WITH (delete_unverified = true)")
    # No cache knows a copy, and nothing in it may lead back.
    shutil.move(db.path, tmp_path / "moved.lance")
    moved = Db(db.spark, f"lance.`{tmp_path}/moved.lance`", str(tmp_path / "moved.lance"))
    assert sorted(moved("SELECT * FROM {t}")) == expected
    dataset, kept = moved.dataset(), [own for own in documents if own[0] % 9]
    dataset.validate()
    assert (dataset.version, dataset.config()["team"]) == (4, "search")
    assert dataset.take_blobs("image", indices=[[i for i, _ in kept].index(70)])[0].read() == blob
    assert moved.indexes()["i"]["indexed_percent"] == 100
    assert moved.scores("lance_match(body, 'fox')") == close_to(bm25(kept, "fox"))
    assert set(dataset.to_table(["id"], full_text_query="fox")["id"].to_pylist()) == set(bm25(kept, "fox"))
    moved("UPDATE {t} SET body = 'zebra' WHERE id = 61")
    moved("ALTER TABLE {t} REFRESH INDEXES")
    assert moved.ids("lance_match(body, 'zebra')") == [61]


def test_publishing_is_refused_once_main_has_moved(db):
    db.create(ROWS)
    db("ALTER TABLE {t} CREATE BRANCH x")
    assert db("ALTER TABLE {t} PUBLISH BRANCH x") == [("main", 2, 2)]
    db("INSERT INTO {t}.branch_x VALUES (3, 'ash')")
    db.append([(4, "fir")])
    db.fails("ALTER TABLE {t} PUBLISH BRANCH x", "main has moved on from version 2")
    db.fails("DROP TABLE {t}.branch_x PURGE", "DROP BRANCH")
    db.fails("ALTER TABLE {t} PUBLISH BRANCH z", "there is no branch")
    assert db.rows() == [*ROWS, (4, "fir")]

    db("ALTER TABLE {t} CREATE OR REPLACE BRANCH x")
    db("INSERT INTO {t}.branch_x VALUES (5, 'yew')")
    short = db.t.removeprefix("lance.")
    db.fails(f"CALL lance.system.fast_forward('{short}', 'x', 'main')", "the branch to publish")
    assert db(f"CALL lance.system.fast_forward(to => 'x', table => '{short}', branch => 'main')") == [
        ("main", 3, 4)
    ]
    assert db("SELECT id, _change_type FROM table_changes('{t}', 4)") == [(5, "insert")]


def test_indexes_that_need_a_deferred_remapping_are_published_without_coverage(db):
    db.create(ROWS, [(3, "ash")])
    db.index("num_segments = 1")
    db("ALTER TABLE {t} CREATE BRANCH x")
    db("OPTIMIZE {t}.branch_x WITH (defer_index_remap = true)")
    db("ALTER TABLE {t} PUBLISH BRANCH x")
    assert (db.indexes()["i"]["indexed_percent"], db.ids("lance_match(body, 'ash')")) == (0, [3])
    db("ALTER TABLE {t} REFRESH INDEXES")
    assert db.dataset().to_table(["id"], full_text_query="ash")["id"].to_pylist() == [3]


def test_a_tag_is_replaced_and_may_expire(db):
    db.create(ROWS, [(3, "ash")])
    db("ALTER TABLE {t} CREATE OR REPLACE TAG daily AS OF VERSION 1 RETAIN 0 DAYS")
    db("ALTER TABLE {t} CREATE OR REPLACE TAG daily AS OF VERSION 2")
    db.fails("ALTER TABLE {t} CREATE OR REPLACE TAG daily AS OF VERSION 9", "ersion")
    db("ALTER TABLE {t} CREATE TAG brief AS OF VERSION 1 RETAIN 0 hours")
    db("ALTER TABLE {t} CREATE TAG weekly RETAIN 7 DAYS")
    assert db("VACUUM {t} RETAIN 7 DAYS")[0][1] == 0
    assert [row[:3] for row in db("SHOW TAGS FROM {t}")] == [("daily", None, 2), ("weekly", None, 3)]
    assert db("VACUUM {t} RETAIN 0 days")[0][1] == 1
    db.fails("VACUUM {t} RETAIN 7 YEARS", "expected HOURS or DAYS")
    db.fails("ALTER TABLE {t} CREATE BRANCH b RETAIN 7 DAYS", "stays until")
