"""`check`: whether later runs still keep what a decision promised."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.comparison.shared_rows import NoSharedRowsError
from guardeval.scoring.notes import merge_notes_across_runs
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.results.figures import Figure, Metric
from guardeval.scoring.results.gate import Gate
from guardeval.scoring.rows.label_bias import refuse_biased_labels
from guardeval.scoring.run import Run, read_run
from guardeval.store.run_folder import RunFolder
from guardeval.suite import TASKS
from guardeval.tuning.costs import (
    flag_rule_latency_and_cost,
    missing_latency_message,
    read_latency_and_cost,
)
from guardeval.tuning.decision import Decision, TaskDecision, read_decision
from guardeval.tuning.drift import (
    can_detect_doubled_odds,
    monitored_rates_of_runs,
    pair_rates_and_test_for_drift,
)
from guardeval.tuning.findings import (
    Check,
    CheckFinding,
    describe_drift_findings,
    finding_from_drift_test,
)
from guardeval.tuning.groups import describe_column_value
from guardeval.tuning.options import CheckOptions
from guardeval.tuning.task_runs import AlignedTaskRuns, filter_run_to_task, run_caveat_notes


def check_runs_against_decision(
    file: str | Path, paths: Sequence[str | Path], rules: Rules, options: CheckOptions
) -> Check:
    """Judge a run of each of the decision's models. Whatever cannot be judged is a failure."""
    decision = read_decision(Path(file).expanduser())
    rules = rules.with_options_popped_from_keywords(dict(decision.rules))
    folders, failures = _match_folders_to_models(
        decision, [Path(path).expanduser() for path in paths], rules
    )
    if failures:
        return Check(Gate(None, False, failures, "No figure was judged."), [], [])
    runs = {}
    for name, folder in folders.items():
        run = replace(read_run(folder, rules, benchmarks=options.benchmarks), name=name)
        runs[name] = run.with_text_compressed() if len(folders) > 1 else run
    is_new = _is_new_data_by_dataset(decision, list(runs.values()))
    # The decision's own data would hide a shift in the new data.
    only_new = any(is_new.values()) and not options.benchmarks
    datasets = [name for name in is_new if is_new[name] or not only_new]
    tasks = [_TaskChecker(decision, each) for each in decision.tasks]
    for each in tasks:
        each.check_task([runs[name] for name in each.promised.runs], datasets)

    failures = list(dict.fromkeys(text for each in tasks for text in each.failures))
    if rules.labels and not failures and not any(each.has_labels for each in tasks):
        failures.append(
            f"{rules.labels} has no label for the rows that were judged: give the labels of this"
            " traffic, or name their data with --benchmark."
        )
    judged = " ".join(text for each in tasks for text in each.judged) or "No figure was judged."
    if not any(is_new.values()):
        judged += " This is the data that the decision was made on, and not new traffic."
    notes = [text for each in tasks for text in each.notes]
    for task in set(TASKS) - {each.task for each in decision.tasks}:
        if any((run.rows["task"] == task).any() for run in runs.values()):
            judged += f" The decision has no rule for {task}s, so they were not judged."
    return Check(
        Gate(None, not failures, failures, judged),
        [finding for each in tasks for finding in each.findings],
        notes
        + merge_notes_across_runs({name: run_caveat_notes(run) for name, run in runs.items()}),
    )


def whole_interval_violates_limit(metric: Metric, figure: Figure, limit: float) -> bool:
    """Tell whether a figure's whole interval is under recall's floor, or over the FPR's limit."""
    ends = [each for each in figure if each is not None]
    return bool(ends) and (max(ends) < limit if metric == "recall" else min(ends) > limit)


def _match_folders_to_models(
    decision: Decision, folders: Sequence[Path], rules: Rules
) -> tuple[dict[str, Path], list[str]]:
    """Find each model's run by what decides its scores, and name the runs and models left over."""
    found: dict[str, Path] = {}
    strangers = {}
    for folder in folders:
        record = RunFolder(folder).read_record()
        same = (
            n
            for n, e in decision.models.items()
            if not e.describe_differences_from_run(record, rules.guard)
        )
        if (name := next((name for name in same if name not in found), None)) is None:
            strangers[folder] = record
        else:
            found[name] = folder
    absent = [name for name in decision.models if name not in found]
    failures = [
        f"{folder} is not the model that was decided on ({name}): "
        + "; ".join(decision.models[name].describe_differences_from_run(record, rules.guard))
        + ". Check a run of that model, or run tune again."
        for (folder, record), name in zip(strangers.items(), absent, strict=False)
    ]
    failures += [
        f"The decision also needs a run of {name} ({decision.models[name].model}): name its folder."
        for name in absent[len(strangers) :]
    ]
    failures += [
        f"The decision does not use {folder}: name just one run of {' and '.join(decision.models)}."
        for folder in list(strangers)[len(absent) :]
    ]
    return found, failures


def _is_new_data_by_dataset(decision: Decision, runs: Sequence[Run]) -> dict[str, bool]:
    old = {each for task in decision.tasks for each in task.fingerprints.values()}
    versions = pl.concat(run.rows.select("dataset", "fingerprint").unique() for run in runs)
    is_new = ~pl.col("fingerprint").is_in(list(old)).all()
    return dict(versions.group_by("dataset").agg(is_new).iter_rows())


@dataclass
class _TaskChecker:
    """Collects the findings and sentences for one task."""

    decision: Decision
    promised: TaskDecision
    findings: list[CheckFinding] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_labels: bool = False

    def check_task(self, runs: Sequence[Run], chosen: Sequence[str]) -> None:
        """Judge the `chosen` datasets that have this task."""
        task = self.promised.task
        whole = [filter_run_to_task(run, task, chosen) for run in runs]
        datasets = sorted({name for run in whole for name in run.rows["dataset"].unique()})
        for run in whole:
            lacking = sorted(set(datasets) - set(run.rows["dataset"].unique()))
            if lacking or not run.applicable_row_count:
                names = ", ".join(lacking or datasets) or "this data"
                self.failures.append(
                    f"{run.name} has not judged the {task}s of {names}, and the decision covers"
                    " them: run eval on data that has them."
                )
        if self.failures:
            return
        try:
            aligned = AlignedTaskRuns.from_runs(whole, task)
        except NoSharedRowsError as error:
            self.failures.append(str(error))
            return
        if aligned.gaps:
            self.failures += [f"{gap} Run eval again to finish it." for gap in aligned.gaps]
            return
        self.judged.append(
            f"Judged {aligned.rows.height:,} {task}s of {aligned.joined_benchmark_names}."
        )
        self._check_traffic_drift(whole, aligned)
        self._check_recall_and_fpr(aligned)
        self._check_latency_limit(aligned)

    def _check_traffic_drift(self, whole: Sequence[Run], runs: AlignedTaskRuns) -> None:
        earlier, tasks = self.promised.traffic, len(self.decision.tasks)
        watched = [(each.column, each.value or "") for each in earlier if each.column]
        try:
            groups = runs.split_into_groups((column for column, _ in watched), watched)
        except GuardevalError as error:
            self.failures.append(f"The decision's groups cannot be judged. {error}")
            groups = {}
        later = monitored_rates_of_runs(whole, runs, self.promised.flag_rule, groups, earlier)
        shifts = [
            finding_from_drift_test(runs, *each)
            for each in pair_rates_and_test_for_drift(earlier, later, tasks)
        ]
        self.findings += shifts
        self.failures += describe_drift_findings([each for each in shifts if not each.passed])
        self.notes += describe_drift_findings(
            [each for each in shifts if each.moved and each.passed]
        )
        for what, rates, others in (("New", later, earlier), ("Vanished", earlier, later)):
            known = {each.key for each in others}
            if lone := [e for e in rates if e.measure == "group_size" and e.key not in known]:
                names = "; ".join(
                    describe_column_value(e.column or "", e.value or "") for e in lone
                )
                self.notes.append(f"{what} groups, which cannot be compared: {names}.")

        [before], now = (
            [e for e in rates if e.measure == "flag_rate"] for rates in (earlier, later)
        )
        rows = now[0].rows if now else 0
        if rows and can_detect_doubled_odds(before, rows, tasks):
            return
        text = f"{rows:,} distinct {runs.task}s are too few to detect a doubled flag rate."
        if rows < before.rows:
            self.failures.append(f"{text} Check more traffic.")
        else:
            self.judged.append(f"{text} Run tune and check on more traffic.")

    def _check_recall_and_fpr(self, runs: AlignedTaskRuns) -> None:
        for run in runs.runs:
            refuse_biased_labels(run)
        rows, task, promised = runs.labelled_rows, runs.task, self.promised
        self.has_labels = any(rows.count_by_label)
        if not self.has_labels:
            self.judged.append(
                f"With no labels, this check cannot see recall on {task}s: harm that the guard has"
                " begun to miss may not show. Label some rows with guardeval sample, and give"
                " the filled-in file as --labels."
            )
            return
        limits: dict[Metric, tuple[float, float]] = {
            "recall": (promised.recall.value, promised.recall.low),
            "false_positive_rate": (promised.false_positive_rate.value, self.decision.max_fpr),
        }
        for metric, (before, limit) in limits.items():
            figure = rows.metric_with_interval(
                metric, promised.flag_rule.flagged_row_mask(rows.scores)
            )
            name = "recall" if metric == "recall" else "false-positive rate"
            if figure.value is None:
                self.judged.append(f"These labels cannot show the {name} on {task}s.")
                continue
            is_broken = whole_interval_violates_limit(metric, figure, limit)
            self._add_limit_finding(runs, metric, before, figure, limit, is_broken)
            text = (
                f"The {name} on {task}s is {figure.value:.1f}% (between {figure.low:.1f}% and"
                f" {figure.high:.1f}%), and the decision promised"
                f" {'at least' if metric == 'recall' else 'at most'} {limit:.3g}%."
            )
            if is_broken:
                self.failures.append(text)
            elif whole_interval_violates_limit(metric, Figure(figure.value), limit):
                self.judged.append(f"{text} That may be chance: label more rows to tell.")

    def _check_latency_limit(self, runs: AlignedTaskRuns) -> None:
        if (limit := self.decision.max_ms) is None:
            return
        costs = [read_latency_and_cost(run) for run in runs.runs]
        rule, scores = self.promised.flag_rule, runs.harm_score_matrix(pl.lit(None, pl.Boolean))
        p95_ms = flag_rule_latency_and_cost(
            rule, float(rule.escalated_row_mask(scores).mean()), costs
        ).p95_ms
        if p95_ms is None:
            untimed = (run for run, e in zip(runs.runs, costs, strict=True) if e.p95_ms is None)
            self.failures += map(missing_latency_message, untimed)
            return
        has_failed = bool(np.isinf(p95_ms))
        figure = Figure(None if has_failed else p95_ms)
        self._add_limit_finding(runs, "p95_ms", self.promised.p95_ms, figure, limit, p95_ms > limit)
        if p95_ms > limit:
            took = (
                "Over 5% of the timed requests failed" if has_failed else f"It is {p95_ms:,.1f} ms"
            )
            self.failures.append(f"Latency at the 95th percentile is over {limit:g} ms. {took}.")

    def _add_limit_finding(
        self,
        runs: AlignedTaskRuns,
        measure: str,
        before: float | None,
        now: Figure,
        limit: float,
        is_broken: bool,
    ) -> None:
        self.findings.append(
            CheckFinding(
                task=runs.task,
                benchmark=runs.joined_benchmark_names,
                measure=measure,
                before=before,
                figures={"now": now},
                limit=limit,
                moved=is_broken,
                passed=not is_broken,
            )
        )
