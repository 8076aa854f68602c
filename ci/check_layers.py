"""Checks that each module of the Rust core uses only lower layers: check_layers.py FOLDER."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. The modules of one layer do not use each other.
LAYERS = [
    ["proto"],
    ["base"],
    ["types"],
    ["table"],
    ["analysis", "catalog"],
    ["segment"],
    ["index", "nearest", "partition", "search"],
    ["scan"],
    ["feed", "function", "join", "remote", "write"],
    ["corpus", "maintenance"],
    ["sql"],
    ["call"],
]
LEVELS = {module: level for level, modules in enumerate(LAYERS) for module in modules}
# The names at the crate's root that belong to a module.
EXPORTS = {"Error": "base", "Result": "base", "replies": "base", "row": "base"}
# What only the files under one folder may name.
CONFINED = {
    "table/": r"\bDataset\b",
    "table/indexes/": r"\blance_index\b|\blance::(?:dataset::)?(?:\{[^;]*?\b)?index\b",
}
TEXT_OR_COMMENT = re.compile(r"'(?:\\.|[^'\\])'|\"(?:\\.|[^\"\\])*\"|//[^\n]*", re.DOTALL)


def roots(code: str, depth: int) -> Iterator[str]:
    """The first name of each path from the crate's root, in a file that is `depth` modules deep."""
    for path in re.finditer(rf"\b(?:crate::|(?:super::){{{depth}}})(\w+|\*|\{{[^;]*\}})", code):
        group = path[1].removeprefix("{").removesuffix("}")
        while "{" in group:
            group = re.sub(r"\{[^{}]*\}", "", group)
        yield from (item.split("::")[0].split()[0] for item in group.split(",") if item.strip())


def faults(path: Path, source: str) -> Iterator[str]:
    """`path` starts at the crate's `src`."""
    code, module = TEXT_OR_COMMENT.sub("", source), Path(path.parts[0]).stem
    if module not in LEVELS:
        yield f"module '{module}' has no layer; give it one in {Path(__file__).name}"
        return
    for name in sorted(set(roots(code, len(path.parts) - (path.name == "mod.rs")))):
        used = EXPORTS.get(name, name)
        if used != module and LEVELS.get(used, len(LAYERS)) >= LEVELS[module]:
            yield f"'{module}' uses '{used}', which is not in a lower layer"
    for folder, pattern in CONFINED.items():
        if (found := re.search(pattern, code)) and not path.as_posix().startswith(folder):
            yield f"only {folder} may name {found[0]}"


def main(folder: Path) -> None:
    files = sorted(file for file in folder.rglob("*.rs") if file != folder / "lib.rs")
    if not files:
        sys.exit(f"{folder} has no Rust modules")
    found = [
        f"{file}: {fault}" for file in files for fault in faults(file.relative_to(folder), file.read_text())
    ]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
