"""`native/core` alone on one thread, beside Lucene and pylance.

Our program and Lucene's are started with `PATH COLUMNS`. They read lines of `TASK<TAB>KIND<TAB>QUERY`,
and answer each with a line of `NANOSECONDS<TAB>ANSWER`. The time covers analysis and search. The answer
is a count, or scores with commas between them, best first.
"""

import itertools
import math
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from . import corpus, lucene
from .measure import Figure, Mismatch, Samples, check, race, timed
from .queries import Queries
from .report import amount
from .workspace import Workspace

PROGRAM = "LANCET_CORE_BENCH"
TASKS = {"count": "Count", "top10": "Top 10"}
KINDS = ["term", "union", "intersection", "phrase"]
# These are ranked on a table with titles, and their counts only checked.
RANKED_KINDS = ["BM25F", "prefix", "proximity"]
LUCENE_QUERIES = 300
PYLANCE_QUERIES = 40
REPEATS = 3
WARM_UP_ROUNDS = 10


class Reply(NamedTuple):
    seconds: float
    answer: Any


# Takes the task, the kind and the query.
Ask = Callable[[str, str, str], Reply]


@contextmanager
def started(command: Sequence[str | Path]) -> Iterator[tuple[Ask, int]]:
    """Also gives the process's id."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as child:

        def ask(task: str, kind: str, query: str) -> Reply:
            assert child.stdin and child.stdout
            print(task, kind, query, sep="\t", file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                raise RuntimeError(f"{command[0]} ended with status {child.wait()} at {task} of {query!r}")
            nanoseconds, answer = line.rstrip("\n").split("\t")
            numbers = [float(number) for number in answer.split(",") if number]
            return Reply(int(nanoseconds) / 1e9, int(answer) if task == "count" else numbers)

        yield ask, child.pid


def draw(queries: Queries, kind: str, count: int) -> list[str]:
    if kind == "term":
        return queries.of(1, count)
    if kind == "prefix":
        return queries.prefixes(count)
    return queries.phrases(count) if kind in ("phrase", "proximity") else queries.mixed(count)


def warm_up(ask: Ask, kinds: dict[str, list[str]], seconds: float) -> None:
    """All the work in turn, so that the JIT has settled on code for all of it before any is timed."""
    turns = list(itertools.product(TASKS, kinds)) * WARM_UP_ROUNDS
    for task, kind in turns:
        end = time.perf_counter() + seconds / len(turns)
        for query in itertools.cycle(kinds[kind]):
            ask(task, kind, query)
            if time.perf_counter() > end:
                break


def check_scores(what: str, ours: list[float], lucenes: list[float], kind: str) -> None:
    """Bounds on each document's score also hold for the scores at each rank."""
    least, most = {
        # Lucene scores a phrase by how often it occurs, and Lance by how often each of its terms does.
        "phrase": (0, lucene.ROUNDING),
        "proximity": (0, math.inf),
        "prefix": (lucene.FACTOR, lucene.FACTOR),
        # It rounds each length, and then their sum.
        "BM25F": (1, lucene.ROUNDING**2),
    }.get(kind, (1, lucene.ROUNDING))
    if len(ours) != len(lucenes) or not all(
        least - lucene.DRIFT <= theirs * lucene.FACTOR / score <= most + lucene.DRIFT
        for score, theirs in zip(ours, lucenes, strict=True)
    ):
        raise Mismatch(f"{what}: we gave {ours}, and Lucene {lucenes}")


def compare(pid: int, sides: list[Ask], task: str, kind: str, asked: list[str]) -> list[Samples]:
    """The answers are replies, and have the times that count."""
    ours, theirs = samples = race(pid, [partial(side, task, kind) for side in sides], [], asked)
    for query, our, their in zip(asked, ours.answers, theirs.answers, strict=True):
        if task == "count":
            check(f"count of the {kind} {query!r}", our.answer, their.answer)
        else:
            check_scores(f"top 10 of the {kind} {query!r}", our.answer, their.answer, kind)
    return samples


def seconds(side: Samples) -> float:
    return float(mean(reply.seconds for reply in side.answers))


def beside(
    pid: int, sides: list[Ask], task: str, kind: str, asked: list[str], peer: str, target: float
) -> Figure:
    ours, theirs = compare(pid, sides, task, kind, asked)
    repeats = zip(*(compare(pid, sides, task, kind, asked) for _ in range(REPEATS)), strict=True)
    our_repeat, their_repeat = (median(map(seconds, side)) for side in repeats)
    hits = mean(sides[0]("count", kind, query).answer for query in asked)
    note = (
        f"mean of {len(asked)} queries, with {hits:,.0f} hits on average; "
        f"repeated {amount(our_repeat, 's')}, the peer's {amount(their_repeat, 's')}"
    )
    label = f"{TASKS[task]}, {kind}"
    return Figure(label, seconds(ours), peer, seconds(theirs), target, note=note, peak=ours.peak)


def run(work: Workspace) -> Iterator[Figure]:
    pylance, count = work.peer, min(LUCENE_QUERIES, work.rows // 100)
    # These are drawn first, or the warm-up would use up the common words as single terms.
    asked = {(task, kind): draw(work.queries, kind, count) for task, kind in itertools.product(TASKS, KINDS)}
    others = {kind: draw(work.queries, kind, count) for kind in KINDS}

    def ask_pylance(_task: str, kind: str, query: str) -> Reply:
        return Reply(*timed(pylance.count, query, kind))

    with (
        started([os.environ[PROGRAM], work.indexed.table.path, "body"]) as (ask_core, pid),
        started(lucene.command(work.cache, lucene.index(work))) as (ask_lucene, _),
    ):
        sides = [ask_core, ask_lucene]
        warm_up(ask_lucene, others, work.options.jit_seconds)
        for task, kind in asked:
            compare(pid, sides, task, kind, others[kind])
        for (task, kind), queries in asked.items():
            yield beside(pid, sides, task, kind, queries, f"Lucene {lucene.VERSION}", 1)

        # Lucene's scores are only near ours, and pylance's must be the same. This also warms pylance.
        for kind in KINDS:
            for query in asked["top10", kind][:PYLANCE_QUERIES]:
                scores = ask_core("top10", kind, query).answer, [hit[1] for hit in pylance.top(query, kind)]
                check(f"top 10 of the {kind} {query!r}", *(list(enumerate(side)) for side in scores))
        for kind in ("union", "intersection"):
            queries = draw(work.queries, kind, PYLANCE_QUERIES)
            yield beside(pid, [ask_core, ask_pylance], "count", kind, queries, "pylance", 0.05)


def ranked(work: Workspace) -> Iterator[Figure]:
    count = min(LUCENE_QUERIES, work.rows // 500)
    asked, others = ({kind: draw(work.queries, kind, count) for kind in RANKED_KINDS} for _ in range(2))
    rows = work.parquet.selectExpr("*", f"{lucene.TITLE} AS title")
    table = work.load(rows, max_row_per_file=str(-(-work.rows // corpus.FILES)))
    table.build()
    table.build("with_position = false", "title")
    with (
        started([os.environ[PROGRAM], table.path, "body,title"]) as (ask_core, pid),
        started(lucene.command(work.cache, lucene.index(work))) as (ask_lucene, _),
    ):
        sides = [ask_core, ask_lucene]
        warm_up(ask_lucene, others, work.options.jit_seconds)
        for task, kind in itertools.product(TASKS, RANKED_KINDS):
            compare(pid, sides, task, kind, others[kind])
        for kind, queries in asked.items():
            yield beside(pid, sides, "top10", kind, queries, f"Lucene {lucene.VERSION}", 1)
