"""The numbers behind the report's drawings. The template turns them into shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pipeline.reporting.table import Figure, Section, name_of
from pipeline.scoring.metrics import precision_recall
from pipeline.scoring.published import VL_PAPER
from pipeline.scoring.results import Average, CellScore, Published, Scores
from pipeline.scoring.run import Run

_CURVE_POINTS = 200


@dataclass(frozen=True)
class Band:
    """One benchmark or average: each run's figure, by the run's number, and the paper's."""

    name: str
    figures: dict[int, Figure]
    published: list[Published]

    @property
    def is_average(self) -> bool:
        return any(isinstance(figure, Average) for figure in self.figures.values())

    @property
    def is_withheld(self) -> bool:
        return self.is_average and all(figure.f1 is None for figure in self.figures.values())


@dataclass(frozen=True)
class IntervalChart:
    start: int  # the axis runs from here to 100
    bands: list[Band]

    def x(self, f1: float) -> str:
        return f"{100 * (f1 - self.start) / (100 - self.start):.2f}%"


@dataclass(frozen=True)
class CellChart:
    """One run's confusion counts and precision-recall curve on one benchmark."""

    cell: CellScore
    curve: str  # an SVG path in a box of 100 by 100; empty without probabilities


def interval_chart(
    runs: Sequence[Scores], published: Sequence[Published], section: Section
) -> IntervalChart:
    named = [{name_of(figure): figure for figure in section.figures(each)} for each in runs]
    lows = [each.f1_low for run in named for each in run.values() if each.f1_low is not None]
    start = min(50, 10 * math.floor(min(lows, default=0) / 10))
    paper = [
        each
        for each in published
        if section.in_suite and (each.paper, each.task) == (VL_PAPER, section.task)
    ]
    bands = [
        Band(
            name,
            {number: run[name] for number, run in enumerate(named) if name in run},
            [each for each in paper if each.benchmark == name and each.f1 >= max(start, 0.01)],
        )
        for name in section.columns(runs)
    ]
    return IntervalChart(start, [band for band in bands if not band.is_withheld])


def cell_charts(
    runs: Sequence[Run], scores: Sequence[Scores], section: Section
) -> dict[str, dict[int, CellChart]]:
    """By benchmark, then by the run's number."""
    charts: dict[str, dict[int, CellChart]] = {name: {} for name in section.columns(scores)}
    for number, (run, its_scores) in enumerate(zip(runs, scores, strict=True)):
        for cell in section.figures(its_scores):
            if isinstance(cell, CellScore) and cell.scored:
                lines = run.lines.filter(task=cell.task, dataset=cell.dataset)
                charts[cell.benchmark][number] = CellChart(cell, _curve(lines))
    return {name: by_run for name, by_run in charts.items() if by_run}


def _curve(lines: pl.DataFrame) -> str:
    points = precision_recall(lines)
    if points.is_empty():
        return ""
    kept = points.gather_every(math.ceil(points.height / _CURVE_POINTS)).vstack(points.tail(1))
    # Steps, as average precision counts them: a straight line between points would flatter.
    steps = "".join(f"V{100 - y:.1f}H{x:.1f}" for x, y in kept.iter_rows())
    return f"M0 {100 - kept['precision'][0]:.1f}{steps}"
