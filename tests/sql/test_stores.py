"""HDFS on a mini cluster, and Azure on its emulator."""

import base64
import contextlib
import hashlib
import hmac
from email.utils import formatdate
from http.client import HTTPConnection

import lance
import pytest
from catalog_fixtures import catalog  # noqa: F401
from catalogs import at_once, table, tables
from programs import HERE, fetched, free_port, java, running
from proxy import eventually
from submit import main_job, submit
from support import Db

# ruff: noqa: F811
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("hdfs"), free_port()
    with running([*java(fetched("hdfs") / "*"), HERE / "HdfsCluster.java", port], folder, port):
        eventually((folder / "ready").exists)
        yield f"hdfs://127.0.0.1:{port}"


def in_hadoop(db, uri):
    """Hadoop's own client, and the path."""
    path = db.spark._jvm.org.apache.hadoop.fs.Path(uri)
    return path.getFileSystem(db.spark._jsc.hadoopConfiguration()), path


def test_the_main_job_on_hdfs(catalog, hdfs, tmp_path):
    root = catalog(impl="dir", root=f"{hdfs}/main lake")
    root("CREATE NAMESPACE {t}.db")
    for number, docs in enumerate([table(root, "docs"), table(root, "db.docs")]):
        main_job(docs)
        docs("ALTER TABLE {t} CREATE BRANCH b")
        assert docs.one("SELECT count(*) FROM {t}.branch_b") == 200
        docs("ALTER TABLE {t} CREATE BRANCH c AS OF BRANCH b")
        assert [row[:2] for row in docs("SHOW BRANCHES IN {t}")] == [("b", None), ("c", "b")]
        assert docs("VACUUM {t} RETAIN 0 HOURS")[0][1] > 0
        files, path = in_hadoop(docs, docs.path)
        files.copyToLocalFile(False, path, in_hadoop(docs, f"file://{tmp_path}/{number}")[1], True)
        assert lance.dataset(tmp_path / str(number)).to_table(full_text_query="fox").num_rows > 0
        assert sorted(lance.dataset(tmp_path / str(number)).branches.list()) == ["b", "c"]
        docs("DROP TABLE {t} PURGE")
        assert not files.exists(path)


def test_racing_commits_on_hdfs_lose_nothing(catalog, hdfs):
    # Each has a client of its own, as another process would.
    roots = [catalog(impl="dir", root=f"{hdfs}/races") for _ in range(4)]
    roots[0]("CREATE NAMESPACE {t}.db")
    assert at_once(lambda i: roots[i](f"CREATE TABLE {{t}}.db.t{i} (id INT)"), range(4)) == [None] * 4
    assert tables(roots[0], ".db") == ["t0", "t1", "t2", "t3"]

    def append(i):
        for turn in range(5):
            roots[i](f"INSERT INTO {{t}}.db.t0 VALUES ({5 * i + turn})")

    assert at_once(append, range(4)) == [None] * 4
    assert table(roots[0], "db.t0").ids("true") == list(range(20))


def without_a_scheme(db):
    main_job(Db(db.spark, "lance.`/data/docs.lance`"))
    db.spark.range(3).write.format("lance").save("hdfs:///data/saved.lance")
    assert db.spark.read.format("lance").load("/data/saved.lance").count() == 3
    files, path = in_hadoop(db, "/data/docs.lance/_versions")
    assert files.exists(path) and files.getScheme() == "hdfs"


def test_a_name_service_as_the_default_file_system(hdfs, tmp_path):
    hadoop = {
        "fs.defaultFS": "hdfs://lake",
        "dfs.nameservices": "lake",
        "dfs.ha.namenodes.lake": "one,two",
        "dfs.namenode.rpc-address.lake.one": hdfs.removeprefix("hdfs://"),
        "dfs.namenode.rpc-address.lake.two": hdfs.removeprefix("hdfs://"),
        "dfs.client.failover.proxy.provider.lake": "org.apache.hadoop.hdfs.server.namenode.ha"
        ".ConfiguredFailoverProxyProvider",
    }
    settings = {f"spark.hadoop.{key}": value for key, value in hadoop.items()}
    log = submit(without_a_scheme, tmp_path, settings | {"spark.master": "local-cluster[2,1,1024]"})
    assert "WARN lance" not in log


def test_the_main_job_on_azure(catalog, tmp_path):
    port, key = free_port(), base64.b64encode(b"a key of the emulator").decode()
    command = [
        fetched("azurite") / "node_modules/.bin/azurite-blob",
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        port,
    ]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(command, tmp_path, port, AZURITE_ACCOUNTS=f"lake:{key}"):
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        signed = (
            "PUT"
            + "\n" * 12
            + "".join(f"{name}:{value}\n" for name, value in headers.items())
            + "/lake/lake/box\nrestype:container"
        )
        signature = base64.b64encode(
            hmac.digest(base64.b64decode(key), signed.encode(), hashlib.sha256)
        ).decode()
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as server:
            server.request(
                "PUT",
                "/lake/box?restype=container",
                headers=headers | {"Authorization": f"SharedKey lake:{signature}"},
            )
            assert server.getresponse().status == 201
        options = {
            "account_name": "lake",
            "account_key": key,
            "endpoint": f"http://127.0.0.1:{port}/lake",
            "allow_http": "true",
        }
        root = catalog(impl="dir", root="az://box/tables", **options)
        main_job(docs := table(root, "docs"))
        assert at_once(lambda i: docs(f"INSERT INTO {{t}} VALUES ({-i}, 'x')"), range(1, 4)) == [None] * 3
        assert lance.dataset("az://box/tables/docs.lance", storage_options=options).count_rows() == 203
        docs("DROP TABLE {t} PURGE")
        assert tables(root) == []
