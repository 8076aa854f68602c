"""The check of the Rust core's layers, which `make lint` runs, sees each way to break them."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("file", "code", "fault"),
    [
        ("scan/a.rs", 'use crate::{Result, table::{a, call}}; // crate::sql\nlet _ = "Dataset";', None),
        ("scan/a/b.rs", "use super::super::remote;", None),
        ("table/indexes/a.rs", "use lance_index::a; use lance::Dataset;", None),
        ("table/a.rs", "use crate::catalog::a;", "'table' uses 'catalog'"),
        ("join/a.rs", "use crate::{\n    Result,\n    scan::{a, b},\n    write,\n};", "'join' uses 'write'"),
        ("scan/a.rs", """fn f() { g('"'); crate::remote::f(""); }""", "'scan' uses 'remote'"),
        ("scan/mod.rs", "use super::call;", "'scan' uses 'call'"),
        ("scan/a.rs", "use super::super::sql::a;", "'scan' uses 'sql'"),
        ("search/a.rs", "use crate::TableSearch;", "'search' uses 'TableSearch'"),
        ("changes.rs", "", "'changes' has no layer"),
        ("write/a.rs", "use lance::Dataset;", "only table/ may name Dataset"),
        ("table/a.rs", "use lance_index::a;", "only table/indexes/"),
        ("index/a.rs", "use lance::{Error, index::a};", "only table/indexes/"),
    ],
)
def test_the_check(tmp_path, file, code, fault):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(code)
    run = subprocess.run(
        [sys.executable, ROOT / "ci/check_layers.py", tmp_path], capture_output=True, text=True
    )
    assert (
        (run.returncode, run.stderr) == (0, "") if fault is None else run.returncode and fault in run.stderr
    )


def test_the_search_crate_needs_no_engine():
    manifest = (ROOT / "native/search/Cargo.toml").read_text().split("[dependencies]")[1].split("[")[0]
    names = {line.split(".")[0] for line in manifest.split("\n") if line}
    # It has only the codec of Lance's blocks, and needs no other part of Lance.
    names.remove("lance-bitpacking")
    assert names and not any(name.startswith(("lance", "arrow", "tokio", "prost")) for name in names)
