"""Building and refreshing a full-text index."""

from collections.abc import Iterator
from statistics import median

from .engines import Lancet, Pylance
from .measure import Figure, check, race, timed
from .workspace import Workspace

REFRESHES = 3


def check_searches(work: Workspace, ours: Lancet, theirs: Lancet | Pylance) -> None:
    for query in work.queries[::6]:
        check(f"top 10 of {query!r}", ours.top(query), theirs.top(query))
        check(f"count of {query!r}", ours.count(query), theirs.count(query))


def build(work: Workspace) -> Iterator[Figure]:
    (table, our_first), (peer, their_first) = work.indexed, work.pylance
    ours, theirs = [our_first], [their_first]
    for _ in range(work.options.builds - 1):
        ours.append(timed(table.build)[0])
        theirs.append(timed(peer.build)[0])
    check_searches(work, table, peer)
    note = f"builds timed: {len(ours)}"
    yield Figure("Full-text build with positions", median(ours), "pylance", median(theirs), 0.6, note=note)


def refresh(work: Workspace) -> Iterator[Figure]:
    first, *copies = [work.appended.copy(work.new_path()) for _ in range(REFRESHES + 1)]
    [ours] = race([Lancet.refresh], [first], copies)
    check("rows left uncovered", copies[-1].describe_index()["num_unindexed_rows"], 0)
    check_searches(work, copies[-1], work.appended)
    yield Figure("Refresh after a 1% append", ours.median, "our full build", work.indexed.seconds, 0.05)
