"""Lucene's index of the corpus, with the very terms and positions that Lance's analyser makes."""

import os
import subprocess
from pathlib import Path

import lance

from . import cached
from .corpus import Corpus
from .words import WORD
from .workspace import Workspace

VERSION = "9.12.3"
SOURCE = Path(__file__).with_name("LuceneSearch.java")
# A top score of ours is that of Lucene times k1 + 1.
FACTOR = 2.2
# Lucene rounds a length down to four bits, which raises a score by this factor at most.
ROUNDING = 9 / 8
# As LuceneSearch.java cuts it.
TITLE = "substring_index(body, ' ', 6)"
# It also leaves rows without a term out of its statistics, which moves every score a little.
DRIFT = 1e-3


def command(cache: Path, index: Path) -> list[str | Path]:
    home = os.environ.get("JAVA_HOME")
    artifacts = [
        f"org.apache.lucene:lucene-{name}:{VERSION}" for name in ("core", "analysis-common", "sandbox")
    ]
    jars = os.pathsep.join(str(cached.jar(artifact, cache)) for artifact in artifacts)
    java = Path(home, "bin", "java") if home else "java"
    return [java, "-Xmx2g", "-XX:+UseParallelGC", "-cp", jars, SOURCE, index, "body"]


def vocabulary(corpus: Corpus) -> str:
    """Each word and its term. Lucene's own stemmer and stop words are not quite Lance's."""
    # Queries are in lower case.
    spellings = {form for word in corpus.spellings() for form in (word, word.lower()) if WORD.fullmatch(form)}
    # Positions count from the first word that is kept.
    words = ["first", *sorted(spellings)]
    return "".join(f"{words[token.position]}\t{token.text}\n" for token in lance.tokenize(" ".join(words)))


def index(work: Workspace) -> Path:
    def build(folder: Path) -> None:
        (folder / "vocabulary.tsv").write_text(vocabulary(work.corpus), "utf-8")
        with subprocess.Popen([*command(work.cache, folder), "build"], stdin=subprocess.PIPE) as java:
            assert java.stdin
            for batch in work.corpus.batches():
                java.stdin.write("".join(f"{body}\n" for body in batch["body"].to_pylist()).encode())
        if java.returncode:
            raise subprocess.CalledProcessError(java.returncode, java.args)

    name = f"lucene-{VERSION}-titled-lance-{lance.__version__}-{work.corpus.folder.name}"
    return cached.folder(work.cache / name, build)
