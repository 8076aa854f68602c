"""Tantivy on two cores, with the analyser that Lance has by default."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

import lance
import tantivy
from tantivy import Filter

from . import cached
from .corpus import Corpus
from .measure import CORES, Ranking

VERSION = version("tantivy")
NAME = f"Tantivy {VERSION}"
# Lancet's default budget.
HEAP_BYTES = 1 << 30
# Both analysers drop a token of this many bytes or more.
TOO_LONG = 40
ANALYSER = "lance"
STOP_WORDS = "stop-words.txt"
# Few enough that the processes end together, and enough that passing them costs little.
CHUNK_QUERIES = 25
COUNT = {"rows": {"value_count": {"field": "id"}}}

# The two analysers fold a few spellings differently, such as those with `½` and `º`. So few rows have them.
FOLDED_ROWS = 10


def stop_words(corpus: Corpus) -> list[str]:
    """Lance does not tell its list, so these are the corpus's stems that it drops."""

    def fill(folder: Path) -> None:
        text = " ".join(corpus.spellings())
        every, kept = (
            {token.text for token in lance.tokenize(text, remove_stop_words=drop, ascii_folding=False)}
            for drop in (False, True)
        )
        (folder / STOP_WORDS).write_text(" ".join(sorted(every - kept)), "utf-8")

    folder = corpus.folder.with_name(f"stop-words-lance-{lance.__version__}-{corpus.folder.name}")
    return (cached.folder(folder, fill) / STOP_WORDS).read_text("utf-8").split()


def analyser(stop: list[str]) -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    for step in (
        Filter.remove_long(TOO_LONG),
        Filter.lowercase(),
        Filter.stemmer("english"),
        Filter.custom_stopword(stop),
        Filter.ascii_fold(),
    ):
        builder = builder.filter(step)
    return builder.build()


def build(corpus: Corpus, stop: list[str], folder: Path) -> float:
    """Stores positions and ids, and no text. Gives the CPU time of Python's thread, which feeds it."""
    started, schema = time.thread_time(), tantivy.SchemaBuilder()
    schema.add_integer_field("id", fast=True)
    schema.add_text_field("body", tokenizer_name=ANALYSER, index_option="position")
    folder.mkdir(exist_ok=True)
    (folder / STOP_WORDS).write_text(" ".join(stop), "utf-8")
    index = tantivy.Index(schema.build(), str(folder))
    index.register_tokenizer(ANALYSER, analyser(stop))
    writer = index.writer(HEAP_BYTES, CORES)
    for batch in corpus.batches():
        for key, body in zip(batch["id"].to_pylist(), batch["body"].to_pylist(), strict=True):
            document = tantivy.Document()
            document.add_integer("id", key)
            document.add_text("body", body)
            writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()
    return time.thread_time() - started


class Tantivy:
    def __init__(self, folder: Path) -> None:
        self.index = tantivy.Index.open(str(folder))
        self.index.register_tokenizer(ANALYSER, analyser((folder / STOP_WORDS).read_text("utf-8").split()))
        self.searcher = self.index.searcher()

    def top(self, query: str) -> Ranking:
        # With a count, it could skip no block.
        hits = self.searcher.search(self.index.parse_query(query, ["body"]), 10, count=False).hits
        keys = self.searcher.fast_field_values("id", [address for _, address in hits])
        return [(int(key or 0), score) for key, (score, _) in zip(keys, hits, strict=True)]

    def count(self, query: str) -> int:
        # A search would score its rows as it counts them.
        found = self.searcher.aggregate(self.index.parse_query(query, ["body"]), COUNT)
        return int(found["rows"]["value"])


@cache
def opened(folder: Path) -> Tantivy:
    return Tantivy(folder)


def top(folder: Path, query: str) -> Ranking:
    return opened(folder).top(query)


def count(folder: Path, query: str) -> int:
    return opened(folder).count(query)


class Searchers:
    """Processes, because threads would share Python's lock while they parse a query and list its hits."""

    def __init__(self, pool: ProcessPoolExecutor, folder: Path) -> None:
        self._pool, self._folder = pool, folder

    def tops(self, queries: list[str]) -> list[Ranking]:
        return list(self._pool.map(top, [self._folder] * len(queries), queries, chunksize=CHUNK_QUERIES))

    def counts(self, queries: list[str]) -> list[int]:
        return list(self._pool.map(count, [self._folder] * len(queries), queries, chunksize=CHUNK_QUERIES))


@contextmanager
def searchers(folder: Path) -> Iterator[Searchers]:
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), opened, (folder,)) as pool:
        # A process starts only when work waits, and must be ready before any is timed.
        list(pool.map(time.sleep, [1] * CORES))
        yield Searchers(pool, folder)
