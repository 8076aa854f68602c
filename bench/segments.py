"""The same rows in one segment and in many: each build once, in a new JVM, and then searches."""

from collections.abc import Iterator

from . import budget
from .measure import Figure, check
from .search import KINDS, searched
from .workspace import Workspace

SEGMENTS = [1, 16, 128]
PEER = "ourselves on one segment"


def run(work: Workspace) -> Iterator[Figure]:
    source = work.load(work.parquet, max_row_per_file=str(work.rows // max(SEGMENTS)))
    tables = [source.copy(work.new_path()) for _ in SEGMENTS]
    builds = []
    for table, segments in zip(tables, SEGMENTS, strict=True):
        with budget.metered(work, work.corpus.folder) as meter:
            meter.jvm.run(table.open)
            builds.append(meter.cost(table.build, f"num_segments = {segments}"))
        check("segments", table.describe_index()["num_segments"], segments)
    for segments, built in zip(SEGMENTS[1:], builds[1:], strict=True):
        label = f"Full-text build without positions, {segments} segments"
        yield from budget.compared(label, built, PEER, builds[0])

    for kind, method in KINDS.items():
        sides = [getattr(table, method) for table in tables]
        asked, (theirs, *others), _ = searched(work, work.queries, sides)
        for segments, table, ours in zip(SEGMENTS[1:], tables[1:], others, strict=True):
            for query, our, their in zip(asked, ours.answers, theirs.answers, strict=True):
                check(f"{method} of {query!r} on {segments} segments", our, their)
            label, note = f"{kind}, {segments} segments", f"route {table.route(asked[0])}"
            yield Figure(label, ours.median, PEER, theirs.median, note=note, peak=ours.peak)
