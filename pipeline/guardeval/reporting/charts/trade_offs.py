"""Recall against latency or cost, for the runs that `guardeval latency` has measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from guardeval.reporting.charts.series import FPR_LIMITS
from guardeval.reporting.formats.table import Table, format_number, format_with_interval
from guardeval.reporting.layouts.sections import run_name_with_function_version
from guardeval.scoring.results.figures import Figure
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.curves import best_threshold_within_fpr
from guardeval.scoring.statistics.rates import pooled_metrics_with_intervals
from guardeval.scoring.steps.judge import confusion_outcome
from guardeval.store.latency import Latency, read_latency_or_none

AXES = {"latency": "Median latency (ms)", "cost": "Cost of 1,000 rows"}
AS_SCORED = "Recall"
WITHIN_LIMIT = {limit: f"Recall within {limit:g}% FPR" for limit in FPR_LIMITS}
HOW_TO_READ = (
    "A line is a 95% interval. Recall within a false-positive rate (FPR) is at a threshold that was"
    " chosen on these same rows, so the FPR on new rows may be higher."
)


@dataclass(frozen=True)
class RunRecallLatencyAndCost:
    """One run's figures on all its labelled rows together, and the time and cost of a verdict."""

    run: int
    name: str
    latency: Latency
    recalls: dict[str, Figure]  # AS_SCORED, and each WITHIN_LIMIT if the run has probabilities
    false_positive_rate: Figure
    is_complete: bool

    def latency_or_cost(self, axis: str) -> float | None:
        return self.latency.p50_ms if axis == "latency" else self.latency.cost_per_1000_rows

    @property
    def fpr_legend_text(self) -> str:
        """Give the FPR as scored, as recall alone says little."""
        rate = self.false_positive_rate.value
        return "" if rate is None else f" (FPR {rate:.1f}%)"


def recall_and_cost_by_run(
    runs: Sequence[Run], scores: Sequence[Scores]
) -> list[RunRecallLatencyAndCost]:
    """Give the runs that were measured and have a recall."""
    found = []
    for run_number, (run, its) in enumerate(zip(runs, scores, strict=True)):
        if not (latency := read_latency_or_none(run.folder.path)):
            continue
        recall, fpr = pooled_metrics_with_intervals(run.rows, "recall", "false_positive_rate")
        if recall.value is not None:
            recalls = {AS_SCORED: recall} | _recalls_within_fpr_limits(run.rows)
            name = run_name_with_function_version(its.run, its)
            found.append(
                RunRecallLatencyAndCost(run_number, name, latency, recalls, fpr, its.complete)
            )
    return found


def _recalls_within_fpr_limits(rows: pl.DataFrame) -> dict[str, Figure]:
    recalls = {}
    for limit, title in WITHIN_LIMIT.items():
        if point := best_threshold_within_fpr(rows, limit):
            threshold = math.inf if point.threshold is None else point.threshold
            flagged = pl.col("probability") >= threshold
            judged = rows.with_columns(predicted=flagged, outcome=confusion_outcome(flagged))
            [recalls[title]] = pooled_metrics_with_intervals(judged, "recall")
    return recalls


def recall_column_titles(found: Sequence[RunRecallLatencyAndCost]) -> list[str]:
    """List the recalls that any run has. Each gets a column and a chart."""
    return list(dict.fromkeys(title for each in found for title in each.recalls))


def recall_and_cost_table(
    found: Sequence[RunRecallLatencyAndCost], scores: Sequence[Scores]
) -> Table:
    recalls = {
        title: [format_with_interval(each.recalls.get(title, Figure())) for each in found]
        for title in recall_column_titles(found)
    }
    columns = {
        "Median ms": [format_number(each.latency.p50_ms, ",.1f") for each in found],
        "p95 ms": [format_number(each.latency.p95_ms, ",.1f") for each in found],
        "Concurrency": [str(each.latency.concurrency) for each in found],
        AXES["cost"]: [format_number(each.latency_or_cost("cost"), ".3g") for each in found],
        "FPR": [format_with_interval(each.false_positive_rate) for each in found],
        **recalls,
    }
    names = (each.name + ("" if each.is_complete else "*") for each in found)
    notes = recall_and_cost_notes(found, scores, "latency")
    if not all(each.is_complete for each in found):
        notes.append("* The run is incomplete: rows are missing, or too many ended in an error.")
    return Table.from_columns("Recall against latency and cost", names, columns, notes)


def recall_and_cost_notes(
    found: Sequence[RunRecallLatencyAndCost], scores: Sequence[Scores], axis: str
) -> list[str]:
    """Say on what hardware each run was measured, and name the runs that are not shown."""
    setups: dict[str, list[str]] = {}
    for each in found:
        load = f", at a concurrency of {each.latency.concurrency}" if axis == "latency" else ""
        setups.setdefault(each.latency.hardware + load, []).append(each.name)
    notes = ["Recall and FPR are on all labelled rows together."]
    notes += [f"Measured on {setup}: {', '.join(names)}." for setup, names in setups.items()]
    shown = {each.run for each in found}
    if absent := [each.run for run, each in enumerate(scores) if run not in shown]:
        notes.append(
            f"Not shown, for lack of a measured {axis} or of harmful rows: {', '.join(absent)}."
        )
    return notes


def pair_runs_with_latency_or_cost(
    found: Sequence[RunRecallLatencyAndCost], axis: str
) -> list[tuple[RunRecallLatencyAndCost, float]]:
    """Give the runs that have a value on an axis, each with that value."""
    return [(each, x) for each in found if (x := each.latency_or_cost(axis)) is not None]


@dataclass(frozen=True)
class AxisScale:
    """A horizontal axis. It is logarithmic, unless it has to show 0."""

    title: str
    ticks: list[float]

    @classmethod
    def covering_values(cls, values: Sequence[float], title: str) -> "AxisScale":
        if min(values) <= 0:
            return cls(title, [(max(values) or 1) * step / 4 for step in range(5)])
        low, high = (math.floor(math.log10(each)) for each in (min(values), max(values)))
        steps = (1, 2, 5) if low == high else (1, 3) if high - low == 1 else (1,)
        ticks = [step * 10.0**power for power in range(low, high + 1) for step in steps]
        return cls(f"{title}, log scale", [*ticks, 10.0 ** (high + 1)])

    @property
    def is_logarithmic(self) -> bool:
        return self.ticks[0] > 0

    def fraction_along_axis(self, value: float) -> float:
        """Give a value's place, from 0 at the axis's start to 1 at its end."""
        start, end = self.ticks[0], self.ticks[-1]
        return math.log(value / start, end / start) if self.is_logarithmic else value / end
