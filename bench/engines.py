"""The same operations on a table of documents or vectors, through Lancet and through pylance."""

import os
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pandas as pd
from lance.query import FullTextOperator, FullTextQuery, MatchQuery, PhraseQuery
from pyspark.sql import SparkSession

import launch

from .measure import Ranking

INDEX = "body_idx"
# A join's rows then reach Python as columns. As objects, they would take longer than the join.
ARROW = {"spark.sql.execution.arrow.pyspark.enabled": "true"}


def start(folder: Path, settings: dict[str, str]) -> SparkSession:
    # PySpark forks only to become the JVM.
    warnings.filterwarnings("ignore", "lance is not fork-safe")
    spark = launch.start(folder, ARROW | settings)
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def jvm_pid(spark: SparkSession) -> int:
    gateway: Any = spark.sparkContext._gateway
    return int(gateway.proc.pid)


def view(name: str, folder: Path) -> None:
    SparkSession.active().read.parquet(str(folder)).createOrReplaceTempView(name)


def read_all(spark: SparkSession, name: str) -> tuple[int, ...]:
    return tuple(spark.sql(f"SELECT count(*), sum(octet_length(body)) FROM {name}").collect()[0])


def attach(path: Path) -> "Lancet":
    return Lancet.at(SparkSession.active(), path)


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

    def __reduce__(self) -> tuple[Callable[[Path], "Lancet"], tuple[Path]]:
        """In another process, it is the same files in that process's session."""
        return attach, (self.path,)

    def write(self, source: Path, options: dict[str, str] | None = None) -> None:
        rows = self.spark.read.parquet(str(source))
        rows.write.format("lance").options(**options or {}).save(str(self.path))

    def open(self) -> None:
        """So that loading the library is not part of the next step."""
        self.spark.table(self.name).limit(1).collect()

    def scan(self) -> tuple[int, ...]:
        return read_all(self.spark, self.name)

    def copy(self, path: Path) -> "Lancet":
        """Data and index files never change, so copies share them."""

        def place(source: str, target: str) -> None:
            (os.link if source.endswith(".lance") else shutil.copy)(source, target)

        shutil.copytree(self.path, path, copy_function=place)
        return Lancet.at(self.spark, path)

    def build(self, options: str = "with_position = true", column: str = "body") -> None:
        """With Lance's analyser, which the peers have."""
        options += ", defaults = 'lance'"
        self.spark.sql(
            f"ALTER TABLE {self.name} CREATE INDEX {column}_idx USING fts ({column}) WITH ({options})"
        )

    def build_ivf(self, lists: int) -> None:
        method = f"ivf_flat (vector) WITH (num_partitions = {lists})"
        self.spark.sql(f"ALTER TABLE {self.name} CREATE INDEX vector_idx USING {method}")

    def refresh(self) -> None:
        self.spark.sql(f"ALTER TABLE {self.name} REFRESH INDEX {INDEX}")

    def describe_index(self) -> dict[str, Any]:
        [row] = self.spark.sql(f"SHOW INDEXES IN {self.name}").collect()
        return row.asDict()

    def index_remark(self) -> str:
        """Of a table that has had one full-text build."""
        index, partitions = self.describe_index(), len(list(self.path.glob("_indices/*/*tokens.lance")))
        rows, megabytes = index["num_indexed_rows"], index["size_bytes"] / 1e6
        return (
            f"Our full-text index of {rows:,} rows has {megabytes:,.0f} MB. "
            f"Segments: {index['num_segments']}; partitions: {partitions}."
        )

    def matching(self, query: str) -> str:
        return f"FROM {self.name} WHERE lance_match(body, {literal(query)})"

    def top_statement(self, query: str) -> str:
        return f"SELECT id, _score {self.matching(query)} ORDER BY _score DESC LIMIT 10"

    def route(self, query: str) -> str:
        """A larger index may leave the driver, and then a search pays for Spark's jobs."""
        [[plan]] = self.spark.sql(f"EXPLAIN {self.top_statement(query)}").collect()
        return str(re.findall(r"route: (\w+)", plan)[0])

    def top(self, query: str) -> Ranking:
        return [(key, score) for key, score in self.spark.sql(self.top_statement(query)).collect()]

    def count(self, query: str) -> int:
        return int(self.spark.sql(f"SELECT count(*) {self.matching(query)}").collect()[0][0])

    def years(self, query: str) -> dict[int, int]:
        rows = self.spark.sql(f"SELECT year, count(*) {self.matching(query)} GROUP BY year").collect()
        return {year: count for year, count in rows}

    def join(self, column: str, queries: str, options: str = "") -> pd.DataFrame:
        """`queries` is a view of `id` and `query`. A row's `value` is its score or its distance."""
        arguments = ", ".join(map(literal, [self.name, column, queries, "query"]))
        value = "_distance" if column == "vector" else "_score"
        return self.spark.sql(
            f"SELECT _query.id AS question, _rank AS rank, id, {value} AS value "
            f"FROM SEARCH_JOIN({arguments}, 10, {literal(options)})"
        ).toPandas()

    def _job(self, columns: str, function: str, arguments: str = "", rest: str = "") -> pd.DataFrame:
        call = f"{function}({literal(self.name)}, 'body'{arguments})"
        return self.spark.sql(f"SELECT {columns} FROM {call} {rest}").toPandas()

    def rule_counts(self, rules: str) -> dict[int, int]:
        rows = self._job("_query.id, count(*)", "MATCH_JOIN", f", {literal(rules)}, 'query'", "GROUP BY 1")
        return dict(rows.itertuples(index=False, name=None))

    def overlaps(self, items: str) -> pd.DataFrame:
        columns = "id, _query.id AS item, _coverage, size(_spans)"
        return self._job(columns, "OVERLAP_JOIN", f", {literal(items)}, 'query'")

    def duplicates(self, options: str = "") -> set[tuple[int, int]]:
        arguments = f", 0.8, {literal('key=id, all_pairs=true, ' + options)}"
        rows = self._job("_left.id AS one, _right.id AS other", "NEAR_DUPLICATES", arguments)
        return set(rows.itertuples(index=False, name=None))

    def vocabulary(self) -> tuple[int, ...]:
        """The terms, and their occurrences."""
        return tuple(self._job("count(*), sum(total_freq)", "TERMS").iloc[0])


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

    def years(self, query: str) -> dict[int, int]:
        found = self.dataset.to_table(["year", "_score"], full_text_query=pylance_query(query, "union"))
        return Counter(found["year"].to_pylist())

    def exact_distances(self, query: np.ndarray) -> list[float]:
        nearest = {"column": "vector", "q": query, "k": 10, "use_index": False}
        return list(self.dataset.to_table(["_distance"], nearest=nearest)["_distance"].to_pylist())
