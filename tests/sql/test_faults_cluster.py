"""Executors die, and attempts fail or run twice. Each row is applied once and each answer is right."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxy import READ_DATA, READ_INDEX, WRITE_DATA, ProxiedDb, after_forwarding, deny, eventually, stall
from pyspark import SparkConf
from pyspark.java_gateway import launch_gateway
from support import SPARK, bm25, close_to, corpus, needs_35

import launch

DOCUMENTS = corpus(120, seed=8)
# Spark runs a second attempt only on another host, and `local-cluster` has one.
HOSTS = ["127.0.0.1", "localhost"]
NEVER = "1000000"

# The fork only starts a JVM.
pytestmark = pytest.mark.filterwarnings("ignore:lance is not fork-safe")


class Cluster:
    """What `local-cluster` starts, with a worker for each host. PySpark has no second context, so
    this one is driven through its Java API."""

    def __init__(self, stack, folder):
        settings = launch.settings(folder) | {
            "spark.executor.cores": "1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.master.rest.enabled": "false",
            "spark.speculation": "true",
            "spark.speculation.efficiency.enabled": "false",
            "spark.speculation.quantile": "0.5",
            "spark.locality.wait": "0",
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.shuffle.partitions": "4",
            "spark.lancet.scan.taskBytes": "1",
            "spark.lancet.search.execution": "distributed",
        }
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
            patch.setenv("SPARK_SCALA_VERSION", "2.12" if SPARK < (4, 0) else "2.13")
            gateway = launch_gateway(SparkConf(loadDefaults=False).setAll(settings.items()))
        # The JVM ends with its input, and its workers end their executors.
        stack.callback(gateway.proc.communicate)
        stack.callback(gateway.close)
        self._jvm, spark = gateway.jvm, gateway.jvm.org.apache.spark
        conf, none = spark.SparkConf(), self._jvm.scala.Option.empty()
        master = spark.deploy.master.Master.startRpcEnvAndEndpoint("127.0.0.1", 0, 0, conf)._1()
        urls = gateway.new_array(self._jvm.String, 1)
        urls[0] = master.address().toSparkURL()
        for host in HOSTS:
            spark.deploy.worker.Worker.startRpcEnvAndEndpoint(
                host, 0, 0, 1, 1024, urls, str(folder / host), none, conf, none
            )
        self._session = spark.sql.SparkSession.builder().master(urls[0]).getOrCreate()
        stack.callback(self._session.stop)
        self.conf, self._context = self._session.conf(), self._session.sparkContext()

    def sql(self, text):
        return self._session.sql(text)

    def prepare(self, speculation):
        eventually(lambda: self._context.getExecutorIds().size() == len(HOSTS) and not self.busy_executors())
        self._context.conf().set("spark.speculation.multiplier", "1" if speculation else NEVER)

    def busy_executors(self):
        ids = self._context.getExecutorIds().mkString(" ").split()
        return [executor for executor in ids if self._context.taskScheduler().isExecutorBusy(executor)]

    def kill(self, executor):
        children = self._jvm.ProcessHandle.current().children().toArray()
        [process] = [
            child
            for child in children
            if f"--executor-id {executor} " in child.info().commandLine().orElse("")
        ]
        assert process.destroyForcibly()

    def failed_tasks(self):
        self._context.listenerBus().waitUntilEmpty()
        executors = self._context.statusStore().executorList(False)
        return sum(executors.apply(n).failedTasks() for n in range(executors.size()))

    def failed_tasks_of_jobs(self):
        """An executor's own count misses a task whose failure is reported after its removal."""
        self._context.listenerBus().waitUntilEmpty()
        jobs = self._context.statusStore().jobsList(None)
        return sum(jobs.apply(n).numFailedTasks() for n in range(jobs.size()))


class ClusterDb(ProxiedDb):
    def __call__(self, text):
        return [tuple(row.get(n) for n in range(row.length())) for row in self.frame(text).collect()]

    def set(self, key, value):
        self.spark.conf.set(key, value)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def db(cluster):
    with contextlib.ExitStack() as stack:
        db = ClusterDb(cluster, stack)
        db.load(DOCUMENTS, fragments=4)
        yield db


def insert(db):
    db("INSERT INTO {t} SELECT id + 120, body FROM {t}")
    assert db.stored() == DOCUMENTS + [(i + 120, body) for i, body in DOCUMENTS]


def delete(db):
    db("DELETE FROM {t} WHERE id % 3 = 0")
    assert db.stored() == [row for row in DOCUMENTS if row[0] % 3]


def merge(db):
    db(
        "MERGE INTO {t} t USING (SELECT CAST(id AS INT) id FROM range(60, 180, 1, 4)) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET body = concat(body, ' owl') "
        "WHEN NOT MATCHED THEN INSERT (id, body) VALUES (s.id, 'new')"
    )
    updated = [(i, None if body is None else f"{body} owl") for i, body in DOCUMENTS[60:]]
    assert db.stored() == DOCUMENTS[:60] + updated + [(i, "new") for i in range(120, 180)]


def build(db):
    db.index("num_segments = 4")
    db.proxy.heal()
    assert db.segments() == [[0], [1], [2], [3]]
    found = db.dataset().to_table(full_text_query="fox", columns=["id", "_score"])
    assert sorted(found["id"].to_pylist()) == sorted(bm25(DOCUMENTS, "fox"))
    search(db)


def search(db):
    best = db("SELECT id, _score FROM {t} WHERE lance_match(body, 'fox elm') ORDER BY _score DESC LIMIT 120")
    expected = bm25(DOCUMENTS, "fox elm")
    assert (len(best), dict(best)) == (len(expected), close_to(expected))


# A build's task writes this file once, when its postings are written.
FINISH_SEGMENT = r"PUT \S*_indices/\S*/metadata\.lance"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("work", "requests"),
    [
        (insert, WRITE_DATA),
        (build, FINISH_SEGMENT),
        (delete, READ_DATA),
        pytest.param(merge, WRITE_DATA, marks=needs_35),
    ],
    ids=["insert", "build", "delete", "merge"],
)
@slow
def test_one_attempt_never_ends_and_another_fails(cluster, db, work, requests):
    cluster.prepare(speculation=True)
    failures = cluster.failed_tasks()
    stalled = db.proxy.inject(after_forwarding(stall), requests, times=1)

    def is_of_another_task(exchange):
        return re.match(requests, exchange.line) and exchange.line not in stalled.hits

    db.proxy.inject(
        after_forwarding(deny),
        lambda exchange: is_of_another_task(exchange) and cluster.failed_tasks() == failures,
    )
    work(db)
    assert db.dataset().version == 2
    assert stalled.hits and cluster.failed_tasks() > failures


def kill_when_stalled(cluster, db, work, requests):
    cluster.prepare(speculation=False)
    failures = cluster.failed_tasks_of_jobs()
    stalled = db.proxy.inject(
        after_forwarding(stall),
        lambda exchange: re.match(requests, exchange.line) and cluster.busy_executors(),
        skip=2,
        times=1,
    )
    outcome = ThreadPoolExecutor(1).submit(work, db)
    eventually(lambda: stalled.hits or outcome.done())
    # The other executor runs out of tasks, and the stalled one stays busy.
    [executor] = eventually(lambda: len(busy := cluster.busy_executors()) == 1 and busy)
    cluster.kill(executor)
    outcome.result()
    assert cluster.failed_tasks_of_jobs() > failures


@pytest.mark.parametrize(
    ("work", "requests"),
    [
        (insert, WRITE_DATA),
        pytest.param(merge, WRITE_DATA, marks=[slow, needs_35]),
        pytest.param(build, FINISH_SEGMENT, marks=slow),
    ],
    ids=["insert", "merge", "build"],
)
def test_an_executor_is_killed_during_a_write(cluster, db, work, requests):
    kill_when_stalled(cluster, db, work, requests)
    assert db.dataset().version == 2


@slow
def test_an_executor_is_killed_during_a_search(cluster, db):
    cluster.prepare(speculation=False)
    db.index("num_segments = 4")
    kill_when_stalled(cluster, db, search, READ_INDEX)
