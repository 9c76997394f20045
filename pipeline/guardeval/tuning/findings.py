"""What `check` returns and prints. The fields are those of `--format json`; rates are percent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from guardeval.reporting.formats.choice import render_in_format
from guardeval.reporting.formats.table import Table
from guardeval.reporting.layouts.result_tables import lay_out_standalone_result_table
from guardeval.scoring.results.figures import Figure, result_as_json_dict, value_low_high_attributes
from guardeval.scoring.results.gate import Gate
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.tuning.bounds import wilson_interval
from guardeval.tuning.drift import MonitoredTrafficRate
from guardeval.tuning.groups import describe_column_value
from guardeval.tuning.task_runs import AlignedTaskRuns

_GROUPS_NAMED = 5
_LABELS = {
    "flag_rate": "Flagged",
    "high_scores": "{run} scores {score} or more",
    "no_verdict": "No verdict from {run}",
    "group_flag_rate": "Flagged where {group}",
    "group_size": "Rows where {group}",
    "recall": "Recall",
    "false_positive_rate": "FPR",
    "p95_ms": "p95 latency in ms",
}


@dataclass(frozen=True, kw_only=True)
class CheckFinding(TableRow):
    """One figure, as it was at the decision and as it is `now`."""

    measure: str  # a key of _LABELS
    run: str | None = None
    score: float | None = None
    column: str | None = None
    value: str | None = None
    before: float | None
    limit: float | None = None  # recall's floor, or the ceiling of the FPR or the latency
    moved: bool
    passed: bool  # a change in a group's size is reported, and does not fail the check

    now, now_low, now_high = value_low_high_attributes("now")

    @property
    def group_description(self) -> str:
        return describe_column_value(self.column or "", self.value or "")

    @property
    def status(self) -> str:
        return "failed" if not self.passed else "moved" if self.moved else "ok"


@dataclass(frozen=True)
class Check:
    gate: Gate
    findings: list[CheckFinding]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return self.gate.passed


def finding_from_drift_test(
    runs: AlignedTaskRuns,
    before: MonitoredTrafficRate,
    now: MonitoredTrafficRate,
    has_shifted: bool,
) -> CheckFinding:
    low, high = wilson_interval(now.percent / 100, now.rows)
    return CheckFinding(
        task=runs.task,
        benchmark=runs.joined_benchmark_names,
        **before.model_dump(exclude={"percent", "rows"}),
        before=before.percent,
        figures={"now": Figure(now.percent, 100 * low, 100 * high)},
        moved=has_shifted,
        passed=not has_shifted or before.measure == "group_size",
    )


def describe_drift_findings(findings: Sequence[CheckFinding]) -> Iterator[str]:
    """Describe shifts: for each run's scores only the largest, and for groups the largest few."""
    largest = _sort_by_largest_shift(findings)
    groups = [each for each in largest if each.column is not None]
    for each in [*_ungrouped_findings_one_per_measure(findings), *groups[:_GROUPS_NAMED]]:
        rows = f"{each.task}s"
        went = f"went from {each.before:.1f}% to {each.now:.1f}%."
        yield {
            "flag_rate": f"The flag rate on {rows} {went}",
            "high_scores": f"The scores of {each.run} have shifted: the share of {rows} that it"
            f" scores {each.score} or more {went}",
            "no_verdict": f"The share of {rows} with no verdict from {each.run} {went}",
            "group_flag_rate": f"Where {each.group_description}, the flag rate on {rows} {went}",
            "group_size": f"The share of {rows} where {each.group_description} {went}",
        }[each.measure]
    if len(groups) > _GROUPS_NAMED:
        yield f"The table has {len(groups) - _GROUPS_NAMED:,} more groups that moved."


def render_check(check: Check, format: str) -> str:
    totals = _ungrouped_findings_one_per_measure(check.findings)
    shown = [each for each in totals if each.measure != "no_verdict" or each.now]
    shown += [each for each in check.findings if each.column is not None and each.moved]
    tables = lay_out_standalone_result_table(_FINDINGS, shown)
    notes = {"notes": " ".join([check.gate.judged, *check.notes])}
    return render_in_format(
        format,
        fields=result_as_json_dict(check),
        records=[result_as_json_dict(each) | notes for each in check.findings] or [notes],
        tables=tables + [Table.from_title_and_notes("Notes", check.notes)] * bool(check.notes),
        gate=check.gate,
    )


def _sort_by_largest_shift(findings: Sequence[CheckFinding]) -> list[CheckFinding]:
    return sorted(findings, key=lambda e: (not e.moved, -abs((e.now or 0) - (e.before or 0))))


def _ungrouped_findings_one_per_measure(findings: Sequence[CheckFinding]) -> list[CheckFinding]:
    """Keep the findings on all rows, with one for each run's scores."""
    largest: dict[tuple[str | None, ...], CheckFinding] = {}
    for each in _sort_by_largest_shift(findings):
        largest.setdefault((each.task, each.measure, each.run), each)
    return [e for e in findings if e.column is None and largest[e.task, e.measure, e.run] is e]


_FINDINGS = ResultTableSpec[CheckFinding](
    name="findings",
    title="Findings",
    keys=("measure", "run", "score", "column", "value"),
    heading=lambda row: f"The {row.task}s of {row.benchmark}, in percent",
    label=lambda row: _LABELS[row.measure].format(
        run=row.run, score=row.score, group=row.group_description
    ),
    columns=(
        Column("Decision", "before"),
        Column("Now", "now"),
        Column("Limit", "limit"),
        Column("Result", "status"),
    ),
)
