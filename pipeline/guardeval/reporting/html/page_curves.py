"""Prepares curves for the report: their SVG paths, and the values that a reader points at."""

from decimal import ROUND_FLOOR, Context

import polars as pl

from guardeval.reporting.charts.series import CurveAxes, RunCurvesOnCell

PANEL_WIDTH = 160  # where its height is 100
_DIGITS = {"threshold": 3, "recall": 1, "false_positive_rate": 1, "precision": 1, "f1": 1}


def svg_path(curves: RunCurvesOnCell, kind: CurveAxes) -> str:
    """Draw a curve in SVG, without the points that fall on the one before."""
    x, y = pl.col("x") * PANEL_WIDTH / kind.x_axis_maximum, 100 - pl.col("y")
    rounded = curves.curve_points(kind).select(x=(x * 2).round() / 2, y=(y * 2).round() / 2)
    step = "V{1:g}H{0:g}" if kind.is_stepped else "L{0:g} {1:g}"
    points = enumerate(rounded.filter(_differs_from_previous_row(pl.all())).rows())
    return "".join((step if at else "M{0:g} {1:g}").format(*point) for at, point in points)


def _differs_from_previous_row(*columns: pl.Expr) -> pl.Expr:
    return pl.struct(columns).ne_missing(pl.struct(columns).shift())


def curve_tooltip_data(curves: RunCurvesOnCell, name: str) -> dict[str, object]:
    """List what can be pointed at: the rings, and a point for each percent that a curve moves."""
    coarse = (100 * pl.col("threshold")).round(), pl.col("recall", "false_positive_rate").round()
    rings = list(curves.operating_points.values())
    kept = [*rings, *curves.thresholds.filter(_differs_from_previous_row(*coarse)).to_dicts()]
    # Python's rounding, which the table beside the curves has too.
    points: dict[str, object] = {
        column: [None if (value := each[column]) is None else round(value, digits) for each in kept]
        for column, digits in _DIGITS.items()
    }
    points["is_ring"] = [1] * len(rings)
    labels = [
        format_shortest_equivalent_threshold(each["threshold"], each["below"]) for each in kept
    ]
    return {"name": name, "points": points, "labels": labels}


def format_shortest_equivalent_threshold(threshold: float | None, below: float | None) -> str:
    """Round down to as few digits, from four, as still flag the same rows."""
    if threshold is None:
        return "flag nothing"
    for digits in range(4, 17):
        short = float(Context(digits, ROUND_FLOOR).create_decimal(repr(threshold)))
        if below is None or short > below:
            return repr(short)
    return repr(threshold)
