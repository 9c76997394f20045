"""What each threshold on the probability would give. Rows with no probability are left out."""

import polars as pl

from guardeval.scoring.results.cells import OperatingPoint
from guardeval.scoring.statistics.bootstrap import Bootstrap


def class_weights_by_probability(rows: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Total the `harmful` and `unharmful` weight at each probability, from the highest down."""
    truth, weight = pl.col("truth"), pl.col("weight")
    return (
        rows.select(*by, "probability", harmful=weight * truth, unharmful=weight * ~truth)
        .drop_nulls()
        .filter(pl.col("harmful") + pl.col("unharmful") > 0)
        .group_by(*by, "probability")
        .sum()
        .sort("probability", descending=True)
    )


def rates_by_threshold(rows: pl.DataFrame) -> pl.DataFrame:
    """Give precision, recall and FPR with each distinct probability as the threshold.

    Thresholds descend. Rates are percent, and null where the rows lack their class. There is no
    curve where only the flagged rows, or only the passed ones, have labels.
    """
    harmful, unharmful = pl.col("harmful"), pl.col("unharmful")
    hits, false_alarms = harmful.cum_sum(), unharmful.cum_sum()
    return class_weights_by_probability(
        rows if Bootstrap(rows).labels_cover_both_verdicts() else rows.clear()
    ).select(
        threshold="probability",
        precision=_percent(hits, hits + false_alarms),
        recall=_percent(hits, harmful.sum()),
        false_positive_rate=_percent(false_alarms, unharmful.sum()),
    )


def best_threshold_within_fpr(rows: pl.DataFrame, rate: float) -> OperatingPoint | None:
    """Choose the threshold with the most recall within a false-positive rate, in percent.

    Of several with that recall it takes the highest. With no harmful row it takes the lowest.
    """
    points = rates_by_threshold(rows)
    if not points["false_positive_rate"].count():
        return None
    has_recall = points["recall"].count() > 0
    allowed = points.filter(pl.col("false_positive_rate") <= rate + 1e-9)
    if has_recall:
        allowed = allowed.filter(pl.col("recall") > 0).unique(
            "recall", keep="first", maintain_order=True
        )
    if allowed.is_empty():
        return OperatingPoint(None, 0.0 if has_recall else None, 0.0)
    return OperatingPoint(**allowed.drop("precision").row(-1, named=True))


def _percent(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(100.0 * part / whole)
