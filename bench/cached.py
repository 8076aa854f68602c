"""What is slow to make or fetch, and is not itself measured, stays for the next run."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from .measure import Unusable

# Without the last flag, Maven repeats an earlier failure and does not ask again.
MAVEN = ["mvn", "--batch-mode", "--quiet", "--update-snapshots"]
PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
TEST_JARS = Path(__file__).resolve().parents[1] / "ci" / "test-jars.xml"


class Unresolved(Exception):
    """Maven could not fetch an artifact. The message is Maven's."""


def folder(path: Path, fill: Callable[[Path], object]) -> Path:
    if not path.exists():
        # An interrupted run must not leave half of it for the next.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            partial = Path(scratch, "partial")
            partial.mkdir()
            fill(partial)
            partial.rename(path)
    return path


def fetch(goal: str, arguments: list[str], into: Path) -> None:
    command = [*MAVEN, f"{PLUGIN}:{goal}", *arguments, f"-DoutputDirectory={into}"]
    try:
        # In the repository, Maven would do it once for each module.
        done = subprocess.run(command, cwd=into, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise Unusable("mvn is not on the PATH; install Maven") from error
    if done.returncode:
        said = (done.stdout + done.stderr).strip().partition("\n")[0]
        raise Unresolved(said.rpartition("standalone-pom: ")[2].partition(" -> ")[0])


def jar(artifact: str, cache: Path) -> Path:
    _, name, version = artifact.split(":")
    fetched = folder(
        cache / f"{name}-{version}", lambda into: fetch("copy", [f"-Dartifact={artifact}"], into)
    )
    return fetched / f"{name}-{version}.jar"


def jars(profile: str, version: str, cache: Path) -> list[Path]:
    """A profile of ci/test-jars.xml, with all that it depends on."""
    arguments = [
        f"--file={TEST_JARS}",
        f"-P{profile}",
        f"-D{profile}.version={version}",
        "-DincludeScope=runtime",
    ]
    fetched = folder(cache / f"{profile}-{version}", lambda into: fetch("copy-dependencies", arguments, into))
    return sorted(fetched.glob("*.jar"))
