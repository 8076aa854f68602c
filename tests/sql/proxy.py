"""A loopback proxy that puts faults between Lancet and the S3 server.

A fault is a function that answers an `Exchange` in the store's place.
"""

import contextlib
import math
import re
import select
import socket
import struct
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import lance
import pyarrow as pa
from servers import Store
from support import Db

from launch import CATALOG

# Patterns for an exchange's `line`.
READ_DATA = r"GET \S*/data/"
WRITE_DATA = r"PUT \S*/data/"
READ_INDEX = r"GET \S*/_indices/"
WRITE_INDEX = r"PUT \S*/_indices/"
COMMIT = r"PUT \S*/_versions/\d+\.manifest"


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} seconds"
        time.sleep(0.01)
    return outcome


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self):
        self.line = f"{self.command} {self.path}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.choose_fault(self)(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def forward(self):
        """The store's status, headers and body."""
        with contextlib.closing(HTTPConnection(self.server.upstream)) as store:
            store.request(self.command, self.path, self.body, dict(self.headers))
            reply = store.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "connection":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status, code):
        body = f"<Error><Code>{code}</Code></Error>".encode()
        self.reply(status, [("Content-Length", len(body))], b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def relay(exchange):
    exchange.reply(*exchange.forward())


def delay(exchange):
    time.sleep(0.1)
    relay(exchange)


def throttle(exchange):
    exchange.refuse(503, "SlowDown")


def internal_error(exchange):
    exchange.refuse(500, "InternalError")


def deny(exchange):
    exchange.refuse(403, "AccessDenied")


def cut(exchange):
    exchange.close_connection = True


def reset(exchange):
    """Unlike after a `cut`, the client does not repeat a conditional write."""
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    exchange.rfile.close()
    exchange.connection.close()
    cut(exchange)


def cut_in_body(exchange):
    status, headers, body = exchange.forward()
    exchange.reply(status, headers, body[: len(body) // 2])
    cut(exchange)


def after_forwarding(fault):
    """The store does what was asked, and the client sees `fault`."""

    def lose_reply(exchange):
        exchange.forward()
        fault(exchange)

    return lose_reply


def stall(exchange):
    """Gives no answer, until the client hangs up or the proxy closes."""
    while not exchange.server.closing.is_set() and not select.select([exchange.connection], [], [], 0.02)[0]:
        pass
    cut(exchange)


class Rule:
    def __init__(self, fault, when, skip, times):
        self.hits, self.pending = [], set()
        self._fault, self._skip, self._times = fault, skip, times
        self._when = when if callable(when) else lambda exchange: re.match(when, exchange.line)

    def takes(self, exchange):
        if len(self.hits) >= self._times or not self._when(exchange):
            return False
        self._skip -= 1
        if self._skip < 0:
            self.pending.add(exchange)
            self.hits.append(exchange.line)
        return self._skip < 0

    def __call__(self, exchange):
        try:
            self._fault(exchange)
        finally:
            self.pending.discard(exchange)


class Proxy:
    """A store, and a way to it that records `requests` and has faults."""

    def __init__(self, stack):
        self.store, self.requests = Store(stack), []
        self._rules, self._lock = [], threading.Lock()
        server = ThreadingHTTPServer(("127.0.0.1", 0), Exchange)
        server.socket.listen(128)
        server.upstream = self.store.endpoint.removeprefix("http://")
        server.choose_fault, server.closing = self._choose_fault, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        stack.callback(server.closing.set)
        self.endpoint = f"http://127.0.0.1:{server.server_port}"

    def _choose_fault(self, exchange):
        with self._lock:
            self.requests.append(exchange.line)
            return next((rule for rule in self._rules if rule.takes(exchange)), relay)

    def inject(self, fault, when, skip=0, times=math.inf):
        """`when` is a pattern for a request's line, or a test of its exchange. The oldest rule wins."""
        rule = Rule(fault, when, skip, times)
        self._rules.append(rule)
        return rule

    def heal(self):
        self._rules = []

    def count(self, pattern):
        return sum(bool(re.match(pattern, line)) for line in self.requests)


class ProxiedDb(Db):
    """A table that Spark reaches through a proxy of its own, and pylance directly."""

    def __init__(self, spark, stack):
        self.proxy = Proxy(stack)
        store = self.proxy.store
        path = f"s3://{store.bucket}/t.lance"
        super().__init__(spark, f"{store.bucket}.`{path}`", path)
        stack.callback(self.restore)
        self.set(f"spark.sql.catalog.{store.bucket}", CATALOG)
        for key, value in (store.options() | {"endpoint": self.proxy.endpoint}).items():
            self.set(f"spark.sql.catalog.{store.bucket}.storage.{key}", value)

    def load(self, documents, fragments):
        """Makes the table with pylance, which leaves Lancet's caches cold."""
        ids, bodies = zip(*documents, strict=True)
        lance.write_dataset(
            pa.table({"id": pa.array(ids, pa.int32()), "body": bodies}),
            self.path,
            max_rows_per_file=len(documents) // fragments,
            storage_options=self.proxy.store.options(),
        )

    def dataset(self):
        return lance.dataset(self.path, storage_options=self.proxy.store.options())

    def stored(self):
        """The rows, as pylance reads them."""
        return sorted((row["id"], row["body"]) for row in self.dataset().to_table().to_pylist())

    def segments(self):
        """The fragments of each index segment, as pylance reads them."""
        indexes = self.dataset().describe_indices()
        return sorted(sorted(segment.fragment_ids) for index in indexes for segment in index.segments)
