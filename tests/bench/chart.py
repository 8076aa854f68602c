"""One bar chart of the ratios of times."""

from pathlib import Path

import matplotlib
import matplotlib.figure

from .measure import Figure
from .report import ratio

COLOURS = {True: "#3b7dbf", False: "#e08a3c", None: "#999999"}


def draw(path: Path, figures: list[Figure], setting: str) -> None:
    times = [figure for figure in figures if figure.unit == "s"]
    picture = matplotlib.figure.Figure(figsize=(9, 1.3 + 0.45 * len(times)), layout="constrained")
    axes = picture.subplots()
    labels = [f"{figure.work.replace('`', '')}\nvs {figure.peer}" for figure in times]
    colours = [COLOURS[figure.met] for figure in times]
    axes.barh(labels, [figure.ratio for figure in times], height=0.6, color=colours)
    for row, figure in enumerate(times):
        end = max(figure.ratio, figure.target or 0)
        text = ratio(figure) + (" (missed)" if figure.met is False else "")
        axes.annotate(text, (end, row), (6, 0), textcoords="offset points", va="center", fontsize=9)
        if figure.target is not None:
            axes.vlines(figure.target, row - 0.4, row + 0.4, color="black")
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.01)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Our time over the peer's. Shorter is better; a black line marks the target.")
    picture.supxlabel(setting, fontsize=7, color="#555555")
    path.parent.mkdir(exist_ok=True, parents=True)
    # Text as text and fixed ids keep an SVG small, and its diffs too.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lancet"}):
        picture.savefig(path)
