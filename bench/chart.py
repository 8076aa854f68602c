"""One chart of the ratios that have a target, for the README."""

from pathlib import Path

import matplotlib
import matplotlib.figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from .measure import Figure
from .report import ratio

MET, MISSED, INK, FAINT = "#3b7dbf", "#e08a3c", "#222222", "#666666"
ROW_INCHES = 0.215
WIDTH_INCHES = 8.6
# Where the labels, the ratios and the targets stand, in widths of the axes.
LABELS_AT, RATIOS_AT, TARGETS_AT = -0.98, 1.15, 1.3


def rows(panels: dict[str, list[Figure]]) -> list[Figure | str | None]:
    """From the top: for each peer a heading, which starts with its panel's name, its figures and a gap."""
    groups: dict[str, list[Figure]] = {}
    for panel, figures in panels.items():
        for figure in figures:
            groups.setdefault(f"{panel} {figure.peer}", []).append(figure)
    return [row for heading, figures in groups.items() for row in (heading, *figures, None)][:-1]


def draw(path: Path, panels: dict[str, list[Figure]], setting: str) -> None:
    """A bar starts at 1 on a logarithmic axis, so that half and double the time look equally far."""
    lines = rows(panels)
    heights = [0.45 if line is None else 1 for line in lines]
    inches = ROW_INCHES * sum(heights) + 1.25
    picture = matplotlib.figure.Figure(figsize=(WIDTH_INCHES, inches), dpi=150, facecolor="white")
    axes = picture.add_axes((0.435, 0.65 / inches, 0.425, 1 - 1.25 / inches))
    values = [value for line in lines if isinstance(line, Figure) for value in (line.ratio, line.target or 1)]
    low, high = min(*values, 0.5) / 1.4, max(*values, 2) * 1.4

    def write(x: float, y: float, text: str, align: str, colour: str = INK, weight: str = "normal") -> None:
        place = axes.get_yaxis_transform()
        axes.text(x, y, text, transform=place, ha=align, va="center", size=9, color=colour, weight=weight)

    write(RATIOS_AT, 0, "Ratio", "right", FAINT)
    write(TARGETS_AT, 0, "Target", "right", FAINT)
    for number, line in enumerate(lines):
        y = sum(heights[:number])
        if isinstance(line, str):
            write(LABELS_AT, y, line, "left", weight="bold")
            axes.texts[-1].set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
        elif line:
            axes.barh(y, line.ratio - 1, left=1, height=0.62, color=MET if line.met else MISSED, zorder=2)
            axes.plot(line.target or 1, y, "|", color=INK, markersize=12, markeredgewidth=1.6, zorder=3)
            write(LABELS_AT + 0.03, y, line.work.replace("`", ""), "left")
            write(RATIOS_AT, y, ratio(line), "right", INK if line.met else MISSED, "bold")
            write(TARGETS_AT, y, f"{line.target:g}", "right", FAINT)

    ticks = [tick for tick in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100) if low <= tick <= high]
    axes.set(xscale="log", xlim=(low, high), ylim=(sum(heights) - 0.3, -0.6), yticks=[])
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks], size=9, color=FAINT)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e6e6e6", zorder=0)
    axes.axvline(1, color=FAINT, linewidth=0.8, zorder=1)
    axes.spines[:].set_visible(False)

    title = "Lancet's time over a peer's, in Spark SQL unless stated. Left of 1 is faster"
    picture.text(0.0185, 1 - 0.3 / inches, title, size=12, color=INK, weight="bold")
    picture.text(0.0185, 0.12 / inches, setting, size=7, color=FAINT)
    mark = Line2D([], [], marker="|", color=INK, markersize=10, markeredgewidth=1.6, linestyle="")
    picture.legend(
        [mark, Patch(color=MET), Patch(color=MISSED)],
        ["target", "met", "missed"],
        loc="lower left",
        bbox_to_anchor=(0.005, 0.36 / inches),
        ncols=3,
        frameon=False,
        fontsize=9,
        handlelength=1,
    )
    path.parent.mkdir(exist_ok=True, parents=True)
    # Fixed ids and no date keep an SVG's diffs small. Its text is drawn, as a reader may lack the font.
    with matplotlib.rc_context({"svg.hashsalt": "lancet"}):
        picture.savefig(path, metadata={"Date": None} if path.suffix.lower() == ".svg" else None)
