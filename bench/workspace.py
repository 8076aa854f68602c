"""What sections share. Each part is made when it is first needed, so that any section can run alone."""

import argparse
import itertools
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import lance
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from . import cached, corpus, engines
from .engines import Lancet, Pylance
from .measure import check, timed

WARM_UP_ROWS = 20_000
SETTINGS = {"spark.driver.memory": "3g"}


class Built(NamedTuple):
    table: Lancet
    seconds: float


class Workspace:
    def __init__(self, options: argparse.Namespace, cache: Path, folder: Path) -> None:
        self.options, self.cache, self.folder = options, cache, folder
        self.rows: int = options.rows
        self._numbers = itertools.count()

    @cached_property
    def spark(self) -> SparkSession:
        spark = engines.start(self.folder, SETTINGS)
        spark.sql("CREATE NAMESPACE lance.db")
        return spark

    def close(self) -> None:
        if "spark" in vars(self):
            self.spark.stop()

    def new_path(self, suffix: str = ".lance") -> Path:
        return self.folder / f"t{next(self._numbers)}{suffix}"

    @cached_property
    def entries(self) -> pa.Array:
        return corpus.entries(corpus.locate(self.options.dictd, self.cache))

    @cached_property
    def queries(self) -> list[str]:
        return corpus.queries(self.entries)

    @cached_property
    def corpus_folder(self) -> Path:
        return corpus.parquet(self.entries, self.rows, self.cache)

    @cached_property
    def parquet(self) -> DataFrame:
        return self.spark.read.parquet(str(self.corpus_folder))

    def frame(self, table: pa.Table) -> DataFrame:
        path = self.new_path(".parquet")
        pq.write_table(table, path)
        return self.spark.read.parquet(str(path))

    def load(self, frame: DataFrame, **options: str) -> Lancet:
        """A new table in the catalog, so that queries pay for looking it up."""
        name = f"lance.db.t{next(self._numbers)}"
        frame.writeTo(name).options(**options).create()
        facts = {row[0]: row[1] for row in self.spark.sql(f"DESCRIBE EXTENDED {name}").collect()}
        return Lancet(self.spark, name, Path(facts["Location"].removeprefix("file://")))

    def load_corpus(self) -> Lancet:
        """In enough fragments for several segments, at any size."""
        return self.load(self.parquet, max_row_per_file=str(-(-self.rows // corpus.FILES)))

    def warm_up_table(self) -> Lancet:
        return self.load(self.parquet.limit(min(WARM_UP_ROWS, self.rows // 10)))

    @cached_property
    def indexed(self) -> Built:
        self.warm_up_table().build()
        table = self.load_corpus()
        return Built(table, timed(table.build)[0])

    @cached_property
    def pylance(self) -> tuple[Pylance, float]:
        """With an index of its own, and the time that took to build."""
        Pylance(self.warm_up_table().path).build()
        table = Pylance(self.load_corpus().path)
        return table, timed(table.build)[0]

    @cached_property
    def peer(self) -> Pylance:
        """For searches: a table that pylance wrote and indexed, perhaps in an earlier run."""

        def fill(path: Path) -> None:
            schema = corpus.documents(self.entries, 0, 1).schema
            rows = pa.RecordBatchReader.from_batches(schema, corpus.batches(self.corpus_folder))
            lance.write_dataset(rows, path, max_rows_per_file=-(-self.rows // corpus.FILES))
            Pylance(path).build()

        return Pylance(cached.folder(self.cache / f"pylance-{lance.__version__}-{self.rows}", fill))

    @cached_property
    def four_segments(self) -> Lancet:
        table = self.load_corpus()
        table.build("num_segments = 4")
        check("segments", table.describe_index()["num_segments"], 4)
        return table

    @cached_property
    def appended(self) -> Lancet:
        """The indexed corpus, and 1% more rows that the index does not cover."""
        table = self.indexed.table.copy(self.new_path())
        more = corpus.documents(self.entries, self.rows, self.rows // 100)
        self.frame(more).writeTo(table.name).append()
        check("uncovered rows", table.describe_index()["num_unindexed_rows"], more.num_rows)
        return table
