"""`lance_match` on Parquet, which has no index, beside RLIKE for the same words."""

from collections.abc import Iterator
from typing import Any

import lance
import pyarrow.compute as pc

from .engines import literal
from .measure import Figure, check, race
from .words import terms
from .workspace import WARM_UP_ROWS, Workspace

# What Lancet's default analyser does otherwise than Lance's, as far as it can change these queries' hits.
LANCET_ANALYSER: dict[str, Any] = {
    "base_tokenizer": "icu/split",
    "max_token_length": 256,
    "remove_stop_words": False,
}
WARM_UPS = 3


def expected_matches(work: Workspace, queries: list[str]) -> list[int]:
    """The counts of pylance's index, put right for the rows beyond ASCII, which it splits otherwise."""
    bodies, counts = work.corpus.bodies(), [work.peer.count(query) for query in queries]
    wanted = [set(terms(query)) for query in queries]
    for body in bodies.filter(pc.invert(pc.string_is_ascii(bodies))).to_pylist():
        indexed, default = terms(body), [token.text for token in lance.tokenize(body, **LANCET_ANALYSER)]
        for number, one in enumerate(wanted):
            counts[number] += one.isdisjoint(indexed) - one.isdisjoint(default)
    return counts


def expected_regex_matches(work: Workspace, queries: list[str]) -> list[int]:
    """By Arrow's regex engine, which cannot look around."""
    bodies = pc.ascii_lower(work.corpus.bodies())
    patterns = (f"(^|[^a-z0-9])({query.replace(' ', '|')})([^a-z0-9]|$)" for query in queries)
    return [pc.sum(pc.match_substring_regex(bodies, pattern)).as_py() for pattern in patterns]


def run(work: Workspace) -> Iterator[Figure]:
    work.parquet.createOrReplaceTempView("corpus")
    work.parquet.where(f"id < {min(WARM_UP_ROWS, work.rows // 10)}").createOrReplaceTempView("few")

    def count(view: str, condition: str) -> int:
        return int(work.spark.sql(f"SELECT count(*) FROM {view} WHERE {condition}").collect()[0][0])

    def match(turn: tuple[str, str]) -> int:
        view, query = turn
        return count(view, f"lance_match(body, {literal(query)})")

    def rlike(turn: tuple[str, str]) -> int:
        view, query = turn
        # A word boundary would not find a word beside an underscore, as the analyser does.
        pattern = f"(?i)(?<![a-z0-9])(?:{query.replace(' ', '|')})(?![a-z0-9])"
        return count(view, f"body RLIKE {literal(pattern)}")

    asked, others = work.queries.of(3, work.options.rounds), work.queries.of(3, WARM_UPS)
    turns = [("few", query) for query in others], [("corpus", query) for query in asked]
    ours, theirs = race(work.pid, [match, rlike], *turns)
    check(f"counts of {asked}", tuple(ours.answers), tuple(expected_matches(work, asked)))
    check(f"RLIKE's counts of {asked}", tuple(theirs.answers), tuple(expected_regex_matches(work, asked)))
    note = f"{sum(ours.answers):,} hits in all, and {sum(theirs.answers):,} for the peer, which does not stem"
    label = "`lance_match` with no index, on Parquet"
    yield Figure(
        label, ours.median, "RLIKE for the same words", theirs.median, 0.5, note=note, peak=ours.peak
    )
