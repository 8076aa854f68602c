"""A vendor's Spark has other internals than Apache's. That costs one feature, and says so."""

import os
import zipfile
from pathlib import Path

import classfiles
import pytest
from pyspark.sql import DataFrame
from submit import DOCUMENTS, FOXES, JAR, submit
from support import close_to

DIFFERS = "because this build of Spark differs from Apache's"


def test_the_jar_uses_only_the_listed_internals():
    allowed = Path(__file__).with_name("spark_internals.txt").read_text().splitlines()
    assert classfiles.spark_internals(JAR) == allowed, "If the change is meant, run `make internals`"


def test_every_class_is_in_our_own_package():
    assert {"/".join(name.split("/")[:2]) for name in classfiles.classes(JAR)} == {"io/lancet"}


def calling_what_spark_lacks(folder, methods):
    """A copy of the jar in which each class calls a method by a wrong name, as if Spark had changed it."""
    changed = set()
    with zipfile.ZipFile(JAR) as original, zipfile.ZipFile(folder / "changed.jar", "w") as copy:
        for name in original.namelist():
            data = original.read(name)
            for owner, method in methods.items():
                if Path(name).name.startswith(owner) and classfiles.text_constant(method) in data:
                    data = data.replace(
                        classfiles.text_constant(method), classfiles.text_constant(f"{method}Old")
                    )
                    changed.add(owner)
            copy.writestr(name, data)
    assert changed == set(methods)
    return copy.filename


def with_changed_class(folder, name, change):
    """A folder to put before Spark's own jars."""
    for jar in Path(os.environ["SPARK_HOME"]).glob("jars/spark-*.jar"):
        if (member := zipfile.Path(jar, name)).exists():
            (folder / "vendor" / name).parent.mkdir(parents=True)
            (folder / "vendor" / name).write_bytes(change(member.read_bytes()))
    return folder / "vendor"


def plain_sql_works(db):
    assert db("SELECT 1") == [(1,)]
    db.create(DOCUMENTS)
    assert db("SELECT * FROM {t}") == DOCUMENTS


def lose_the_parser_and_the_fast_paths(db):
    plain_sql_works(db)
    db.fails("OPTIMIZE {t}", "PARSE_SYNTAX_ERROR")
    spark = db.spark
    text = "ALTER TABLE lance.docs CREATE INDEX i USING fts (body)"
    assert DataFrame(spark._jvm.io.lancet.spark.Lancet.sql(spark._jsparkSession, text), spark).count() == 1
    # This difference shows only once the query runs. The next one takes another way.
    db.fails("SELECT count(*) FROM {t}", f"turns off answers without a job, {DIFFERS}")
    assert db.ids("lance_match(body, 'fox')") == sorted(FOXES)
    assert db.scores("lance_match(body, 'fox')") == close_to(FOXES)


def test_a_new_parser_method_and_changed_optimiser_methods(tmp_path):
    vendor = with_changed_class(
        tmp_path,
        "org/apache/spark/sql/catalyst/parser/ParserInterface.class",
        lambda data: classfiles.with_abstract_method(data, "parseScript", "(Ljava/lang/String;)V"),
    )
    methods = {
        "PushSearches": "transformUp",
        "LancetGatherExec": "postDriverMetricUpdates",
        "WriteResults": "commitMsg",
    }
    jar = calling_what_spark_lacks(tmp_path, methods)
    settings = {"spark.jars": jar, "spark.driver.extraClassPath": vendor}
    log = submit(lose_the_parser_and_the_fast_paths, tmp_path, settings)
    assert log.count(f"turns off search pushdown, {DIFFERS}: java.lang.NoSuchMethodError") == 1
    assert f"(Lancet.sql still runs them), {DIFFERS}" in log
    assert "ParserInterface.parseScript" in log
    assert f"turns off writes with a jar that was added late, {DIFFERS}" in log


def lose_search_and_statements(db):
    plain_sql_works(db)
    for _ in range(2):
        db.fails("SELECT id FROM {t} WHERE lance_match(body, 'fox')", f"turns off search, {DIFFERS}")
        db.fails("OPTIMIZE {t}", "turns off its statements", "substituteOld")
    db("ALTER TABLE {t} ADD COLUMNS (year INT)")
    assert db.ids("id < 2 AND year IS NULL") == [0, 1]


@pytest.mark.slow
def test_changed_analyser_methods(tmp_path):
    methods = {"BindAnalysers": "transformExpressionsUp", "StatementParser": "substitute"}
    submit(lose_search_and_statements, tmp_path, {"spark.jars": calling_what_spark_lacks(tmp_path, methods)})


def lose_the_extension(db):
    plain_sql_works(db)
    db.fails("SELECT lance.lancet_attach()", f"turns off late attachment, {DIFFERS}", "injectFunctionOld")
    assert db.ids("id < 2") == [0, 1]


@pytest.mark.slow
def test_a_changed_extension_hook(tmp_path):
    jar = calling_what_spark_lacks(tmp_path, {"CatalystBridge": "injectFunction"})
    assert f"turns off its extension, {DIFFERS}" in submit(lose_the_extension, tmp_path, {"spark.jars": jar})


def meet_an_unknown_spark(db):
    assert db("SELECT 1") == [(1,)]
    for _ in range(2):
        db.fails("SELECT * FROM {t}", "Lancet supports Spark 3.4", "this is Spark 9.0.0")


@pytest.mark.slow
def test_an_unsupported_version(tmp_path):
    (tmp_path / "spark-version-info.properties").write_text("version=9.0.0")
    submit(meet_an_unknown_spark, tmp_path, {"spark.driver.extraClassPath": tmp_path})
