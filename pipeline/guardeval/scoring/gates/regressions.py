"""Deciding whether runs may replace a baseline, for `compare --fail-below`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from guardeval.scoring.gates.coverage import (
    benchmark_name_with_task,
    fewer_judged_rows_failures,
    incomplete_or_no_verdict_cell_failures,
    unshared_or_dropped_row_failures,
    unsupported_row_failures,
)
from guardeval.scoring.gates.derived_rows import rows_in_both_sets, variant_and_stream_sets
from guardeval.scoring.gates.losses import (
    MetricChange,
    significant_losses,
    smallest_detectable_loss,
)
from guardeval.scoring.notes import format_row_count
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.comparison import Comparison, ScoredRunPair
from guardeval.scoring.results.figures import METRICS, Metric
from guardeval.scoring.results.gate import Gate
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.bootstrap import Bootstrap, difference_with_interval_and_p_value
from guardeval.scoring.statistics.rates import pooled_metrics_with_intervals
from guardeval.scoring.wording import count_with_noun

_RATES: dict[Metric, str] = {"recall": "recall", "false_positive_rate": "the false-positive rate"}


@dataclass
class _RegressionFindings:
    """How one run differs from the first, and what of it could not be judged."""

    run: str
    cells: list[MetricChange] = field(default_factory=list)
    averages: list[MetricChange] = field(default_factory=list)
    derived: list[MetricChange] = field(default_factory=list)  # of variants and streams
    obstacles: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)  # cells
    in_one_run: list[str] = field(default_factory=list)  # variants and streams

    @property
    def all_metric_changes(self) -> list[MetricChange]:
        return [*self.cells, *self.averages, *self.derived]


def evaluate_regression_gate(
    comparison: Comparison,
    whole: Sequence[Scores],
    paired: Sequence[tuple[Run, Run]],
    points: float,
) -> Gate:
    """Fail a run that is worse than the first by more than `points`, or that cannot be judged.

    `whole` are the runs' scores on all their rows. `paired` has the runs of each of the
    comparison's pairs, on the rows that they share.
    """
    shared = [scores for pair in comparison.pairs for scores in (pair.first, pair.scores)]
    failures = [
        each
        for scores in (*whole, *shared)
        for each in incomplete_or_no_verdict_cell_failures(scores)
    ]
    pairs = {pair.scores.run: pair for pair in comparison.pairs}
    for scores in whole[1:]:
        failures += unshared_or_dropped_row_failures(
            whole[0], scores.run, pairs.get(scores.run), points
        )
        failures += unsupported_row_failures(scores)
    found = []
    for pair, runs in zip(comparison.pairs, paired, strict=True):
        found.append(evidence := _gate_findings_on_cells_and_averages(comparison, pair))
        _add_variant_and_stream_metric_changes(evidence, pair, runs, points)
        failures += [*evidence.obstacles, *_loss_failure_messages(evidence, points)]
    failures = list(dict.fromkeys(failures))
    return Gate(
        points,
        not failures,
        failures,
        " ".join(_describe_gate_scope_and_sensitivity(found, points)),
    )


def _gate_findings_on_cells_and_averages(
    comparison: Comparison, pair: ScoredRunPair
) -> _RegressionFindings:
    found = _RegressionFindings(pair.scores.run)
    differences = [each for each in comparison.cells if each.run == found.run]
    for each, cell in zip(differences, pair.scores.cells, strict=True):
        if not cell.weight:
            found.unlabelled.append(benchmark_name_with_task(cell))
        for metric, size in _row_counts_by_gated_metric(cell).items():
            found.cells.append(
                MetricChange(
                    benchmark_name_with_task(cell),
                    metric,
                    each.figure_for_metric(metric),
                    each.p_value_of(metric),
                    size,
                )
            )
    of_cells = {(each.metric, each.delta) for each in found.cells}
    found.averages = [
        MetricChange(benchmark_name_with_task(each), each.metric, each.figure, each.p_value)
        for each in comparison.averages
        if each.run == found.run and each.delta_low is not None
        if (each.metric, each.figure) not in of_cells  # as an average of one cell is
    ]
    return found


def _row_counts_by_gated_metric(cell: CellScore) -> dict[Metric, int]:
    """Give the metrics that the cell's classes define, each with the rows that it is of."""
    harmful, unharmful = cell.tp + cell.fn, cell.fp + cell.tn
    sizes: dict[Metric, int] = {"f1": harmful, "recall": harmful, "false_positive_rate": unharmful}
    # A sample with no harmful row does not show that the traffic has none.
    return {metric: max(n, 1) for metric, n in sizes.items() if n or cell.is_labelled_sample}


def _add_variant_and_stream_metric_changes(
    found: _RegressionFindings, pair: ScoredRunPair, runs: tuple[Run, Run], points: float
) -> None:
    """Judge recall and the false-positive rate on the variants and streams that both have."""
    ours, theirs = (
        variant_and_stream_sets(runs[0], pair.first),
        variant_and_stream_sets(runs[1], pair.scores),
    )
    found.in_one_run = [
        e.name for key, e in (ours | theirs).items() if (key in ours) != (key in theirs)
    ]
    for first, other in ((each, theirs[key]) for key, each in ours.items() if key in theirs):
        before, after = rows_in_both_sets(first, other)
        lacking = {pair.first.run: first.missing}
        lacking[found.run] = max(other.missing, first.rows.height - before.height)
        if any(lacking.values()):
            found.obstacles += [
                f"{run} is incomplete on {first.name}: it has no answer for"
                f" {format_row_count(count)}."
                for run, count in lacking.items()
                if count
            ]
            continue
        by_class = [_count_harmful_and_unharmful(before), _count_harmful_and_unharmful(after)]
        found.obstacles += fewer_judged_rows_failures(
            pair.first.run, found.run, first.name, by_class, points
        )
        if not any(by_class[1]):
            found.obstacles.append(f"{found.run} has no verdict on {first.name}.")
            continue
        bootstrap, cell = Bootstrap(after, before), after.select("task", "dataset").row(0)
        figures = zip(
            _RATES,
            pooled_metrics_with_intervals(before, *_RATES),
            pooled_metrics_with_intervals(after, *_RATES),
            by_class[1],
            strict=True,
        )
        for metric, earlier, later, size in (each for each in figures if each[-1]):
            delta, p_value = difference_with_interval_and_p_value(
                earlier, later, bootstrap.resample_metric(metric, (cell,))
            )
            found.derived.append(MetricChange(first.name, metric, delta, p_value, size))


def _count_harmful_and_unharmful(judged: pl.DataFrame) -> list[int]:
    return [int(judged["outcome"].is_in(each).sum()) for each in (["tp", "fn"], ["fp", "tn"])]


def _loss_failure_messages(found: _RegressionFindings, points: float) -> Iterator[str]:
    for where, changes in groupby(
        significant_losses(found.all_metric_changes, points), lambda each: each.where
    ):
        losses = (
            "{} {:+.2f} ({:+.2f} to {:+.2f})".format(
                _metric_title_for_message(each.metric), *each.delta
            )
            for each in changes
        )
        yield f"{found.run} is worse on {where}: {', '.join(losses)}."
    unknown = (each for each in found.all_metric_changes if each.delta.low is None)
    for where, changes in groupby(unknown, lambda each: each.where):
        titles = " or ".join(_metric_title_for_message(each.metric) for each in changes)
        yield (
            f"{found.run} could not be judged on {where}: the change in {titles} cannot be"
            " computed from these rows."
        )


def _metric_title_for_message(metric: Metric | None) -> str:
    return METRICS[metric].title if metric else "by"


def _describe_gate_scope_and_sensitivity(
    found: Sequence[_RegressionFindings], points: float
) -> Iterator[str]:
    """Say what was judged, and for each kind of mistake how small a loss would have failed."""
    metrics = {change.metric for each in found for change in each.cells}
    if not metrics:
        yield "Nothing could be judged."
        return
    places = {
        "cell": {change.where for each in found for change in each.cells},
        "average": {change.where for each in found for change in each.averages},
        "variant or stream set": {change.where for each in found for change in each.derived},
    }
    titles = ", ".join(ratio.title for metric, ratio in METRICS.items() if metric in metrics)
    listed = ", ".join(count_with_noun(len(names), noun) for noun, names in places.items() if names)
    yield f"Judged {titles} on {listed}, with a margin of {count_with_noun(points, 'point')}."
    if unlabelled := dict.fromkeys(name for each in found for name in each.unlabelled):
        yield f"Not judged, as they have no labels: {', '.join(unlabelled)}."
    if skipped := dict.fromkeys(name for each in found for name in each.in_one_run):
        yield f"Not judged, as only one run has them: {', '.join(skipped)}."
    failed = [loss for e in found for loss in significant_losses(e.all_metric_changes, points)]
    for metric, words in _RATES.items():
        smallest = sorted(
            (smallest_detectable_loss(change, each.all_metric_changes, points), change.where)
            for each in found
            for change in each.cells
            if change.metric == metric and change.delta.low is not None and change not in failed
        )
        sizes = [f"{loss:.1f} points on {where}" for loss, where in smallest if loss <= 100]
        if sizes:
            ends = ", and at most ".join(dict.fromkeys([sizes[0], sizes[-1]]))
            yield f"The smallest change in {words} that would fail is about {ends}."
        if too_few := dict.fromkeys(where for loss, where in smallest if loss > 100):
            yield f"The rows of {', '.join(too_few)} are too few to detect a change in {words}."
