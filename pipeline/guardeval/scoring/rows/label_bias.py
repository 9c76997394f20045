"""Noticing labels that are no random sample of the rows, before they give a wrong figure."""

from typing import Any, Protocol

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.results.cells import IS_FLAGGED

_CELL = ["dataset", "task"]
_LABELLED = pl.col("truth").is_not_null()
_STANDARD_ERRORS = 3.5  # a random sample is further from the rest about one time in 2,000
_SPARE_ROWS = 2  # allowed on top, as a count of a few rare rows is far from normal


class _HasNameAndRows(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def rows(self) -> pl.DataFrame: ...


def refuse_biased_labels(run: _HasNameAndRows) -> None:
    """Refuse a cell whose labelled rows, after any weights, clearly differ from all its rows."""
    if not 0 < run.rows["truth"].null_count() < run.rows.height:
        return
    sampled = pl.col("sampled")
    is_mostly_unlabelled = (_LABELLED.mean() < 0.5).over(_CELL)
    rows = (
        run.rows.filter(sampled.eq_missing("labels") | (sampled.is_null() & is_mostly_unlabelled))
        .select(
            *(*_CELL, "benchmark", "sampled", "probability"),
            flagged=IS_FLAGGED,
            weight=pl.when(sampled.is_null()).then(_LABELLED.cast(pl.Float64)).otherwise("weight"),
        )
        .drop_nulls("flagged")
    )
    for cell in _subsets_with_biased_labelled_mean(rows, pl.col("flagged").cast(pl.Float64), _CELL):
        _raise_biased_labels_error(
            cell,
            f"{run.name} flags {cell['of_sample']:.1%} of them, and {cell['of_all']:.1%} of all",
        )
    verdict = [*_CELL, "flagged"]
    rank = (pl.col("probability").rank() / pl.len()).over(verdict)
    for cell in _subsets_with_biased_labelled_mean(rows.drop_nulls("probability"), rank, verdict):
        _raise_biased_labels_error(
            cell,
            f"among the rows that {run.name} {'flags' if cell['flagged'] else 'passes'}, they have"
            f" {'higher' if cell['of_sample'] > cell['of_all'] else 'lower'} scores than the rest",
        )


def _subsets_with_biased_labelled_mean(
    rows: pl.DataFrame, value: pl.Expr, by: list[str]
) -> list[dict[str, Any]]:
    """List the groups in which the weighted mean of a value from 0 to 1 is far from its mean."""
    weight, known = pl.col("weight"), pl.col("value")
    deviation = weight * (known - known.mean())
    variance = pl.max_horizontal((deviation**2).sum(), known.var(0) * (weight**2).sum())
    allowed = _STANDARD_ERRORS * variance.sqrt() + _SPARE_ROWS * weight.max()
    groups = rows.with_columns(value=value).group_by(by)
    found = groups.agg(
        pl.col("benchmark", "sampled").first(),
        of_all=known.mean(),
        of_sample=(weight * known).sum() / weight.sum(),
        differs=deviation.sum().abs() > allowed,
    )
    return found.filter("differs").sort(by).to_dicts()


def _raise_biased_labels_error(cell: dict[str, Any], difference: str) -> None:
    rows = f"The labelled {cell['task']}s of {cell['benchmark']}"
    if cell["sampled"]:
        raise GuardevalError(
            f"{rows} do not represent all its rows, even with weights: {difference}. Figures from"
            " them would be wrong. Give each a `weight` of 1 / its chance of being chosen, or"
            " choose the rows to label with `guardeval sample`."
        )
    raise GuardevalError(
        f"{rows} are not a random sample: {difference}. Figures from them would be wrong. If you"
        " drew them at random from a run's flagged and passed rows, score with --sampled-by and"
        " that run. Otherwise give the labels a `weight` column, or use `guardeval sample`."
    )
