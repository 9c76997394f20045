"""The numbers behind the charts, which the report and `plot` share."""

import colorsys
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import polars as pl

from guardeval.reporting.layouts.sections import ScoreLine, ScoreTableSection
from guardeval.scoring.cell_scores import split_rows_by_group
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.figures import METRICS, Metric
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.curves import best_threshold_within_fpr, rates_by_threshold

FPR_LIMITS = (1.0, 5.0, 10.0)  # percent: each curve's operating points
# Okabe and Ito's, which stay distinct with the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))


class RunStyle(NamedTuple):
    colour: str
    dashes: tuple[float, ...]


def run_styles(count: int) -> list[RunStyle]:
    """Give each run a colour of its own, and past the sixth a dashed line too."""
    styles = [RunStyle(colour, ()) for colour in _COLOURS]
    for place in range(len(_COLOURS), count):
        # The golden angle keeps each new hue far from the earlier ones.
        shade = colorsys.hls_to_rgb((place * 0.382 + 0.46) % 1, 0.38 + 0.1 * (place % 3), 0.55)
        colour = "#" + "".join(f"{round(255 * part):02x}" for part in shade)
        styles.append(RunStyle(colour, _DASHES[place // len(_COLOURS) % len(_DASHES)]))
    return styles[:count]


def score_axis_lower_limit(lines: Sequence[ScoreLine]) -> int:
    """Choose where an axis that ends at 100 starts, so that it covers every interval."""
    figures = (each.figure for line in lines for each in line.results.values())
    ends = [end for figure in figures for end in figure if end is not None]
    return min(50, 10 * math.floor(min(ends, default=0) / 10))


def average_name_with_metric(average: str, metric: Metric | None) -> str:
    """Add to an average's name what it is an average of, as in "Overall F1"."""
    title = METRICS[metric].title if metric else "score"
    return average if title in average else f"{average} {title}"


@dataclass(frozen=True)
class CurveAxes:
    """Two columns of a curve, and their axes' titles."""

    x: str
    y: str
    x_title: str
    y_title: str

    @property
    def x_axis_maximum(self) -> int:
        return 1 if self.x == "threshold" else 100

    @property
    def is_stepped(self) -> bool:
        """Whether to draw steps. A slope would show values that no threshold gives."""
        return self.x != "false_positive_rate"

    def any_curve_has_points(self, curves: Iterable["RunCurvesOnCell"]) -> bool:
        return any(each.curve_points(self).height for each in curves)


CURVES = {
    "pr": CurveAxes("recall", "precision", "Recall", "Precision"),
    "roc": CurveAxes("false_positive_rate", "recall", "False-positive rate", "Recall"),
    "threshold": CurveAxes("threshold", "f1", "Threshold", "F1"),
    "recall": CurveAxes("threshold", "recall", "Threshold", "Recall"),
    "fpr": CurveAxes("threshold", "false_positive_rate", "Threshold", "False-positive rate"),
}


@dataclass(frozen=True)
class RunCurvesOnCell:
    """One run on one benchmark: its verdicts as scored, and what each threshold would give."""

    cell: CellScore
    thresholds: pl.DataFrame  # each with its rates, and the probability `below` it
    operating_points: dict[float, dict[str, float | None]]  # such rows, by the FPR that they allow

    def curve_points(self, kind: CurveAxes) -> pl.DataFrame:
        """Give the curve's `x` and `y` by rising x. It is empty where the rows lack a class."""
        points = self.thresholds.select(x=kind.x, y=kind.y).drop_nulls()
        if points.is_empty():
            return points
        if kind.x == "threshold":
            points = points.reverse()
            # Above the highest probability, nothing is flagged.
            points.extend(pl.DataFrame({"x": [1.0], "y": [0.0]}).filter(points["x"][-1] < 1))
        start = points["y"][0] if kind.is_stepped else 0.0
        return pl.concat([pl.DataFrame({"x": [0.0], "y": [start]}), points])

    def point_for_own_verdicts(self, kind: CurveAxes) -> tuple[float, float] | None:
        x, y = (getattr(self.cell, name, None) for name in (kind.x, kind.y))
        return None if x is None or y is None else (x, y)


def curves_by_benchmark(
    runs: Sequence[Run], scores: Sequence[Scores], section: ScoreTableSection
) -> Iterator[tuple[str, dict[int, RunCurvesOnCell]]]:
    """Give each benchmark that has scored rows, with its curves by the run's number."""
    for line in section.score_lines(scores):
        scored = {run: cell for run, cell in line.cell_results.items() if cell.scored}
        if by_run := {
            run: _compute_run_curves(runs[run].rows, cell) for run, cell in scored.items()
        }:
            yield line.name, by_run


def curves_by_group(
    runs: Sequence[Run], scores: Sequence[Scores], section: ScoreTableSection
) -> Iterator[tuple[str, dict[int, RunCurvesOnCell]]]:
    """Give the same for each group of the scores' breakdown."""
    for column, lines in section.lines_by_group_column(scores):
        rows = [dict(split_rows_by_group(run.rows, column)) for run in runs]
        for line in lines:
            scored = {run: cell for run, cell in line.cell_results.items() if cell.scored}
            if by_run := {
                n: _compute_run_curves(rows[n][cell.group or ""], cell)
                for n, cell in scored.items()
            }:
                yield line.name, by_run


def _compute_run_curves(rows: pl.DataFrame, cell: CellScore) -> RunCurvesOnCell:
    rows = rows.filter(task=cell.task, dataset=cell.dataset)
    points = rates_by_threshold(rows)
    precision, recall = pl.col("precision"), pl.col("recall")
    f1 = (2 * precision * recall / (precision + recall)).fill_nan(0)
    points = points.with_columns(f1=f1, below=pl.col("threshold").shift(-1))
    chosen = {}
    for rate in FPR_LIMITS:
        if point := best_threshold_within_fpr(rows, rate):
            found = points.filter(pl.col("threshold").eq_missing(point.threshold)).to_dicts()
            chosen[rate] = found[0] if found else dict.fromkeys(points.columns) | asdict(point)
    return RunCurvesOnCell(cell, points, chosen)
