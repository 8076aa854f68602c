"""Runs the SQL examples of the README and the docs, each page in order in a catalog of its own."""

import re
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SPARK

ROOT = Path(__file__).parents[2]
PAPERS = [
    (1, "Nozzle flow", "the boundary layer in a nozzle", 1958),
    (2, "Transition", "a laminar boundary layer in a wind tunnel", 1962),
    (7, "Shock waves", "a shock wave meets a boundary layer", 1960),
    (8, "Cold fusion", "retracted", 1989),
]
SOURCE = "parquet.`/data/papers.parquet`"

# What an example may take for granted. Each is made for a page that uses it and does not create it.
GIVEN = {
    "lance.db": ["CREATE NAMESPACE lance.db"],
    "lance.db.docs": [
        "CREATE TABLE lance.db.docs (id BIGINT NOT NULL, title STRING, body STRING, year INT)",
        # Spark 3.4 puts no nullable column into a NOT NULL one.
        f"INSERT INTO lance.db.docs SELECT coalesce(id, 0), title, body, year FROM {SOURCE}",
        "ALTER TABLE lance.db.docs CREATE INDEX body_idx USING fts (body)",
    ],
    "changes": [f"CREATE TEMP VIEW changes AS SELECT id + 1 AS id, title, body, year FROM {SOURCE}"],
    "incoming": [f"CREATE TEMP VIEW incoming AS SELECT id, current_date() AS day, body FROM {SOURCE}"],
    "lance.`/data/docs.lance`": [f"CREATE TABLE lance.`/data/docs.lance` AS SELECT * FROM {SOURCE}"],
    "lance.`s3://bucket/docs.lance`": [
        f"CREATE TABLE lance.`s3://bucket/docs.lance` AS SELECT * FROM {SOURCE}"
    ],
}

NEEDS_35 = re.compile(r"^UPDATE|^MERGE| => |\bTABLE\(")
QUOTED = r"'(?:[^'\\]|\\.)*'|\"[^\"]*\"|`[^`]*`"


def examples(page):
    """The statements of a page's `sql` blocks, without comments."""
    statements = []
    for block in re.findall(r"^ *```sql\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL):
        block = re.sub(rf"({QUOTED})|--.*", lambda match: match[1] or "", block)
        statements += [text.strip() for text in re.findall(rf"(?:{QUOTED}|[^;])+", block) if text.strip()]
    return statements


def preparations(statements):
    text = "\n".join(statements)
    for name, making in GIVEN.items():
        used = re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", text)
        made = re.search(rf"CREATE [A-Z ]+ {re.escape(name)}(?![\w.])", text)
        if used and not made:
            yield from making


def here_and_now(statement, folder):
    """Moves an example's paths and URIs into `folder`, and its time travel to the present."""
    statement = re.sub(r"(?<=[`'\"])(/data/|/(?=\w)|\w+://)", f"{folder}/", statement)
    return re.sub("TIMESTAMP AS OF '[^']*'", f"TIMESTAMP AS OF '{datetime.now().astimezone()}'", statement)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


def test_the_readmes_example_is_found():
    assert any("lance_match" in statement for statement in examples(PAGES[0]))
    assert PAGES[0].name == "README.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(spark, tmp_path, page):
    papers = pa.table(list(zip(*PAPERS, strict=True)), ["id", "title", "body", "year"])
    pq.write_table(papers, tmp_path / "papers.parquet")
    session = spark.newSession()
    session.conf.set("spark.sql.catalog.lance.root", str(tmp_path / "warehouse"))
    statements = examples(page)
    for statement in [*preparations(statements), *statements]:
        if SPARK < (3, 5) and NEEDS_35.search(statement):
            continue
        try:
            session.sql(here_and_now(statement, tmp_path)).collect()
        except Exception as error:
            raise AssertionError(f"{page.name}: {statement}") from error
