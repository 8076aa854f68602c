"""Whether a lance-spark bundle can be had. Nothing here runs one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import cached
from .workspace import Workspace

BUNDLE = "org.lance:lance-spark-bundle-3.5_2.12"
# Maven's word for the newest release, then known versions, for a mirror that lists none.
VERSIONS = ["RELEASE", "0.9.0", "0.8.0", "0.7.1"]


def run(work: Workspace) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=work.folder) as scratch:
        for version in VERSIONS:
            try:
                cached.fetch(f"{BUNDLE}:{version}:pom", Path(scratch))
            except cached.Unresolved as error:
                reason = error
            else:
                [pom] = Path(scratch).iterdir()
                yield f"lance-spark was not measured: {pom.stem} resolves, but the benchmark cannot drive it."
                return
    yield (
        f"lance-spark was not measured: Maven resolves none of {', '.join(VERSIONS)} of `{BUNDLE}`. "
        f"Its last answer: {reason}"
    )
