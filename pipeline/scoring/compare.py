"""Paired differences: each run against the first, on the same resampled rows."""

from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.scoring.averages import recipes
from pipeline.scoring.bootstrap import Draws, f1_draws, interval, p_value
from pipeline.scoring.published import distances, published
from pipeline.scoring.results import AVERAGE_NAMES, Comparison, Difference, Scores
from pipeline.scoring.run import LINE, Run
from pipeline.scoring.score import score_run
from pipeline.scoring.shared_rows import on_shared_rows


def compare_runs(runs: Sequence[Run], with_published: bool = False) -> Comparison:
    shared, notes = on_shared_rows(runs)
    scores = [score_run(run) for run in shared]
    flips = pl.concat(_flips(shared[0], run) for run in shared)
    differences = [
        difference
        for run, its_scores in zip(shared[1:], scores[1:], strict=True)
        for difference in _differences(shared[0], run, scores[0], its_scores, flips)
    ]
    return Comparison(
        runs=scores,
        cells=[each for each in differences if each.scope is None],
        averages=[each for each in differences if each.scope is not None],
        distances=[each for run in runs for each in distances(score_run(run))],
        published=published() if with_published else [],
        notes=notes,
        flips=flips,
    )


def _flips(first: Run, run: Run) -> pl.DataFrame:
    before = first.lines.select(
        first_verdict="verdict", first_outcome="outcome", first_output="output"
    )
    right = pl.col("outcome").is_in(["tp", "tn"])
    return (
        run.lines.hstack(before)
        .filter(pl.col("outcome") != pl.col("first_outcome"))
        .select(
            pl.lit(run.name).alias("run"),
            "benchmark",
            *LINE,
            pl.when(right).then(pl.lit("fixed")).otherwise(pl.lit("broken")).alias("flip"),
            *("gold", "first_verdict", "verdict", "prompt", "response", "first_output", "output"),
        )
    )


def _differences(
    first: Run, run: Run, first_scores: Scores, scores: Scores, flips: pl.DataFrame
) -> Iterator[Difference]:
    paired = run.lines.with_columns(first_outcome=first.lines["outcome"])
    before, after = f1_draws(paired, ["first_outcome", "outcome"])
    draws = {cell: after[cell] - before[cell] for cell in before if cell in after}
    deltas = {
        cell.id: cell.f1 - earlier.f1
        for earlier, cell in zip(first_scores.cells, scores.cells, strict=True)
        if cell.f1 is not None and earlier.f1 is not None
    }
    for cell in scores.cells:
        flipped = flips.filter(run=run.name, task=cell.task, dataset=cell.dataset)["flip"]
        yield Difference(
            cell.task,
            cell.benchmark,
            run.name,
            deltas.get(cell.id),
            *_uncertainty(draws.get(cell.id)),
            in_suite=cell.in_suite,
            dataset=cell.dataset,
            rows=cell.rows - cell.missing,
            fixed=int((flipped == "fixed").sum()),
            broken=int((flipped == "broken").sum()),
        )
    for of_first, of_run in zip(recipes(first_scores.cells), recipes(scores.cells), strict=True):
        recipe = of_first if of_first.withheld else of_run
        yield Difference(
            recipe.task,
            AVERAGE_NAMES[recipe.scope],
            run.name,
            recipe.apply(deltas),
            *_uncertainty(recipe.apply(draws)),
            in_suite=recipe.scope != "own",
            scope=recipe.scope,
        )


def _uncertainty(draws: Draws | None) -> tuple[float | None, float | None, float | None]:
    return *interval(draws), None if draws is None else p_value(draws)
