"""Cross-validation: each row is judged by thresholds that were fitted to the other folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations

import numpy as np

from guardeval.scoring.results.figures import Figure, Metric
from guardeval.tuning.fitting import FlagRule, Flags, Kind, ThresholdFitter
from guardeval.tuning.labelled_rows import Integers, LabelledRows

FOLDS = 10
CONFIDENCE = 0.95
_TRIES_PER_PAIR = 10  # a pair's grid of thresholds acts like this many, in bench/tuning.py


@dataclass(frozen=True)
class CrossValidatedRule:
    rule: FlagRule  # fitted to all rows
    held_out: Flags  # each row's flag under the rule that was fitted without it
    recall: Figure
    false_positive_rate: Figure
    escalated: float  # a share of the traffic
    within_limit: bool


def count_guard_pair_rules(rows: LabelledRows) -> int:
    return sum(kind != "single" for kind, _ in _rule_kinds_and_runs(rows))


def confidence_level_for_single_guards(runs: int) -> float:
    """Rise past two runs, so that the best of them is over the limit at most one time in ten."""
    return max(CONFIDENCE, 1 - 0.1 / runs)


def confidence_level_for_guard_pairs(rows: LabelledRows) -> float:
    """Correct for the number of tries (Bonferroni), since the best of many is partly luck."""
    return 1 - (1 - CONFIDENCE) / max(count_guard_pair_rules(rows) * _TRIES_PER_PAIR, 1)


def assign_folds(rows: LabelledRows) -> Integers:
    """Deal the units out in a seeded order, each class evenly."""
    harmful = np.bincount(rows.unit, rows.harmful) > 0
    order = np.lexsort((np.random.RandomState(0).random_sample(len(harmful)), harmful))
    return np.argsort(order)[rows.unit] % FOLDS


def fit_and_cross_validate(
    rows: LabelledRows,
    limit: float,
    base_rate: float | None = None,
    most_escalated: Callable[[tuple[int, ...]], float] = lambda pair: 1,
) -> list[CrossValidatedRule]:
    """Fit each run and each pair. `limit` and the traffic's `base_rate` are from 0 to 1."""
    single_rates, pair_rate = _fpr_targets_for_singles_and_pairs(rows, limit)
    weights = rows.sampling_weights
    harm = float(rows.harmful.mean() if base_rate is None else base_rate)

    def fit_rule(fitter: ThresholdFitter, kind: Kind, runs: tuple[int, ...]) -> FlagRule | None:
        if kind == "single":
            return fitter.fit_single_run(runs[0], single_rates[runs[0]] or 0)
        return (
            None
            if pair_rate is None
            else fitter.fit_run_pair(kind, runs, harm, most_escalated(runs))
        )

    whole = ThresholdFitter(rows.scores, rows.harmful, weights, pair_rate)
    rules = [
        rule
        for kind, runs in _rule_kinds_and_runs(rows)
        if (rule := fit_rule(whole, kind, runs))
        and (kind == "single" or rule.needs_both_runs(rows.scores))
    ]
    flags, escalated = np.zeros((2, len(rules), len(rows.harmful)), bool)
    folds = assign_folds(rows)
    for fold in np.unique(folds):
        held, kept = np.flatnonzero(folds == fold), folds != fold
        # Each fold allows the same rate as all rows do, so that it judges a similar threshold.
        kept_weights = None if weights is None else weights[kept]
        fitter = ThresholdFitter(
            rows.scores[:, kept], rows.harmful[kept], kept_weights, pair_rate, True
        )
        scores = rows.scores[:, held]
        for place, each in enumerate(rules):
            rule = fit_rule(fitter, each.kind, each.runs) or each
            flags[place, held] = rule.flagged_row_mask(scores)
            escalated[place, held] = rule.escalated_row_mask(scores)
    return [
        _evaluate_fitted_rule(rows, rule, held_out, rows.flag_rate(sent_on, base_rate), limit)
        for rule, held_out, sent_on in zip(rules, flags, escalated, strict=True)
    ]


def _fpr_targets_for_singles_and_pairs(
    rows: LabelledRows, limit: float
) -> tuple[list[float | None], float | None]:
    """Give the rate of false alarms that each run may be fitted to, and the rate for pairs."""
    fitter, runs = (
        ThresholdFitter(rows.scores, rows.harmful, rows.sampling_weights),
        range(len(rows.scores)),
    )

    def flags_fitted_to_rate(run: int, rate: float) -> Flags:
        return fitter.fit_single_run(run, rate).flagged_row_mask(rows.scores)

    def allowed_rate_by_run(confidence: float) -> list[float | None]:
        return [
            rows.fpr_target_with_safety_margin(
                partial(flags_fitted_to_rate, run), limit, confidence
            )
            for run in runs
        ]

    for_pairs = (
        allowed_rate_by_run(confidence_level_for_guard_pairs(rows))
        if count_guard_pair_rules(rows)
        else []
    )
    strictest = min((each for each in for_pairs if each is not None), default=None)
    return allowed_rate_by_run(confidence_level_for_single_guards(len(runs))), strictest


def _rule_kinds_and_runs(rows: LabelledRows) -> Iterator[tuple[Kind, tuple[int, ...]]]:
    runs = range(len(rows.scores))
    yield from (("single", (run,)) for run in runs)
    for pair in combinations(runs, 2):
        yield from (("either", pair), ("both", pair))
    yield from (("cascade", e) for e in permutations(runs, 2) if rows.has_probabilities[e[0]])


def _evaluate_fitted_rule(
    rows: LabelledRows, rule: FlagRule, held_out: Flags, escalated: float, limit: float
) -> CrossValidatedRule:
    fitted = rule.flagged_row_mask(rows.scores)
    intervals = 1 if rule.kind == "single" else count_guard_pair_rules(rows)

    def cross_validated_figure(metric: Metric) -> Figure:
        # The folds' thresholds lie around the final one, so the interval spans that one's too.
        figures = [
            rows.metric_with_interval(metric, flags, intervals) for flags in (held_out, fitted)
        ]
        ends = [end for figure in figures for end in figure if end is not None]
        value = figures[0].value if figures[0].value is not None else figures[1].value
        return Figure(value, min(ends), max(ends)) if ends else Figure()

    is_within = rows.is_fpr_within_limit(
        fitted, limit, confidence_level_for_single_guards(len(rows.scores))
    )
    return CrossValidatedRule(
        rule,
        held_out,
        cross_validated_figure("recall"),
        cross_validated_figure("false_positive_rate"),
        escalated,
        is_within,
    )
