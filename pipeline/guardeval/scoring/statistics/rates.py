"""The recall and false-positive rate of any judged rows, with their intervals."""

import polars as pl

from guardeval.scoring.results.figures import Figure, Metric
from guardeval.scoring.statistics.bootstrap import Bootstrap

# What `pooled_metrics_with_intervals` reads of judged rows.
RATE_COLUMNS = (
    *("dataset", "row", "task", "unit", "outcome"),
    *("weight", "stratum", "stratum_rows", "sampled", "truth", "predicted", "counts_as_wrong"),
)


def pooled_metrics_with_intervals(rows: pl.DataFrame, *metrics: Metric) -> list[Figure]:
    """Give each metric from weighted counts. It is empty where its denominator is 0."""
    if not rows["outcome"].count():
        return [Figure()] * len(metrics)
    cells = rows.drop_nulls("outcome").select("task", "dataset").unique().sort(pl.all()).rows()
    bootstrap = Bootstrap(rows.select(RATE_COLUMNS))
    return [bootstrap.metric_with_interval(metric, *cells) for metric in metrics]


def complement_percent(figure: Figure) -> Figure:
    """Give 100 minus a figure: the miss rate, from recall."""
    value, low, high = (None if each is None else 100 - each for each in figure)
    return Figure(value, high, low)
