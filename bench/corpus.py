"""Documents as Parquet files in the cache, with the columns `id`, `body` and `year`."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import cached, real_text, words
from .debian import Packages
from .generated_text import Generator
from .measure import Unusable

SCHEMA = pa.schema({"id": pa.int64(), "body": pa.string(), "year": pa.int32()})
FILES = 8
MOST_FILE_ROWS = 125_000
GROUP_ROWS = 32_768
FIRST_YEAR, YEARS = 1925, 100
# About the mean of a million real documents.
ROW_BYTES = 450
# Spark passes over a file whose name starts so.
ABOUT = "_about.json"


def table(first: int, bodies: pa.Array) -> pa.Table:
    years = FIRST_YEAR + np.random.default_rng(first).integers(YEARS, size=len(bodies))
    return pa.table([np.arange(first, first + len(bodies)), bodies, years], schema=SCHEMA)


def generate(generator: Generator, first: int, count: int, row_bytes: int = ROW_BYTES) -> pa.Table:
    return table(first, generator.bodies(first, count, row_bytes))


@dataclass(frozen=True)
class Corpus:
    folder: Path

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.parquet"))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """In the order of the ids."""
        for path in self.files():
            yield from pq.ParquetFile(path).iter_batches(GROUP_ROWS)

    def spellings(self) -> Counter[str]:
        return words.spellings(batch["body"] for batch in self.batches())

    def bodies(self) -> pa.ChunkedArray:
        return pa.chunked_array(batch["body"] for batch in self.batches())

    def describe(self) -> str:
        about = json.loads((self.folder / ABOUT).read_text())
        sources = ", ".join(f"{name} {version}" for name, version in about["packages"].items())
        return (
            f"The corpus `{self.folder.name}` comes from {sources}. It has {about['bytes'] / 1e6:,.0f} MB "
            f"and {about['words']:,} distinct words in lower case, {about['once'] / about['words']:.0%} of "
            "them seen once."
        )


def write(folder: Path, rows: int, make: Callable[[int, int], pa.Table], threads: int) -> None:
    """`make` takes the first id and the number of rows. Each thread holds one file at a time."""
    files = max(FILES, -(-rows // MOST_FILE_ROWS))

    def write_file(part: int) -> None:
        first, end = rows * part // files, rows * (part + 1) // files
        pq.write_table(make(first, end - first), folder / f"{part:05}.parquet", row_group_size=GROUP_ROWS)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(write_file, range(files)))


def write_about(corpus: Corpus, packages: dict[str, str]) -> None:
    counts: Counter[str] = Counter()
    for word, count in corpus.spellings().items():
        counts[word.lower()] += count
    about = {
        "packages": packages,
        "bytes": sum(pc.sum(pc.binary_length(batch["body"])).as_py() for batch in corpus.batches()),
        "words": len(counts),
        "once": sum(count == 1 for count in counts.values()),
    }
    (corpus.folder / ABOUT).write_text(json.dumps(about))


def real(packages: Packages, rows: int) -> Corpus:
    def fill(folder: Path) -> None:
        documents = real_text.documents(packages)

        def make(first: int, count: int) -> pa.Table:
            if len(bodies := list(itertools.islice(documents, count))) < count:
                raise Unusable(f"the real text is too short for {rows:,} documents; lower --rows")
            return table(first, pa.array(bodies))

        write(folder, rows, make, threads=1)
        write_about(Corpus(folder), packages.used)

    return Corpus(cached.folder(packages.cache / f"real-{rows}", fill))


def generator(packages: Packages) -> Generator:
    return Generator(real_text.dictionary(packages, "dict-gcide"))


def generated(packages: Packages, rows: int) -> Corpus:
    def fill(folder: Path) -> None:
        source = generator(packages)
        write(folder, rows, lambda first, count: generate(source, first, count), threads=2)
        write_about(Corpus(folder), packages.used)

    return Corpus(cached.folder(packages.cache / f"generated-{rows}", fill))
