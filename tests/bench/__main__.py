"""Runs the benchmark and prints its ratios. Pass arguments as in: make bench BENCH='--only scan'."""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from . import indexing, memory, planning, relevance, report, search, storage
from .measure import Figure, Unusable
from .workspace import Workspace

SECTIONS: dict[str, Callable[[Workspace], Iterator[Figure]]] = {
    "write": storage.write,
    "scan": storage.scan,
    "build": indexing.build,
    "search": search.clean,
    "distributed": search.distributed,
    "deleted": search.deleted,
    "uncovered": search.uncovered,
    "refresh": indexing.refresh,
    "relevance": relevance.run,
    "memory": memory.run,
    "planning": planning.run,
}
OPTIONAL = ["memory", "planning"]


def arguments(cache: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", metavar="A,B", help=f"of {', '.join(SECTIONS)}; {' and '.join(OPTIONAL)} run only if named")
    add("--rows", type=int, default=1_000_000, help="documents in the corpus")
    add("--builds", type=int, default=1, help="timed full builds on each side")
    add("--dictd", type=Path, metavar="DIR", help="holds gcide.index and gcide.dict.dz")
    add("--judged", type=Path, metavar="DIR", help=f"holds {', '.join(relevance.FILES)}")
    add("--memory-gb", type=float, default=2, help="text to index in the memory section")
    add("--fragments", type=int, default=10_000, help="fragments in the planning section")
    add("--json", type=Path, metavar="FILE", default=cache / "results.json", help="gets the figures")
    add("--chart", type=Path, metavar="FILE.svg", help="gets a bar chart of the ratios")
    options = parser.parse_args()

    default = [name for name in SECTIONS if name not in OPTIONAL and (name != "relevance" or options.judged)]
    options.only = [name.strip() for name in options.only.split(",")] if options.only else default
    if unknown := [name for name in options.only if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    for name, least in {"rows": 1000, "builds": 1, "memory_gb": 0.001, "fragments": 10}.items():
        if getattr(options, name) < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    if "relevance" in options.only and not (
        options.judged and all((options.judged / name).is_file() for name in relevance.FILES)
    ):
        parser.error(f"relevance needs --judged DIR, a folder with {', '.join(relevance.FILES)}")
    if sys.platform != "linux" and set(options.only) & set(OPTIONAL):
        parser.error(f"{' and '.join(OPTIONAL)} read the JVM's use of resources from Linux; leave them out")
    if options.chart and options.chart.suffix.lower() not in (".svg", ".png", ".pdf"):
        parser.error("--chart must end in .svg, .png or .pdf")
    return options


def main() -> None:
    cache = Path(os.environ["LANCET_CACHE"]).resolve() / "bench"
    options = arguments(cache)
    cache.mkdir(exist_ok=True, parents=True)
    figures: list[Figure] = []
    failed = []
    # The system's temporary folder may be in memory, and the tables belong on a disk.
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache) as folder:
        work = Workspace(options, cache, Path(folder))
        try:
            for name in options.only:
                started = time.perf_counter()
                try:
                    for figure in SECTIONS[name](work):
                        figures.append(figure)
                except Unusable as error:
                    sys.exit(f"The benchmark cannot run: {error}.")
                except Exception:
                    # The other sections' figures took minutes, and still hold.
                    traceback.print_exc()
                    failed.append(name)
                print(f"{name}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
        finally:
            work.close()

    setting = report.setting(options.rows)
    print(f"\n{report.markdown(figures)}\n\n{setting}")
    report.save(options.json, figures, setting, failed)
    print(f"The figures are in {options.json}.", file=sys.stderr)
    if options.chart:
        from .chart import draw

        draw(options.chart, figures, setting)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
