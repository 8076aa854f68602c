"""What works without Lancet works with it: Spark's own SQL, pandas, Delta and Iceberg."""

import itertools
import os
from pathlib import Path

import classfiles
import pandas as pd
import pyspark
import pytest
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf
from submit import JAR, submit
from support import Db, needs_35, needs_40

import launch

DELTA = "io.delta.sql.DeltaSparkSessionExtension"
ICEBERG = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"


@pytest.mark.core
def test_named_parameters(db):
    db.create([(1, "red fox"), (2, "hen")])
    assert db("SELECT :n", n=5) == [(5,)]
    assert db("SELECT id FROM {t} WHERE lance_match(body, :q)", q="fox") == [(1,)]


@pytest.mark.core
@needs_35
def test_positional_parameters_and_a_statement_that_looks_like_ours(db):
    assert db.spark.sql("SELECT ?", args=[5]).first()[0] == 5
    db.create()
    db("ALTER TABLE IDENTIFIER(:name) ADD COLUMNS (year INT)", name=db.t)
    assert db.spark.table(db.t).columns == ["id", "body", "year"]


@pytest.mark.core
@needs_40
def test_a_persistent_sql_function(db):
    db.create([(1, "red fox"), (2, "hen")])
    db("CREATE FUNCTION default.plus(a INT, b INT DEFAULT 10) RETURNS INT RETURN a + b")
    assert db("SELECT default.plus(id) FROM {t} WHERE lance_match(body, 'fox')") == [(11,)]
    db("DROP FUNCTION default.plus")


@pytest.mark.core
def test_sparks_parse_errors_are_unchanged(db):
    def error(parser, text):
        with pytest.raises(Exception, match="== SQL") as caught:
            parser.parsePlan(text)
        return type(caught.value), str(caught.value).split("JVM stacktrace")[0]

    ours = db.spark._jsparkSession.sessionState().sqlParser()
    sparks = db.spark._jvm.org.apache.spark.sql.execution.SparkSqlParser()
    for text in [
        "SELEC 1",
        "SELECT 'open",
        "OPTIMIZE",
        "OPTIMIZE spark_catalog.default.t",
        "VACUUM '/data/t' RETAIN 1 HOURS",
        "SHOW INDEXES IN default.t",
        "RESTORE default.t VERSION AS OF 1",
        "CREATE TABLE default.u SHALLOW CLONE default.t",
        "ALTER TABLE default.t CREATE TAG v1",
        f"ALTER TABLE {db.t} ADD COLUMNS (year INT",
        f"ALTER TABLE {db.t} DROP COLUMN",
    ]:
        assert error(ours, text) == error(sparks, text)


@pytest.mark.core
def test_a_pandas_udf_on_sparks_own_arrow(db):
    @pandas_udf("string")
    def shout(texts: pd.Series) -> pd.Series:
        return texts.str.upper()

    db.create([(1, "red fox"), (2, "hen")])
    db.frame("SELECT * FROM {t} WHERE lance_match(body, 'fox')").select(
        "id", shout("body").alias("body")
    ).writeTo(db.t).append()
    assert sorted(db("SELECT body FROM {t}")) == [("RED FOX",), ("hen",), ("red fox",)]


def maintain_each_format(spark, name):
    ours, delta, iceberg = (Db(spark, f"{where}.{name}") for where in ["lance", "default", "ice.db"])
    for db, source in [(ours, "lance"), (delta, "delta"), (iceberg, "iceberg")]:
        db(f"CREATE TABLE {{t}} (id INT, words ARRAY<STRING>) USING {source}")
        db("INSERT INTO {t} VALUES (1, array('fox'))")
        db("INSERT INTO {t} VALUES (2, array('hen'))")

    for db, first in [(ours, 1), (delta, 0)]:
        db("DELETE FROM {t} WHERE id = 1")
        assert db(f"SELECT id, _change_type FROM table_changes('{{t}}', {first + 3})") == [(1, "delete")]
        db(f"RESTORE TABLE {{t}} TO VERSION AS OF {first + 2}")
        assert db.frame("DESCRIBE HISTORY {t} LIMIT 1").first().operation == "RESTORE"
        db("CREATE TABLE {t}_clone SHALLOW CLONE {t}")
        assert db.one("SELECT count(*) FROM {t}_clone") == 2
    assert [db("DESCRIBE DETAIL {t}")[0][0] for db in (ours, delta)] == ["lance", "delta"]
    ours("DROP TABLE {t}_clone PURGE")
    ours("ALTER TABLE {t} CREATE BRANCH x")
    assert ours(f"CALL lance.system.fast_forward('{name}', 'main', 'x')") == [("main", 5, 5)]
    ours("ALTER TABLE {t} CREATE TAG two")
    ours("ALTER TABLE {t} CREATE INDEX i USING fts (words) WITH (stem = false)")
    ours("OPTIMIZE {t} WITH (target_rows_per_fragment = 10)")
    ours("LANCET VACUUM {t} RETAIN 0 HOURS")
    dataset = ours.dataset()
    assert (list(dataset.tags.list()), len(dataset.get_fragments()), len(dataset.versions())) == (
        ["two"],
        1,
        2,
    )
    assert ours.ids("lance_match(words, 'fox')") == [1]

    assert delta.frame("OPTIMIZE {t}").first().metrics.numFilesRemoved == 2
    assert delta.one("VACUUM {t}").endswith(name)

    iceberg("ALTER TABLE {t} CREATE TAG two")
    assert iceberg("SELECT name FROM {t}.refs WHERE type = 'TAG'") == [("two",)]
    rewritten = iceberg.frame(
        f"CALL ice.system.rewrite_data_files(table => 'db.{name}', strategy => 'sort', "
        "sort_order => 'id DESC', options => map('rewrite-all', 'true'))"
    )
    assert rewritten.first().rewritten_data_files_count == 2

    for db in [ours, delta, iceberg]:
        db("DELETE FROM {t} WHERE id = 2")
        assert db("SELECT * FROM {t}") == [(1, ["fox"])]


def try_every_order(db):
    spark = db.spark
    for number, order in enumerate(itertools.permutations([launch.EXTENSIONS, DELTA, ICEBERG])):
        print("Extensions:", *order)
        spark.stop()
        spark = SparkSession.builder.config("spark.sql.extensions", ",".join(order)).getOrCreate()
        maintain_each_format(spark, f"t{number}")


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.skipif(
    pyspark.__version__[:3] not in ("3.5", "4.1"), reason="ci/test-jars.xml has no jars for it"
)
def test_delta_and_iceberg_in_every_order(tmp_path):
    jars = sorted(Path(os.environ["LANCET_CACHE"], "neighbours", pyspark.__version__).glob("*.jar"))
    assert jars, "Run `make neighbours`"
    assert not {name for jar in jars for name in classfiles.classes(jar)} & set(classfiles.classes(JAR))
    settings = {
        "spark.jars": ",".join(map(str, [*jars, JAR])),
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": tmp_path / "iceberg",
        "spark.databricks.delta.properties.defaults.enableChangeDataFeed": "true",
        # These only make Delta quicker on tiny tables.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    }
    submit(try_every_order, tmp_path, settings, seconds=1400)
