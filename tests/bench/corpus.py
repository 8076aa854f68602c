"""Documents and queries drawn from GCIDE, a dictionary whose licence keeps it out of the repository."""

import base64
import gzip
import random
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .measure import Unusable

INDEX, TEXT = "gcide.index", "gcide.dict.dz"
INSTALLED = Path("/usr/share/dictd")
# Pronunciations, source credits and cross-reference braces are not prose.
MARKUP = re.compile(r"\\[^\\]{1,120}\\|\[[^][]*(?:Webster|WordNet|PJC|Century)[^][]*\]|[{}]")
FILES = 8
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


def documents(source: pa.Array, first: int, count: int) -> pa.Table:
    """Each is two random entries. The first id is the seed."""
    left, right = np.random.default_rng(first).integers(len(source), size=(2, count))
    body = pc.binary_join_element_wise(source.take(left), source.take(right), " ")
    return pa.table({"id": np.arange(first, first + count), "body": body})


def parquet(source: pa.Array, rows: int, cache: Path) -> Path:
    folder = cache / f"gcide-{rows}"
    if not folder.exists():
        # An interrupted run must not leave half a corpus for the next.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            partial = Path(scratch, "corpus")
            partial.mkdir()
            for part in range(FILES):
                first, end = rows * part // FILES, rows * (part + 1) // FILES
                table = documents(source, first, end - first)
                pq.write_table(table, partial / f"{part}.parquet", row_group_size=32_768)
            partial.rename(folder)
    return folder


def queries(source: pa.Array) -> list[str]:
    """Mostly two or three neighbouring words, with a few long queries and very common words."""
    rng, found = random.Random(0), list(COMMON_WORDS)
    while len(found) < QUERIES:
        length = 10 if len(found) % 10 == 0 else rng.choice([2, 3])
        words = re.findall(r"\b[a-z]{3,}\b", source[rng.randrange(len(source))].as_py())
        if len(words) >= length:
            start = rng.randrange(len(words) - length + 1)
            found.append(" ".join(words[start : start + length]))
    return found
