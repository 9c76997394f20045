"""The report's charts as files for a paper. Only `plot` needs matplotlib."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from guardeval.reporting.charts.series import (
    CURVES,
    CurveAxes,
    RunCurvesOnCell,
    RunStyle,
    average_name_with_metric,
    curves_by_benchmark,
    curves_by_group,
    run_styles,
    score_axis_lower_limit,
)
from guardeval.reporting.charts.sheet import (
    PAGE_INCHES,
    draw_run_marker,
    elide_middle,
    new_figure_with_legend,
    notes_explaining_hollow_markers,
)
from guardeval.reporting.charts.trade_offs import (
    AXES,
    HOW_TO_READ,
    AxisScale,
    pair_runs_with_latency_or_cost,
    recall_and_cost_by_run,
    recall_and_cost_notes,
    recall_column_titles,
)
from guardeval.reporting.layouts.sections import SECTIONS, ScoreLine
from guardeval.reporting.layouts.side_by_side import f1_or_mixed_metrics_table_title
from guardeval.scoring.comparison.output_lengths import WORDS_NOTE, mean_output_length_by_run
from guardeval.scoring.results import figures
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.store.files import atomic_write

_PANELS_A_ROW = 4
_STYLE = Path(__file__).with_name("paper.mplstyle")
_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def draw_chart(name: str, runs: Sequence[Run], scores: Sequence[Scores]) -> Figure | None:
    """Draw "intervals", "tokens", or one of CURVES or AXES. Gives None if it would be empty.

    Where the scores have a breakdown, the intervals and curves are those of its groups.
    """
    with matplotlib.rc_context(fname=_STYLE):
        if name == "tokens":
            return _draw_output_length_chart(runs, scores)
        if name in AXES:
            return _draw_trade_off_chart(name, runs, scores)
        return (
            _draw_interval_chart(scores)
            if name == "intervals"
            else _draw_curve_chart(CURVES[name], runs, scores)
        )


def save_figure(figure: Figure, path: Path) -> None:
    format = path.suffix.lower().removeprefix(".")
    with matplotlib.rc_context(fname=_STYLE), atomic_write(path) as draft:
        figure.savefig(draft, format=format, metadata=_NO_DATE[format])


def _draw_interval_chart(scores: Sequence[Scores]) -> Figure | None:
    titled = {section.title(scores): section.score_lines(scores) for section in SECTIONS}
    if scores[0].by:
        titled = {
            f"{section.title(scores)}, by {column}": lines
            for section in SECTIONS
            for column, lines in section.lines_by_group_column(scores)
        }
    panels = {
        title: shown
        for title, lines in titled.items()
        if (shown := [line for line in lines if line.has_figure])
    }
    if not panels:
        return None
    heights = [len(shown) * (0.13 + 0.06 * len(scores)) for shown in panels.values()]
    every = [line for shown in panels.values() for line in shown]
    notes = notes_explaining_hollow_markers(
        cell for line in every for cell in line.cell_results.values()
    )
    figure = new_figure_with_legend(
        PAGE_INCHES, sum(heights) + 0.3 * len(panels) + 0.35, scores, notes
    )
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, shown) in zip(column, panels.items(), strict=True):
        axes.set_title(elide_middle(title, 80), loc="left", fontweight="bold")
        _draw_interval_panel(axes, shown, run_styles(len(scores)))
    column[-1].set_xlim(score_axis_lower_limit(every) - 0.5, 100.5)
    column[-1].set_xlabel(f"{f1_or_mixed_metrics_table_title(every)} (%), with its 95% interval")
    return figure


def _draw_interval_panel(axes: Axes, shown: list[ScoreLine], styles: list[RunStyle]) -> None:
    for place, line in enumerate(shown):
        if not line.cell_results:
            axes.axhspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
        if place:
            axes.axhline(place - 0.5, color="0.9", linewidth=0.5)
        for run, result in line.results.items():
            value, low, high = result.figure
            y = place - 0.5 + (run + 1) / (len(styles) + 1)
            if low is not None and high is not None:
                axes.hlines(y, low, high, color=styles[run].colour, linewidth=1.2)
            if value is not None:
                draw_run_marker(axes, value, y, run, styles[run], getattr(result, "complete", True))
    axes.set_yticks(range(len(shown)), [elide_middle(line.name_and_metric, 44) for line in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _draw_curve_chart(
    kind: CurveAxes, runs: Sequence[Run], scores: Sequence[Scores]
) -> Figure | None:
    curves_of = curves_by_group if scores[0].by else curves_by_benchmark
    panels = [
        (f"{elide_middle(name, 28)}\n{section.task}", by_run)
        for section in SECTIONS
        for name, by_run in curves_of(runs, scores, section)
        if kind.any_curve_has_points(by_run.values())
    ]
    if not panels:
        return None
    columns = min(len(panels), _PANELS_A_ROW)
    rows = math.ceil(len(panels) / columns)
    width = PAGE_INCHES if columns > 1 else PAGE_INCHES / 2
    cells = [each.cell for _, by_run in panels for each in by_run.values()]
    notes = notes_explaining_hollow_markers(cells)
    if any(cell.with_probability < cell.scored for cell in cells):
        notes.append("Rows without a probability, such as unparsed ones, are in no curve.")
    figure = new_figure_with_legend(
        width, rows * min(width / columns + 0.15, 3) + 0.15, scores, notes
    )
    for place, (title, by_run) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1, title=title)
        _draw_curve_panel(axes, kind, by_run, run_styles(len(runs)))
        if place % columns == 0:
            axes.set_ylabel(f"{kind.y_title} (%)")
        if place + columns >= len(panels):
            axes.set_xlabel(kind.x_title + (" (%)" if kind.x_axis_maximum == 100 else ""))
    return figure


def _draw_curve_panel(
    axes: Axes, kind: CurveAxes, by_run: dict[int, RunCurvesOnCell], styles: list[RunStyle]
) -> None:
    for run, each in by_run.items():
        line = each.curve_points(kind)
        steps = "steps-pre" if kind.is_stepped else "default"
        axes.plot(*line, color=styles[run].colour, dashes=styles[run].dashes, drawstyle=steps)
        if dot := each.point_for_own_verdicts(kind):
            draw_run_marker(axes, *dot, run, styles[run], each.cell.complete)
    axes.set(xlim=(-0.02 * kind.x_axis_maximum, 1.02 * kind.x_axis_maximum), ylim=(-2, 102))
    axes.set_xticks([kind.x_axis_maximum * quarter / 4 for quarter in range(5)])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(0, 101, 25))
    axes.grid()


def _draw_trade_off_chart(
    axis: str, runs: Sequence[Run], scores: Sequence[Scores]
) -> Figure | None:
    if not (shown := pair_runs_with_latency_or_cost(recall_and_cost_by_run(runs, scores), axis)):
        return None
    measured = [each for each, _ in shown]
    titles, scale = (
        recall_column_titles(measured),
        AxisScale.covering_values([x for _, x in shown], AXES[axis]),
    )
    notes = [HOW_TO_READ, *recall_and_cost_notes(measured, scores, axis)]
    width = PAGE_INCHES if len(titles) > 1 else PAGE_INCHES / 2
    figure = new_figure_with_legend(
        width, 2.2, scores, notes, {e.run: e.fpr_legend_text for e in measured}
    )
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for axes, title in zip(panels, titles, strict=True):
        points = {e.run: (x, e.recalls[title]) for e, x in shown if title in e.recalls}
        _draw_points_with_intervals(axes, points, run_styles(len(runs)))
        axes.set_xscale("log" if scale.is_logarithmic else "linear")
        axes.set_xticks(scale.ticks, [f"{tick:,g}" for tick in scale.ticks])
        axes.tick_params(which="minor", labelbottom=False)
        axes.set(title=title, xlabel=scale.title, ylim=(-2, 104))
    panels[0].set_ylabel("Recall (%)")
    return figure


def _draw_output_length_chart(runs: Sequence[Run], scores: Sequence[Scores]) -> Figure | None:
    """Draw the figure that ranks the runs against the length of their outputs."""
    lengths = mean_output_length_by_run(runs)
    points = {
        run: (lengths.means[each.run], each.overall.figure)
        for run, each in enumerate(scores)
        if each.run in lengths.means and each.overall.figure.value is not None
    }
    if not points:
        return None
    notes = ["A line is a 95% interval.", *[WORDS_NOTE] * (lengths.unit == "words")]
    if absent := [each.run for run, each in enumerate(scores) if run not in points]:
        notes.append(f"Not shown, for lack of output text or of a score: {', '.join(absent)}.")
    figure = new_figure_with_legend(PAGE_INCHES / 2, 2.4, scores, notes)
    axes, overall = figure.add_subplot(), scores[next(iter(points))].overall
    _draw_points_with_intervals(axes, points, run_styles(len(runs)))
    axes.set_xlim(0, 1.1 * max(x for x, _ in points.values()) or 1)
    axes.set_xlabel(f"Mean output length ({lengths.unit} per row)")
    axes.set_ylabel(f"{average_name_with_metric(overall.name, overall.metric)} (%)")
    return figure


def _draw_points_with_intervals(
    axes: Axes, points: dict[int, tuple[float, figures.Figure]], styles: list[RunStyle]
) -> None:
    for run, (x, (value, low, high)) in points.items():
        if low is not None and high is not None:
            axes.vlines(x, low, high, color=styles[run].colour)
        draw_run_marker(axes, x, value or 0, run, styles[run], is_filled=True)
    axes.grid()
