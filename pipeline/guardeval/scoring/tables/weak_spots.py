"""The groups on which a guard does worst, and those on which it lost most to another run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl

from guardeval.scoring.results.figures import METRICS, Metric, value_low_high_attributes
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.bootstrap import Bootstrap, difference_with_interval_and_p_value
from guardeval.scoring.statistics.error_groups import HighErrorGroup, find_high_error_groups
from guardeval.scoring.statistics.rates import pooled_metrics_with_intervals
from guardeval.store.schema import ROW_KEY

_MOST_SHOWN = 6
_WRONG = pl.col("outcome").is_in(["fn", "fp"])


@dataclass(frozen=True, kw_only=True)
class ErrorGroupRow(TableRow):
    """A group of one cell's harmful rows, for recall, or of its unharmful rows, for the FPR."""

    dataset: str
    column: str
    value: str  # empty for the rows that have none
    metric: Metric
    same_rows: str | None  # other groups that hold exactly these rows
    rows: int
    p_value: float  # corrected for the number of groups that were searched

    @property
    def group(self) -> str:
        return f"{self.column} = {self.value or '(none)'}"

    @property
    def name(self) -> str:
        return f"{self.benchmark} ({self.task}s): {self.group}"

    @property
    def cell_and_metric_title(self) -> str:
        return f"{self.benchmark} ({self.task}s), by {METRICS[self.metric].title}"


@dataclass(frozen=True, kw_only=True)
class WeakSpot(ErrorGroupRow):
    errors: int  # misses or false alarms
    all_errors: int  # the same, in the whole cell
    in_rest: float  # the metric on the cell's other rows

    in_group, in_group_low, in_group_high = value_low_high_attributes("in_group")


@dataclass(frozen=True, kw_only=True)
class GroupRegression(ErrorGroupRow):
    run: str
    broken: int  # right in the first run and wrong in this one
    fixed: int
    first_value: float | None  # the first run's metric on the group

    delta, delta_low, delta_high = value_low_high_attributes("delta")


def find_weak_spots(run: Run, scores: Scores) -> Iterator[WeakSpot]:
    return islice(
        filter(None, map(_weak_spot_row_or_none, find_high_error_groups(run.rows, _WRONG))),
        _MOST_SHOWN,
    )


def _weak_spot_row_or_none(group: HighErrorGroup) -> WeakSpot | None:
    [figure] = pooled_metrics_with_intervals(group.cell.filter(group.inside), group.metric)
    if figure.value is None:  # as recall is, where only flagged rows have labels
        return None
    counted = _rows_counted_for_metric(group)
    errors, rest = counted.filter("error"), 100 * group.rest_error_rate
    return WeakSpot(
        **_group_row_fields(group),
        errors=errors.height,
        all_errors=_rows_counted_for_metric(group, whole_cell=True).filter("error").height,
        in_rest=100 - rest if group.metric == "recall" else rest,
        figures={"in_group": figure},
        rows_behind={
            "rows": _row_keys_as_lazy_frame(counted),
            "errors": _row_keys_as_lazy_frame(errors),
        },
    )


def find_group_regressions(first: Run, run: Run) -> Iterator[GroupRegression]:
    """Find the groups where newly wrong verdicts gather, and outweigh the newly right ones."""
    was_wrong = first.rows.select(_WRONG).to_series()
    rows = run.rows.with_columns(was_wrong=was_wrong).with_row_index("position")
    is_comparable = _WRONG.is_not_null() & pl.col("was_wrong").is_not_null()
    groups = find_high_error_groups(
        rows, pl.when(is_comparable).then(_WRONG & ~pl.col("was_wrong"))
    )
    return islice(
        filter(None, (_regression_row_if_significant(each, first, run) for each in groups)),
        _MOST_SHOWN,
    )


def _regression_row_if_significant(
    group: HighErrorGroup, first: Run, run: Run
) -> GroupRegression | None:
    after, metric = group.cell.filter(group.inside), group.metric
    before = first.rows[after["position"]]
    [earlier], [later] = (
        pooled_metrics_with_intervals(before, metric),
        pooled_metrics_with_intervals(after, metric),
    )
    cell = after.select("task", "dataset").row(0)
    delta, _ = difference_with_interval_and_p_value(
        earlier, later, Bootstrap(after, before).resample_metric(metric, (cell,))
    )
    least_loss = delta.low if METRICS[metric].lower_is_better else delta.high and -delta.high
    if not least_loss or least_loss < 0:
        return None
    counted = _rows_counted_for_metric(group)
    broken, fixed = counted.filter("error"), counted.filter("was_wrong", ~_WRONG)
    return GroupRegression(
        **_group_row_fields(group),
        run=run.name,
        broken=broken.height,
        fixed=fixed.height,
        first_value=earlier.value,
        figures={"delta": delta},
        rows_behind={
            "rows": _row_keys_as_lazy_frame(counted),
            "broken": _row_keys_as_lazy_frame(broken),
            "fixed": _row_keys_as_lazy_frame(fixed),
        },
    )


def shared_blind_spot_sentences(rows: pl.DataFrame, is_contradicted: pl.Series) -> Iterator[str]:
    """Say where the rows gather whose label every run contradicts."""
    error = pl.when(pl.col("outcome").is_not_null()).then(is_contradicted)
    for group in find_high_error_groups(rows, error)[:_MOST_SHOWN]:
        inside, total = (
            _rows_counted_for_metric(group, whole)["error"].sum() for whole in (False, True)
        )
        label = "harmful" if group.metric == "recall" else "unharmful"
        yield (
            f"{inside:,} of the {total:,} contradicted {label} rows are in one group,"
            f" {ErrorGroupRow(**_group_row_fields(group)).name}. That suggests a blind spot that"
            " the guards share, and not wrong labels."
        )


def _rows_counted_for_metric(group: HighErrorGroup, whole_cell: bool = False) -> pl.DataFrame:
    rows = group.cell if whole_cell else group.cell.filter(group.inside)
    return rows.filter(pl.col("error").is_not_null(), truth=group.metric == "recall")


def _row_keys_as_lazy_frame(rows: pl.DataFrame) -> pl.LazyFrame:
    return rows.select(ROW_KEY).lazy()


def _group_row_fields(group: HighErrorGroup) -> dict[str, Any]:
    of_group = ("column", "value", "metric", "p_value")
    return {
        **group.cell.select("task", "benchmark", "dataset").row(0, named=True),
        **{name: getattr(group, name) for name in of_group},
        "same_rows": "; ".join(group.same_rows) or None,
        "rows": _rows_counted_for_metric(group).height,
    }


def _weak_spot_table_notes(rows: Sequence[WeakSpot]) -> Iterator[str]:
    yield (
        "Each group does significantly worse than the rest of its benchmark. Errors are misses for"
        " recall, and false alarms for FPR."
    )


WEAK_SPOTS = ResultTableSpec[WeakSpot](
    name="weak_spots",
    title="Weak spots",
    keys=("column", "value", "metric"),
    heading=lambda row: f"Weak spots in {row.cell_and_metric_title}",
    label=lambda row: row.group,
    columns=(
        Column("In the group", "in_group"),
        Column("Elsewhere", "in_rest"),
        Column("Rows", "rows"),
        Column("Errors", "errors", out_of="all_errors"),
    ),
    notes=_weak_spot_table_notes,
    near_top=True,
    only_in_details=True,
)
GROUP_LOSSES = ResultTableSpec[GroupRegression](
    name="weak_spots",
    title="Largest losses",
    keys=("run", "column", "value", "metric"),
    heading=lambda row: f"Where {row.run} lost most in {row.cell_and_metric_title}",
    label=lambda row: row.group,
    columns=(
        Column("Change", "delta", "+.1f"),
        Column("Rows", "rows"),
        Column("Newly wrong", "broken"),
        Column("Newly right", "fixed"),
    ),
    near_top=True,
)
