"""nDCG@10 on a judged collection, beside pylance."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean

import pyarrow as pa
from lance.query import CombinedFieldsQuery

from .engines import Pylance, literal
from .measure import Figure, Ranking, Unusable, check
from .words import findable
from .workspace import Workspace

FILES = ["docs.jsonl", "queries.jsonl", "qrels.tsv"]


def lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def texts(path: Path, field: str = "text") -> dict[str, str]:
    try:
        return {str(record["id"]): record[field] for record in map(json.loads, lines(path))}
    except (ValueError, KeyError, TypeError) as error:
        raise Unusable(
            f"each line of {path} must be a JSON object with id and {field} ({error!r})"
        ) from error


def judgements(path: Path) -> dict[str, dict[str, float]]:
    """For each query that has any, the grades of its relevant documents."""
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    try:
        for query, document, grade in map(str.split, lines(path)):
            if float(grade) > 0:
                grades[query][document] = float(grade)
    except ValueError as error:
        raise Unusable(f"each line of {path} must be a query, a document and a grade ({error})") from error
    return grades


def gain(grades: Iterable[float]) -> float:
    return sum(grade / math.log2(rank + 2) for rank, grade in zip(range(10), grades, strict=False))


def run(work: Workspace) -> Iterator[Figure]:
    documents, queries = (texts(work.options.judged / name) for name in FILES[:2])
    grades, names = judgements(work.options.judged / FILES[2]), list(documents)
    judged = [key for key in queries if key in grades]
    if not judged:
        raise Unusable(f"{FILES[2]} grades none of the queries; its first column must hold their ids")

    def ndcg(key: str, ranking: Ranking, worth: Callable[[float], float] = float) -> float:
        ideal = gain(sorted(map(worth, grades[key].values()), reverse=True))
        return gain(worth(grades[key].get(names[row], 0)) for row, _ in ranking) / ideal

    columns = {"id": range(len(names)), "body": list(documents.values())}
    has_titles = all("title" in json.loads(line) for line in lines(work.options.judged / FILES[0]))
    titles = (
        list(texts(work.options.judged / FILES[0], "title").values()) if has_titles else [""] * len(names)
    )
    frame = work.frame(pa.table(columns | {"title": titles}))
    table, peer = work.load(frame), Pylance(work.load(frame).path)
    table.build()
    peer.build()
    ours, theirs = (
        [side.top(findable(queries[key].replace("'", " "))) for key in judged] for side in (table, peer)
    )
    for key, our_top, their_top in zip(judged, ours, theirs, strict=True):
        check(f"top 10 of query {key}", our_top, their_top)
    our_mean, their_mean = (mean(map(ndcg, judged, rankings)) for rankings in (ours, theirs))
    note = f"higher is better; {len(judged)} queries on {len(names):,} documents"
    yield Figure("nDCG@10, linear gains", our_mean, "pylance", their_mean, unit="", note=note)
    if not has_titles:
        return

    def ours_combined(query: str) -> Ranking:
        search = f"lance_multi_match({literal(query)}, 'type=combined_fields, weights=\"3, 1\"', title, body)"
        best = f"SELECT id, _score FROM {plain.name} WHERE {search} ORDER BY _score DESC LIMIT 10"
        return [(row.id, row._score) for row in work.spark.sql(best).collect()]

    def theirs_combined(query: str) -> Ranking:
        search = CombinedFieldsQuery(query, ["title", "body"], boosts=[3.0, 1.0])
        best = peer.dataset.to_table(["id", "_score"], full_text_query=search, limit=10)
        return [(row["id"], row["_score"]) for row in best.to_pylist()]

    plain = work.load(frame)
    peer.dataset.create_scalar_index("title", "INVERTED", with_position=True)
    sides = [[side(queries[key]) for key in judged] for side in (ours_combined, theirs_combined)]
    note = "higher is better; the title counts three times; each side has its default analyser"
    for label, worth in [("linear", float), ("binary", bool)]:
        our_mean, their_mean = (mean(map(partial(ndcg, worth=worth), judged, side)) for side in sides)
        yield Figure(f"nDCG@10 by BM25F, {label} gains", our_mean, "pylance", their_mean, unit="", note=note)
