"""Documents of real text, in its own order: two dictionaries, the kernel's documentation, its source."""

import base64
import gzip
import io
import itertools
import random
import re
import tarfile
from collections.abc import Iterable, Iterator

from .debian import KERNEL, Packages

# Pronunciations, source credits and cross-reference braces are not prose.
MARKUP = re.compile(r"\\[^\\]{1,120}\\|\[[^][]*(?:Webster|WordNet|PJC|Century)[^][]*\]|[{}]")
BLANK_LINE = re.compile(r"\n[ \t]*\n")
# Generated lists of a graphics card's registers, which would be half of a million documents' bytes.
REGISTERS = "/drivers/gpu/drm/amd/include/"
# Of the logarithm of the length at which a document takes no further piece.
GOAL_MEAN, GOAL_DEVIATION = 5.25, 0.8


def dictionary(packages: Packages, name: str) -> Iterator[str]:
    """An index line is a headword, then its entry's offset and length as base-64 numbers."""
    spans: set[tuple[int, ...]] = set()
    about_itself: set[tuple[int, ...]] = set()
    for line in packages.read(name, ".index").splitlines():
        word, *numbers = line.split(b"\t")
        span = tuple(int.from_bytes(base64.b64decode(digits.rjust(8, b"A")), "big") for digits in numbers)
        (about_itself if word.startswith(b"00-") else spans).add(span)
    text = gzip.decompress(packages.read(name, ".dict.dz")).decode("latin-1")
    return (MARKUP.sub("", text[offset : offset + length]) for offset, length in sorted(spans - about_itself))


def files(packages: Packages) -> Iterator[Iterable[str]]:
    """The pieces of each file. A package is fetched only when the earlier ones are used up."""
    yield dictionary(packages, "dict-gcide")
    yield dictionary(packages, "dict-wn")
    with tarfile.open(fileobj=io.BytesIO(packages.read(KERNEL, ".tar.xz")), mode="r|xz") as archive:
        # It is sorted by name, so only a few notices precede the documentation.
        for member in itertools.dropwhile(lambda member: "/Documentation/" not in member.name, archive):
            if member.isfile() and REGISTERS not in member.name and (file := archive.extractfile(member)):
                data = file.read()
                if b"\0" not in data:
                    yield BLANK_LINE.split(data.decode(errors="replace"))


def documents(packages: Packages) -> Iterator[str]:
    """Neighbouring pieces of one file, each used once. One length for all would flatter ranking."""
    rng, seen = random.Random(0), set[str]()
    for pieces in files(packages):
        body, goal = "", 0.0
        for raw in pieces:
            if not (piece := " ".join(raw.split())) or piece in seen:
                continue
            seen.add(piece)
            if body:
                body += " " + piece
            else:
                body, goal = piece, rng.lognormvariate(GOAL_MEAN, GOAL_DEVIATION)
            if len(body) >= goal:
                yield body
                body = ""
        if body:
            yield body
