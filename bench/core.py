"""`native/core` alone on one thread, beside Lucene and pylance.

Our program and Lucene's are started with `PATH COLUMN`. They read lines of `TASK<TAB>KIND<TAB>QUERY`,
and answer each with a line of `NANOSECONDS<TAB>ANSWER`. The time covers analysis and search. The answer
is a count, or scores with commas between them, best first.
"""

import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import pyarrow as pa

from . import corpus, lucene
from .measure import SCORE_TOLERANCE, Figure, Mismatch, check, race, timed
from .workspace import Workspace

PROGRAM = "LANCET_CORE_BENCH"
TASKS = {"count": "Count", "top10": "Top 10"}
QUERIES = 100
LUCENE_PASSES = 9
PYLANCE_PASSES = 3
WARM_UP_ROUNDS = 10


class Reply(NamedTuple):
    seconds: float
    answer: Any


# Takes the task, the kind and the query.
Ask = Callable[[str, str, str], Reply]


@contextmanager
def started(command: Sequence[str | Path]) -> Iterator[Ask]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as child:

        def ask(task: str, kind: str, query: str) -> Reply:
            assert child.stdin and child.stdout
            print(task, kind, query, sep="\t", file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                raise RuntimeError(f"{command[0]} ended with status {child.wait()} at {task} of {query!r}")
            nanoseconds, answer = line.rstrip("\n").split("\t")
            numbers = [float(number) for number in answer.split(",") if number]
            return Reply(int(nanoseconds) / 1e9, int(answer) if task == "count" else numbers)

        yield ask


def queries(entries: pa.Array) -> dict[str, list[str]]:
    """For each kind. With one term left after analysis, a union would only be a term again."""

    def several_terms(found: Iterator[str]) -> list[str]:
        return list(itertools.islice((text for text in found if len(set(corpus.terms(text))) > 1), QUERIES))

    mixed = several_terms(corpus.questions(entries))
    return {
        "term": [next(filter(corpus.terms, query.split())) for query in mixed],
        "union": mixed,
        "intersection": mixed,
        "phrase": several_terms(corpus.phrases(entries)),
    }


def warm_up(ask: Ask, kinds: dict[str, list[str]], seconds: float) -> None:
    """All the work in turn, so that the JIT has settled on code for all of it before any is timed."""
    turns = list(itertools.product(TASKS, kinds)) * WARM_UP_ROUNDS
    for task, kind in turns:
        end = time.perf_counter() + seconds / len(turns)
        for query in itertools.cycle(kinds[kind]):
            ask(task, kind, query)
            if time.perf_counter() > end:
                break


def check_scores(what: str, ours: list[float], lucenes: list[float], is_phrase: bool) -> None:
    """Bounds on each document's score also hold for the scores at each rank."""
    # Lucene scores a phrase by how often it occurs, and Lance by how often each of its terms does.
    least = 0 if is_phrase else 1 - SCORE_TOLERANCE
    if len(ours) != len(lucenes) or not all(
        least <= theirs * lucene.FACTOR / score <= lucene.ROUNDING + SCORE_TOLERANCE
        for score, theirs in zip(ours, lucenes, strict=True)
    ):
        raise Mismatch(f"{what}: we gave {ours}, and Lucene {lucenes}")


def compare(sides: list[Ask], task: str, kind: str, asked: list[str], passes: int) -> tuple[float, float]:
    """Each side's mean, over the queries, of a query's median time."""
    ours, theirs = (
        own.answers for own in race([partial(side, task, kind) for side in sides], asked, asked * passes)
    )
    for query, our, their in zip(itertools.cycle(asked), ours, theirs):
        if task == "count":
            check(f"count of the {kind} {query!r}", our.answer, their.answer)
        else:
            check_scores(f"top 10 of the {kind} {query!r}", our.answer, their.answer, kind == "phrase")

    def seconds(replies: list[Reply]) -> float:
        step = len(asked)
        return mean(median(reply.seconds for reply in replies[step + at :: step]) for at in range(step))

    return seconds(ours), seconds(theirs)


def run(work: Workspace) -> Iterator[Figure]:
    kinds, pylance = queries(work.entries), work.peer

    def ask_pylance(_task: str, kind: str, query: str) -> Reply:
        return Reply(*timed(pylance.count, query, kind))

    with (
        started([os.environ[PROGRAM], work.indexed.table.path, "body"]) as ask_core,
        started(lucene.command(work.cache, lucene.index(work))) as ask_lucene,
    ):
        notes = {}
        for kind, asked in kinds.items():
            # Lucene's scores are only near ours, and pylance's must be the same.
            for query in asked:
                scores = ask_core("top10", kind, query).answer, [hit[1] for hit in pylance.top(query, kind)]
                check(f"top 10 of the {kind} {query!r}", *(list(enumerate(side)) for side in scores))
            hits = mean(ask_core("count", kind, query).answer for query in asked)
            notes[kind] = f"mean of {len(asked)} queries, with {hits:,.0f} hits on average"

        for kind in ("union", "intersection"):
            ours, theirs = compare([ask_core, ask_pylance], "count", kind, kinds[kind], PYLANCE_PASSES)
            yield Figure(f"Count, {kind}", ours, "pylance", theirs, 0.05, note=notes[kind])

        warm_up(ask_lucene, kinds, work.options.jit_seconds)
        for task, kind in itertools.product(TASKS, kinds):
            ours, theirs = compare([ask_core, ask_lucene], task, kind, kinds[kind], LUCENE_PASSES)
            peer = f"Lucene {lucene.VERSION}"
            yield Figure(f"{TASKS[task]}, {kind}", ours, peer, theirs, 1.5, note=notes[kind])
