"""Where storage options come from, that each is used or refused, and that no secret is shown."""

import base64
import os
import subprocess
import sys

import lance
import pytest
from catalogs import table, tables
from servers import KEY, REGION, SECRET, Rest, serving
from support import needs_40
from werkzeug import Response

pytest_plugins = ["catalog_fixtures"]

TOKEN = "token-of-another-source"


def use_hadoop(db, store, **more):
    settings = {
        "endpoint": store.endpoint,
        "endpoint.region": REGION,
        "access.key": KEY,
        "secret.key": SECRET,
    }
    for name, value in (settings | more).items():
        db.set(f"fs.s3a.{name}", value)
    store.requests.clear()


def save(db, path, mode="append", **options):
    db.spark.range(1).write.format("lance").options(**options).mode(mode).save(path)


def signers(store):
    """The keys and tokens that the store has been shown since it was last asked."""
    shown = {(key, headers.get("X-Amz-Security-Token")) for _, key, headers in store.requests}
    store.requests.clear()
    return shown


def test_credentials_come_whole_from_the_latest_source(db, catalog, store):
    store.keys |= {"bucket", "catalog", "option"}
    path = f"s3a://{store.bucket}/x.lance"
    use_hadoop(db, store, **{"session.token": TOKEN})
    save(db, path)
    assert signers(store) == {(KEY, TOKEN)}
    use_hadoop(db, store, **{f"bucket.{store.bucket}.{name}.key": "bucket" for name in ["access", "secret"]})
    save(db, path)
    assert signers(store) == {("bucket", None)}
    keys = {"aws_access_key_id": "catalog", "storage.AWS_SECRET_ACCESS_KEY": SECRET, "aws_token": "its-own"}
    name = catalog(**keys, aws_endpoint=store.endpoint, aws_allow_http="true").t
    save(db, path, catalog=name)
    assert signers(store) == {("catalog", "its-own")}
    save(db, path, catalog=name, access_key_id="option", secret_access_key=SECRET)
    assert signers(store) == {("option", None)}
    with pytest.raises(Exception, match="without aws_secret_access_key"):
        save(db, path, catalog=name, access_key_id="option")
    with pytest.raises(Exception, match="different values"):
        save(db, path, region=REGION, aws_region="eu-west-1")
    assert signers(store) == set()


def test_vended_credentials_come_alone(db, catalog, stack, store):
    rest = Rest(stack, root=f"s3://{store.bucket}/root", **store.options("storage."))
    rest.vends_for = store
    use_hadoop(db, store, **{"session.token": TOKEN})
    for name, options in [("x", {}), ("y", {"aws_access_key_id": "mine", "aws_secret_access_key": SECRET})]:
        table(catalog(impl="rest", uri=rest.uri, **options), name).create([(1, "fox")])
    shown = signers(store) - {(KEY, None)}
    assert {(key.split("-")[0], token) for key, token in shown} == {("vended", None)}


@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        ({"encryption.algorithm": "AES256"}, {"": "AES256"}),
        (
            {"server-side-encryption-algorithm": "SSE-KMS", "server-side-encryption.key": "my-key"},
            {"": "aws:kms", "-aws-kms-key-id": "my-key"},
        ),
        (
            {"encryption.algorithm": "SSE-C", "encryption.key": base64.b64encode(b"k" * 32).decode()},
            {"-customer-key": base64.b64encode(b"k" * 32).decode()},
        ),
    ],
)
def test_objects_are_encrypted_as_hadoop_is_told(db, catalog, store, settings, headers):
    use_hadoop(db, store, **settings)
    table(catalog(impl="dir", root=f"s3a://{store.bucket}/root"), "x").create([(1, "fox")])
    # A part of an upload has no such header; the request that began the upload has.
    puts = [sent for method, _, sent in store.requests if method == "PUT" and "x-amz-copy-source" not in sent]
    assert len(puts) > 3
    for name, value in headers.items():
        assert {sent.get(f"x-amz-server-side-encryption{name}") for sent in puts} == {value}


def test_encryption_on_the_client_is_refused(db, store):
    use_hadoop(db, store, **{"encryption.algorithm": "CSE-KMS"})
    with pytest.raises(Exception, match="encryption 'CSE-KMS'"):
        save(db, f"s3a://{store.bucket}/x.lance")
    assert store.files() == []


@pytest.mark.core
def test_sparks_own_endpoint_is_not_passed_on(spark):
    # Looked at before it is used, as the store that it leads to is Amazon's.
    passed = spark._jvm.io.lancet.spark.LancetDataSource.nameOf("/t.lance").getCatalog().getHadoopMap()
    assert not passed.get("fs.s3a.endpoint") and not passed.get("fs.s3a.endpoint.region")


@pytest.mark.core
def test_a_path_without_a_scheme_is_on_the_default_file_system(db, catalog, store, tmp_path):
    use_hadoop(db, store)
    db.set("fs.defaultFS", f"s3a://{store.bucket}")
    save(db, f"{tmp_path}/x.lance")
    assert (
        lance.dataset(f"s3://{store.bucket}{tmp_path}/x.lance", storage_options=store.options()).count_rows()
        == 1
    )
    catalog(impl="dir", root=tmp_path).fails("SHOW TABLES IN {t}", "is a local folder too")
    db.set("fs.defaultFS", "viewfs:///")
    with pytest.raises(Exception, match=f"fs.defaultFS.*file://{tmp_path}/y.lance"):
        save(db, f"{tmp_path}/y.lance")
    save(db, f"file://{tmp_path}/z.lance")
    assert [folder.name for folder in tmp_path.iterdir()] == ["z.lance"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("memory://x.lance", "cannot keep tables in memory:"),
        ("file://folder{}/x.lance", "is no location"),
        (f"file://me:{SECRET}@localhost{{}}/x.lance", "cannot hold a password"),
        (f"file://{{}}/x.lance?sv=1&sig={SECRET}", "cannot hold a password"),
    ],
)
def test_locations_that_would_not_mean_what_they_say(db, tmp_path, path, words):
    with pytest.raises(Exception, match=words) as caught:
        save(db, path.format(tmp_path))
    assert SECRET not in str(caught.value) and list(tmp_path.iterdir()) == []


def test_catalog_options_are_understood_or_refused(catalog, tmp_path):
    for options, words in [
        ({"singel_level_ns": "true"}, "did you mean 'single_level_ns'"),
        ({"acess_key_id": "x"}, "did you mean 'access_key_id'"),
        ({"storage.aws_regoin": "x"}, "did you mean 'storage.aws_region'"),
        ({"uri": "x"}, "unknown option 'uri'. The options are"),
        ({"headers.X-Api-Key": "x"}, "is for a rest catalog"),
        ({"manifest_enabled": "nope"}, "true or false"),
        ({"client_max_retries": "many"}, "whole number"),
    ]:
        catalog(impl="dir", root=tmp_path, **options).fails("SHOW TABLES IN {t}", words)
    keys = ["storage.aws_allow_http", "AZURE_USE_AZURE_CLI", "google_skip_signature", "storage.headers.x-tag"]
    for layout in ["manifest_enabled", "dir_listing_enabled", "inline_optimization_enabled"]:
        sql = catalog(impl="dir", root=tmp_path / layout, **dict.fromkeys([*keys, layout], "false"))
        for i in range(2):
            sql("DROP TABLE IF EXISTS {t}.x")
            sql(f"CREATE TABLE {{t}}.x USING lance AS SELECT {i} id")
        assert (tables(sql), sql("SELECT * FROM {t}.X")) == (["x"], [(1,)])


@pytest.mark.core
def test_clauses_that_a_catalog_would_not_act_on_are_refused(catalog, tmp_path):
    sql = catalog(impl="dir", root=tmp_path)
    sql.fails(f"CREATE NAMESPACE {{t}}.a LOCATION '{tmp_path}/a'", "has no location")
    sql.fails("CREATE NAMESPACE {t}.a WITH PROPERTIES ('account_key' = 'x')", "every reader could see it")
    sql.fails("CREATE NAMESPACE {t}.a.b", "there is no namespace a")
    sql.fails(f"CREATE TABLE {{t}}.x (id INT) USING lance LOCATION '{tmp_path}/y'", "folder of its name")
    sql.fails(
        f"CREATE TABLE {{t}}.`{tmp_path}/x` (id INT) USING lance LOCATION '{tmp_path}/y'", "gives another"
    )
    sql("CREATE NAMESPACE {t}.a COMMENT 'kept'")
    assert dict(sql("DESCRIBE NAMESPACE {t}.a"))["Comment"] == "kept"
    sql.fails(
        f"CREATE TABLE {{t}}.a.x (id INT) USING lance LOCATION '{tmp_path}/__manifest'", "under its root"
    )
    assert [folder.name for folder in tmp_path.iterdir()] == ["__manifest"]


@pytest.mark.core
def test_what_the_format_cannot_do_is_refused(db, tmp_path):
    path, rows = str(tmp_path / "x.lance"), db.spark.sql("SELECT 1 id, 2 day")
    save(db, path)
    for attempt, words in [
        (lambda: rows.write.format("lance").bucketBy(2, "id").save(path + "2"), "does not support bucketBy"),
        (lambda: rows.write.format("lance").sortBy("id").save(path + "2"), "together with bucketBy"),
        (lambda: db.spark.read.format("lance").load([path, path]), "one table at a time"),
        (lambda: db.spark.read.format("lance").schema("id INT").load(path).count(), "its own schema"),
        (lambda: db.spark.read.format("lance").option("catalog", "lanse").load(path), "names no catalog"),
    ]:
        with pytest.raises(Exception, match=words):
            attempt()
    assert [folder.name for folder in tmp_path.iterdir()] == ["x.lance"]


@needs_40
@pytest.mark.core
def test_clustering_is_refused(spark, tmp_path):
    with pytest.raises(Exception, match="keeps no order of its own"):
        spark.range(1).write.format("lance").clusterBy("id").save(str(tmp_path / "x.lance"))


def test_an_error_does_not_repeat_a_secret_that_the_store_quotes(db, store):
    with pytest.raises(Exception, match="AccessDenied") as caught:
        save(db, f"s3://{store.bucket}/x.lance", **store.options(key="unknown"), session_token=TOKEN)
    assert TOKEN not in str(caught.value)


def test_an_error_does_not_repeat_a_secret_of_azure_or_google(db, stack):
    endpoint = stack.enter_context(serving(lambda request: Response(f"bad {request.url}", 400)))
    for path, options in [
        ("az://box/x", {"account_name": "a", "endpoint": endpoint, "sas_key": f"sv=1&sig={SECRET}"}),
        ("gs://box/x", {"base_url": endpoint, "service_account": f'{{"private_key": "{SECRET}"}}'}),
    ]:
        with pytest.raises(Exception, match=r"\(hidden\)") as caught:
            save(db, path, allow_http="true", **options)
        assert SECRET not in str(caught.value)


SECRET_OPTIONS = ["account_key", "azure_storage_sas_key", "service_account_key", "storage.master_key"]


@pytest.mark.core
def test_no_plan_shows_a_secret_option(spark, tmp_path):
    session, path = spark.newSession(), str(tmp_path / "x.lance")
    secrets = dict.fromkeys(SECRET_OPTIONS, SECRET)
    executions = spark._jsparkSession.sharedState().statusStore()
    spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession(session._jsparkSession)
    try:
        session.range(1).write.format("lance").options(**secrets).save(path)
        session.read.format("lance").options(**secrets).load(path).write.parquet(str(tmp_path / "source"))
        stream = session.readStream.schema("id BIGINT").parquet(str(tmp_path / "source")).writeStream
        stream = stream.format("lance").options(**secrets, checkpointLocation=str(tmp_path / "checkpoint"))
        query = stream.trigger(availableNow=True).start(path)
        query.awaitTermination()
    finally:
        spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession(spark._jsparkSession)
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    latest = executions.executionsList(max(0, executions.executionsCount() - 6), 6)
    shown = [latest.apply(i).physicalPlanDescription() for i in range(latest.size())]
    shown += [query._jsq.explainInternal(True), str(query.lastProgress)]
    assert lance.dataset(path).count_rows() == 2 and "account_key" in "".join(shown)
    assert [text for text in shown if SECRET in text] == []


JOB = """
import sys
from pathlib import Path
import launch

folder, endpoint, bucket = Path(sys.argv[1]), *sys.argv[2:]
secret = (folder / "secret").read_text()
logs = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": str(folder / "events")}
logs |= {"spark.eventLog.compress": "false", "spark.lancet.log.level": "trace"}
spark = launch.start(folder, logs)
options = dict(endpoint=endpoint, region="us-east-1", allow_http="true", access_key_id="static-key")
options |= dict(secret_access_key=secret, account_key=secret)
spark.range(3).write.format("lance").options(**options).save(f"s3://{bucket}/x.lance")
assert spark.read.format("lance").options(**options).load(f"s3://{bucket}/x.lance").count() == 3
spark.conf.set("spark.sql.catalog.later", launch.CATALOG)
for key, value in (options | dict(impl="dir", root=f"s3://{bucket}/root")).items():
    spark.conf.set(f"spark.sql.catalog.later.{key}", value)
spark.sql("CREATE TABLE later.y USING lance AS SELECT 1 id")
assert spark.table("later.y").count() == 1
spark.stop()
"""


@pytest.mark.slow
def test_no_log_shows_a_secret_and_the_environments_token_stays_with_its_keys(store, tmp_path):
    (tmp_path / "events").mkdir()
    (tmp_path / "secret").write_text(SECRET)
    keys = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other", "AWS_SESSION_TOKEN": TOKEN}
    store.requests.clear()
    command = [sys.executable, "-c", JOB, tmp_path, store.endpoint, store.bucket]
    job = subprocess.run(command, env=os.environ | keys, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr[-3000:]
    events = "".join(
        file.read_text(errors="ignore") for file in (tmp_path / "events").rglob("*") if file.is_file()
    )
    assert "account_key" in events and "TRACE" in job.stderr
    assert [line[:300] for line in (events + job.stderr).splitlines() if SECRET in line] == []
    assert signers(store) == {(KEY, None)}
