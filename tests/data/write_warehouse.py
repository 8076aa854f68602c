"""Writes `warehouse/` and its answers. It was run with the jar and library of commit c1aaa7b.

LANCET_JAR=... LANCET_LIBRARY=... PYTHONPATH=examples python tests/data/write_warehouse.py
"""

import json
import shutil
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

import launch

STORED = Path(__file__).with_name("warehouse")
# A branch's manifests hold their table's absolute path. Any other of the same length can take its place.
PLACEHOLDER = "/warehouse".ljust(200, "_")
BATCH_ROWS = 3

STATEMENTS = """
CREATE NAMESPACE {c}.db
CREATE TABLE {c}.db.docs (id INT, body STRING, german STRING, title STRING, v ARRAY<FLOAT>) USING lance
  TBLPROPERTIES ('v.arrow.fixed-size-list.size' = '2', 'team' = 'search')
INSERT INTO {c}.db.docs SELECT /*+ COALESCE(1) */ * FROM VALUES
  (1, 'The red foxes run', 'Die alten Häuser', 'Running', array(1, 0)),
  (2, 'A cup of cold tea', 'Der Garten', 'Runs', array(0, 1)),
  (3, 'Red hens and a red fox', 'Ein Haus im Garten', 'Walking', array(3, 4)),
  (4, 'The fox will rest', NULL, 'running late', array(-1, 2))
ALTER TABLE {c}.db.docs CREATE TAG first
ALTER TABLE {c}.db.docs CREATE INDEX body_idx USING fts (body) WITH (with_position = true)
ALTER TABLE {c}.db.docs CREATE INDEX german_idx USING fts (german) WITH (language = 'German')
ALTER TABLE {c}.db.docs CREATE INDEX title_idx USING fts (title) WITH (stem = false, train = false)
ALTER TABLE {c}.db.docs CREATE INDEX id_idx USING btree (id)
ALTER TABLE {c}.db.docs CREATE INDEX v_idx USING ivf_flat (v)
  WITH (num_partitions = 1, distance_type = 'cosine')
ALTER TABLE {c}.db.docs CREATE BRANCH trial
INSERT INTO {c}.db.docs VALUES (5, 'Cold tea for a fox', 'Viele Häuser', 'Running', array(9, 1))
DELETE FROM {c}.db.docs WHERE id = 2
CREATE TABLE {c}.events (value BIGINT) USING lance
"""
QUERIES = """
SHOW NAMESPACES IN {c}
SHOW TABLES IN {c}.db
SHOW TBLPROPERTIES {c}.db.docs ('team')
SELECT * FROM {c}.db.docs ORDER BY id
SELECT id FROM {c}.db.docs VERSION AS OF 'first' ORDER BY id
SELECT id, _score FROM {c}.db.docs.branch_trial WHERE lance_match(body, 'tea foxes') ORDER BY id
SELECT id, _score FROM {c}.db.docs WHERE lance_match(body, 'the red fox will') ORDER BY _score DESC, id
SELECT id FROM {c}.db.docs WHERE lance_phrase(body, 'hens and the red') ORDER BY id
SELECT id, _score FROM {c}.db.docs WHERE lance_match(german, 'der Haus') ORDER BY id
SELECT id, _score FROM {c}.db.docs WHERE lance_match(title, 'running') ORDER BY id
SELECT count(*) FROM {c}.db.docs WHERE id BETWEEN 2 AND 5
SELECT id, _distance FROM VECTOR_SEARCH('{c}.db.docs', array(1, 1), 3)
SELECT value FROM {c}.events ORDER BY value
"""


def lines(text: str) -> list[str]:
    return text.replace("\n  ", " ").strip().split("\n")


def place_in(folder: Path) -> Path:
    return Path(str(folder / "w").ljust(len(PLACEHOLDER), "_"))


def relocate(source: Path, target: Path, old: str, new: str) -> None:
    assert len(old.encode()) == len(new.encode())
    for file in source.rglob("*"):
        if file.is_file() and file.suffix != ".crc":
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes().replace(old[1:].encode(), new[1:].encode()))


def attach(spark: SparkSession, catalog: str, place: Path) -> None:
    spark.conf.set(f"spark.sql.catalog.{catalog}", launch.CATALOG)
    spark.conf.set(f"spark.sql.catalog.{catalog}.impl", "dir")
    spark.conf.set(f"spark.sql.catalog.{catalog}.root", str(place / "tables"))


def run_batch(spark: SparkSession, catalog: str, place: Path) -> None:
    """Batch n has the values from n * BATCH_ROWS on."""
    source = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", BATCH_ROWS)
    writer = source.option("numPartitions", 1).load().select("value").writeStream.format("lance")
    writer.option("checkpointLocation", str(place / "checkpoint")).trigger(once=True)
    writer.toTable(f"{catalog}.events").awaitTermination()


def answer(spark: SparkSession, catalog: str, query: str) -> list[list[object]]:
    rows = spark.sql(query.replace("{c}", catalog)).collect()
    return [[round(value, 5) if isinstance(value, float) else value for value in row] for row in rows]


def main(scratch: Path) -> None:
    spark, place = launch.start(scratch), place_in(scratch)
    attach(spark, "old", place)
    for statement in lines(STATEMENTS):
        spark.sql(statement.replace("{c}", "old")).collect()
    for _ in range(2):
        run_batch(spark, "old", place)
    answers = [
        json.dumps([query, answer(spark, "old", query)], ensure_ascii=False) for query in lines(QUERIES)
    ]
    spark.stop()
    shutil.rmtree(STORED, ignore_errors=True)
    relocate(place, STORED, str(place), PLACEHOLDER)
    (STORED / "answers.jsonl").write_text("\n".join(answers) + "\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
