"""A slow, read-only S3 server on loopback. Every bucket is the same folder, and any key is let in."""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


@dataclass
class Traffic:
    requests: int = 0
    bytes: int = 0
    most_in_flight: int = 0
    # For each key read, the reads of its last byte. Only opening a Lance file reads its footer.
    opens: Counter[str] = field(default_factory=Counter)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint, self.delay = f"http://127.0.0.1:{self.server_port}", delay
        self.files = {
            path.relative_to(folder.parent).as_posix(): path for path in folder.rglob("*") if path.is_file()
        }
        self.traffic, self.in_flight, self.lock = Traffic(), 0, threading.Lock()

    def take_traffic(self) -> Traffic:
        """All since the last call."""
        with self.lock:
            taken, self.traffic = self.traffic, Traffic()
        return taken

    def wait(self) -> None:
        with self.lock:
            self.in_flight += 1
            self.traffic.requests += 1
            self.traffic.most_in_flight = max(self.traffic.most_in_flight, self.in_flight)
        time.sleep(self.delay)
        # Before the reply, or a request that waited for it could seem to overlap it.
        with self.lock:
            self.in_flight -= 1


def etag(path: Path) -> str:
    return f'"{path.stat().st_mtime_ns:x}-{path.stat().st_size:x}"'


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.server.wait()
        url = urlsplit(self.path)
        key = unquote(url.path).lstrip("/").partition("/")[2]
        if not key:
            self.send_xml(200, self.listing(dict(parse_qsl(url.query))))
        elif key in self.server.files:
            self.send_object(key)
        else:
            self.send_xml(404, "<Error><Code>NoSuchKey</Code></Error>")

    do_HEAD = do_GET

    def listing(self, query: dict[str, str]) -> str:
        """ListObjectsV2, in one page."""
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for key, path in sorted(self.server.files.items()):
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            if delimiter and (at := key.find(delimiter, len(prefix))) >= 0:
                group = key[: at + len(delimiter)]
                entries[group] = f"<CommonPrefixes><Prefix>{escape(group)}</Prefix></CommonPrefixes>"
            else:
                modified = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(path.stat().st_mtime))
                entries[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{path.stat().st_size}</Size>"
                    f"<LastModified>{modified}</LastModified><ETag>{etag(path)}</ETag></Contents>"
                )
        found = "".join(entries.values())
        return f"<ListBucketResult><IsTruncated>false</IsTruncated>{found}</ListBucketResult>"

    def send_object(self, key: str) -> None:
        path = self.server.files[key]
        size = path.stat().st_size
        start, end = 0, size
        headers = {"ETag": etag(path), "Last-Modified": formatdate(path.stat().st_mtime, usegmt=True)}
        if span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            first, last = span.groups()
            start = int(first) if first else max(size - int(last), 0)
            end = min(int(last) + 1, size) if first and last else size
            if start >= end:
                return self.send_xml(416, "<Error><Code>InvalidRange</Code></Error>")
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.send_head(206 if span else 200, end - start, headers)
        if self.command == "GET" and end:
            with self.server.lock:
                self.server.traffic.bytes += end - start
                self.server.traffic.opens[key] += end == size
            with path.open("rb") as file:
                self.connection.sendfile(file, start, end - start)

    def send_xml(self, status: int, text: str) -> None:
        self.send_head(status, len(text.encode()), {"Content-Type": "application/xml"})
        if self.command == "GET":
            self.wfile.write(text.encode())

    def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[Server]:
    """The keys start with the folder's name, and each request waits for `delay` seconds."""
    with Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
