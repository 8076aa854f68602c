"""A table as a streaming source."""

import os
import signal
import subprocess
from pathlib import Path

import lance
import pyarrow as pa
import pytest
import submit
from support import forget_last_batch


def drain(db, folder, shape=lambda rows: rows.select("id"), source=None, **options):
    """The batches of one run, without the empty ones."""
    batches, reader = [], db.spark.readStream.options(**options)
    rows = shape(source(reader) if source else reader.table(db.t))

    def keep(batch, _):
        found = sorted(row[0] if len(row) == 1 else tuple(row) for row in batch.collect())
        batches.extend([found] if found else [])

    writer = rows.writeStream.foreachBatch(keep).option("checkpointLocation", str(folder / "checkpoint"))
    writer.trigger(availableNow=True).start().awaitTermination()
    return batches


def numbered(*ids):
    return [(i, "oak") for i in ids]


@pytest.mark.core
def test_each_row_arrives_once_across_restarts_and_compactions(db, tmp_path):
    db.create(numbered(1, 2, 3), numbered(4))
    db("DELETE FROM {t} WHERE id = 2")
    assert drain(db, tmp_path, maxFilesPerTrigger=1) == [[1, 3], [4]]
    db.append(numbered(5, 6, 7))
    db("OPTIMIZE {t}")
    db.index()
    db.append(numbered(8))
    assert drain(db, tmp_path, maxRowsPerTrigger=2) == [[5, 6], [7, 8]]
    forget_last_batch(tmp_path)
    db("OPTIMIZE {t}")
    assert drain(db, tmp_path) == [[7, 8]]
    # The stream has passed the compaction, so it needs no version before that.
    db("VACUUM {t} RETAIN 0 HOURS")
    db.append(numbered(9))
    assert drain(db, tmp_path) == [[9]]


def test_a_first_batch_that_is_run_again_has_the_same_rows(db, tmp_path):
    db.create(numbered(1))
    assert drain(db, tmp_path) == [[1]]
    forget_last_batch(tmp_path)
    db.append(numbered(2))
    assert drain(db, tmp_path) == [[1], [2]]


def test_starting_points_and_a_limit_in_bytes(db, tmp_path):
    db.create(numbered(1), numbered(2, 3))
    assert drain(db, tmp_path / "a", startingVersion=3, maxBytesPerTrigger="1b") == [[2], [3]]
    assert drain(db, tmp_path / "b", startingVersion="Latest") == []
    db.append(numbered(4))
    assert drain(db, tmp_path / "b", startingVersion="Latest") == [[4]]
    by_path = drain(
        db,
        tmp_path / "c",
        source=lambda own: own.format("lance").load(db.path),
        startingTimestamp="2001-01-01",
    )
    assert by_path == [[1, 2, 3, 4]]


def test_a_stream_of_appended_rows_stops_at_a_change_unless_it_skips_those(db, tmp_path):
    db.create(numbered(1, 2))
    db("DELETE FROM {t} WHERE id = 1")
    db.append(numbered(3))
    db("ALTER TABLE {t} UPDATE COLUMNS body FROM (SELECT 3 AS id, 'elm' AS body) ON id")
    db.append(numbered(4))
    with pytest.raises(Exception, match="version 3 deleted or updated rows"):
        drain(db, tmp_path, startingVersion=1)
    with pytest.raises(Exception, match="version 5 deleted or updated rows"):
        drain(db, tmp_path, ignoreDeletes=True)
    assert drain(db, tmp_path, skipChangeCommits=True) == [[4]]


@pytest.mark.core
def test_a_stream_of_changes_keeps_a_commit_with_updates_whole(db, tmp_path):
    def feed(**options):
        shape = lambda rows: rows.select("_commit_version", "id", "_change_type")  # noqa: E731
        return drain(db, tmp_path, shape, readChangeFeed=True, **options)

    db.create(numbered(1, 2))
    assert feed() == [[(2, 1, "insert"), (2, 2, "insert")]]
    db("ALTER TABLE {t} UPDATE COLUMNS body FROM (SELECT id, 'elm' AS body FROM {t}) ON id")
    db("DELETE FROM {t} WHERE id = 2")
    images = [(3, i, f"update_{kind}image") for i in (1, 2) for kind in ("post", "pre")]
    assert feed(maxRowsPerTrigger=1) == [images, [(4, 2, "delete")]]


@pytest.mark.core
def test_a_search_in_a_streams_filter_uses_the_tables_analyser(db, tmp_path):
    db.create([(1, "Foxes"), (2, "fox"), (3, "Fox")])
    db.index("stem = false, lower_case = false")
    assert drain(db, tmp_path, lambda rows: rows.where("lance_match(body, 'Fox')").select("id")) == [[3]]
    with pytest.raises(Exception, match="A stream has no metadata column|cannot be resolved"):
        drain(db, tmp_path, lambda rows: rows.select("_rowaddr"))


@pytest.mark.parametrize("appends", [0, 1, 2])
@pytest.mark.sampled
def test_a_table_made_again_is_an_error(by_path, tmp_path, appends):
    by_path.create(numbered(1))
    assert drain(by_path, tmp_path) == [[1]]
    by_path("DROP TABLE {t} PURGE")
    by_path.create(*[numbered(2)] * (1 + appends if appends < 2 else 0))
    with pytest.raises(Exception, match="dropped and created again"):
        drain(by_path, tmp_path)


@pytest.mark.core
def test_a_stream_reads_only_the_columns_that_it_uses(db, tmp_path):
    db.create(numbered(1))
    db("ALTER TABLE {t} ADD COLUMNS wide FROM (SELECT 1 AS id, 'x' AS wide) ON id")

    def twice(rows):
        return rows.selectExpr("string(id)").union(rows.select("body"))

    assert drain(db, tmp_path / "all", lambda rows: rows) == [[(1, "oak", "x")]]
    [fragment] = db.dataset().get_fragments()
    Path(db.path, "data", fragment.data_files()[1].path).unlink()
    assert drain(db, tmp_path, twice) == [["1", "oak"]]


def test_a_gap_and_another_branch_are_errors(db, tmp_path):
    db.create(numbered(1))
    assert drain(db, tmp_path) == [[1]]
    db.append(numbered(2))
    db("ALTER TABLE {t} CREATE BRANCH x")
    with pytest.raises(Exception, match="of another branch"):
        drain(db, tmp_path, branch="x")
    db("VACUUM {t} RETAIN 0 HOURS")
    with pytest.raises(Exception, match="the first usable version is 4"):
        drain(db, tmp_path)
    with pytest.raises(Exception, match="has no end"):
        drain(db, tmp_path / "other", readChangeFeed=True, endingVersion=3)


def test_a_running_stream_goes_past_a_new_column_and_stops_at_a_dropped_one(db, tmp_path):
    db.create(numbered(1))
    writer = db.spark.readStream.table(db.t).writeStream.format("memory").queryName("running")
    query = writer.option("checkpointLocation", str(tmp_path)).start()
    try:
        query.processAllAvailable()
        lance.dataset(db.path).add_columns({"size": "id"})
        lance.write_dataset(pa.table({"id": pa.array([2], pa.int32())}), db.path, mode="append")
        query.processAllAvailable()
        assert sorted(db("SELECT * FROM running")) == [(1, "oak"), (2, None)]
        db("ALTER TABLE {t} DROP COLUMN body")
        with pytest.raises(Exception, match="column 'body' was dropped"):
            query.processAllAvailable()
    finally:
        query.stop()


def copy_until_killed(db, folder, fatal):
    """The driver dies in its `fatal`-th batch, after that has read its rows."""

    def die(rows):
        for batch in rows:
            if int(fatal) in batch["id"].values:
                os.kill(int(jvm), signal.SIGKILL)
            yield batch

    jvm = db.spark._jvm.java.lang.ProcessHandle.current().pid()
    rows = db.spark.readStream.format("lance").option("maxRowsPerTrigger", 7).load(f"{folder}/from.lance")
    writer = rows.mapInPandas(die, rows.schema).writeStream.format("lance").trigger(availableNow=True)
    writer.start(f"{folder}/to.lance", checkpointLocation=f"{folder}/checkpoint").awaitTermination()


@pytest.mark.slow
def test_each_row_arrives_once_across_killed_drivers(tmp_path):
    source, rows = Path(tmp_path, "from.lance"), pa.table({"id": range(90)})
    lance.write_dataset(rows[:0], tmp_path / "to.lance")
    lance.write_dataset(rows[:30], source, max_rows_per_file=10)
    call = [submit.__file__, __name__, copy_until_killed.__name__, str(tmp_path)]
    for fatal in [17, 44]:
        words = [*submit.command("spark-submit", tmp_path, {}), *call, str(fatal)]
        died = subprocess.run(words, env=submit.environment(tmp_path), capture_output=True, timeout=300)
        assert died.returncode == -signal.SIGKILL
        assert 0 < lance.dataset(tmp_path / "to.lance").count_rows() <= fatal
        held = lance.dataset(source).count_rows()
        lance.write_dataset(rows[held : held + 30], source, mode="append").optimize.compact_files()
    submit.submit(copy_until_killed, tmp_path, {}, tmp_path, -1)
    assert sorted(lance.dataset(tmp_path / "to.lance").to_table()["id"].to_pylist()) == list(range(90))
