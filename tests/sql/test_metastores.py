"""One suite for every catalog that holds tables of other formats too."""

import itertools
import time
import uuid
from pathlib import Path

import lance
import polaris_stub
import pytest
from catalog_fixtures import catalog, stack, store  # noqa: F401
from catalogs import at_once, table, tables
from metastores import Glue, Hive2, Hive3, Iceberg, Polaris, Unity, started
from moto.moto_server.werkzeug_app import create_backend_app
from servers import KEY, SECRET, paused, serving
from submit import main_job, submit
from support import Db
from werkzeug import Response

from launch import CATALOG

# ruff: noqa: F811
NUMBERS = itertools.count()
KINDS = [
    Glue,
    Polaris,
    *(pytest.param(kind, marks=pytest.mark.slow) for kind in [Hive2, Hive3, Unity, Iceberg]),
]


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp("metastore")) as own:
        yield own


@pytest.fixture
def name(server):
    """Of a namespace that another client has made."""
    server.faults.clear()
    server.amend = lambda request, reply: reply
    server.create_namespace(own := f"db{next(NUMBERS)}")
    return own


@pytest.fixture
def ours(server, catalog, name, tmp_path):
    """That namespace."""
    return table(catalog(**server.options, root=tmp_path), name)


def only(server, *kinds):
    if not isinstance(server, kinds):
        pytest.skip("it concerns another kind")


def test_the_main_job_and_another_client(server, ours, name, tmp_path):
    main_job(docs := table(ours, "Docs"))
    assert Path(docs.path).is_relative_to(tmp_path)
    assert table(ours, "DOCS").one("SELECT count(*) FROM {t}") == 200
    assert lance.dataset(server.location(name, tables(ours)[0])).count_rows() == 200
    server.register(name, "theirs", f"file://{tmp_path}/theirs")
    lance.write_dataset([{"id": 1}], tmp_path / "theirs")
    ours("INSERT INTO {t}.theirs VALUES (2)")
    assert table(ours, "theirs").rows() == [(1,), (2,)]


def test_namespaces_and_pages(server, catalog, tmp_path):
    root, prefix = catalog(**server.options, root=tmp_path), f"n{next(NUMBERS)}_"
    for number in range(5):
        root(f"CREATE NAMESPACE {{t}}.{prefix}{number} COMMENT 'why' WITH PROPERTIES (team = 'search')")
    listed = [name.split(".")[-1] for (name,) in root("SHOW NAMESPACES IN {t}")]
    assert sorted(name for name in listed if name.startswith(prefix)) == [f"{prefix}{n}" for n in range(5)]
    ours = table(root, f"{prefix}0")
    assert all(word in str(ours("DESCRIBE NAMESPACE EXTENDED {t}")) for word in ["why", "search"])
    ours.fails("CREATE NAMESPACE {t}", "already exists")
    for name in "ab":
        server.add_foreign(f"{prefix}0", name)
    for name in "cde":
        ours(f"CREATE TABLE {{t}}.{name} (id INT)")
    assert tables(ours) == ["c", "d", "e"]
    root.fails("SHOW TABLES IN {t}.absent", "SCHEMA_NOT_FOUND")
    root.fails("CREATE TABLE {t}.absent.t (id INT)", "no namespace absent")
    root.fails("CREATE TABLE {t}.t (id INT)", "cannot name a table here")
    ours.fails("SELECT * FROM {t}.absent", "TABLE_OR_VIEW_NOT_FOUND")


def test_a_drop_keeps_the_files_and_a_purge_deletes_them(ours):
    docs = table(ours, "docs")
    docs.create([(1, "fox")])
    folder = docs.path
    docs("DROP TABLE {t}")
    docs.create([(2, "hen")])
    ours(f"CREATE TABLE {{t}}.again LOCATION '{folder}'")
    assert (docs.rows(), table(ours, "again").rows()) == ([(2, "hen")], [(1, "fox")])
    ours("DROP TABLE {t}.again PURGE")
    assert not Path(folder).exists()
    folder = docs.path
    ours.fails("DROP NAMESPACE {t}", "SCHEMA_NOT_EMPTY")
    ours("DROP NAMESPACE {t} CASCADE")
    ours.fails("SHOW TABLES IN {t}", "SCHEMA_NOT_FOUND")
    assert lance.dataset(folder).count_rows() == 1


def test_a_rename_leaves_the_files(server, ours, name):
    table(ours, "old").create([(1, "fox")])
    if not server.renames:
        ours.fails(f"ALTER TABLE {{t}}.old RENAME TO {name}.new", "cannot rename")
        return
    ours(f"ALTER TABLE {{t}}.old RENAME TO {name}.new")
    table(ours, "old").create([(2, "hen")])
    assert [table(ours, own).rows() for own in tables(ours)] == [[(1, "fox")], [(2, "hen")]]


def test_an_entry_that_hive_takes_for_its_own_keeps_its_files(server, ours, name):
    only(server, Hive2)
    folders = [server.register_as_java_does(name, own) for own in ("moved", "dropped")]
    for folder in folders:
        lance.write_dataset([{"id": 1}], folder)
    ours(f"ALTER TABLE {{t}}.moved RENAME TO {name}.other")
    ours("DROP TABLE {t}.dropped")
    assert table(ours, "other").path == folders[0] and lance.dataset(folders[1]).count_rows() == 1


def test_an_entry_of_another_format_is_never_touched(server, ours, name):
    server.add_foreign(name, "theirs")
    table(ours, "docs").create([(1, "fox")])
    for statement in [
        "SELECT * FROM {t}.theirs",
        "DROP TABLE IF EXISTS {t}.theirs PURGE",
        "CREATE TABLE {t}.theirs (id INT)",
        "CREATE OR REPLACE TABLE {t}.THEIRS AS SELECT 1 AS id",
        f"ALTER TABLE {{t}}.theirs RENAME TO {name}.other",
        "DROP NAMESPACE {t} CASCADE",
    ]:
        ours.fails(statement, "is not a Lance table")
    ours.fails(f"ALTER TABLE {{t}}.docs RENAME TO {name}.theirs", "is taken")
    ours("DROP TABLE {t}.docs")
    ours.fails("DROP NAMESPACE {t}", "SCHEMA_NOT_EMPTY")
    ours.fails("SELECT * FROM {t}.theirs", "is not a Lance table")


def test_a_failed_create_leaves_no_entry_and_a_race_has_one_winner(ours):
    ours.fails("CREATE TABLE {t}.t AS SELECT int(raise_error('no' || id)) AS x FROM range(1)", "no0")
    assert tables(ours) == []
    errors = at_once(lambda i: ours(f"CREATE TABLE {{t}}.t AS SELECT {i} AS id"), range(3))
    assert errors.count(None) == 1 and table(ours, "t").rows() == [(errors.index(None),)]


def test_throttling_is_retried_and_a_lost_reply_resolved(server, ours):
    server.faults += [
        (server.CREATE, "throttle"),
        (server.CREATE, "lose"),
        (server.ANY, "throttle"),
        (server.ANY, "lose"),
    ]
    docs = table(ours, "docs")
    docs.create([(1, "fox")])
    assert docs.rows() == [(1, "fox")] and not server.faults
    server.faults += [(server.DROP, "lose")]
    docs("DROP TABLE {t}")
    assert tables(ours) == [] and not server.faults


def test_a_call_has_a_time_limit(server, catalog, name):
    hasty = table(catalog(**server.options, read_timeout=500, max_retries=0), name)
    server.faults += [(server.ANY, "stall")] * 2
    hasty.fails("SHOW TABLES IN {t}", "gave no answer in 500ms", "read_timeout")


def test_the_servers_address_is_not_the_stores(server, catalog, name, store):
    only(server, Glue, Polaris, Iceberg, Unity)
    root = catalog(**server.options, **store.options("storage."), root=f"s3://{store.bucket}/lake")
    root(f"CREATE TABLE {{t}}.{name}.t AS SELECT 1 AS id")
    location = server.location(name, "t")
    assert lance.dataset(location, storage_options=store.options()).count_rows() == 1
    assert root.spark.read.format("lance").option("catalog", root.t).load(location).count() == 1


def test_vended_keys_are_renewed_within_a_task_and_shown_nowhere(server, catalog, name, store, tmp_path):
    if not server.vends:
        pytest.skip("it vends nothing")
    token, given = "never-show-this-session", []

    def keys():
        given.append(f"vended-{uuid.uuid4().hex}")
        store.keys.add(given[-1])
        return given[-1], SECRET, token, int(time.time() * 1000) + 1000

    server.amend = lambda request, reply: server.with_keys(request, reply, keys)
    options = store.options("storage.", key="not-let-in")
    docs = table(catalog(**server.options, **options, root=f"s3://{store.bucket}"), f"{name}.docs")
    docs.create([(1, "fox")])
    with paused(docs, tmp_path, "INSERT INTO {t} SELECT pause(2), 'hen'") as insert:
        expired = set(given)
        time.sleep(1)
        store.keys -= expired
    insert.result()
    assert docs.ids("true") == [1, 2]
    shown = [
        docs(text)
        for text in ["EXPLAIN EXTENDED SELECT * FROM {t}", "DESCRIBE EXTENDED {t}", "SHOW CREATE TABLE {t}"]
    ]
    store.refuses = lambda request: request.method == "PUT"
    shown.append(docs.fails("INSERT INTO {t} VALUES (3, 'jay')", "AccessDenied"))
    assert not [secret for secret in [SECRET, token] if secret in str(shown)]
    store.refuses = lambda request: False
    docs("DROP TABLE {t} PURGE")
    assert store.files() == []


def test_a_token_is_renewed_and_a_bad_login_is_hidden(server, catalog, ours):
    only(server, Polaris)
    before = set(server.carry_out.tokens)
    assert tables(ours) == []
    server.carry_out.tokens &= before
    assert tables(ours) == []
    wrong = catalog(**server.options | {"credential": f"{polaris_stub.CLIENT}:never-show-a-wrong-login"})
    assert "never-show" not in str(wrong.fails("SHOW NAMESPACES IN {t}", "unauthorized_client"))


def list_namespaces(db):
    Db(db.spark, "glue")("SHOW NAMESPACES IN {t}")


@pytest.mark.slow
def test_glue_assumes_a_role(server, stack, tmp_path):
    only(server, Glue)
    sts, asked = create_backend_app("sts"), []

    def answer(request):
        asked.append(request.headers["Authorization"])
        return Response.from_app(sts, request.environ, buffered=True)

    options = server.options | {"assume_role_arn": "arn:aws:iam::123456789012:role/lake"}
    settings = {"spark.sql.catalog.glue": CATALOG} | {
        f"spark.sql.catalog.glue.{key}": value for key, value in options.items()
    }
    submit(
        list_namespaces,
        tmp_path,
        settings,
        variables={"AWS_ENDPOINT_URL_STS": stack.enter_context(serving(answer))},
    )
    assert len(asked) == 1 and KEY in asked[0] and server.keys[-1].startswith("ASIA")


def test_glue_puts_a_table_in_its_databases_location(server, catalog, tmp_path):
    only(server, Glue)
    root = catalog(**server.options, root=tmp_path / "root")
    root(f"CREATE NAMESPACE {{t}}.placed LOCATION '{tmp_path}/own place'")
    (docs := table(root, "placed.docs")).create([(1, "fox")])
    assert [path.name[:5] for path in (tmp_path / "own place").iterdir()] == ["docs-"] and docs.rows()


def test_a_wrong_address_is_no_missing_table(server, catalog, stack):
    key = "hadoop.hive.metastore.uris" if isinstance(server, Hive2) else "endpoint"
    catalog(**server.options | {key: "127.0.0.1"}).fails("SHOW NAMESPACES IN {t}", "to an address such as")
    address = stack.enter_context(serving(lambda request: Response("<html>Not Found</html>", 404)))
    address = address.replace("http", "thrift") if isinstance(server, Hive2) else address
    error = catalog(**server.options | {key: address}, max_retries=0, read_timeout=500).fails(
        "DROP TABLE IF EXISTS {t}.db.t"
    )
    assert "catalog" in str(error)
