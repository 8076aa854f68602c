"""The same operations on a table of `id` and `body`, through Lancet and through pylance."""

import os
import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
from lance.query import FullTextOperator, FullTextQuery, MatchQuery, PhraseQuery
from pyspark.sql import SparkSession

import launch

from .measure import Ranking

INDEX = "body_idx"


def start(folder: Path, settings: dict[str, str]) -> SparkSession:
    # PySpark forks only to become the JVM.
    warnings.filterwarnings("ignore", "lance is not fork-safe")
    spark = launch.start(folder, settings)
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def jvm_pid(spark: SparkSession) -> int:
    gateway: Any = spark.sparkContext._gateway
    return int(gateway.proc.pid)


def literal(text: str) -> str:
    """A parameter would add calls from Python to the JVM that the peer does not make."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


@dataclass(frozen=True)
class Lancet:
    spark: SparkSession
    name: str
    path: Path

    @staticmethod
    def at(spark: SparkSession, path: Path) -> "Lancet":
        return Lancet(spark, "lance.`" + str(path).replace("`", "``") + "`", path)

    def copy(self, path: Path) -> "Lancet":
        """Data and index files never change, so copies share them."""

        def place(source: str, target: str) -> None:
            (os.link if source.endswith(".lance") else shutil.copy)(source, target)

        shutil.copytree(self.path, path, copy_function=place)
        return Lancet.at(self.spark, path)

    def build(self, options: str = "with_position = true") -> None:
        """With Lance's analyser, which the peers have."""
        options += ", defaults = 'lance'"
        self.spark.sql(f"ALTER TABLE {self.name} CREATE INDEX {INDEX} USING fts (body) WITH ({options})")

    def refresh(self) -> None:
        self.spark.sql(f"ALTER TABLE {self.name} REFRESH INDEX {INDEX}")

    def describe_index(self) -> dict[str, Any]:
        [row] = self.spark.sql(f"SHOW INDEXES IN {self.name}").collect()
        return row.asDict()

    def matching(self, query: str) -> str:
        return f"FROM {self.name} WHERE lance_match(body, {literal(query)})"

    def top_statement(self, query: str) -> str:
        return f"SELECT id, _score {self.matching(query)} ORDER BY _score DESC LIMIT 10"

    def top(self, query: str) -> Ranking:
        return [(key, score) for key, score in self.spark.sql(self.top_statement(query)).collect()]

    def count(self, query: str) -> int:
        return int(self.spark.sql(f"SELECT count(*) {self.matching(query)}").collect()[0][0])


def pylance_query(query: str, kind: str) -> FullTextQuery:
    if kind == "phrase":
        return PhraseQuery(query, "body")
    operator = FullTextOperator.AND if kind == "intersection" else FullTextOperator.OR
    return MatchQuery(query, "body", operator=operator)


class Pylance:
    def __init__(self, path: Path) -> None:
        self.dataset = lance.dataset(path)

    def build(self) -> None:
        self.dataset.create_scalar_index("body", "INVERTED", name=INDEX, with_position=True, replace=True)

    def top(self, query: str, kind: str = "union") -> Ranking:
        found = self.dataset.to_table(["id", "_score"], full_text_query=pylance_query(query, kind), limit=10)
        return [(row["id"], row["_score"]) for row in found.to_pylist()]

    def count(self, query: str, kind: str = "union") -> int:
        return self.dataset.to_table(["_score"], full_text_query=pylance_query(query, kind)).num_rows
