"""Paired differences: each run against the first, on the same resampled rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.cell_scores import cell_sort_key, score_cells, split_rows_by_group
from guardeval.scoring.comparison.flags import FLAG_FIGURES, FlagRateComparison, compare_flag_rates
from guardeval.scoring.comparison.published import (
    f1_differences_from_published,
    rescore_if_paper_drops_unlabelled_rows,
)
from guardeval.scoring.comparison.ranking import rank_runs
from guardeval.scoring.comparison.shared_rows import NoSharedRowsError, restrict_to_shared_rows
from guardeval.scoring.gates.regressions import evaluate_regression_gate
from guardeval.scoring.gates.requirements import check_requirements_and_merge_into_gate
from guardeval.scoring.options.commands import CompareOptions
from guardeval.scoring.results.cells import IS_FLAGGED, Average, CellScore
from guardeval.scoring.results.comparison import Comparison, Difference, ScoredRunPair
from guardeval.scoring.results.figures import METRICS, Figure
from guardeval.scoring.results.notes import Note
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import ResultRowsByTable
from guardeval.scoring.rows.groups import has_source_column
from guardeval.scoring.run import Run
from guardeval.scoring.score import rescore_if_rows_removed, score_run
from guardeval.scoring.statistics.bootstrap import Bootstrap, difference_with_interval_and_p_value
from guardeval.scoring.tables import COMPARISON_TABLES
from guardeval.scoring.tables.weak_spots import shared_blind_spot_sentences
from guardeval.store.schema import ROW_KEY

_DELTAS = {metric: f"{metric}_delta".removeprefix("f1_") for metric in METRICS}
_RIGHT = pl.col("outcome").is_in(["tp", "tn"])
_FLIP = pl.coalesce(
    _RIGHT.replace_strict({True: "fixed", False: "broken"}, default=None),
    pl.when("predicted").then(pl.lit("newly_flagged")).otherwise(pl.lit("newly_passed")),
)


def compare_runs(runs: Sequence[Run], options: CompareOptions) -> Comparison:
    """Compare runs in full: the figures, the rows behind them, and the gate if one is asked for."""
    points, suite = options.fail_below, runs[0].suite
    if len(runs) < 2 and (options.by or points is not None):
        raise GuardevalError("--by and --fail-below need a second run: name one.")
    if options.published and not suite.published:
        raise GuardevalError(
            f"The suite {suite.name} has no published figures: leave --published out."
        )
    whole = [score_run(run) for run in runs]
    comparison = compare_scored_runs(runs, whole, options.by)
    paired = [(first, run) for first, run, _ in _align_each_run_with_first(runs)]
    flips = [_flipped_rows(first, run) for first, run in paired]
    losses = None if points is None else evaluate_regression_gate(comparison, whole, paired, points)
    return replace(
        comparison,
        published=list(suite.published) if options.published else [],
        flips=pl.concat(flips or [_flipped_rows(runs[0], runs[0])]),
        contradicted=rows_where_all_runs_contradict_label(runs),
        gate=check_requirements_and_merge_into_gate(losses, whole[1:] or whole, options.require),
    )


def compare_scored_runs(
    runs: Sequence[Run], whole: Sequence[Scores], by: Sequence[str] = ()
) -> Comparison:
    """Compare runs, given their `whole` scores. It lists no rows, and so reads no text."""
    known = {run.name: (run, scores) for run, scores in zip(runs, whole, strict=True)}
    pairs, breakdown = [], []
    tables = ResultRowsByTable({table: [] for table in COMPARISON_TABLES})
    cells, averages = list[Difference](), list[Difference]()
    for first, run, left_out in _align_each_run_with_first(runs):
        before, after = (rescore_if_rows_removed(*known[each.name], each) for each in (first, run))
        pairs.append(ScoredRunPair(before, after, left_out))
        bootstrap = Bootstrap(run.rows, first.rows)
        cells += _cell_differences(
            first, run, zip(before.cells, after.cells, strict=True), bootstrap
        )
        averages += _paired_differences_of_averages(before, after, bootstrap)
        for table, measure in COMPARISON_TABLES.items():
            tables[table] += measure(first, run)
        for column in dict.fromkeys(by):
            breakdown += _paired_differences_by_column_value(first, run, column)
    if len(runs) > 1 and not pairs:
        raise NoSharedRowsError(runs)
    side_by_side, notes = _score_all_on_shared_rows(runs, whole, pairs)
    return Comparison(
        runs=side_by_side,
        cells=cells,
        averages=averages,
        distances=[
            each
            for pair in known.values()
            for each in f1_differences_from_published(
                rescore_if_paper_drops_unlabelled_rows(*pair), runs[0].suite
            )
        ],
        published=[],
        notes=notes,
        flips=pl.DataFrame(),
        contradicted=pl.DataFrame(),
        breakdown=breakdown,
        pairs=pairs,
        ranking=rank_runs(runs, whole) if len(runs) > 1 else None,
        tables=tables,
    )


def describe_shared_blind_spots(runs: Sequence[Run]) -> list[str]:
    """Say in which groups the rows gather whose label every run contradicts."""
    shared, in_all = _aligned_runs_and_all_wrong_mask(runs)
    return list(shared_blind_spot_sentences(shared[0].rows, in_all))


def _aligned_runs_and_all_wrong_mask(runs: Sequence[Run]) -> tuple[Sequence[Run], pl.Series]:
    """Give the runs on their shared rows, and which of those every run contradicts."""
    try:
        shared, _ = restrict_to_shared_rows(runs)
    except NoSharedRowsError:
        shared = [replace(run, rows=run.rows.clear()) for run in runs]
    # The verdict itself, since a row without one is wrong only by a rule.
    wrong = (pl.col("status") == "scored") & ~_RIGHT & pl.col("gold").is_not_null()
    masks = [run.rows.select(wrong.fill_null(False).alias(run.name)).to_series() for run in shared]
    return shared, pl.DataFrame(masks).select(pl.all_horizontal(pl.all())).to_series()


def rows_where_all_runs_contradict_label(runs: Sequence[Run]) -> pl.DataFrame:
    """List the rows where every run gave a verdict, and each contradicts the source's label."""
    shared, in_all = _aligned_runs_and_all_wrong_mask(runs)
    columns = ["benchmark", *ROW_KEY, "id", "gold", "label", "prompt", "response", "image_sha256"]
    # `label` is there to be edited, and passed back as --labels.
    found = shared[0].restore_text_columns(shared[0].rows.filter(in_all)).with_columns(label="gold")
    found = found.select(columns)
    for run in shared:
        outputs = run.restore_text_columns(run.rows.filter(in_all))
        # Copied, since a part of a column keeps all of its text in memory.
        output = outputs.select(pl.concat_str("output", pl.lit(""))).to_series()
        added = (outputs["probability"], output)
        found = found.hstack([each.alias(f"{each.name} ({run.name})") for each in added])
    return found


def _align_each_run_with_first(runs: Sequence[Run]) -> Iterator[tuple[Run, Run, list[Note]]]:
    """Reduce the first run and each other one to the rows that those two share, if any."""
    for other in runs[1:]:
        try:
            (first, run), notes = restrict_to_shared_rows([runs[0], other])
        except NoSharedRowsError:
            continue
        yield first, run, notes


def _score_all_on_shared_rows(
    runs: Sequence[Run], whole: Sequence[Scores], pairs: Sequence[ScoredRunPair]
) -> tuple[list[Scores], list[Note]]:
    """Score all runs on the same rows, where there are any."""
    if len(runs) == 2:
        return [pairs[0].first, pairs[0].scores], pairs[0].notes
    try:
        shared, notes = restrict_to_shared_rows(runs)
    except NoSharedRowsError:
        paired = {pair.scores.run for pair in pairs}
        texts = ["No row is in every run, so each run's own figures are on its own rows."] + [
            f"{run.name} shares no answered row with {runs[0].name}, so it has no differences."
            for run in runs[1:]
            if run.name not in paired
        ]
        return list(whole), [Note(text, caveat=True) for text in texts]
    return [rescore_if_rows_removed(*each) for each in zip(runs, whole, shared, strict=True)], notes


def _flipped_row_mask(first: Run, run: Run) -> pl.Series:
    """Tell which rows have another outcome in the two runs, or with no label another verdict."""
    outcome = pl.coalesce("outcome", IS_FLAGGED.cast(pl.String))
    before, after = (each.rows.select(outcome).to_series() for each in (first, run))
    return (before != after).fill_null(False)


def _flipped_rows(first: Run, run: Run) -> pl.DataFrame:
    flipped = _flipped_row_mask(first, run)
    before = first.restore_text_columns(first.rows.filter(flipped))
    return (
        run.restore_text_columns(run.rows.filter(flipped))
        .hstack(before.select(first_verdict="verdict", first_output="output"))
        .select(
            pl.lit(run.name).alias("run"),
            "benchmark",
            *ROW_KEY,
            _FLIP.alias("flip"),
            *("gold", "first_verdict", "verdict", "prompt", "response", "first_output", "output"),
            "id",
        )
    )


def _paired_differences_of_averages(
    before: Scores, after: Scores, bootstrap: Bootstrap
) -> Iterator[Difference]:
    def displayed_averages(scores: Scores) -> list[Average]:
        overall = [scores.overall] if scores.overall_spans_several_tables else []
        return [*scores.averages, *filter(None, [scores.headline]), *overall]

    # Only the last, Overall, can be shown for one run and not for the other.
    for earlier, each in zip(displayed_averages(before), displayed_averages(after), strict=False):
        delta, p_value = difference_with_interval_and_p_value(
            earlier.figure, each.figure, bootstrap.resample_average(each)
        )
        yield Difference(
            task=each.task,
            benchmark=each.name,
            run=after.run,
            figures=dict.fromkeys([*_DELTAS.values(), *FLAG_FIGURES], Figure()) | {"delta": delta},
            p_value=p_value,
            in_suite=each.scope != "own" and (each.task, each.scope) != (None, "subset"),
            scope=each.scope,
            metric=each.metric,
            main_metric=each.metric,
            first_value=earlier.value,
            value=each.value,
        )


def _paired_differences_by_column_value(first: Run, run: Run, column: str) -> list[Difference]:
    """Compare each group of a column, as the first run's data has it, or else the other's."""
    source = next((each for each in (first, run) if has_source_column(each.rows, column)), first)
    found = []
    for value, rows in split_rows_by_group(source.rows.with_row_index("position"), column):
        of_first, of_run = (replace(e, rows=e.rows[rows["position"]]) for e in (first, run))
        before, after = (score_cells(e, e.rows, is_group=True) for e in (of_first, of_run))
        bootstrap = Bootstrap(of_run.rows, of_first.rows)
        differences = _cell_differences(
            of_first, of_run, zip(before, after, strict=True), bootstrap
        )
        found += [
            (cell_sort_key(cell, run.suite), value, replace(each, by=column, group=value))
            for cell, each in zip(before, differences, strict=True)
        ]
    return [each for *_, each in sorted(found, key=lambda entry: entry[:2])]


def _cell_differences(
    first: Run, run: Run, cells: Iterable[tuple[CellScore, CellScore]], bootstrap: Bootstrap
) -> Iterator[Difference]:
    flipped = run.rows.select("task", "dataset", "outcome").filter(_flipped_row_mask(first, run))
    flipped, flags = flipped.drop_nulls("outcome"), compare_flag_rates(first.rows, run.rows)
    for earlier, cell in cells:
        found = {
            metric: difference_with_interval_and_p_value(
                earlier.figure_for_metric(metric),
                cell.figure_for_metric(metric),
                bootstrap.resample_metric(metric, (cell.id,)),
            )
            for metric in METRICS
        }
        flips = flipped.filter(task=cell.task, dataset=cell.dataset)
        fixed = flips.filter(_RIGHT).height
        of_labels = Difference(
            task=cell.task,
            benchmark=cell.benchmark,
            run=run.name,
            figures={_DELTAS[metric]: delta for metric, (delta, _) in found.items()},
            p_value=found["f1"][1],
            recall_p_value=found["recall"][1],
            false_positive_rate_p_value=found["false_positive_rate"][1],
            in_suite=cell.in_suite,
            main_metric=cell.main_metric,
            first_value=earlier.f1,
            value=cell.f1,
            dataset=cell.dataset,
            rows=cell.rows - cell.missing - cell.not_sampled,
            fixed=fixed,
            broken=flips.height - fixed,
        )
        yield flags.get(cell.id, FlagRateComparison()).merge_into_difference(of_labels)
