"""Building and refreshing a full-text index."""

from collections.abc import Iterator
from statistics import median

from . import tantivy_peer
from .engines import Lancet, Pylance
from .measure import Figure, check, check_near, cost, race, timed
from .report import amount
from .tantivy_peer import Tantivy
from .workspace import Workspace

REFRESHES = 3
CHECKS = 20


def check_searches(
    work: Workspace, ours: Lancet, same: Lancet | Pylance, near: Tantivy | None = None
) -> None:
    for query in work.queries.mixed(CHECKS):
        check(f"top 10 of {query!r}", ours.top(query), same.top(query))
        check(f"count of {query!r}", hits := ours.count(query), same.count(query))
        if near:
            check_near(f"count of {query!r}", hits, near.count(query), tantivy_peer.FOLDED_ROWS)


def build(work: Workspace) -> Iterator[Figure | str]:
    stop, (table, seconds, peak) = tantivy_peer.stop_words(work.corpus), work.indexed
    ours, theirs, feeding = [seconds], [], []
    for turn in range(work.options.builds):
        if turn:
            ours.append(cost(work.pid, table.copy(work.new_path()).build).seconds)
        seconds, in_python = timed(tantivy_peer.build, work.corpus, stop, folder := work.new_path(""))
        theirs.append(seconds)
        feeding.append(in_python)
    peer = Tantivy(folder)
    check_searches(work, table, work.peer, peer)
    size = sum(path.stat().st_size for path in folder.iterdir())
    note = (
        f"builds timed: {len(ours)}; reading Parquet and feeding the peer took Python "
        f"{amount(median(feeding), 's')} of CPU time; the peer's index has {size / 1e6:,.0f} MB in "
        f"{peer.searcher.num_segments} segments"
    )
    label = "Full-text build with positions"
    yield Figure(label, median(ours), tantivy_peer.NAME, median(theirs), 0.35, note=note, peak=peak)
    yield table.index_remark()


def refresh(work: Workspace) -> Iterator[Figure]:
    first, *copies = [work.appended.copy(work.new_path()) for _ in range(REFRESHES + 1)]
    [ours] = race(work.pid, [Lancet.refresh], [first], copies)
    check("rows left uncovered", copies[-1].describe_index()["num_unindexed_rows"], 0)
    check_searches(work, copies[-1], work.appended)
    label = "Refresh after a 1% append"
    yield Figure(label, ours.median, "our full build", work.indexed.seconds, 0.05, peak=ours.peak)
