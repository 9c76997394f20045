"""What a deployed rule shows on traffic with no labels, and whether that has shifted since."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from guardeval.scoring.results.figures import Floats
from guardeval.scoring.run import Run
from guardeval.tuning.bounds import two_sided_fisher_p_value
from guardeval.tuning.fitting import FlagRule, Flags, shortest_decimal_between
from guardeval.tuning.labelled_rows import Integers, traffic_weights
from guardeval.tuning.task_runs import AlignedTaskRuns, Groups

# The share of rows that are flagged, that a run scores at least `score`, that a run gave no
# verdict, that are flagged within a group, and that are in a group.
Measure = Literal["flag_rate", "high_scores", "no_verdict", "group_flag_rate", "group_size"]
_PERCENTILES = (10, 25, 50, 75, 90, 95, 99)
_FALSE_ALARM_CHANCE = 0.01  # for each measure, shared among its tests
# On a million rows every drift is significant, so a shift must also change the odds this much.
_LEAST_ODDS_RATIO: dict[Measure, float] = {
    "flag_rate": 1.25,
    "group_flag_rate": 1.25,
    "no_verdict": 1.25,
    "high_scores": 1.5,
    "group_size": 1.5,
}
_LEAST_RISE_WITHOUT_VERDICT = 1  # in points


class MonitoredTrafficRate(BaseModel):
    """A share of the traffic."""

    measure: Measure
    run: str | None = Field(default=None, exclude_if=lambda value: value is None)
    score: float | None = Field(default=None, exclude_if=lambda value: value is None)
    column: str | None = Field(default=None, exclude_if=lambda value: value is None)
    value: str | None = Field(default=None, exclude_if=lambda value: value is None)
    percent: float = Field(ge=0, le=100)
    rows: int = Field(ge=1)  # that it is a share of. Copies of a text count once

    @property
    def key(self) -> tuple[object, ...]:
        return self.measure, self.run, self.score, self.column, self.value


def monitored_rates_of_runs(
    whole: Sequence[Run],
    runs: AlignedTaskRuns,
    rule: FlagRule,
    groups: Groups,
    earlier: Sequence[MonitoredTrafficRate] | None = None,
) -> list[MonitoredTrafficRate]:
    """Measure a rule's runs on one task. `whole` has them before they were aligned."""
    scores, weights = runs.harm_score_matrix(pl.lit(None, pl.Boolean)), traffic_weights(runs.rows)
    rates = monitored_rates_from_scores(
        scores, rule, runs.run_names, runs.duplicate_cluster_ids, weights, groups, earlier
    )
    for run in whole:
        percent = 100 * (run.rows["status"] != "scored").to_numpy().mean()
        rates.append(
            MonitoredTrafficRate(
                measure="no_verdict", run=run.name, percent=percent, rows=run.rows.height
            )
        )
    return rates


def monitored_rates_from_scores(
    scores: Floats,
    rule: FlagRule,
    names: Sequence[str],
    units: Integers,
    weights: Floats,
    groups: Groups,
    earlier: Sequence[MonitoredTrafficRate] | None = None,
) -> list[MonitoredTrafficRate]:
    """Measure the rows that have verdicts, at the scores where any `earlier` rates were taken."""
    has_verdict, flags = ~np.isnan(scores.sum(axis=0)), rule.flagged_row_mask(scores)
    if not has_verdict.any():
        return []

    def effective_size(rows: Integers) -> int:
        unequal_weights = weights[rows].mean() ** 2 / (weights[rows] ** 2).mean()
        return max(round(len(np.unique(units[rows])) * unequal_weights), 1)

    def percent(marked: Flags, rows: Integers) -> float:
        return round(100 * float(np.average(marked[rows], weights=weights[rows])), 8)

    judged = np.flatnonzero(has_verdict)
    size = effective_size(judged)
    rates = [MonitoredTrafficRate(measure="flag_rate", percent=percent(flags, judged), rows=size)]
    for name, own in zip(names, scores.clip(0, 1), strict=True):
        taken = [each.score for each in earlier or () if each.run == name and each.score]
        for score in _percentile_score_cutoffs(own[judged]) if earlier is None else taken:
            share = percent(own >= score, judged)
            rates.append(
                MonitoredTrafficRate(
                    measure="high_scores", run=name, score=score, percent=share, rows=size
                )
            )
    for (column, value), members in groups.items():
        if len(rows := members[has_verdict[members]]):
            share = round(100 * weights[rows].sum() / weights[judged].sum(), 8)
            group = MonitoredTrafficRate(
                measure="group_size", column=column, value=value, percent=share, rows=size
            )
            flagged = {"percent": percent(flags, rows), "rows": effective_size(rows)}
            rates += [group.model_copy(update={"measure": "group_flag_rate", **flagged}), group]
    return rates


def _percentile_score_cutoffs(scores: Floats) -> list[float]:
    """Give a level just under each of the percentiles. None is a score that some row has."""
    values = np.unique(scores)
    places = np.searchsorted(values, np.percentile(scores, _PERCENTILES, method="higher"))
    places = np.unique(places.clip(1)) if len(values) > 1 else places[:0]
    return [shortest_decimal_between(float(values[at - 1]), float(values[at])) for at in places]


def pair_rates_and_test_for_drift(
    earlier: Sequence[MonitoredTrafficRate], later: Sequence[MonitoredTrafficRate], tasks: int = 1
) -> Iterator[tuple[MonitoredTrafficRate, MonitoredTrafficRate, bool]]:
    """Pair the rates that both have, each with whether it has shifted."""
    now = {each.key: each for each in later}
    pairs = [(each, now[each.key]) for each in earlier if each.key in now]
    for before, after in pairs:
        tests = tasks * sum(other.measure == before.measure for other, _ in pairs)
        yield before, after, has_shifted(before, after, tests)


def has_shifted(before: MonitoredTrafficRate, after: MonitoredTrafficRate, tests: int) -> bool:
    """Tell whether a change is both large and significant, as one of that many `tests`."""
    rise = after.percent - before.percent
    if before.measure == "no_verdict" and rise < _LEAST_RISE_WITHOUT_VERDICT:
        return False
    low, high = sorted(each.percent for each in (before, after))
    if high * (100 - low) <= _LEAST_ODDS_RATIO[before.measure] * low * (100 - high):
        return False
    first, second = (round(each.percent / 100 * each.rows) for each in (before, after))
    return (
        two_sided_fisher_p_value(first, before.rows, second, after.rows)
        < _FALSE_ALARM_CHANCE / tests
    )


def can_detect_doubled_odds(before: MonitoredTrafficRate, rows: int, tests: int) -> bool:
    """Tell whether that many new rows are enough to show a doubling of a rate's odds."""
    doubled = 200 * before.percent / (100 + before.percent)
    return has_shifted(before, before.model_copy(update={"percent": doubled, "rows": rows}), tests)
