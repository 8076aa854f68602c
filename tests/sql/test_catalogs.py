"""Directory and REST catalogs, and tables on S3."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from catalogs import table, tables
from lance.namespace import (
    DeregisterTableRequest,
    DescribeTableRequest,
    DirectoryNamespace,
    RegisterTableRequest,
)
from servers import KEY, REGION, SECRET, Rest, paused
from support import SPARK, Db

pytest_plugins = ["catalog_fixtures"]


def exercise(db, between=lambda: None):
    """Takes every path that reaches storage."""
    db.create([(1, "red fox"), (2, "red hen")], [(3, "blue jay")])
    assert db.ids("id > 1") == [2, 3]
    between()
    db.index()
    db("ALTER TABLE {t} CREATE INDEX by_id USING btree (id)")
    between()
    assert db.ids("lance_match(body, 'red') AND id < 9") == [1, 2]
    assert db("SELECT id FROM {t} WHERE lance_match(body, 'red hen') ORDER BY _score DESC LIMIT 1") == [(2,)]
    db("DELETE FROM {t} WHERE lance_match(body, 'fox')")
    if SPARK >= (3, 5):
        db("UPDATE {t} SET body = upper(body) WHERE id = 3")
    db("ALTER TABLE {t} CREATE TAG cleaned")
    between()
    db("OPTIMIZE {t}")
    db("ALTER TABLE {t} REFRESH INDEX i")
    [(freed, versions)] = db("VACUUM {t} WITH (retain_hours = 0)")
    assert freed > 0 and versions > 0
    assert db.ids("lance_match(body, 'red jay')") == [2, 3]
    assert db.one("SELECT sum(id) FROM {t} VERSION AS OF 'cleaned'") == 5


@pytest.mark.core
def test_namespaces(connect):
    sql = connect()
    sql("CREATE NAMESPACE {t}.a WITH PROPERTIES ('team' = 'search')")
    sql("CREATE NAMESPACE IF NOT EXISTS {t}.a")
    sql("CREATE NAMESPACE {t}.a.b")
    sql("CREATE TABLE {t}.a.b.x USING lance AS SELECT 1 id")
    assert (sql("SHOW NAMESPACES IN {t}"), sql("SHOW NAMESPACES IN {t}.a")) == ([("a",)], [("a.b",)])
    assert (tables(sql), tables(sql, ".a"), tables(sql, ".a.b")) == ([], [], ["x"])
    assert "(team,search)" in dict(sql("DESCRIBE NAMESPACE EXTENDED {t}.a"))["Properties"]
    sql.fails("CREATE NAMESPACE {t}.a", "SCHEMA_ALREADY_EXISTS")
    sql.fails("ALTER NAMESPACE {t}.a SET PROPERTIES ('x' = 'y')", "cannot be altered")
    sql.fails("SHOW TABLES IN {t}.absent", "SCHEMA_NOT_FOUND")
    sql.fails("CREATE TABLE {t}.absent.x (id INT) USING lance", "there is no namespace absent")
    sql.fails("SELECT * FROM {t}.absent.x", "TABLE_OR_VIEW_NOT_FOUND")
    sql.fails("CREATE TABLE {t}.a.`x$y` (id INT) USING lance", "cannot name")
    sql.fails("DROP NAMESPACE {t}.a", "SCHEMA_NOT_EMPTY")
    sql("DROP NAMESPACE {t}.a CASCADE")
    sql("DROP NAMESPACE IF EXISTS {t}.a")
    assert sql("SHOW NAMESPACES IN {t}") == []


@pytest.mark.core
def test_files_outlive_a_drop_but_not_a_purge(connect):
    sql = connect()
    sql("CREATE NAMESPACE {t}.a")
    db = table(sql, "a.x")
    db.create([(1, "kept")])
    kept = db.path
    db("DROP TABLE {t}")
    db("DROP TABLE IF EXISTS {t}")
    db.fails("DROP TABLE {t}", "TABLE_OR_VIEW_NOT_FOUND")
    db.create([(2, "purged")])
    assert db.ids("true") == [2]
    purged = Path(db.path.removeprefix("file://"))
    assert purged.exists()
    db("DROP TABLE {t} PURGE")
    assert (tables(sql, ".a"), list(purged.rglob("*.lance"))) == ([], [])
    assert lance.dataset(kept).to_table()["body"].to_pylist() == ["kept"]


def test_tables_at_the_root_are_folders(catalog, tmp_path):
    lance.write_dataset(pa.table({"id": [1]}), tmp_path / "theirs.lance")
    sql = catalog(impl="dir", root=tmp_path)
    sql("CREATE TABLE {t}.ours USING lance AS SELECT id + 1 id FROM {t}.theirs")
    assert tables(sql) == ["ours", "theirs"]
    assert lance.dataset(tmp_path / "ours.lance").to_table().to_pylist() == [{"id": 2}]
    for name in ["ours", "theirs"]:
        sql(f"DROP TABLE {{t}}.{name}")
    assert tables(sql) == []
    assert not sql.spark.catalog.tableExists(f"{sql.t}.ours")
    assert [lance.dataset(tmp_path / f"{name}.lance").count_rows() for name in ["ours", "theirs"]] == [1, 1]
    sql(f"CREATE TABLE {{t}}.theirs USING lance LOCATION '{tmp_path}/theirs.lance'")
    sql("CREATE TABLE {t}.ours USING lance AS SELECT 'again' name")
    assert (sql("SELECT * FROM {t}.ours"), sql("SELECT * FROM {t}.theirs")) == ([("again",)], [(1,)])
    lance.write_dataset(pa.table({"id": [1]}), tmp_path / "unlisted.lance")
    for name in ["ours", "theirs", "unlisted"]:
        sql(f"DROP TABLE {{t}}.{name} PURGE")
    assert (tables(sql), list(tmp_path.glob("*.lance"))) == ([], [])


def test_pylance_finds_a_table_by_its_name(catalog, tmp_path):
    sql = catalog(impl="dir", root=tmp_path)
    sql("CREATE NAMESPACE {t}.a")
    sql("CREATE TABLE {t}.a.x USING lance AS SELECT 1 id")
    found = DirectoryNamespace(root=str(tmp_path)).describe_table(DescribeTableRequest(id=["a", "x"]))
    assert lance.dataset(found.location).to_table().to_pylist() == [{"id": 1}]


def test_a_name_follows_another_writer_to_a_new_place(catalog, tmp_path):
    sql = catalog(impl="dir", root=tmp_path)
    sql("CREATE NAMESPACE {t}.a")
    sql("CREATE TABLE {t}.a.x USING lance AS SELECT 1L id")
    assert sql("SELECT * FROM {t}.a.x") == [(1,)]
    theirs = DirectoryNamespace(root=str(tmp_path))
    theirs.deregister_table(DeregisterTableRequest(id=["a", "x"]))
    sql.fails("SELECT * FROM {t}.a.x", "TABLE_OR_VIEW_NOT_FOUND")
    lance.write_dataset(pa.table({"id": [2]}), tmp_path / "moved")
    theirs.register_table(RegisterTableRequest(id=["a", "x"], location="moved"))
    assert sql("SELECT * FROM {t}.a.x") == [(2,)]


def test_location_registers_a_table_or_makes_one(catalog, tmp_path):
    root = tmp_path / "root"
    lance.write_dataset(pa.table({"id": [1]}), root / "kept" / "old")
    sql = catalog(impl="dir", root=root)
    sql("CREATE NAMESPACE {t}.a")
    sql(f"CREATE TABLE {{t}}.a.old USING lance LOCATION '{root}/kept/old'")
    sql(f"CREATE TABLE {{t}}.a.new USING lance LOCATION '{root}/kept/new' AS SELECT 2 id")
    assert lance.dataset(root / "kept" / "new").to_table().to_pylist() == [{"id": 2}]
    sql.fails(f"CREATE TABLE {{t}}.a.far (id INT) USING lance LOCATION '{tmp_path}/far'", "under its root")
    with pytest.raises(Exception, match="exists"):
        sql(f"CREATE TABLE {{t}}.a.over USING lance LOCATION '{root}/kept/old' AS SELECT 9L id")
    assert (tables(sql, ".a"), sql("SELECT * FROM {t}.a.old")) == (["new", "old"], [(1,)])


def test_single_level_shows_the_root_as_default(connect, tmp_path):
    sql = connect(single_level_ns="true")
    sql("CREATE TABLE {t}.default.x USING lance AS SELECT 1 id")
    assert (sql("SHOW NAMESPACES IN {t}"), tables(sql, ".default")) == ([("default",)], ["x"])
    assert lance.dataset(tmp_path / "x.lance").count_rows() == 1
    sql.fails("CREATE NAMESPACE {t}.a", "single_level_ns")


def test_parent_is_a_prefix_of_every_name(connect):
    whole = connect()
    whole("CREATE NAMESPACE {t}.a")
    whole("CREATE NAMESPACE {t}.a.b")
    inner = connect(parent="a/b", parent_delimiter="/")
    inner("CREATE NAMESPACE {t}.c")
    inner("CREATE TABLE {t}.c.x USING lance AS SELECT 1 id")
    assert inner("SHOW NAMESPACES IN {t}") == [("c",)]
    assert whole("SELECT * FROM {t}.a.b.c.x") == [(1,)]


def test_catalog_options_are_defaults_for_new_tables(connect):
    sql = connect(enable_stable_row_ids="true", file_format_version="2.0")
    sql("CREATE TABLE {t}.x (id INT) USING lance TBLPROPERTIES ('file_format_version' = '2.1')")
    assert dict(sql("SHOW TBLPROPERTIES {t}.x")) == {
        "enable_stable_row_ids": "true",
        "file_format_version": "2.1",
    }


def test_what_a_catalog_cannot_do_is_explained(catalog, tmp_path):
    catalog(impl="com.example.Namespace").fails("SHOW NAMESPACES IN {t}", "one of dir, rest, glue")
    paths = catalog()
    paths.fails("CREATE TABLE {t}.x (id INT) USING lance", "impl")
    paths(f"CREATE TABLE {{t}}.`{tmp_path}/x.lance` USING lance AS SELECT 1 id")
    catalog(impl="dir", root=tmp_path).fails("ALTER TABLE {t}.x RENAME TO y", "cannot rename")


def test_a_path_is_read_with_its_catalogs_options_on_any_thread(catalog, by_path):
    by_path.create()
    name = catalog(single_level_ns="perhaps").t

    def load():
        by_path.spark.read.format("lance").option("catalog", name).load(by_path.path)

    with ThreadPoolExecutor(1) as pool:
        assert "not 'perhaps'" in str(pool.submit(load).exception())


def test_rest_listings_are_paged_and_carry_the_headers(catalog, stack, tmp_path):
    rest = Rest(stack, root=str(tmp_path))
    sql = catalog(impl="rest", uri=rest.uri, **{"headers.X-Api-Key": "Mixed Case"})
    for name in "abcde":
        sql(f"CREATE NAMESPACE {{t}}.{name}")
        sql(f"CREATE TABLE {{t}}.a.{name} (id INT) USING lance")
    assert sql("SHOW NAMESPACES IN {t}") == [(name,) for name in "abcde"]
    earlier = len(rest.requests)
    assert tables(sql, ".a") == list("abcde")
    assert sum(path.endswith("/table/list") for path, _ in rest.requests[earlier:]) == 3
    assert {headers.get("X-Api-Key") for _, headers in rest.requests} == {"Mixed Case"}


def test_a_rest_catalog_can_manage_the_versions(catalog, stack, tmp_path):
    rest = Rest(stack, root=str(tmp_path), table_version_tracking_enabled="true")
    sql = catalog(impl="rest", uri=rest.uri)
    sql("CREATE NAMESPACE {t}.a")
    db = table(sql, "a.x")
    exercise(db)
    assert sum(path.endswith("/version/create") for path, _ in rest.requests) == db.dataset().version


def test_the_s3_server_honours_conditional_writes(store):
    store.client.put_object(Bucket=store.bucket, Key="once", Body=b"first", IfNoneMatch="*")
    with pytest.raises(ClientError, match="PreconditionFailed"):
        store.client.put_object(Bucket=store.bucket, Key="once", Body=b"second", IfNoneMatch="*")


@pytest.mark.core
def test_s3_through_storage_options(catalog, store):
    sql = catalog(impl="dir", root=f"s3://{store.bucket}/root", **store.options("storage."))
    sql("CREATE NAMESPACE {t}.a")
    db = table(sql, "a.x")
    exercise(db)
    assert lance.dataset(db.path, storage_options=store.options()).count_rows() == 2
    db("DROP TABLE {t} PURGE")
    assert [file for file in store.files() if "__manifest" not in file] == []


@pytest.mark.parametrize(("prefix", "by_path"), [("fs.s3a.", False), ("spark.hadoop.fs.s3a.", True)])
@pytest.mark.sampled
def test_s3_through_hadoop_settings(db, catalog, store, prefix, by_path):
    settings = {
        "endpoint": store.endpoint,
        "endpoint.region": REGION,
        "access.key": KEY,
        "secret.key": SECRET,
    }
    for name, value in settings.items():
        db.set(prefix + name, value)
    root = f"s3a://{store.bucket}/root"
    exercise(table(catalog(), f"`{root}/x.lance`") if by_path else table(catalog(impl="dir", root=root), "x"))
    assert db.spark.read.format("lance").load(f"{root}/x.lance").count() == 2


def test_s3_through_read_and_write_options(db, store):
    path = f"s3://{store.bucket}/x.lance"
    for mode in ["errorifexists", "append"]:
        db.spark.range(3).write.format("lance").options(**store.options()).mode(mode).save(path)
    read = db.spark.read.format("lance").options(**store.options()).load(path).where("id > 0")
    assert (read.count(), sorted(row.id for row in read.collect())) == (4, [1, 1, 2, 2])
    assert SECRET not in read._jdf.queryExecution().toString()
    assert lance.dataset(path, storage_options=store.options()).config() == {}


def test_a_commit_on_s3_does_not_overwrite_a_rivals(catalog, store, tmp_path):
    db = table(catalog(**store.options("storage.")), f"`s3://{store.bucket}/x.lance`")
    db.create()
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(1), 'slow'") as outcome:
        db("INSERT INTO {t} VALUES (2, 'quick')")
    outcome.result()
    assert db.ids("true") == [1, 2]


def test_a_store_that_fails_in_mid_write_gives_its_cause(catalog, store):
    db = table(catalog(**store.options("storage.")), f"`s3://{store.bucket}/x.lance`")
    db.create()
    puts = itertools.count()
    store.refuses = lambda request: request.method == "PUT" and next(puts) > 0
    with pytest.raises(Exception, match="AccessDenied"):
        db.append([(i, "x") for i in range(100)], batch_size="8", max_row_per_file="8")
    assert "version: 1" in db.plan("SELECT * FROM {t}")
    assert db.ids("true") == []


def test_secrets_are_never_shown(catalog, store):
    sql = catalog(impl="dir", root=f"s3://{store.bucket}/root", **store.options("storage."))
    db = table(sql, "x")
    refused = db.fails(
        f"CREATE TABLE {{t}} (id INT) TBLPROPERTIES ('storage.secret_access_key' = '{SECRET}')",
        "set it on the catalog",
    )
    assert SECRET not in str(refused)
    db.create([(1, "fox")])
    search = "SELECT * FROM {t} WHERE lance_match(body, 'fox')"
    statements = [search, "INSERT INTO {t} VALUES (2, 'x')", "DELETE FROM {t} WHERE id = 1"]
    shown = [db.plan(f"{mode} {statement}") for statement in statements for mode in ["EXTENDED", "FORMATTED"]]
    shown += [
        db(f"{show} {{t}}") for show in ["DESCRIBE EXTENDED", "SHOW TBLPROPERTIES", "SHOW CREATE TABLE"]
    ]
    shown.append(lance.dataset(db.path, storage_options=store.options()).config())
    shown.append(
        db.fails(
            f"ALTER TABLE {{t}} SET TBLPROPERTIES ('secret_access_key' = '{SECRET}')", "set it on the catalog"
        )
    )
    store.keys.clear()
    shown += [db.fails(statement) for statement in statements]
    assert [text for text in map(str, shown) if SECRET in text] == []


def test_vended_credentials_are_renewed(catalog, stack, store, tmp_path):
    rest = Rest(stack, root=f"s3://{store.bucket}/root", **store.options("storage."))
    rest.vends_for = store
    sql = catalog(impl="rest", uri=rest.uri, **store.options("storage.", key="unknown-to-the-store"))
    sql("CREATE NAMESPACE {t}.a")
    db = table(sql, "a.x")
    exercise(db, between=rest.expire)
    with paused(db, tmp_path, "INSERT INTO {t} SELECT pause(4), 'slow'") as outcome:
        rest.expire()
    outcome.result()
    assert db.ids("true") == [2, 3, 4]


def test_with_static_options_tasks_leave_the_catalog_alone(catalog, stack, store):
    rest = Rest(stack, root=f"s3://{store.bucket}/root", **store.options("storage."))
    db = table(catalog(impl="rest", uri=rest.uri, **store.options("storage.")), "x")
    db.create([(1, "fox")], [(2, "hen")])
    frame = db.frame("SELECT id FROM {t} WHERE lance_match(body, 'fox')")
    frame._jdf.queryExecution().executedPlan()
    rest.requests.clear()
    assert [row.id for row in frame.collect()] == [1]
    assert rest.requests == []


def test_a_search_without_a_limit_returns_every_row_by_any_route(connect):
    db = table(connect(), "x")
    db.create([(i, "fox") for i in range(25)])
    db.index()
    for same in [db, Db(db.spark, f"lance.`{db.path}`")]:
        assert same.ids("lance_match(body, 'fox')") == list(range(25))
