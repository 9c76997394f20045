"""What all the figures of `plot` share: their size, legend, notes and marks."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from guardeval.reporting.charts.series import RunStyle, run_styles
from guardeval.reporting.formats.table import to_printable_single_line
from guardeval.reporting.layouts.sections import run_name_with_function_version
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.scores import Scores

PAGE_INCHES = 6.875
_MARKERS = "osD^vP"  # so that runs stay distinct in grey
_LINE_INCHES = 0.135


def draw_run_marker(
    axes: Axes, x: float, y: float, run: int, style: RunStyle, is_filled: bool
) -> None:
    face = style.colour if is_filled else "white"
    marker = _MARKERS[run % len(_MARKERS)]
    axes.plot(x, y, marker, color=style.colour, markerfacecolor=face, zorder=3)


def notes_explaining_hollow_markers(cells: Iterable[CellScore]) -> list[str]:
    is_complete = all(cell.complete for cell in cells)
    return [] if is_complete else ["A hollow mark means that the benchmark is incomplete."]


def new_figure_with_legend(
    width: float,
    height: float,
    scores: Sequence[Scores],
    notes: list[str],
    suffixes: Mapping[int, str] = {},
) -> Figure:
    """Start a figure with a legend of the runs and their `suffixes`, and with notes under it."""
    names = [
        elide_middle(run_name_with_function_version(each.run, each), int(width * 10))
        + suffixes.get(run, "")
        for run, each in enumerate(scores)
    ]
    columns = min(len(names), max(1, int(width / (0.55 + 0.068 * max(map(len, names))))))
    caveats = dict.fromkeys(
        note.text_without_benchmarks for each in scores for note in each.notes if note.caveat
    )
    footer = textwrap.wrap(to_printable_single_line(" ".join([*caveats, *notes])), int(width * 17))
    height += _LINE_INCHES * (math.ceil(len(names) / columns) + 1 + len(footer))
    figure = Figure(figsize=(width, height), layout="constrained")
    handles = [
        Line2D([], [], color=style.colour, dashes=style.dashes, marker=marker)
        for style, marker in zip(run_styles(len(names)), cycle(_MARKERS))
    ]
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False)
    if footer:
        figure.supxlabel("\n".join(footer), x=0.01, ha="left", fontsize=6, color="0.35")
    return figure


def elide_middle(name: str, letters: int) -> str:
    """Keep both ends, since checkpoints differ at theirs."""
    name = to_printable_single_line(name)
    half = (letters - 1) // 2
    return name if len(name) <= letters else f"{name[:half]}…{name[-half:]}"
