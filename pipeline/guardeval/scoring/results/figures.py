"""A figure, the metrics that it may be of, and the flat names that results give it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Metric = Literal["f1", "precision", "recall", "false_positive_rate", "accuracy"]
Floats = NDArray[np.float64]
# This order sorts the bootstrap's patterns, and so decides each seeded interval.
OUTCOMES = ("tp", "tn", "fp", "fn")


class Figure(NamedTuple):
    """A value in percent, and its 95% interval. Each is null where it is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class MetricFormula:
    """A metric's numerator and denominator, as weights of the OUTCOMES."""

    title: str
    part: tuple[int, int, int, int]
    whole: tuple[int, int, int, int]
    opposites: tuple[str, str] = ("tp", "fn")  # an outcome that raises it, and one that lowers it
    lower_is_better: bool = False

    def percent_from_counts(self, counts: Floats) -> Floats:
        """Compute the percentage from counts along the last axis. A zero denominator gives 0."""
        whole = counts @ self.whole
        percent: Floats = 100.0 * (counts @ self.part) / np.where(whole > 0, whole, 1)
        return percent


METRICS: dict[Metric, MetricFormula] = {
    "f1": MetricFormula("F1", (2, 0, 0, 0), (2, 0, 1, 1)),
    "precision": MetricFormula("Precision", (1, 0, 0, 0), (1, 0, 1, 0), ("tp", "fp")),
    "recall": MetricFormula("Recall", (1, 0, 0, 0), (1, 0, 0, 1)),
    "false_positive_rate": MetricFormula("FPR", (0, 0, 1, 0), (0, 1, 1, 0), ("fp", "tn"), True),
    "accuracy": MetricFormula("Accuracy", (1, 1, 0, 0), (1, 1, 1, 1)),
}
# Of harm: no metric of a guard.
PREVALENCE = MetricFormula("Prevalence", (1, 0, 0, 1), (1, 1, 1, 1))
RATES: tuple[Metric, ...] = ("precision", "recall", "false_positive_rate")


class _HasFigures(Protocol):
    @property
    def figures(self) -> Mapping[Any, Figure]: ...


@dataclass(frozen=True)
class FigureAttribute:
    """A read-only attribute: the value or one end of the interval of one of a result's figures."""

    name: str
    position: int

    def __get__(self, result: _HasFigures, owner: type | None = None) -> float | None:
        figures: Mapping[str, Figure] = getattr(result, "figures", {})  # none on the class itself
        return figures.get(self.name, Figure())[self.position]


def value_low_high_attributes(
    name: str,
) -> tuple[FigureAttribute, FigureAttribute, FigureAttribute]:
    """Declare a figure in a result's class, such as its `f1`, `f1_low` and `f1_high`."""
    return FigureAttribute(name, 0), FigureAttribute(name, 1), FigureAttribute(name, 2)


def result_as_json_dict(result: Any) -> dict[str, Any]:
    """Give a result's JSON: with flat figures and tables, and no field that repr hides."""
    found: dict[str, Any] = {}
    for name in (each.name for each in fields(result) if each.repr):
        value = getattr(result, name)
        if name == "tables":
            found |= {table.name: _to_json_value(rows) for table, rows in value.items()}
        else:
            found |= _flatten_figures(value) if name == "figures" else {name: _to_json_value(value)}
    return found


def _to_json_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, Path):
        return str(value)
    return result_as_json_dict(value) if is_dataclass(value) else value


def _flatten_figures(figures: dict[str, Figure]) -> dict[str, float | None]:
    """Name the parts `f1`, `f1_low` and `f1_high`, or `value`, `low` and `high`."""
    found: dict[str, float | None] = {}
    for name, (value, low, high) in figures.items():
        prefix = "" if name in ("value", "figure") else f"{name}_"
        found |= {name: value, f"{prefix}low": low, f"{prefix}high": high}
    return found
