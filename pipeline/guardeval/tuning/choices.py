"""Ranks the candidates, and says what each would mean for the user's traffic and budget."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from guardeval.scoring.results.figures import Figure
from guardeval.suite import Task
from guardeval.tuning.costs import LatencyAndCost, flag_rule_latency_and_cost
from guardeval.tuning.fitting import FlagRule
from guardeval.tuning.labelled_rows import LabelledRows
from guardeval.tuning.options import TuneOptions
from guardeval.tuning.results import Choice
from guardeval.tuning.validation import CrossValidatedRule, count_guard_pair_rules

MESSAGES = 100_000
Ranking = list[tuple[Choice, CrossValidatedRule]]  # the best first


def ranked_choices(
    task: Task,
    rows: LabelledRows,
    candidates: Sequence[CrossValidatedRule],
    names: Sequence[str],
    costs: Sequence[LatencyAndCost],
    options: TuneOptions,
) -> Ranking:
    """Put first what meets the limits, and a pair ahead of single runs only if its gain is real."""

    def is_within_latency_limit(each: CrossValidatedRule) -> bool:
        p95_ms = flag_rule_latency_and_cost(each.rule, each.escalated, costs).p95_ms
        return options.max_ms is None or (p95_ms or 0) <= options.max_ms

    usable = [
        e
        for e in candidates
        if e.rule.kind == "single" and e.within_limit and is_within_latency_limit(e)
    ]
    best = max(usable, key=lambda each: each.recall.value or 0, default=None)
    choices = []
    for each in candidates:
        rule, gain = each.rule, Figure()
        if rule.kind != "single":
            before = best.held_out if best else each.held_out & False
            gain = rows.recall_gain(
                before, each.held_out, count_guard_pair_rules(rows), best.rule if best else None
            )
        figures = {"recall": each.recall, "false_positive_rate": each.false_positive_rate}
        figures["gain"] = gain
        if options.base_rate is not None:
            figures |= _precision_flags_misses_at_prevalence(each, options.base_rate / 100)
        thresholds, is_cascade = _reported_thresholds(rule, rows), rule.kind == "cascade"
        p50_ms, p95_ms, cost = flag_rule_latency_and_cost(rule, each.escalated, costs)
        choices.append(
            Choice(
                task=task,
                figures=figures,
                kind=rule.kind,
                runs=[names[run] for run in rule.runs],
                thresholds=thresholds[-len(rule.runs) :],
                band=thresholds[:2] if is_cascade else None,
                escalated=100 * each.escalated if is_cascade else None,
                within_limit=each.within_limit,
                fast_enough=is_within_latency_limit(each),
                real_gain=None if rule.kind == "single" else (gain.low or 0) > 0,
                p50_ms=p50_ms,
                p95_ms=None if p95_ms == math.inf else p95_ms,
                cost=cost,
            )
        )
    ranking = zip(_mark_pareto_front(choices), candidates, strict=True)
    return sorted(ranking, key=lambda each: _choice_sort_key(each[0]))


def _reported_thresholds(rule: FlagRule, rows: LabelledRows) -> list[float | None]:
    """List what `FlagRule.from_thresholds` takes, with null for those that decide nothing."""
    first, last = rule.runs[0], rule.runs[-1]
    low, high, second = (first, rule.low), (first, rule.high), (last, rule.second)
    used = {"single": [high], "either": [high, second], "both": [low, second]}
    return [
        threshold if rows.has_probabilities[run] and threshold <= 1 else None
        for run, threshold in used.get(rule.kind, [low, high, second])
    ]


def _choice_sort_key(choice: Choice) -> tuple[float, ...]:
    false_positive_rate = choice.false_positive_rate or 0
    excess = 0 if choice.within_limit else false_positive_rate  # the nearest to the limit is best
    merit = -(choice.recall or 0), false_positive_rate, choice.cost or 0, choice.p50_ms or 0
    return not choice.meets_limits_and_has_recall, choice.real_gain is False, excess, *merit


def _precision_flags_misses_at_prevalence(
    each: CrossValidatedRule, harmful: float
) -> dict[str, Figure]:
    caught = [harmful * (rate or 0) / 100 for rate in each.recall]
    alarms = [(1 - harmful) * (rate or 0) / 100 for rate in each.false_positive_rate]
    value, low, high = range(3)
    precision = [
        100 * caught[a] / (caught[a] + alarms[b]) if caught[a] + alarms[b] else None
        for a, b in ((value, value), (low, high), (high, low))
    ]
    return {
        "precision": Figure(*precision),
        "flags": Figure(*(MESSAGES * (caught[end] + alarms[end]) for end in (value, low, high))),
        "misses": Figure(*(MESSAGES * (harmful - caught[end]) for end in (value, high, low))),
    }


def _mark_pareto_front(choices: list[Choice]) -> list[Choice]:
    """Mark the Pareto front of the usable choices, in recall, latency and cost."""
    known = [
        n for n in LatencyAndCost._fields if all(getattr(each, n) is not None for each in choices)
    ]
    if not known:
        return choices

    def objectives_to_minimise(choice: Choice) -> list[float]:
        by_chance = max(choice.gain or 0, 0) if choice.real_gain is False else 0
        recall = round((choice.recall or 0) - by_chance, 9)
        return [-recall, *(getattr(choice, name) for name in known)]

    rivals = [objectives_to_minimise(each) for each in choices if each.meets_limits_and_has_recall]

    def is_pareto_optimal(own: list[float]) -> bool:
        return not any(each != own and all(map(operator.le, each, own)) for each in rivals)

    return [
        replace(
            c,
            unbeaten=c.meets_limits_and_has_recall and is_pareto_optimal(objectives_to_minimise(c)),
        )
        for c in choices
    ]
