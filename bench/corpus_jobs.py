"""MATCH_JOIN beside Tantivy, OVERLAP_JOIN beside datatrove, and NEAR_DUPLICATES beside Spark ML."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyspark.ml.feature import HashingTF, MinHashLSH, NGram, RegexTokenizer
from pyspark.sql import DataFrame

from . import cached, engines, tantivy_peer
from .measure import CORES, Figure, check, check_near, check_overlap, cost, race, timed
from .queries import Queries
from .words import WORD
from .workspace import WARM_UP_ROWS, Workspace

DATATROVE = "0.10.1"
RUN_WORDS, ITEM_WORDS = 13, 50
# One item in so many is taken from the corpus.
LEAKED_ONE_IN = 10
# datatrove filters one row in so many, and its time is scaled.
FILTERED_ONE_IN = 20
# The peers split a few words differently.
LEAST_AGREEMENT = 0.9
THRESHOLD, SHINGLE_WORDS = 0.8, 5
# Each has one hash, so two find 96% of the pairs at the threshold.
HASH_TABLES = 2


def rules(queries: Queries, count: int) -> list[str]:
    """Four kinds in equal shares, in a form that both parsers read alike."""
    each = -(-count // 4)
    either, both = ([word.join(words.split()) for words in queries.of(2, each)] for word in (" OR ", " AND "))
    but = ["+({} {}) -{}".format(*words.split()) for words in queries.of(3, each)]
    phrases = [f'"{words}"' for words in queries.phrases(each)]
    return [rule for kinds in zip(either, both, but, phrases, strict=True) for rule in kinds][:count]


def items(bodies: pa.ChunkedArray, count: int, seed: int) -> list[str]:
    """Passages of the corpus. Those that did not leak have the words of many."""
    rng, passages = random.Random(seed), list[list[str]]()
    while len(passages) < count:
        words = WORD.findall(bodies[rng.randrange(len(bodies))].as_py()[:2000])
        passages += [words[:ITEM_WORDS]] if len(words) >= ITEM_WORDS else []
    pool = [word for words in passages for word in words]
    return [
        " ".join(rng.sample(pool, ITEM_WORDS) if n % LEAKED_ONE_IN else own) for n, own in enumerate(passages)
    ]


def asked(work: Workspace, texts: list[str]) -> str:
    """The name of a view of them."""
    folder = work.questions(pa.array(texts))
    engines.view(folder.name, folder)
    return folder.name


def match_join(work: Workspace) -> Iterator[Figure]:
    table, count, rounds = work.indexed.table, work.options.questions // 2, work.options.rounds
    texts = [rules(work.queries, size) for size in [count // 10, *[count] * rounds]]
    views = [asked(work, own) for own in texts]
    with tantivy_peer.searchers(work.tantivy) as searchers:
        sides = [lambda turn: table.rule_counts(views[turn]), lambda turn: searchers.counts(texts[turn])]
        ours, theirs = race(work.pid, sides, [0], range(1, rounds + 1))
    for own, counts, expected in zip(texts[1:], ours.answers, theirs.answers, strict=True):
        for number, rule in enumerate(own):
            check_near(
                f"count of {rule!r}", counts.get(number, 0), expected[number], tantivy_peer.FOLDED_ROWS
            )
    label, note = (
        f"MATCH_JOIN, {count:,} rules, counted by rule",
        f"{sum(theirs.answers[-1]):,} pairs in a round",
    )
    yield Figure(label, ours.median, tantivy_peer.NAME, theirs.median, 0.5, note=note, peak=ours.peak)


def datatrove(work: Workspace, texts: list[str]) -> tuple[float, set[int]]:
    """Its time for the sampled rows, without its start and its index, and those that it drops."""
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        f"datatrove=={DATATROVE}",
        "regex",
        "spacy",
        "xxhash<4",
    ]
    packages = cached.folder(
        work.cache / f"datatrove-{DATATROVE}",
        lambda into: subprocess.run([*install, "--target", into], check=True),
    )
    bodies, sought = work.corpus.bodies(), work.new_path(".json")
    sought.write_text(json.dumps(texts))

    def run(core: int) -> tuple[float, list[int]]:
        keys, rows = (
            range(core * FILTERED_ONE_IN, work.rows, CORES * FILTERED_ONE_IN),
            sought.with_suffix(f".{core}"),
        )
        rows.write_text(json.dumps([(key, bodies[key].as_py()) for key in keys]))
        command = [sys.executable, "-m", "bench.datatrove_peer", str(sought), str(rows), str(RUN_WORDS)]
        environment, root = os.environ | {"PYTHONPATH": str(packages)}, Path(__file__).parents[1]
        seconds, dropped = json.loads(subprocess.check_output(command, env=environment, cwd=root))
        return seconds, dropped

    with ThreadPoolExecutor(CORES) as pool:
        times, dropped = zip(*pool.map(run, range(CORES)), strict=True)
    return sum(times) / CORES, {key for own in dropped for key in own}


def overlap_join(work: Workspace) -> Iterator[Figure]:
    table, count, bodies = work.indexed.table, work.options.questions, work.corpus.bodies()
    table.overlaps(asked(work, items(bodies, count // 10, seed=0)))
    texts = items(bodies, count, seed=1)
    seconds, peak, pairs = cost(work.pid, table.overlaps, asked(work, texts))
    check("leaked items that were missed", set(range(0, count, LEAKED_ONE_IN)) - set(pairs["item"]), set())
    theirs, dropped = datatrove(work, texts)
    sampled = {key for key in pairs["id"] if key % FILTERED_ONE_IN == 0}
    agreement = len(sampled & dropped) / len(sampled | dropped) if sampled | dropped else 1
    check_overlap("rows with a leak", agreement, LEAST_AGREEMENT)
    label = f"OVERLAP_JOIN, {count:,} items of {ITEM_WORDS} words"
    note = (
        f"{len(pairs):,} pairs; the peer read one row in {FILTERED_ONE_IN}; "
        f"of those that either side flags, both flag {agreement:.1%}"
    )
    yield Figure(
        label, seconds, f"datatrove {DATATROVE}", theirs * FILTERED_ONE_IN, 0.05, note=note, peak=peak
    )


def minhash_lsh(rows: DataFrame) -> set[tuple[int, int]]:
    words = RegexTokenizer(inputCol="body", outputCol="words", pattern=r"[^\p{L}\p{N}]+").transform(rows)
    runs = NGram(n=SHINGLE_WORDS, inputCol="words", outputCol="runs").transform(words).where("size(runs) > 0")
    hashing = HashingTF(inputCol="runs", outputCol="set", numFeatures=1 << 30, binary=True)
    sets = hashing.transform(runs).select("id", "set")
    model = MinHashLSH(inputCol="set", outputCol="hashes", numHashTables=HASH_TABLES, seed=0).fit(sets)
    # It keeps the distances below its limit.
    pairs = model.approxSimilarityJoin(sets, sets, 1 - THRESHOLD + 1e-9).where("datasetA.id < datasetB.id")
    found: pd.DataFrame = pairs.select("datasetA.id", "datasetB.id").toPandas()
    return set(found.itertuples(index=False, name=None))


def near_duplicates(work: Workspace) -> Iterator[Figure]:
    table, few = work.indexed.table, work.parquet.limit(min(WARM_UP_ROWS, work.rows // 10))
    work.load(few).duplicates()
    minhash_lsh(few)
    exact, sketched = (cost(work.pid, table.duplicates, f"method={name}") for name in ("exact", "minhash"))
    check("pairs that only MinHash has", sketched.answer - exact.answer, set())
    theirs, found = timed(minhash_lsh, work.parquet)
    check_overlap("the peer's pairs", len(found & exact.answer) / len(found) if found else 1, LEAST_AGREEMENT)

    def recall(pairs: set[tuple[int, int]]) -> str:
        return f"{len(pairs & exact.answer) / max(1, len(exact.answer)):.1%}"

    peer, label = "Spark ML's MinHashLSH", f"NEAR_DUPLICATES at {THRESHOLD}"
    others = len(found - exact.answer)
    note = f"{len(exact.answer):,} pairs; the peer's recall is {recall(found)}, and it has {others:,} others"
    yield Figure(f"{label}, exact", exact.seconds, peer, theirs, 0.2, note=note, peak=exact.peak)
    note = f"our recall is {recall(sketched.answer)}"
    yield Figure(f"{label}, by MinHash", sketched.seconds, peer, theirs, note=note, peak=sketched.peak)
