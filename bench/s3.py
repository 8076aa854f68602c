"""First and later searches of four segments through a slow S3 server, beside the same files on disk."""

import itertools
import uuid
from collections.abc import Iterator
from statistics import median

import launch

from .engines import Lancet
from .measure import Figure, check, cost, timed
from .report import amount
from .s3_server import Server, Traffic, serving
from .search import KINDS, routed
from .workspace import Workspace

DELAY_SECONDS = 0.02
CATALOG = "remote"
TABLES = 10
FIRST, NEW, AGAIN = "first query", "a new query after it", "that query again"
# The most that a top 10 may ask of the store.
MOST_REQUESTS = {FIRST: 45, NEW: 20}
MOST_BYTES = {FIRST: 4 << 20}


def connect(work: Workspace, server: Server) -> None:
    storage = {
        "endpoint": server.endpoint,
        "allow_http": "true",
        "region": "us-east-1",
        "access_key_id": "any",
        "secret_access_key": "any",
    }
    work.spark.conf.set(f"spark.sql.catalog.{CATALOG}", launch.CATALOG)
    for key, value in storage.items():
        work.spark.conf.set(f"spark.sql.catalog.{CATALOG}.storage.{key}", value)


def index_opens(traffic: Traffic) -> dict[str, int]:
    """For each segment, how often its most opened file was opened."""
    opens: dict[str, int] = {}
    for key, times in traffic.opens.items():
        if segment := key.partition("/_indices/")[2].partition("/")[0]:
            opens[segment] = max(times, opens.get(segment, 0))
    return opens


def describe(traffic: list[Traffic]) -> str:
    requests = [one.requests for one in traffic]
    opens = max((times for one in traffic for times in index_opens(one).values()), default=0)
    return (
        f"requests: {median(requests):g} ({min(requests)} to {max(requests)}), "
        f"{amount(median(one.bytes for one in traffic), 'B')}; "
        f"most in flight: {max(one.most_in_flight for one in traffic)}; "
        f"most opens of a segment's file: {opens}"
    )


def limits(label: str, state: str, traffic: list[Traffic]) -> Iterator[Figure]:
    for name, unit, most in [("requests", "requests", MOST_REQUESTS), ("bytes", "B", MOST_BYTES)]:
        if state in most:
            values = [getattr(one, name) for one in traffic]
            note = f"median of {len(values)} queries of 3 words; the most was {amount(max(values), unit)}"
            yield Figure(f"{label}: {name}", median(values), "the limit", most[state], 1, unit, note)


def compare(work: Workspace, server: Server, source: Lancet, kind: str, route: str) -> Iterator[Figure]:
    """Each round has a table that no cache knows."""
    method = KINDS[kind]
    runs: dict[str, list[tuple[float, float, int, Traffic]]] = {FIRST: [], NEW: [], AGAIN: []}
    for _ in range(TABLES):
        uri = f"s3://b{uuid.uuid4().hex}/{source.path.name}"
        remote, local = Lancet(work.spark, f"{CATALOG}.`{uri}`", source.path), source.copy(work.new_path())
        first, new = work.queries.of(3, 2)
        for state, query in zip(runs, [first, new, new], strict=True):
            server.take_traffic()
            ours, peak, answer = cost(work.pid, getattr(remote, method), query)
            traffic = server.take_traffic()
            theirs, expected = timed(getattr(local, method), query)
            check(f"{method} of {query!r}", answer, expected)
            if state == FIRST:
                check("segments that a first search read", len(index_opens(traffic)), 4)
            runs[state].append((ours, theirs, peak, traffic))
    for state, rounds in runs.items():
        # The first round warms the JVM.
        our_times, their_times, peaks, traffics = zip(*rounds[1:], strict=True)
        label, note = f"{kind} on S3, {state}, route {route}", describe(list(traffics))
        peer = "ourselves on local disk"
        yield Figure(label, median(our_times), peer, median(their_times), note=note, peak=max(peaks))
        if method == "top":
            yield from limits(label, state, list(traffics))


def run(work: Workspace) -> Iterator[Figure]:
    source = work.four_segments.copy(work.new_path())
    with serving(source.path, DELAY_SECONDS) as server:
        connect(work, server)
        for route, kind in itertools.product(["driver", "distributed"], KINDS):
            with routed(work, route):
                yield from compare(work, server, source, kind, route)
