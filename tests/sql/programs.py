"""Servers that are programs of their own, which `make servers` fetches."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from proxy import eventually

CACHE = Path(os.environ["LANCET_CACHE"])
HERE = Path(__file__).parent


def fetched(name):
    folder = CACHE / "servers" / name
    assert folder.exists(), "Run `make servers`"
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def java(*class_path):
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", os.pathsep.join(map(str, class_path))]


@contextlib.contextmanager
def running(command, folder, port, **variables):
    """Enters once the program listens on `port`."""

    def listens():
        assert program.poll() is None, (folder / "server.log").read_text()[-4000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        open(folder / "server.log", "w") as log,
        subprocess.Popen(
            list(map(str, command)), cwd=folder, stdout=log, stderr=log, env=os.environ | variables
        ) as program,
    ):
        try:
            eventually(listens, 240)
            yield
        finally:
            program.kill()
