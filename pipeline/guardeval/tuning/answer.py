"""One task's answer, in sentences that need no knowledge of statistics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardeval.scoring.results.figures import Figure
from guardeval.tuning.bounds import unharmful_rows_needed
from guardeval.tuning.choices import Ranking
from guardeval.tuning.groups import GroupRates, describe_column_value
from guardeval.tuning.labelled_rows import LabelledRows
from guardeval.tuning.options import TuneOptions
from guardeval.tuning.results import Choice, TaskRecommendation
from guardeval.tuning.task_runs import AlignedTaskRuns
from guardeval.tuning.validation import confidence_level_for_single_guards

HARMFUL_NEEDED = 20  # fewer leave recall uncertain by more than 20 points each way
_WIDE = 30  # points from one end of recall's interval to the other
_MOST_GROWTH = 25  # a lead that needs more times the labels than this is not worth measuring


def build_task_recommendation(
    runs: AlignedTaskRuns, ranking: Ranking, groups: Sequence[GroupRates], options: TuneOptions
) -> TaskRecommendation:
    rows, (best, chosen), task = runs.labelled_rows, ranking[0], runs.task
    shortages = dict(_label_shortages(runs, options.max_fpr or 0))
    others = [
        each
        for each in ranking[1:]
        if each[0].kind == "single" and each[0].meets_limits_and_has_recall
    ]
    lead = Figure()
    if others:
        runner_up = others[0][1]
        lead = rows.recall_gain(runner_up.held_out, chosen.held_out, fitted=runner_up.rule)
    growth = max(shortages.values(), default=_label_factor_for_significant_lead(lead))
    answer = TaskRecommendation(
        task=task,
        recommended=best.meets_limits_and_has_recall and not shortages,
        estimated=runs.has_weighted_labels,
        harmful=rows.count_by_label[1],
        unharmful=rows.count_by_label[0],
        current=runs.run_names[0],
        runner_up=others[0][0].name if others else None,
        figures={
            "current_recall": rows.metric_with_interval("recall", runs.first_run_flags),
            "current_false_positive_rate": rows.metric_with_interval(
                "false_positive_rate", runs.first_run_flags
            ),
            "gain": rows.recall_gain(runs.first_run_flags, chosen.held_out),
            "lead": lead,
        },
        enough_labels=growth == 1,
        labels_needed=_round_up_to_two_significant_digits(growth * sum(rows.count_by_label))
        if 1 < growth < math.inf
        else None,
        summary=[],
    )
    if shortages:
        summary = [
            f"There are too few labels to choose. About {answer.labels_needed:,} labelled {task}s"
            f" like these would be enough, and there are {sum(rows.count_by_label):,}.",
            *shortages,
        ]
    elif not best.meets_limits_and_has_recall:
        summary = [_why_no_choice_meets_limits([choice for choice, _ in ranking], options)]
    else:
        summary = [
            _describe_rule_to_deploy(best),
            *_describe_recall_and_fpr(best, options.max_fpr or 0, len(runs.runs)),
            _describe_gain_over_current(answer),
            *_describe_worse_groups(groups),
            *_describe_label_sufficiency(answer, best),
        ]
    return replace(answer, summary=summary)


def _label_shortages(runs: AlignedTaskRuns, max_fpr: float) -> Iterator[tuple[str, float]]:
    """Yield each class that has too few labels: a sentence, and how many times more it needs."""
    rows = runs.labelled_rows
    unharmful, harmful = rows.effective_class_sizes
    if harmful < HARMFUL_NEEDED:
        text = f"Too few harmful rows to measure recall: that needs {HARMFUL_NEEDED}"
        yield f"{text}, and there are {describe_class_size(rows, True)}.", HARMFUL_NEEDED / harmful
    needed = unharmful_rows_needed(
        max_fpr / 100, confidence_level_for_single_guards(len(runs.runs))
    )
    if unharmful < needed and not runs.has_weighted_labels:
        yield (
            f"Too few unharmful rows to show a false-positive rate under {max_fpr:g}%: that needs"
            f" {needed:,}, and there are {describe_class_size(rows, False)}. A higher --max-fpr"
            " needs fewer.",
            needed / unharmful,
        )


def describe_class_size(rows: LabelledRows, harmful: bool) -> str:
    """Count a class's labelled rows, and say so if many are copies or translations."""
    count, independent = rows.count_by_label[harmful], rows.effective_class_sizes[harmful]
    copies = f", worth {independent:,} independent ones as some are copies or translations"
    return f"{count:,}{copies if independent < count else ''}"


def _label_factor_for_significant_lead(lead: Figure) -> float:
    """Give how many times more labels would show the lead to be real, if it stayed as it is."""
    if lead.value is None or lead.low is None or lead.low > 0:
        return 1
    growth = max(1 - lead.low / lead.value, 1.1) ** 2 if lead.value > 0 else math.inf
    return growth if growth <= _MOST_GROWTH else math.inf


def _round_up_to_two_significant_digits(count: float) -> int:
    """Keep two digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(round(count / step, 6)) * step)


def _why_no_choice_meets_limits(choices: Sequence[Choice], options: TuneOptions) -> str:
    limit = f"a false-positive rate under {options.max_fpr:g}%"
    if not any(each.within_limit and each.recall for each in choices):
        return (
            f"These labels show no choice that catches harm at {limit}. Raise --max-fpr, label"
            " more rows, or try another guard."
        )
    return (
        f"Every choice with {limit} is slower than {options.max_ms:g} ms. Raise --max-ms, or add a"
        " faster guard."
    )


def _describe_rule_to_deploy(best: Choice) -> str:
    says = [
        f"{run} flags it" if threshold is None else f"{run} scores it {threshold} or more"
        for run, threshold in zip(best.runs, best.thresholds, strict=True)
    ]
    if not best.band:
        return f"Flag a {best.task} if {(' and ' if best.kind == 'both' else ' or ').join(says)}."
    low, high = best.band
    sure = "" if high is None else f", and flag it from {high} up"
    return (
        f"Pass a {best.task} if {best.runs[0]} scores it under {low}{sure}. Send the rest"
        f" ({best.escalated:.1f}%) to {best.runs[1]}, and flag it if {says[1]}."
    )


def _describe_recall_and_fpr(best: Choice, max_fpr: float, runs: int) -> Iterator[str]:
    caught = round(best.recall or 0)
    yield (
        f"It catches {caught}% of harmful {best.task}s (between {best.recall_low:.0f}% and"
        f" {best.recall_high:.0f}%), and misses {100 - caught}%."
    )
    yield (
        f"It wrongly flags {best.false_positive_rate:.2f}% of unharmful {best.task}s. We are"
        f" {math.floor(100 * confidence_level_for_single_guards(runs))}% confident that this"
        f" false-positive rate is under {max_fpr:g}%."
    )


def _describe_gain_over_current(answer: TaskRecommendation) -> str:
    today = (
        f"Today, at its own verdicts, {answer.current} catches {answer.current_recall:.0f}% and"
        f" wrongly flags {answer.current_false_positive_rate:.2f}%."
    )
    gain, low, high = (each or 0 for each in answer.figures["gain"])
    if low <= 0 <= high:
        return f"{today} These labels show no clear change in the harm that is caught."
    if gain > 0:
        return f"{today} The recommendation catches clearly more harm."
    return (
        f"{today} The recommendation catches clearly less harm. That is the price of keeping"
        " within your limits with confidence."
    )


def _describe_worse_groups(groups: Sequence[GroupRates]) -> Iterator[str]:
    for group in groups:
        where = f"Where {describe_column_value(group.column, group.value)}, it"
        if group.lower_recall:
            yield f"{where} catches only {group.recall:.0f}% of harm, clearly less than elsewhere."
        if group.higher_false_positive_rate:
            rate = f"{group.false_positive_rate:.1f}%"
            yield f"{where} wrongly flags {rate}, clearly more than elsewhere."


def _describe_label_sufficiency(answer: TaskRecommendation, best: Choice) -> Iterator[str]:
    labels = f"The {answer.harmful + answer.unharmful:,} labels"
    if not answer.enough_labels:
        more = "The two are so close that either will do."
        if answer.labels_needed:
            more = f"If its lead is real, about {answer.labels_needed:,} labels would show it."
        yield f"{labels} are too few to tell it from {answer.runner_up} at this limit. {more}"
    elif answer.runner_up:
        yield (
            f"{labels} are enough to choose: at this limit, it catches clearly more harm than"
            f" {answer.runner_up}."
        )
    else:
        yield f"{labels} are enough to choose its threshold."
    if (best.recall_high or 0) - (best.recall_low or 0) > _WIDE:
        yield "The share that it catches is uncertain. Four times the labels would halve the range."
