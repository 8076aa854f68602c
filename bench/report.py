"""The figures as Markdown."""

import os
import platform
import re
from pathlib import Path

import lance
import pyspark

from .measure import Figure
from .results import Outcome

HEADER = [
    "Section",
    "Work",
    "Ours",
    "Our peak memory",
    "Peer",
    "Peer's",
    "Ratio",
    "Target",
    "Result",
    "Notes",
]
RESULTS = {True: "met", False: "missed", None: ""}


def amount(value: float, unit: str) -> str:
    if unit == "s":
        if value < 0.001:
            return f"{value * 1e6:.1f} µs"
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"
    if unit == "B":
        return f"{value / 2**20:,.0f} MiB" if value >= 10 << 20 else f"{value / 2**10:,.0f} KiB"
    return f"{value:g} {unit}" if unit else f"{value:.3f}"


def ratio(figure: Figure) -> str:
    return f"{figure.ratio:#.2g}" if figure.ratio < 0.1 else f"{figure.ratio:.2f}"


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
    bound = "at least" if figure.higher_is_better else "at most"
    return [
        figure.work,
        amount(figure.ours, figure.unit),
        amount(figure.peak, "B") if figure.peak else "",
        figure.peer,
        amount(figure.theirs, figure.unit),
        ratio(figure),
        "" if figure.target is None else f"{bound} {figure.target:g}",
        RESULTS[figure.met],
        figure.note,
    ]


def markdown(outcomes: dict[str, Outcome]) -> str:
    """Each row names its section, and the last lines say when each section ran."""
    rows = [[name, *cells(figure)] for name, outcome in outcomes.items() for figure in outcome.figures]
    table = "\n".join(f"| {' | '.join(row)} |" for row in [HEADER, ["---"] * len(HEADER), *rows])
    remarks = dict.fromkeys(remark for outcome in outcomes.values() for remark in outcome.remarks)
    runs = [f"- {name}: {one.started}{', failed' if one.failed else ''}" for name, one in outcomes.items()]
    return "\n\n".join([table, *remarks, "\n".join(runs)])
