"""Documents and queries drawn from GCIDE, a dictionary whose licence keeps it out of the repository."""

import base64
import gzip
import itertools
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from . import cached
from .measure import Unusable

INDEX, TEXT = "gcide.index", "gcide.dict.dz"
INSTALLED = Path("/usr/share/dictd")
# Pronunciations, source credits and cross-reference braces are not prose.
MARKUP = re.compile(r"\\[^\\]{1,120}\\|\[[^][]*(?:Webster|WordNet|PJC|Century)[^][]*\]|[{}]")
# What Lance's default tokenizer takes for a word.
WORD = re.compile(r"[^\W_]+")
QUERY_WORD = re.compile(r"\b[a-z]{3,}\b")
FILES = 8
MOST_FILE_ROWS = 125_000
QUERIES = 60
COMMON_WORDS = ["one who", "used make", "from which", "having form", "see also", "act state"]


def locate(given: Path | None, cache: Path) -> Path:
    unpacked = cache / "dict-gcide"
    fetched = unpacked / INSTALLED.relative_to("/")
    for folder in [given] if given else [INSTALLED, fetched]:
        if (folder / INDEX).is_file() and (folder / TEXT).is_file():
            return folder
    advice = f"install Debian's dict-gcide, or unpack it and pass the folder of {INDEX} and {TEXT} as --dictd"
    if given:
        raise Unusable(f"the dictionary is not in {given}; {advice}")
    try:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            subprocess.run(
                ["apt-get", "download", "dict-gcide"], cwd=scratch, check=True, capture_output=True
            )
            subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), f"{scratch}/files"], check=True)
            Path(scratch, "files").rename(unpacked)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unusable(f"apt-get could not fetch the dictionary; run apt-get update, or {advice}") from error
    return fetched


def entries(folder: Path) -> pa.Array:
    """An index line is a headword, then its entry's offset and length as base-64 numbers."""
    spans: set[tuple[int, ...]] = set()
    about_itself: set[tuple[int, ...]] = set()
    for line in (folder / INDEX).read_bytes().splitlines():
        word, *numbers = line.split(b"\t")
        span = tuple(int.from_bytes(base64.b64decode(digits.rjust(8, b"A")), "big") for digits in numbers)
        (about_itself if word.startswith(b"00-") else spans).add(span)
    text = gzip.decompress((folder / TEXT).read_bytes()).decode("latin-1")
    raw = (text[offset : offset + length] for offset, length in sorted(spans - about_itself))
    return pa.array(" ".join(MARKUP.sub("", entry).split()) for entry in raw)


def documents(source: pa.Array, first: int, count: int, entries: int = 2) -> pa.Table:
    """Each is some random entries. The first id is the seed."""
    picks = np.random.default_rng(first).integers(len(source), size=(entries, count))
    body = pc.binary_join_element_wise(*(source.take(pick) for pick in picks), " ")
    return pa.table({"id": np.arange(first, first + count), "body": body})


def parquet(source: pa.Array, rows: int, cache: Path) -> Path:
    """Only two files are in memory at a time, at any size."""
    files = max(FILES, -(-rows // MOST_FILE_ROWS))

    def fill(folder: Path) -> None:
        def write(part: int) -> None:
            first, end = rows * part // files, rows * (part + 1) // files
            table = documents(source, first, end - first)
            pq.write_table(table, folder / f"{part}.parquet", row_group_size=32_768)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, range(files)))

    return cached.folder(cache / f"gcide-{rows}", fill)


def batches(folder: Path) -> Iterator[pa.RecordBatch]:
    """The corpus in the order of its ids."""
    for path in sorted(folder.glob("*.parquet"), key=lambda path: int(path.stem)):
        yield from pq.ParquetFile(path).iter_batches()


def terms(text: str) -> list[str]:
    return [token.text for token in lance.tokenize(text)]


def findable(query: str) -> str:
    """Without the words that Lance's analyser loses, such as `owned`: Lancet refuses them."""

    def is_lost(word: str) -> bool:
        return not terms(word) and bool(lance.tokenize(word, stem=False, max_token_length=None))

    return WORD.sub(lambda word: "" if is_lost(word[0]) else word[0], query)


def neighbours(source: pa.Array, rng: random.Random, length: int, word: re.Pattern[str]) -> str | None:
    """Words in a row from a random entry, unless it is too short."""
    words = word.findall(source[rng.randrange(len(source))].as_py())
    if len(words) < length:
        return None
    start = rng.randrange(len(words) - length + 1)
    return " ".join(words[start : start + length])


def queries(source: pa.Array) -> list[str]:
    """Mostly two or three neighbouring words, with a few long queries and very common words."""
    rng, found = random.Random(0), list(COMMON_WORDS)
    while len(found) < QUERIES:
        length = 10 if len(found) % 10 == 0 else rng.choice([2, 3])
        if query := neighbours(source, rng, length, QUERY_WORD):
            found.append(findable(query))
    return found


def questions(source: pa.Array) -> Iterator[str]:
    """The mix of `queries` without end. No two have the same terms, so no cache of results could help."""
    rng, seen = random.Random(1), {frozenset[str]()}
    counts = Counter(word for entry in source[::10].to_pylist() for word in QUERY_WORD.findall(entry))
    common = [word for word, _ in counts.most_common(150)]
    for turn in itertools.cycle(range(10)):
        length, query = 10 if turn == 0 else rng.choice([2, 3]), None
        while not query:
            query = (
                " ".join(rng.sample(common, 2)) if turn == 5 else neighbours(source, rng, length, QUERY_WORD)
            )
        if (key := frozenset(terms(query))) not in seen:
            seen.add(key)
            yield findable(query)


def phrases(source: pa.Array) -> Iterator[str]:
    """Two or three words with none left out between them, so that an entry has the phrase."""
    rng = random.Random(2)
    while True:
        if phrase := neighbours(source, rng, rng.choice([2, 3]), WORD):
            yield phrase
