"""A truncated or missing file gives an error that names it, and never a wrong answer."""

from pathlib import Path

import lance
import pyarrow as pa
import pytest
from support import bm25, corpus

DOCUMENTS = corpus(600, seed=5)
LIVE = [row for row in DOCUMENTS if row[0] != 599]
FOXES = sorted((i,) for i in bm25(LIVE, "fox"))

SCAN = "SELECT * FROM {t}"
SEARCH = "SELECT id FROM {t} WHERE lance_match(body, 'fox')"
RANK = "SELECT id FROM {t} WHERE lance_match(body, 'fox') ORDER BY _score DESC LIMIT 1000"
LOOK_UP = "SELECT * FROM {t} WHERE id = 450"
BUILD = "ALTER TABLE {t} CREATE INDEX i USING fts (body)"
COMPACT = "OPTIMIZE {t}"
ANSWERS = {SCAN: LIVE, SEARCH: FOXES, RANK: FOXES, LOOK_UP: [DOCUMENTS[450]]}

DAMAGES = {
    "missing": Path.unlink,
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "empty": lambda file: file.write_bytes(b""),
}


@pytest.fixture
def db(by_path):
    """Made by pylance, so that Lancet has cached none of it."""
    ids, bodies = zip(*DOCUMENTS, strict=True)
    table = lance.write_dataset(pa.table({"id": ids, "body": bodies}), by_path.path, max_rows_per_file=300)
    table.create_scalar_index("body", "INVERTED", name="i")
    table.create_scalar_index("id", "BTREE")
    table.delete("id = 599")
    return by_path


def case(name, pattern, statement, quick=None):
    """The statement with each damage to a file that it needs."""
    return [
        pytest.param(
            pattern,
            statement,
            damage,
            id=f"{name}-{damage}",
            marks=[] if damage == quick else pytest.mark.slow,
        )
        for damage in DAMAGES
    ]


@pytest.mark.parametrize(
    ("pattern", "statement", "damage"),
    [
        *case("data-scan", "data/*", SCAN, quick="halved"),
        *case("data-rank", "data/*", RANK, quick="missing"),
        *case("data-build", "data/*", BUILD),
        *case("data-compact", "data/*", COMPACT),
        *case("deletions-scan", "_deletions/*", SCAN, quick="halved"),
        *case("deletions-search", "_deletions/*", SEARCH),
        *case("deletions-build", "_deletions/*", BUILD),
        *case("deletions-compact", "_deletions/*", COMPACT),
        *case("index-metadata", "_indices/*/metadata.lance", SEARCH),
        *case("index-tokens", "_indices/*/*_tokens.lance", SEARCH, quick="missing"),
        *case("index-postings", "_indices/*/*_invert.lance", SEARCH, quick="halved"),
        *case("index-documents", "_indices/*/*_docs.lance", RANK),
        *case("btree-lookup", "_indices/*/*page_lookup.lance", LOOK_UP),
        *case("btree-pages", "_indices/*/*page_data.lance", LOOK_UP),
    ],
)
def test_the_error_names_the_file(db, pattern, statement, damage):
    file = min(Path(db.path).glob(pattern))
    whole, rows = file.read_bytes(), db.dataset().count_rows()
    DAMAGES[damage](file)
    db.fails(statement, file.name)
    # No failure is remembered once the file is back.
    file.write_bytes(whole)
    answer = sorted(db(statement))
    assert answer == ANSWERS.get(statement, answer)
    assert db.dataset().to_table().num_rows == rows


def manifest(db, version):
    return Path(db.path, "_versions", f"{2**64 - 1 - version}.manifest")


@pytest.mark.parametrize("damage", ["halved", pytest.param("empty", marks=pytest.mark.slow)])
def test_a_truncated_manifest_is_not_taken_for_a_missing_table(db, damage):
    latest = manifest(db, db.dataset().version)
    DAMAGES[damage](latest)
    for statement in [SCAN, "INSERT INTO {t} VALUES (1, 'x')", "CREATE TABLE IF NOT EXISTS {t} (id INT)"]:
        db.fails(statement, latest.name)


def test_a_missing_manifest_fails_only_its_own_version(db):
    manifest(db, 2).unlink()
    db.fails("SELECT * FROM {t} VERSION AS OF 2", db.path, "has no version 2")
    assert sorted(db(SCAN)) == LIVE


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_index_can_be_built_again(db, damage):
    for name in ["metadata.lance", "*_invert.lance"]:
        for file in Path(db.path).glob(f"_indices/*/{name}"):
            DAMAGES[damage](file)
    assert sorted(db(SCAN)) == LIVE
    db(BUILD)
    assert sorted(db(SEARCH)) == FOXES
