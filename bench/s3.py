"""Cold and warm searches of four segments through a slow S3 server, beside the same files on disk."""

import itertools
import uuid
from collections.abc import Iterator
from statistics import median

import launch

from .engines import Lancet
from .measure import Figure, check, timed
from .report import amount
from .s3_server import Server, Traffic, serving
from .search import KINDS, routed
from .workspace import Workspace

DELAY_SECONDS = 0.02
CATALOG = "remote"
STATES = ["cold", "warm"]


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


def compare(work: Workspace, server: Server, source: Lancet, kind: str, route: str) -> Iterator[Figure]:
    """Cold is the first query on a table that no cache knows, and warm is that query again."""
    method = KINDS[kind]
    runs: dict[str, list[tuple[float, float, Traffic]]] = {state: [] for state in STATES}
    for query in work.queries[::6]:
        uri = f"s3://b{uuid.uuid4().hex}/{source.path.name}"
        remote, local = Lancet(work.spark, f"{CATALOG}.`{uri}`", source.path), source.copy(work.new_path())
        for state in STATES:
            server.take_traffic()
            ours, answer = timed(getattr(remote, method), query)
            traffic = server.take_traffic()
            theirs, expected = timed(getattr(local, method), query)
            check(f"{method} of {query!r}", answer, expected)
            if state == "cold":
                check("segments that a cold search opened", len(index_opens(traffic)), 4)
            runs[state].append((ours, theirs, traffic))
    for state in STATES:
        # The first query warms the JVM.
        our_times, their_times, traffics = zip(*runs[state][1:], strict=True)
        label, note = f"{kind} on S3, {state}, route {route}", describe(list(traffics))
        yield Figure(label, median(our_times), "ourselves on local disk", median(their_times), note=note)


def run(work: Workspace) -> Iterator[Figure]:
    source = work.four_segments.copy(work.new_path())
    with serving(source.path, DELAY_SECONDS) as server:
        connect(work, server)
        for route, kind in itertools.product(["driver", "distributed"], KINDS):
            with routed(work, route):
                yield from compare(work, server, source, kind, route)
