"""The Debian packages that the corpus is made of. Their licences keep them out of the repository."""

import io
import re
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from . import cached
from .measure import Unusable

# It is empty, and depends on the package of one kernel release.
KERNEL = "linux-source"


def download(name: str, into: Path) -> None:
    def run(*command: str) -> str:
        return subprocess.run(command, cwd=into, check=True, capture_output=True, text=True).stdout

    try:
        if name == KERNEL:
            name = re.findall(rf"{KERNEL}-[\d.]+", run("apt-cache", "depends", KERNEL))[0]
        run("apt-get", "download", name)
    except (OSError, IndexError, subprocess.CalledProcessError) as error:
        advice = "run apt-get update, or pass a folder with its .deb file as --packages"
        raise Unusable(f"apt-get could not fetch {name}; {advice}") from error


@dataclass
class Packages:
    given: Path | None
    cache: Path

    def __post_init__(self) -> None:
        # The name and version of each package that was read.
        self.used: dict[str, str] = {}

    def locate(self, name: str) -> Path:
        folder = self.given or cached.folder(self.cache / f"deb-{name}", lambda into: download(name, into))
        if not (found := sorted(folder.glob(f"{name}*_*_*.deb"))):
            raise Unusable(f"{folder} has no .deb file of {name}; put it there, under Debian's name for it")
        return found[-1]

    def read(self, name: str, ending: str) -> bytes:
        """The package's first file whose name has that ending."""
        path = self.locate(name)
        package, version, _ = unquote(path.stem).split("_")
        self.used[package] = version
        try:
            data = subprocess.run(["ar", "p", path, "data.tar.xz"], check=True, capture_output=True).stdout
            with tarfile.open(fileobj=io.BytesIO(data), mode="r|xz") as archive:
                for member in archive:
                    if member.name.endswith(ending) and (file := archive.extractfile(member)):
                        return file.read()
        except (OSError, subprocess.CalledProcessError, tarfile.TarError) as error:
            raise Unusable(f"ar could not unpack {path} ({error}); install ar, or fetch it again") from error
        raise Unusable(f"{path} has no file that ends in {ending}; fetch Debian's {name} again")
