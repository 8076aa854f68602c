"""Vector joins and the build of `ivf_flat`, beside Faiss. Every round has queries of its own."""

import zlib
from collections.abc import Iterator
from functools import cache, cached_property
from statistics import mean, median

import numpy as np
import pandas as pd

from . import embeddings, engines, faiss_peer
from .embeddings import Embeddings
from .engines import Lancet
from .faiss_peer import Faiss, Neighbours
from .measure import Cost, Figure, Mismatch, Samples, check, check_overlap, cost, race, timed
from .workspace import WARM_UP_ROWS, Workspace

# Faiss takes a distance from norms and a product, which loses digits.
DISTANCE_TOLERANCE = 1e-3
# Of each round, the queries whose exact answer is found.
RECALL_QUERIES = 1000
# Below this an index is broken, and not merely worse.
LEAST_RECALL = 0.5


def new_table(work: Workspace, source: Embeddings) -> Lancet:
    source.write(path := work.new_path())
    return Lancet.at(work.spark, path)


class Sides:
    """The same vectors on both sides, with each index made when it is first needed."""

    def __init__(self, work: Workspace) -> None:
        self.work, self.source = work, work.embeddings
        self.vectors = np.concatenate(list(self.source.batches()))
        self.plain = new_table(work, self.source)
        self.exact = Faiss(self.vectors)

    def build_ours(self) -> Cost:
        """Its answer is the table."""
        table = self.plain.copy(self.work.new_path())
        return cost(self.work.pid, table.build_ivf, self.source.lists)._replace(answer=table)

    def build_theirs(self) -> tuple[float, Faiss]:
        return timed(Faiss, self.vectors, self.source.lists, self.source.probes)

    @cached_property
    def ours(self) -> Cost:
        small = Embeddings(min(WARM_UP_ROWS, self.source.rows))
        new_table(self.work, small).build_ivf(small.lists)
        return self.build_ours()

    @cached_property
    def theirs(self) -> tuple[float, Faiss]:
        return self.build_theirs()


shared = cache(Sides)


def draw_queries(purpose: str, sizes: list[int]) -> list[np.ndarray]:
    rng = np.random.default_rng(zlib.crc32(purpose.encode()))
    return [embeddings.draw(rng, size) for size in sizes]


def as_view(work: Workspace, queries: np.ndarray) -> str:
    folder = work.questions(embeddings.column(queries))
    engines.view(folder.name, folder)
    return folder.name


def neighbours(rows: pd.DataFrame, queries: int) -> Neighbours:
    check("different neighbours", len(rows.drop_duplicates(["question", "id"])), queries * 10)
    rows = rows.sort_values(["question", "rank"])
    return Neighbours(*(rows[name].to_numpy().reshape(queries, 10) for name in ("value", "id")))


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """Over the first queries, for which there is an exact answer."""
    return float((found[: len(exact), :, None] == exact[:, None, :]).any(axis=1).mean())


def check_distances(what: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    if (wrong := ~np.isclose(ours, theirs, DISTANCE_TOLERANCE)).any():
        raise Mismatch(f"{what}: we gave {ours[wrong][:10]}, and the peer {theirs[wrong][:10]}")


def checked(sides: Sides, rows: pd.DataFrame, queries: np.ndarray) -> Neighbours:
    found = neighbours(rows, len(queries))
    true = np.square(sides.vectors[found.ids] - queries[:, None, :]).sum(axis=2)
    check_distances("distances of the rows found", found.distances, true)
    return found


def joins(
    work: Workspace, table: Lancet, options: str, peer: Faiss, count: int
) -> tuple[list[np.ndarray], list[Samples]]:
    """The timed rounds' queries, and each side's samples. A smaller round warms both."""
    asked = draw_queries(options, [max(2, count // 10), *[count] * work.options.rounds])
    views = [as_view(work, queries) for queries in asked]
    turns = [lambda turn: table.join("vector", views[turn], options), lambda turn: peer.nearest(asked[turn])]
    return asked[1:], race(work.pid, turns, [0], range(1, len(asked)))


def shape(source: Embeddings) -> str:
    return f"{source.rows:,} × {embeddings.DIMENSIONS}"


def build(work: Workspace) -> Iterator[Figure]:
    sides = shared(work)
    ours, theirs = [sides.ours], [sides.theirs[0]]
    for _ in range(work.options.builds - 1):
        ours.append(sides.build_ours())
        theirs.append(sides.build_theirs()[0])
    table, [queries] = ours[-1].answer, draw_queries("build", [100])
    check("rows left uncovered", table.describe_index()["num_unindexed_rows"], 0)
    rows = table.join("vector", as_view(work, queries), f"nprobes={sides.source.probes}")
    found = checked(sides, rows, queries)
    check_overlap("true neighbours", recall(found.ids, sides.exact.nearest(queries).ids), LEAST_RECALL)
    yield Figure(
        "`ivf_flat` build",
        median(one.seconds for one in ours),
        faiss_peer.NAME,
        median(theirs),
        1,
        note=f"{shape(sides.source)}, {sides.source.lists} lists; builds timed: {len(ours)}",
        peak=max(one.peak for one in ours),
    )


def indexed_join(work: Workspace) -> Iterator[Figure]:
    sides, count, source = shared(work), work.options.questions // 2, work.embeddings
    asked, (ours, theirs) = joins(work, sides.ours.answer, f"nprobes={source.probes}", sides.theirs[1], count)
    recalls = []
    for queries, rows, their in zip(asked, ours.answers, theirs.answers, strict=True):
        exact = sides.exact.nearest(queries[:RECALL_QUERIES]).ids
        recalls.append([recall(found.ids, exact) for found in (checked(sides, rows, queries), their)])
    our_recall, their_recall = map(mean, zip(*recalls, strict=True))
    check_overlap("true neighbours", our_recall, LEAST_RECALL)

    label, peer = f"Vector join, `ivf_flat`, {count:,} queries", faiss_peer.NAME
    note = f"{shape(source)}, {source.lists} lists, {source.probes} probes; rounds timed: {len(asked)}"
    yield Figure(label, ours.median, peer, theirs.median, 1, note=note, peak=ours.peak)
    note = f"against the exact answers of {len(asked) * min(count, RECALL_QUERIES):,} queries"
    yield Figure("Its recall at 10", our_recall, peer, their_recall, 1, "", note, higher_is_better=True)


def exact_join(work: Workspace) -> Iterator[Figure]:
    sides, count = shared(work), max(2, work.options.questions // 20)
    asked, (ours, theirs) = joins(work, sides.plain, "", sides.exact, count)
    for queries, rows, their in zip(asked, ours.answers, theirs.answers, strict=True):
        check_distances("distances at each rank", checked(sides, rows, queries).distances, their.distances)
    label, note = (
        f"Exact vector join, {count:,} queries",
        f"{shape(sides.source)}; rounds timed: {len(asked)}",
    )
    yield Figure(label, ours.median, faiss_peer.NAME, theirs.median, 1.2, note=note, peak=ours.peak)
