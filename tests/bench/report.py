"""The figures as Markdown and as JSON."""

import json
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

import lance
import pyspark

from .measure import Figure

HEADER = ["Work", "Ours", "Peer", "Peer's", "Ratio", "Target", "Result", "Notes"]
RESULTS = {True: "met", False: "missed", None: ""}


def amount(value: float, unit: str) -> str:
    if unit == "s":
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"
    return f"{value / 2**20:,.0f} MiB" if unit == "B" else f"{value:.3f}"


def ratio(figure: Figure) -> str:
    return f"{figure.ratio:.{3 if figure.ratio < 0.1 else 2}f}"


def setting(rows: int) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = models[0] if models else platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{processor}, {cores} cores, {memory:.0f} GiB, {platform.system()}; "
        f"Spark {pyspark.__version__} in local[2], pylance {lance.__version__}; {rows:,} documents"
    )


def cells(figure: Figure) -> list[str]:
    return [
        figure.work,
        amount(figure.ours, figure.unit),
        figure.peer,
        amount(figure.theirs, figure.unit),
        ratio(figure),
        "" if figure.target is None else f"at most {figure.target:g}",
        RESULTS[figure.met],
        figure.note,
    ]


def markdown(figures: list[Figure]) -> str:
    lines = [HEADER, ["---"] * len(HEADER), *map(cells, figures)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def save(path: Path, figures: list[Figure], setting: str, failed: list[str]) -> None:
    records = [asdict(figure) | {"ratio": figure.ratio, "met": figure.met} for figure in figures]
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(json.dumps({"setting": setting, "figures": records, "failed": failed}, indent=2) + "\n")
