"""Every option, property, clause and table change is carried out or refused."""

import datetime as dt

import lance
import pyarrow as pa
import pytest
from support import SPARK, arrive, needs_40

ROWS = [(1, "red fox"), (2, "hen")]


def frame(db, *rows):
    return db.spark.createDataFrame(list(rows), "id INT, body STRING").coalesce(1)


@pytest.mark.core
def test_a_write_option_that_would_do_nothing_is_refused(by_path):
    db = by_path
    db.create(ROWS)
    new = frame(db, (3, "jay"))
    for name, value, words in [
        ("version", "1", "read-only"),
        ("max_rows_per_fil", "1", "did you mean 'max_rows_per_file'"),
        ("txnAppId", "job", "unknown option"),
        ("enable_stable_row_ids", "true", "fixed when a table is created"),
    ]:
        with pytest.raises(Exception, match=words):
            new.write.format("lance").mode("overwrite").option(name, value).save(db.path)
        with pytest.raises(Exception, match=words):
            new.writeTo(db.t).option(name, value).append()
    with pytest.raises(Exception, match="fixed when a table is created"):
        new.writeTo(db.t).option("file_format_version", "2.0").append()
    with pytest.raises(Exception, match="not at that path"):
        new.writeTo(db.t).option("path", db.path + "2").append()
    with pytest.raises(Exception, match="replaces the table and its columns"):
        new.select("id").write.format("lance").mode("overwrite").option("overwriteSchema", False).save(
            db.path
        )
    with pytest.raises(Exception, match="unknown option"):
        new.writeTo(db.t).option("compression", "zstd").createOrReplace()
    assert db.rows() == ROWS
    harmless = {"mergeSchema": "true", "FILE_FORMAT_VERSION": " stable", "enable_stable_row_ids": "false"}
    new.writeTo(db.t).options(**harmless).append()
    assert db.ids("true") == [1, 2, 3]


@pytest.mark.core
def test_a_read_option_that_would_do_nothing_is_refused(by_path):
    db = by_path
    db.create(ROWS[:1], ROWS[1:])
    for read in [lambda reader: reader.table(db.t), lambda reader: reader.format("lance").load(db.path)]:
        with pytest.raises(Exception, match="did you mean 'version'"):
            read(db.spark.read.option("versoin", 2)).collect()
        with pytest.raises(Exception, match="one version|different versions"):
            read(db.spark.read.option("version", 2).option("versionAsOf", 3)).collect()
        assert read(db.spark.read.option("VERSION", 2)).count() == 1


@pytest.mark.core
def test_a_dynamic_overwrite_without_rows_changes_nothing(by_path):
    db = by_path
    db.create(ROWS)
    frame(db).writeTo(db.t).overwritePartitions()
    frame(db).write.format("lance").mode("overwrite").option("partitionOverwriteMode", "dynamic").save(
        db.path
    )
    assert db.rows() == ROWS
    frame(db, (3, "jay")).writeTo(db.t).overwritePartitions()
    assert db.rows() == [(3, "jay")]


@pytest.mark.core
def test_a_clause_that_a_new_table_cannot_keep_is_refused(db):
    clauses = [
        ("(id INT) USING orc", "only Lance tables"),
        ("(id INT) STORED AS orc", "only Lance tables"),
        ("(id INT, n INT GENERATED ALWAYS AS (id + 1)) USING lance", "does not support"),
    ]
    if SPARK >= (4, 0):
        clauses += [
            ("(id BIGINT GENERATED ALWAYS AS IDENTITY) USING lance", "does not support"),
            ("(body STRING COLLATE UTF8_LCASE) USING lance", "cannot store"),
            ("(id INT) USING lance DEFAULT COLLATION UTF8_LCASE", "no collation"),
        ]
    if SPARK >= (4, 1):
        clauses += [("(id INT, CONSTRAINT c CHECK (id > 0)) USING lance", "does not support")]
    for clause, words in clauses:
        db.fails(f"CREATE TABLE {{t}} {clause}", words)
        assert not db.spark.catalog.tableExists(db.t)


@pytest.mark.core
def test_a_change_that_a_table_cannot_make_is_refused(db, tmp_path):
    db.create([(1, [1.0])], columns="id INT, v ARRAY<FLOAT>")
    for change, words in [
        ("ADD COLUMNS (n INT DEFAULT 7)", "default"),
        ("ADD COLUMNS (n INT FIRST)", "position"),
        (f"SET LOCATION '{tmp_path}'", "keeps its place"),
        ("SET TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '1')", "acts when its column is created"),
        ("SET TBLPROPERTIES ('lance.auto_cleanup.interval' = '1')", "only VACUUM"),
        ("SET TBLPROPERTIES ('lancet.stream.x' = '1')", "Lancet's own"),
    ]:
        db.fails(f"ALTER TABLE {{t}} {change}", words)
    db.fails(f"REPLACE TABLE {{t}} (id INT) USING lance LOCATION '{tmp_path}'", "cannot move")
    db.fails(
        "REPLACE TABLE {t} (id INT) USING lance TBLPROPERTIES ('enable_stable_row_ids' = 'true')", "fixed"
    )
    assert db.dataset().version == 2
    db("ALTER TABLE {t} SET TBLPROPERTIES ('w.arrow.fixed-size-list.size' = '1')")
    db("ALTER TABLE {t} ADD COLUMN w ARRAY<FLOAT>")
    assert db.dataset().schema.field("w").type == pa.list_(pa.float32(), 1)


@needs_40
@pytest.mark.core
def test_changes_that_spark_4_added_are_refused(db):
    db.create(ROWS)
    db.fails("ALTER TABLE {t} CLUSTER BY (id)", "Lancet can add")
    db.fails("INSERT INTO {t} WITH (branch = 'trial') VALUES (3, 'jay')", "has no branch")
    db.fails("SELECT * FROM {t} VERSION AS OF 1 WITH (`version` = 2)", "different versions")
    assert db.rows() == ROWS


def test_a_column_property_is_checked(db):
    create = "CREATE TABLE {t} (body STRING, s STRUCT<v: ARRAY<FLOAT>>, v ARRAY<FLOAT>) TBLPROPERTIES (%s)"
    for setting, words in [
        ("'body.lance.compression' = 'gzip'", "must be zstd or"),
        ("'body.lance.structural_encoding' = 'tiny'", "must be miniblock or"),
        ("'body.lance.compresion' = 'zstd'", "did you mean 'body.lance.compression'"),
        ("'bodi.lance.compression' = 'zstd'", "did you mean 'body'"),
        ("'body.arrow.json' = 'yes'", "must be true or"),
        ("'v.arrow.json' = 'true'", "needs type STRING"),
        ("'v.arrow.float16' = 'true'", "needs an ARRAY<FLOAT>"),
        ("'s.v.arrow.fixed-size-list.size' = '2'", "top-level column"),
        ("'enable_stable_rowids' = 'true'", "did you mean 'enable_stable_row_ids'"),
    ]:
        db.fails(create % setting, words)
    db(create % "'Body.Lance.Structural_Encoding' = ' FullZip'")
    assert db.dataset().schema.field("body").metadata == {b"lance-encoding:structural-encoding": b"fullzip"}


def test_registering_a_table_cannot_redefine_it(db):
    path = db.spark.conf.get("spark.sql.catalog.lance.root") + "/" + db.t.replace(".", "_")
    lance.write_dataset(pa.table({"id": [1]}), path)
    for definition in ["(id STRING) USING lance", "USING lance TBLPROPERTIES ('team' = 'search')"]:
        db.fails(
            f"CREATE TABLE {{t}} {definition} LOCATION '{path}'", "other columns, partitions or properties"
        )
    db(f"CREATE TABLE {{t}} (ID BIGINT) USING lance LOCATION '{path}'")
    assert db.rows() == [(1,)]


@pytest.mark.core
def test_a_stream_in_update_mode_is_refused(db, tmp_path):
    db.create(columns="value STRING, count BIGINT")
    arrive(tmp_path, 1)
    counts = db.spark.readStream.text(str(tmp_path / "in")).groupBy("value").count()

    def run(mode):
        writer = counts.writeStream.format("lance").outputMode(mode).trigger(availableNow=True)
        writer.option("checkpointLocation", str(tmp_path / mode)).toTable(db.t).awaitTermination()

    with pytest.raises(Exception, match="does not support Update mode"):
        run("update")
    run("complete")
    arrive(tmp_path, 2, "1")
    run("complete")
    assert db.rows() == [("1", 2)]


def test_no_statement_runs_lances_own_clean_up(by_path):
    db = by_path
    lance.write_dataset(pa.table({"id": [1]}), db.path)
    db.dataset().optimize.enable_auto_cleanup({"interval": 1, "older_than_seconds": 0})
    kept = len(db.dataset().versions())
    for statement in ["INSERT INTO {t} VALUES (2)", "OPTIMIZE {t}", "INSERT OVERWRITE {t} VALUES (3)"]:
        db(statement)
    assert len(db.dataset().versions()) == kept + 4


def test_a_time_in_a_vacuumed_stretch_is_an_error(db):
    db.create()
    db("ALTER TABLE {t} CREATE TAG first")
    db.append(ROWS[:1])
    then = dt.datetime.now(dt.UTC).isoformat()
    db.append(ROWS[1:])
    query = f"SELECT * FROM {{t}} TIMESTAMP AS OF '{then}'"
    assert db(query) == ROWS[:1]
    db("VACUUM {t} RETAIN 0 HOURS")
    db.fails(query, "were vacuumed")


def test_a_tag_of_digits_from_another_tool_is_reachable(db):
    db.create(ROWS[:1], ROWS[1:])
    db.dataset().tags.create("20261229", 2)
    assert db("SELECT * FROM {t} VERSION AS OF '20261229'") == ROWS[:1]
