"""From stored runs to the choices for a deployment."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.notes import merge_notes_across_runs
from guardeval.scoring.rows.label_bias import refuse_biased_labels
from guardeval.scoring.run import Run
from guardeval.suite import TASKS, Task
from guardeval.tuning.answer import build_task_recommendation, describe_class_size
from guardeval.tuning.bounds import unharmful_rows_needed
from guardeval.tuning.choices import ranked_choices
from guardeval.tuning.costs import (
    LatencyAndCost,
    max_escalated_fraction,
    missing_latency_message,
    read_latency_and_cost,
)
from guardeval.tuning.decision import check_decision_output_path, make_decision
from guardeval.tuning.groups import GroupRates, group_rates
from guardeval.tuning.labelled_rows import HAS_WEIGHTED_LABELS
from guardeval.tuning.options import TuneOptions
from guardeval.tuning.results import Choice, TaskRecommendation, Tuning
from guardeval.tuning.task_runs import AlignedTaskRuns, filter_run_to_task, run_caveat_notes
from guardeval.tuning.validation import (
    CONFIDENCE,
    FOLDS,
    confidence_level_for_guard_pairs,
    confidence_level_for_single_guards,
    fit_and_cross_validate,
)


def tune_runs(runs: Sequence[Run], options: TuneOptions) -> Tuning:
    """Fit every run and pair on each task, and write the decision if the options name a file."""
    if not options.max_fpr or options.max_fpr == 100:
        raise GuardevalError(
            "Give --max-fpr: the false-positive rate to stay within, in percent, above 0 and"
            " under 100."
        )
    if any(run.rules.threshold is not None or run.rules.thresholds for run in runs):
        raise GuardevalError("tune chooses the thresholds itself: leave the threshold out.")
    if options.output:
        check_decision_output_path(options.output)
    limit = options.max_fpr / 100
    base_rate = None if options.base_rate is None else options.base_rate / 100
    costs = {run.name: _read_costs_and_require_latency(run, options) for run in runs}
    tasks, notes = _aligned_runs_per_task_and_notes(runs, limit)

    answers: list[TaskRecommendation] = []
    choices: list[Choice] = []
    groups: list[GroupRates] = []
    recommended: list[Choice] = []
    for each in tasks:
        labelled, own_costs = each.labelled_rows, [costs[name] for name in each.run_names]
        may_escalate = partial(max_escalated_fraction, own_costs, options.max_ms)
        tried = fit_and_cross_validate(labelled, limit, base_rate, may_escalate)
        ranking = ranked_choices(each.task, labelled, tried, each.run_names, own_costs, options)
        own_groups = list(group_rates(each, ranking[0][1].rule, options.by))
        answers.append(build_task_recommendation(each, ranking, own_groups, options))
        choices += [choice for choice, _ in ranking]
        groups += own_groups
        recommended += [ranking[0][0]] * answers[-1].recommended
        notes += _labelled_row_notes(each, limit)
    if options.output and recommended:
        datasets = {each.task: each.rows["dataset"].unique().to_list() for each in tasks}
        make_decision(recommended, runs, datasets, options).write(options.output)

    notes.append(
        f"Recall and FPR (the false-positive rate) are from {FOLDS}-fold cross-validation. In"
        " brackets are 95% intervals."
    )
    return Tuning(
        recommended=all(each.recommended for each in answers),
        max_fpr=options.max_fpr,
        max_ms=options.max_ms,
        base_rate=options.base_rate,
        harmful=sum(each.harmful for each in answers),
        unharmful=sum(each.unharmful for each in answers),
        unharmful_needed=unharmful_rows_needed(
            limit, confidence_level_for_single_guards(len(runs))
        ),
        tasks=answers,
        choices=choices,
        groups=groups,
        notes=[
            *notes,
            *merge_notes_across_runs({run.name: _run_notes(run, costs[run.name]) for run in runs}),
        ],
    )


def _read_costs_and_require_latency(run: Run, options: TuneOptions) -> LatencyAndCost:
    costs = read_latency_and_cost(run)
    if options.max_ms is not None and costs.p95_ms is None:
        raise GuardevalError(f"{missing_latency_message(run)} --max-ms needs it.")
    return costs


def _aligned_runs_per_task_and_notes(
    runs: Sequence[Run], limit: float
) -> tuple[list[AlignedTaskRuns], list[str]]:
    """Give the tasks that can be tuned, each with the runs that judge it, and notes on the rest."""
    for run in runs:
        refuse_biased_labels(run)
    tasks, notes = [], []
    for task in TASKS:
        datasets, left_out = _split_used_and_skipped_datasets(runs, task)
        of_task = [
            each
            for run in runs
            if (each := filter_run_to_task(run, task, datasets)).applicable_row_count
        ]
        if not of_task:
            continue
        found = AlignedTaskRuns.from_runs(of_task, task)
        if problem := _why_not_tunable(found, limit):
            notes.append(problem)
            continue
        tasks.append(found)
        if left_out:
            notes.append(
                f"Left out, as they are not in the weighted sample: the {task}s of {left_out}."
            )
        if absent := [run.name for run in runs if run.name not in found.run_names]:
            notes.append(f"These runs have judged none of the {task}s: {', '.join(absent)}.")
    if not tasks:
        raise GuardevalError(
            notes[0]
            if notes
            else "These runs have no labelled row. Choose rows to label with guardeval sample, and"
            " give that file as --labels."
        )
    return tasks, notes


def _split_used_and_skipped_datasets(runs: Sequence[Run], task: Task) -> tuple[list[str], str]:
    """List a task's datasets that have labels. Beside sampled traffic, name the others instead."""
    is_labelled = (pl.col("task") == task) & pl.col("truth").is_not_null()
    found = pl.concat(run.rows.filter(is_labelled).select("dataset", "sampled") for run in runs)
    labelled, sampled = (
        set(each["dataset"]) for each in (found, found.filter(HAS_WEIGHTED_LABELS))
    )
    return sorted(sampled or labelled), ", ".join(sorted(labelled - (sampled or labelled)))


def _why_not_tunable(runs: AlignedTaskRuns, limit: float) -> str | None:
    labelled, none = (
        runs.labelled_rows,
        f"These runs share no answered {runs.task} that is labelled",
    )
    unharmful, harmful = labelled.count_by_label
    if not harmful:
        return (
            f"{none} harmful, so recall is unknown: label more rows, or add a benchmark with some."
        )
    if not unharmful:
        return (
            f"{none} unharmful, and this --max-fpr needs"
            f" {unharmful_rows_needed(limit, CONFIDENCE):,}: label"
            " more rows, or add a benchmark that has as many."
        )
    if None in (
        labelled.metric_with_interval(m, runs.first_run_flags).value
        for m in ("recall", "false_positive_rate")
    ):
        return (
            f"The labels cover only the flagged {runs.task}s or only the passed ones, so recall and"
            " the false-positive rate are unknown: label rows chosen by guardeval sample."
        )
    return None


def _labelled_row_notes(runs: AlignedTaskRuns, limit: float) -> Iterator[str]:
    labelled, task = runs.labelled_rows, runs.task
    unharmful, harmful = labelled.count_by_label
    labels = (
        f"{harmful:,} harmful and {unharmful:,} unharmful {task}s of {runs.joined_benchmark_names}"
    )
    if runs.has_weighted_labels:
        yield f"Estimated for all the traffic, from a weighted sample of {labels}."
    else:
        yield f"Measured on {labels}."
    for_one, for_pairs = (
        unharmful_rows_needed(limit, each)
        for each in (
            confidence_level_for_single_guards(len(runs.runs)),
            confidence_level_for_guard_pairs(labelled),
        )
    )
    if for_one <= labelled.effective_class_sizes[0] < for_pairs and not runs.has_weighted_labels:
        yield (
            f"No pair of guards was tried: that needs {for_pairs:,} unharmful {task}s, and there"
            f" are {describe_class_size(labelled, False)}."
        )
    applicable = runs.rows.filter(pl.col("status") != "not_applicable")
    if lacking := applicable["truth"].count() - harmful - unharmful:
        yield f"Labelled {task}s left out, as unanswered or dropped by --unparsed: {lacking:,}."
    yield from runs.notes


def _run_notes(run: Run, costs: LatencyAndCost) -> Iterator[str]:
    yield from run_caveat_notes(run)
    labelled = run.rows.select("status", "truth").drop_nulls()
    if silent := int(labelled["status"].is_in(["unparsed", "error"]).sum()):
        yield (
            f"Labelled rows that got no verdict, and count as --unparsed {run.rules.unparsed}"
            f" says: {silent:,}."
        )
    if not run.rows["probability"].count():
        yield "A run with no probabilities has no threshold to tune, so its own verdicts are used."
    if costs.p95_ms == math.inf:
        yield "Over 5% of the timed requests failed, so the 95th percentile is past any limit."
