"""Runs the benchmark and prints its ratios. Pass arguments as in: make bench BENCH='--only scan'."""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from . import (
    core,
    corpus_jobs,
    growth,
    indexing,
    join,
    lance_spark,
    memory,
    partitions,
    planning,
    relevance,
    report,
    results,
    s3,
    search,
    segments,
    storage,
    unindexed,
    vectors,
    wide_rows,
)
from .measure import Figure, Unusable
from .results import Outcome
from .workspace import Workspace

# A section yields figures, and remarks on what it could not measure.
SECTIONS: dict[str, Callable[[Workspace], Iterator[Figure | str]]] = {
    "write": storage.write,
    "scan": storage.scan,
    "one-day": partitions.one_day,
    "build": indexing.build,
    "search": search.clean,
    "query-strings": search.query_strings,
    "facets": search.facets,
    "distributed": search.distributed,
    "deleted": search.deleted,
    "uncovered": search.uncovered,
    "refresh": indexing.refresh,
    "unindexed": unindexed.run,
    "join": join.short,
    "join-long": join.long,
    "join-64m": join.small_budget,
    "match-join": corpus_jobs.match_join,
    "overlap-join": corpus_jobs.overlap_join,
    "near-duplicates": corpus_jobs.near_duplicates,
    "vector-build": vectors.build,
    "vector-join": vectors.indexed_join,
    "vector-exact": vectors.exact_join,
    "core": core.run,
    "core-ranked": core.ranked,
    "lance-spark": lance_spark.run,
    "relevance": relevance.run,
    "memory": memory.run,
    "planning": planning.run,
    "partition-planning": partitions.planning,
    "growth": growth.text,
    "growth-join": growth.text_join,
    "growth-corpus": growth.jobs,
    "growth-vectors": growth.vector_joins,
    "segments": segments.run,
    "wide-rows": wide_rows.run,
    "s3": s3.run,
}
LINUX_ONLY = [
    "memory",
    "planning",
    "partition-planning",
    "growth",
    "growth-join",
    "growth-corpus",
    "growth-vectors",
    "segments",
    "wide-rows",
]
OPTIONAL = [*LINUX_ONLY, "s3", "match-join", "overlap-join", "near-duplicates"]


def arguments(cache: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", metavar="A,B", help=f"of {', '.join(SECTIONS)}; {', '.join(OPTIONAL)} run only if named")
    add("--saved", action="store_true", help="run nothing; print and draw what earlier runs saved")
    add("--rows", type=int, default=1_000_000, help="documents in the corpus; half as many vectors")
    add("--builds", type=int, default=1, help="timed full builds on each side")
    add(
        "--rounds",
        type=int,
        default=3,
        help="timed rounds of join, match-join, vector-join, vector-exact and unindexed",
    )
    add("--packages", type=Path, metavar="DIR", help="holds the corpus's .deb files; if None, apt-get does")
    add("--judged", type=Path, metavar="DIR", help=f"holds {', '.join(relevance.FILES)}")
    add("--questions", type=int, help="queries in a round of a text join; if None, one for 50 rows")
    add("--jit-seconds", type=float, default=15, help="Lucene's warm-up in the core section")
    add("--memory-gb", type=float, default=2, help="text to index in the memory section")
    add("--fragments", type=int, default=10_000, help="fragments in the planning section")
    add("--partitions", type=int, default=50_000, help="fragments in the partition-planning section")
    add(
        "--json", type=Path, metavar="FILE", help="keeps each section's latest figures; if None, in the cache"
    )
    add(
        "--chart",
        type=Path,
        metavar="FILE.svg",
        help="gets a chart of the default sections' times that have a target",
    )
    options = parser.parse_args()

    if options.saved and options.only:
        parser.error("--saved runs nothing, so leave out --only")
    options.json = options.json or cache / f"results-real-{options.rows}.json"
    if options.questions is None:
        options.questions = options.rows // 50
    default = [name for name in SECTIONS if name not in OPTIONAL and (name != "relevance" or options.judged)]
    options.only = [name.strip() for name in options.only.split(",")] if options.only else default
    if options.saved:
        options.only = []
    if unknown := [name for name in options.only if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    lowest = {
        "rows": 1000,
        "builds": 1,
        "rounds": 1,
        "questions": 20,
        "jit_seconds": 0,
        "memory_gb": 0.001,
        "fragments": 10,
        "partitions": 100,
    }
    for name, least in lowest.items():
        if getattr(options, name) < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    if "relevance" in options.only and not (
        options.judged and all((options.judged / name).is_file() for name in relevance.FILES)
    ):
        parser.error(f"relevance needs --judged DIR, a folder with {', '.join(relevance.FILES)}")
    if sys.platform != "linux" and set(options.only) & set(LINUX_ONLY):
        parser.error(f"{', '.join(LINUX_ONLY)} read the JVM's use of resources from Linux; leave them out")
    if "core" in options.only and not shutil.which(os.environ.get(core.PROGRAM, "")):
        parser.error(
            f"core needs {core.PROGRAM} to name the built native/core/benches/search.rs; use make bench"
        )
    if options.chart and options.chart.suffix.lower() not in (".svg", ".png", ".pdf"):
        parser.error("--chart must end in .svg, .png or .pdf")
    return options


def measure(name: str, work: Workspace) -> Outcome:
    outcome, started = Outcome(), time.perf_counter()
    try:
        for item in SECTIONS[name](work):
            if isinstance(item, Figure):
                outcome.figures.append(item)
            else:
                outcome.remarks.append(item)
        # A cached property is there once a section has used it.
        if "corpus" in vars(work):
            outcome.remarks.insert(0, work.corpus.describe())
    except Unusable:
        raise
    except Exception:
        # The other sections can still run.
        traceback.print_exc()
        outcome.failed = True
    print(f"{name}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
    return outcome


def draw(path: Path, outcomes: dict[str, Outcome], setting: str) -> None:
    from . import chart

    in_sql: list[Figure] = []
    alone: list[Figure] = []
    # Searches go on top.
    for name in sorted(outcomes, key=lambda name: name != "search"):
        if name not in OPTIONAL:
            targeted = [one for one in outcomes[name].figures if one.target is not None and one.unit == "s"]
            (alone if name == "core" else in_sql).extend(targeted)
    if not in_sql and not alone:
        raise Unusable("no saved figure belongs in the chart; run the default sections first")
    chart.draw(path, {"Against": in_sql, "The Rust core alone on one thread, against": alone}, setting)


def main() -> None:
    cache = Path(os.environ["LANCET_CACHE"]).resolve() / "bench"
    options = arguments(cache)
    cache.mkdir(exist_ok=True, parents=True)
    setting = report.setting(options.rows)
    # A file that cannot be added to should stop the run now, and not after minutes.
    if not results.load(options.json, setting) and options.saved:
        raise Unusable(f"nothing is saved in {options.json}; run without --saved first")
    # The system's temporary folder may be in memory, and the tables belong on a disk.
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache) as folder:
        work = Workspace(options, cache, Path(folder))
        try:
            for name in options.only:
                results.save(options.json, setting, name, measure(name, work))
        finally:
            work.close()

    saved = results.load(options.json, setting)
    outcomes = {name: saved[name] for name in SECTIONS if name in saved}
    print(f"\n{report.markdown(outcomes)}\n\n{setting}")
    print(f"The figures are in {options.json}.", file=sys.stderr)
    if options.chart:
        draw(options.chart, outcomes, setting)
    if failed := [name for name in options.only if outcomes[name].failed]:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    try:
        main()
    except Unusable as error:
        sys.exit(f"The benchmark cannot run: {error}.")
