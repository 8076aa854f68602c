"""The jar's packages, and the installed jar used as a cluster would: with nothing from the checkout."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import classfiles
import pytest
from submit import JAR, command, environment, main_job, run, submit

CHECKOUT = Path(__file__).parents[2]
VERSION = ElementTree.parse(CHECKOUT / "pom.xml").findtext("{*}version")
STATEMENTS = [
    "CREATE TABLE lance.docs AS SELECT * FROM VALUES (1, 'red fox'), (2, 'hen'), (3, 'fox') AS t(id, body)",
    "ALTER TABLE lance.docs CREATE INDEX i USING fts (body)",
    "SELECT concat('best ', id) FROM lance.docs WHERE lance_match(body, 'fox') ORDER BY _score DESC LIMIT 1",
    "SELECT concat('found ', count(*)) FROM lance.docs WHERE lance_match(body, 'fox')",
]
# Each may use those before it. The last holds the entry points.
LAYERS = ["compat", "expressions", "analysis", "optimizer", "execution", "parser", ""]
CATALYST = re.compile(r"io/lancet/spark/catalyst/\w+/(?:(\w+)/)?")
# Structural types compile to `java.lang.reflect`. The last line reaches Spark's case classes unnamed.
REFLECTION = re.compile(
    r"(java/lang/reflect|scala/reflect/(api|runtime))/.*|java/lang/invoke/MethodHandle.*|.*\.loadClass"
    r"|java/lang/Class\.(forName|newInstance|get(Declared)?(Constructor|Field|Method)s?)"
    r"|.*\.makeCopy|(?!io/lancet/).*\.product(Element|Prefix)"
)


def test_reflection_stays_in_compat():
    reflecting = {
        name.removeprefix("io/lancet/spark/"): found
        for name, data in classfiles.classes(JAR).items()
        if name.startswith("io/lancet/spark/") and "/compat/" not in name
        if (found := sorted(filter(REFLECTION.fullmatch, classfiles.calls(data))))
    }
    # One loads the Scala side. The other watches Spark's scheduler, which needs no Scala.
    del reflecting["Bridge.class"], reflecting["Cancellations.class"]
    assert reflecting == {}


def test_the_catalyst_packages_use_each_other_one_way():
    uses = {
        (name, own[1] or "", used)
        for name, data in classfiles.classes(JAR).items()
        if (own := CATALYST.match(name))
        for used in CATALYST.findall(data.decode("latin-1"))
    }
    assert {own for _, own, _ in uses} == set(LAYERS)
    assert [(name, used) for name, own, used in uses if LAYERS.index(used) > LAYERS.index(own)] == []


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A Maven repository that holds only Lancet, made from the builds under test."""
    folder = tmp_path_factory.mktemp("installed")
    variables = {
        "PROFILE": "dev",
        "CLASSES": JAR,
        "LIBRARY": os.environ["LANCET_LIBRARY"],
        "DIST": folder / "dist",
        "LIBRARIES": folder / "libraries",
        "MAVEN_FLAGS": f"-DlocalRepositoryPath={folder}/repository",
    }
    subprocess.run(
        [
            "make",
            "-o",
            "native",
            "-o",
            JAR,
            "install",
            *(f"{key}={value}" for key, value in variables.items()),
        ],
        cwd=CHECKOUT,
        env=os.environ | {"MAKEFLAGS": ""},
        check=True,
    )
    return folder / "repository"


@pytest.fixture
def shipped(repository, tmp_path):
    """Settings that name the installed jar. No copy of its library may stay behind."""
    [jar] = repository.rglob("*.jar")
    copies = tmp_path / "copies"
    yield {"spark.jars": jar, "spark.lancet.native.library": None, "spark.lancet.native.directory": copies}
    assert list(copies.iterdir()) == []


@pytest.mark.slow
def test_packages_resolves_it_from_a_repository_with_nothing_else(repository, shipped, tmp_path):
    (tmp_path / "ivy.xml").write_text(
        '<ivysettings><settings defaultResolver="only"/><resolvers>'
        f'<ibiblio name="only" m2compatible="true" root="{repository.as_uri()}"/></resolvers></ivysettings>'
    )
    settings = {
        "spark.jars": None,
        "spark.jars.packages": f"io.lancet:lancet-spark:{VERSION}",
        "spark.jars.ivySettings": tmp_path / "ivy.xml",
        "spark.jars.ivy": tmp_path / "ivy",
        "spark.master": "local-cluster[2,1,1024]",
        "spark.lancet.search.execution": "distributed",
    }
    assert "1 artifacts copied" in submit(main_job, tmp_path, shipped | settings)


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["spark-sql", "pyspark"])
def test_the_shells(shipped, tmp_path, shell):
    lines = [f"{text};" if shell == "spark-sql" else f"spark.sql({text!r}).show()" for text in STATEMENTS]
    # Without a terminal, Python needs `-i` to run the shell's start-up file.
    variables = {"PYTHONPATH": str(Path(os.environ["SPARK_HOME"]).parent), "PYSPARK_DRIVER_PYTHON_OPTS": "-i"}
    done = run(command(shell, tmp_path, shipped), tmp_path, variables, "\n".join([*lines, ""]))
    assert re.findall(r"(?:best|found) \d", done.stdout) == ["best 3", "found 2"], done.stderr[-3000:]


@contextlib.contextmanager
def daemon(folder, name, arguments, ready):
    """Runs a master or a worker, and gives what `ready` matches in its log."""
    log = folder / f"{name}.log"
    main = f"org.apache.spark.deploy.{name.lower()}.{name}"
    addresses = ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0"]
    variables = environment(folder) | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with log.open("w") as output:
        words = [folder / "spark/bin/spark-class", main, *addresses, *arguments]
        process = subprocess.Popen(words, env=variables, stderr=output)
    try:
        while not (found := re.search(ready, log.read_text())):
            assert process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.2)
        yield found[1]
    finally:
        process.terminate()
        process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("ours_first", ["false", "true"])
def test_a_standalone_cluster(shipped, tmp_path, ours_first):
    with (
        daemon(tmp_path, "Master", [], r"Starting Spark master at (\S+)\n") as master,
        daemon(tmp_path, "Worker", ["--cores", "2", "--memory", "2g", master], "(Successfully registered)"),
    ):
        settings = {
            "spark.master": master,
            "spark.executor.cores": "1",
            "spark.driver.userClassPathFirst": ours_first,
            "spark.executor.userClassPathFirst": ours_first,
            "spark.lancet.search.execution": "distributed",
        }
        submit(main_job, tmp_path, shipped | settings)
