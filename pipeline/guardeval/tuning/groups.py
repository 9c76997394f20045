"""`tune --by`: each group's recall and false-positive rate at the chosen thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from guardeval.scoring.results.figures import Figure, Metric, value_low_high_attributes
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.tuning.bounds import is_significantly_lower
from guardeval.tuning.fitting import FlagRule
from guardeval.tuning.task_runs import AlignedTaskRuns

_METRICS: tuple[Metric, ...] = ("recall", "false_positive_rate")


@dataclass(frozen=True, kw_only=True)
class GroupRates(TableRow):
    column: str
    value: str
    harmful: int  # labelled rows
    unharmful: int
    lower_recall: bool  # significantly lower than on the other rows
    higher_false_positive_rate: bool

    recall, recall_low, recall_high = value_low_high_attributes("recall")
    false_positive_rate, false_positive_rate_low, false_positive_rate_high = (
        value_low_high_attributes("false_positive_rate")
    )

    @property
    def is_worse_than_other_rows(self) -> bool:
        return self.lower_recall or self.higher_false_positive_rate


def describe_column_value(column: str, value: str) -> str:
    return f"{column} is {value or 'blank'}"


def group_rates(
    runs: AlignedTaskRuns, rule: FlagRule, columns: Sequence[str]
) -> Iterator[GroupRates]:
    """Set each group against the other rows, corrected for the number of groups."""
    rows, groups = runs.labelled_rows, runs.split_into_groups(columns)
    flags = rule.flagged_row_mask(rows.scores)
    for (column, value), members in groups.items():
        in_group = np.isin(np.flatnonzero(runs.labelled_and_decided_mask), members)
        group, rest = rows.filter_rows(in_group), rows.filter_rows(~in_group)
        figures: dict[str, Figure] = {
            m: group.metric_with_interval(m, flags[in_group]) for m in _METRICS
        }
        recall, fpr = (
            group.metric_with_interval(m, flags[in_group], len(groups)) for m in _METRICS
        )
        rest_recall, rest_fpr = (
            rest.metric_with_interval(m, flags[~in_group], len(groups)) for m in _METRICS
        )
        yield GroupRates(
            task=runs.task,
            benchmark=runs.joined_benchmark_names,
            figures=figures,
            column=column,
            value=value,
            harmful=group.count_by_label[1],
            unharmful=group.count_by_label[0],
            lower_recall=is_significantly_lower(recall, rest_recall),
            higher_false_positive_rate=is_significantly_lower(rest_fpr, fpr),
        )


def _group_table_notes(rows: Sequence[GroupRates]) -> Iterator[str]:
    if any(row.is_worse_than_other_rows for row in rows):
        yield "! Significantly worse than the other rows."


GROUPS = ResultTableSpec[GroupRates](
    name="groups",
    title="Groups",
    keys=("column", "value"),
    heading=lambda row: f"The first choice for {row.task}s, by {row.column}",
    label=lambda row: (row.value or "(blank)") + " !" * row.is_worse_than_other_rows,
    columns=(
        Column("Recall", "recall"),
        Column("FPR", "false_positive_rate"),
        Column("Labelled harmful", "harmful"),
        Column("Labelled unharmful", "unharmful"),
    ),
    notes=_group_table_notes,
    sort_key=lambda row: not row.is_worse_than_other_rows,
)
