"""SEARCH_JOIN on many different queries, beside pylance in a loop over a sample of them."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import Row

from . import corpus
from .engines import literal
from .measure import Figure, Ranking, check, race
from .report import amount
from .workspace import Workspace

SAMPLE = 1000
ROUNDS = 3


def rankings(rows: list[Row]) -> dict[int, Ranking]:
    found: dict[int, Ranking] = defaultdict(list)
    for question, _, key, score in sorted((row[0], row[3], row[1], row[2]) for row in rows):
        found[question].append((key, score))
    return found


def run(work: Workspace) -> Iterator[Figure]:
    questions = list(itertools.islice(corpus.questions(work.entries), work.options.questions))
    sample = random.Random(0).sample(range(len(questions)), min(SAMPLE, len(questions)))
    # A file for each task slot.
    frame, path = work.frame(pa.table({"id": range(len(questions)), "text": questions})), work.new_path("")
    frame.repartition(2).write.parquet(str(path))
    work.spark.read.parquet(str(path)).createOrReplaceTempView("questions")
    statement = (
        "SELECT _query.id AS question, id, _score, _rank "
        f"FROM SEARCH_JOIN({literal(work.indexed.table.name)}, 'body', 'questions', 'text', 10)"
    )
    pylance = work.peer

    def join(_turn: int) -> list[Row]:
        return work.spark.sql(statement).collect()

    def loop(_turn: int) -> list[Ranking]:
        return [pylance.top(questions[number]) for number in sample]

    ours, theirs = race([join, loop], [0], range(ROUNDS))
    for rows, tops in zip(ours.answers, theirs.answers, strict=True):
        found = rankings(rows)
        for number, top in zip(sample, tops, strict=True):
            check(f"top 10 of {questions[number]!r}", found[number], top)
    note = (
        f"{len(questions):,} queries, of which pylance ran {len(sample):,}; first run "
        f"{amount(ours.warm_up[0] / len(questions), 's')}, "
        f"the peer's {amount(theirs.warm_up[0] / len(sample), 's')}"
    )
    yield Figure(
        "SEARCH_JOIN, k = 10, per query",
        ours.median / len(questions),
        "pylance",
        theirs.median / len(sample),
        0.2,
        note=note,
    )
