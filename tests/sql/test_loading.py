"""Loading the native library: class loaders, folders, and what a failure says."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from submit import DOCUMENTS, FOXES, JAR, main_job, run, session_db, submit
from support import Db

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PLATFORM = f"linux-{platform.machine()}"
RESOURCE = f"io/lancet/jni/{PLATFORM}/liblancet.so"


def process(db):
    return Path("/proc", str(db.spark._jvm.java.lang.ProcessHandle.current().pid()))


def loaded_copies(db):
    lines = (process(db) / "maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines if "liblancet" in line}


def use_several_class_loaders(db):
    db.spark._jvm.io.lancet.spark.Engine.status()
    names = [(task / "comm").read_text().strip() for task in (process(db) / "task").iterdir()]
    assert names.count("lancet") == 5

    main_job(db)
    assert len(loaded_copies(db)) == 2

    # The JVM must not unload the library of a discarded class loader, whose threads still run.
    db.spark.stop()
    db = session_db()
    for _ in range(2):
        db.spark._jvm.System.gc()
        assert db.ids("lance_match(body, 'fox')") == sorted(FOXES)
    assert len(loaded_copies(db)) == 3


@pytest.mark.slow
def test_several_class_loaders_and_a_temporary_folder_on_another_device(tmp_path):
    settings = {
        "spark.master": "local[5]",
        "spark.driver.userClassPathFirst": "true",
        "spark.executor.userClassPathFirst": "true",
        "spark.lancet.search.execution": "distributed",
        "spark.lancet.native.directory": tmp_path / "copies",
    }
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        assert os.stat(elsewhere).st_dev != tmp_path.stat().st_dev
        submit(use_several_class_loaders, tmp_path, settings, variables={"TMPDIR": elsewhere})
    assert list((tmp_path / "copies").iterdir()) == []


def test_the_thread_that_first_used_the_library_may_end(tmp_path):
    program = Path(__file__).with_name("ShortThreads.java")
    done = run(["java", "-cp", JAR, program, os.environ["LANCET_LIBRARY"]], tmp_path)
    assert done.stdout.split() == ["t"] * 20


def fail_to_load(db):
    for text in ["CREATE TABLE {t} (id INT)", "SELECT * FROM {t}", "OPTIMIZE {t}", "SELECT * FROM {t}"]:
        db.fails(text, f"Lancet cannot load its native library on {PLATFORM}", "invalid ELF header")

    db("CREATE TABLE plain (id INT) USING parquet")
    db("ALTER TABLE plain ADD COLUMNS (body STRING)")
    assert db.spark.table("plain").columns == ["id", "body"]

    jvm = db.spark._jvm
    load = jvm.io.lancet.jni.NativeLoader.load
    with pytest.raises(Exception, match="set spark.lancet.native.directory to another folder"):
        load(None, f"{__file__}/folder")
    with pytest.raises(Exception, match="cannot load its native library .*Native.close"):
        load(jvm.System.getProperty("java.home") + "/lib/libprefs.so", ".")
    jvm.System.setProperty("os.arch", "riscv64")
    db.fails("SELECT * FROM {t}", "on linux-riscv64", "this jar has no library for the platform")


@pytest.mark.slow
def test_a_failed_load_names_its_cause_every_time_and_spares_other_tables(tmp_path):
    jar = shutil.copy(JAR, tmp_path)
    with zipfile.ZipFile(jar, "a") as archive:
        archive.writestr(RESOURCE, "not a library" * 100)
    copies = tmp_path / "copies"
    settings = {
        "spark.jars": jar,
        "spark.lancet.native.library": None,
        "spark.lancet.native.directory": copies,
    }
    submit(fail_to_load, tmp_path, settings)
    assert list(copies.iterdir()) == []


def move_off_noexec(db, folder):
    db.fails("CREATE TABLE {t} (id INT)", "failed to map", "noexec, set spark.lancet.native.directory")
    db.spark.stop()
    db.spark.builder.config("spark.lancet.native.directory", folder).getOrCreate()
    db = session_db()
    db.create(DOCUMENTS)
    assert db.ids("lance_match(body, 'fox')") == sorted(FOXES)


@pytest.mark.slow
def test_a_noexec_temporary_folder(tmp_path):
    noexec, resource = tmp_path / "noexec", tmp_path / "classes" / RESOURCE
    noexec.mkdir()
    resource.parent.mkdir(parents=True)
    resource.symlink_to(os.environ["LANCET_LIBRARY"])
    # Only the job sees this mount, and it ends with the job.
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o noexec tmpfs "$0" && exec "$@"', noexec]
    if subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this user may not mount")
    settings = {
        "spark.lancet.native.library": None,
        "spark.driver.extraClassPath": tmp_path / "classes",
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={noexec}",
    }
    submit(move_off_noexec, tmp_path, settings, tmp_path / "copies", wrapper=mounted)


def write_without_hard_links(db, folder):
    old, new = (Db(db.spark, f"lance.`{folder}/{name}.lance`") for name in ["old", "new"])
    assert old("SELECT * FROM {t}") == [("fox",)]
    for statement in [
        "INSERT INTO {t} VALUES ('hen')",
        "DELETE FROM {t} WHERE body = 'fox'",
        "ALTER TABLE {t} CREATE INDEX i USING fts (body)",
        "OPTIMIZE {t}",
    ]:
        old.fails(statement, "has no hard links", "s3://")
    for table in new, db:
        table.fails("CREATE TABLE {t} AS SELECT 1 AS id", "has no hard links")


@pytest.mark.slow
def test_a_mount_without_hard_links_is_read_and_refused_for_writes(tmp_path):
    folder, shim = tmp_path / "mount", tmp_path / "no_links.so"
    lance.write_dataset(pa.table({"body": ["fox"]}), folder / "old.lance")
    files = sorted(folder.rglob("*"))
    source = "#include <errno.h>\nint linkat() { errno = EOPNOTSUPP; return -1; }"
    run(["cc", "-shared", "-fPIC", "-o", shim, "-x", "c", "-"], tmp_path, stdin=source)
    submit(write_without_hard_links, tmp_path, {}, folder, variables={"LD_PRELOAD": str(shim)})
    assert sorted(folder.rglob("*")) == files
