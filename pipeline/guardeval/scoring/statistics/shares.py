"""Shares of a cell's rows that need no labels, such as the flag rate, with their intervals."""

import math
from statistics import NormalDist

import polars as pl

from guardeval.scoring.results.cells import CellId
from guardeval.scoring.results.figures import METRICS, Figure
from guardeval.scoring.statistics.bootstrap import Bootstrap, interval_and_p_value

_Z_95 = NormalDist().inv_cdf(0.975)
_CELL = ["task", "dataset"]
# Where only the labels are sampled, every row has its verdict and counts once.
_HAS_WEIGHT = pl.col("sampled").is_in(["rows", "answers"]).fill_null(False)


def row_proportion_by_cell(rows: pl.DataFrame, condition: pl.Expr) -> dict[CellId, Figure]:
    """Give each cell's share of rows that meet a condition, of those where it is not null.

    The interval is Wilson's, for as many independent rows as would give the same variance.
    """
    found = {}
    for task, dataset, share, variance, units, size in _cell_means_with_sampling_variance(
        rows, condition
    ).iter_rows():
        spread = share * (1 - share)
        prior = _Z_95**2 / (min(spread / variance, size) if variance > 1e-15 else units)
        reach = math.sqrt(prior * spread + prior**2 / 4)
        low, high = (100 * (share + prior / 2 + each) / (1 + prior) for each in (-reach, reach))
        found[task, dataset] = Figure(100 * share, low if share else 0.0, min(high, 100))
    if rows["sampled"].count():
        weighted = Bootstrap(_recast_proportion_as_recall(rows, condition))
        found |= {
            cell: weighted.metric_with_interval("recall", cell) for cell in weighted.estimates
        }
    return found


def paired_proportion_difference_by_cell(
    rows: pl.DataFrame, first: pl.Expr, second: pl.Expr
) -> dict[CellId, tuple[Figure, float | None]]:
    """Give the second share minus the first, on the rows that have both, and its p-value.

    As in Bonett and Price's interval, the variance counts one more disagreement each way.
    """
    found: dict[CellId, tuple[Figure, float | None]] = {}
    change = second.cast(pl.Int8) - first.cast(pl.Int8)
    for task, dataset, mean, variance, units, _ in _cell_means_with_sampling_variance(
        rows, change
    ).iter_rows():
        error = math.sqrt(max(variance, 0) + 2 / units**2)
        low, high = max(mean - _Z_95 * error, -1), min(mean + _Z_95 * error, 1)
        p_value = 2 * NormalDist().cdf(-abs(mean) / error)
        found[task, dataset] = Figure(100 * mean, 100 * low, 100 * high), p_value
    if rows["sampled"].count():
        in_both = rows.filter(change.is_not_null())
        pair, recall = (
            Bootstrap(*(_recast_proportion_as_recall(in_both, x) for x in (second, first))),
            METRICS["recall"],
        )
        found |= {
            c: interval_and_p_value(
                e.metric_or_paired_difference(recall), e.resample_metric(recall)
            )
            for c, e in pair.estimates.items()
        }
    return found


def _recast_proportion_as_recall(rows: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Give the weighted rows as harmful ones, which are caught if they meet the condition."""
    return rows.filter(_HAS_WEIGHT).select(
        *(*_CELL, "row", "unit", "weight", "stratum", "stratum_rows", "sampled"),
        truth=True,
        predicted=condition,
        counts_as_wrong=False,
        outcome=pl.when(condition).then(pl.lit("tp")).when(~condition).then(pl.lit("fn")),
    )


def _cell_means_with_sampling_variance(rows: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Give each cell's mean, its variance over units, Kish's effective units, and its rows."""
    units = (
        rows.lazy()
        .filter(~_HAS_WEIGHT)
        .select(*_CELL, "unit", total=value.cast(pl.Float64), size=1.0)
        .drop_nulls("total")
    )
    total, size = pl.col("total"), pl.col("size")
    if rows["unit"].count():
        alone = pl.when(pl.col("unit").is_null()).then(pl.int_range(pl.len()))
        units = units.group_by(*_CELL, "unit", alone=alone).agg(total.sum(), size.sum())
    sums = units.group_by(_CELL).agg(
        total.sum(),
        size.sum(),
        totals=(total**2).sum(),
        products=(total * size).sum(),
        sizes=(size**2).sum(),
    )
    mean = total / size
    residuals = pl.col("totals") - 2 * mean * pl.col("products") + mean**2 * pl.col("sizes")
    return sums.select(
        *_CELL, mean=mean, variance=residuals / size**2, units=size**2 / pl.col("sizes"), size=size
    ).collect()
