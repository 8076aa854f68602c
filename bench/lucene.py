"""Lucene's index of the corpus, with the very terms and positions that Lance's analyser makes."""

import os
import subprocess
from pathlib import Path

import lance
import pyarrow as pa

from . import cached, corpus
from .workspace import Workspace

VERSION = "9.12.3"
SOURCE = Path(__file__).with_name("LuceneSearch.java")
# A top score of ours is that of Lucene times k1 + 1.
FACTOR = 2.2
# Lucene rounds a length down to four bits, which raises a score by this factor at most.
ROUNDING = 9 / 8


def command(cache: Path, index: Path) -> list[str | Path]:
    home = os.environ.get("JAVA_HOME")
    artifacts = [f"org.apache.lucene:lucene-{name}:{VERSION}" for name in ("core", "analysis-common")]
    jars = os.pathsep.join(str(cached.jar(artifact, cache)) for artifact in artifacts)
    java = Path(home, "bin", "java") if home else "java"
    return [java, "-Xmx2g", "-XX:+UseParallelGC", "-cp", jars, SOURCE, index, "body"]


def vocabulary(entries: pa.Array) -> str:
    """Each word and its term. Lucene's own stemmer and stop words are not quite Lance's."""
    texts = [*entries.to_pylist(), *corpus.COMMON_WORDS]
    # Positions count from the first word that is kept.
    words = ["first", *sorted({word for text in texts for word in corpus.WORD.findall(text)})]
    return "".join(f"{words[token.position]}\t{token.text}\n" for token in lance.tokenize(" ".join(words)))


def index(work: Workspace) -> Path:
    def build(folder: Path) -> None:
        (folder / "vocabulary.tsv").write_text(vocabulary(work.entries), "utf-8")
        with subprocess.Popen([*command(work.cache, folder), "build"], stdin=subprocess.PIPE) as java:
            assert java.stdin
            for batch in corpus.batches(work.corpus_folder):
                java.stdin.write("".join(f"{body}\n" for body in batch["body"].to_pylist()).encode())
        if java.returncode:
            raise subprocess.CalledProcessError(java.returncode, java.args)

    return cached.folder(work.cache / f"lucene-{VERSION}-lance-{lance.__version__}-{work.rows}", build)
