"""What sections share. Each part is made when it is first needed, so that any section can run alone."""

import argparse
import itertools
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from . import cached, corpus, engines, tantivy_peer
from .corpus import Corpus
from .debian import Packages
from .embeddings import Embeddings
from .engines import Lancet, Pylance
from .generated_text import Generator
from .measure import CORES, check, cost
from .queries import Queries

WARM_UP_ROWS = 20_000
SETTINGS = {"spark.driver.memory": "3g"}


class Built(NamedTuple):
    table: Lancet
    seconds: float
    peak: int


class Workspace:
    def __init__(self, options: argparse.Namespace, cache: Path, folder: Path) -> None:
        self.options, self.cache, self.folder = options, cache, folder
        self.rows: int = options.rows
        self.packages = Packages(options.packages, cache)
        self.embeddings = Embeddings(self.rows // 2)
        self._numbers = itertools.count()

    @cached_property
    def spark(self) -> SparkSession:
        spark = engines.start(self.folder, SETTINGS)
        spark.sql("CREATE NAMESPACE lance.db")
        return spark

    @cached_property
    def pid(self) -> int:
        return engines.jvm_pid(self.spark)

    def close(self) -> None:
        if "spark" in vars(self):
            self.spark.stop()

    def new_path(self, suffix: str = ".lance") -> Path:
        return self.folder / f"t{next(self._numbers)}{suffix}"

    @cached_property
    def corpus(self) -> Corpus:
        return corpus.real(self.packages, self.rows)

    @cached_property
    def generator(self) -> Generator:
        return corpus.generator(self.packages)

    @cached_property
    def queries(self) -> Queries:
        return Queries(self.corpus.bodies())

    @cached_property
    def parquet(self) -> DataFrame:
        return self.spark.read.parquet(str(self.corpus.folder))

    def questions(self, queries: pa.Array) -> Path:
        """A join's input, in a file for each task slot. The folder's name can be that of a view."""
        folder, rows = self.new_path(""), pa.table({"id": np.arange(len(queries)), "query": queries})
        folder.mkdir()
        each = -(-len(queries) // CORES)
        for part in range(CORES):
            pq.write_table(rows.slice(part * each, each), folder / f"{part}.parquet")
        return folder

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

    @cached_property
    def indexed(self) -> Built:
        self.load(self.parquet.limit(min(WARM_UP_ROWS, self.rows // 10))).build()
        table = self.load_corpus()
        seconds, peak, _ = cost(self.pid, table.build)
        return Built(table, seconds, peak)

    @cached_property
    def tantivy(self) -> Path:
        """For searches: Tantivy's index, perhaps from an earlier run."""
        name = f"tantivy-{tantivy_peer.VERSION}-lance-{lance.__version__}-{self.corpus.folder.name}"
        stop = tantivy_peer.stop_words(self.corpus)
        return cached.folder(self.cache / name, lambda into: tantivy_peer.build(self.corpus, stop, into))

    @cached_property
    def peer(self) -> Pylance:
        """For searches: a table that pylance wrote and indexed, perhaps in an earlier run."""

        def fill(path: Path) -> None:
            rows = pa.RecordBatchReader.from_batches(corpus.SCHEMA, self.corpus.batches())
            lance.write_dataset(rows, path, max_rows_per_file=-(-self.rows // corpus.FILES))
            Pylance(path).build()

        name = f"pylance-{lance.__version__}-{self.corpus.folder.name}"
        return Pylance(cached.folder(self.cache / name, fill))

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
        more = corpus.generate(self.generator, self.rows, self.rows // 100)
        self.frame(more).writeTo(table.name).append()
        check("uncovered rows", table.describe_index()["num_unindexed_rows"], more.num_rows)
        return table
