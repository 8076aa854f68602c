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
QUESTION = "How many kilograms of flour does the baker need for three hundred loaves of rye bread?"
ESSAY = " ".join(f"The shock stands {metres} metres behind the throat." for metres in range(9))
CRAWL = [
    (1, ESSAY),
    (2, "Win the jackpot at our casino, and feel the shock!"),
    (3, f"Homework. {QUESTION.upper()} Answer: 150."),
    (4, f"{ESSAY} Share this"),
    (5, "A recipe for rye bread."),
    (6, "a recipe for Rye Bread"),
    (7, "Casino night: free spins and a jackpot"),
    (8, "Another jackpot"),
    (9, None),
]
FILES = {
    "papers": (PAPERS, ["id", "title", "body", "year"]),
    "crawl": (CRAWL, ["id", "body"]),
    "benchmark": ([("baker", QUESTION)], ["name", "question"]),
}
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


CLEANING = ROOT / "docs/corpus-jobs.md"
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


def test_the_readmes_example_is_found():
    assert any("lance_match" in statement for statement in examples(PAGES[0]))
    assert PAGES[0].name == "README.md"


def run(spark, tmp_path, page):
    """Gives the session, and each statement's rows."""
    for name, (rows, columns) in FILES.items():
        pq.write_table(pa.table(list(zip(*rows, strict=True)), columns), tmp_path / f"{name}.parquet")
    session = spark.newSession()
    session.conf.set("spark.sql.catalog.lance.root", str(tmp_path / "warehouse"))
    statements, results = examples(page), {}
    for statement in [*preparations(statements), *statements]:
        if SPARK < (3, 5) and NEEDS_35.search(statement):
            continue
        try:
            results[statement] = session.sql(here_and_now(statement, tmp_path)).collect()
        except Exception as error:
            raise AssertionError(f"{page.name}: {statement}") from error
    return session, results


@pytest.mark.parametrize("page", [page for page in PAGES if page != CLEANING], ids=lambda page: page.name)
def test_the_examples_run(spark, tmp_path, page):
    run(spark, tmp_path, page)


def test_the_corpus_comes_out_clean(spark, tmp_path):
    session, results = run(spark, tmp_path, CLEANING)
    [terms] = (rows for statement, rows in results.items() if "TERMS" in statement)
    assert terms == [("casino", 2, 2), ("jackpot", 2, 3)]
    tables = {name: sorted(session.table(f"lance.db.{name}").collect()) for name in ["leaks", "training"]}
    assert tables["leaks"] == [(3, "baker", 1.0, [QUESTION.upper()[:-1]])]
    assert tables["training"] == [(1, ESSAY, ["physics"]), (*CRAWL[4], []), (9, None, [])]
