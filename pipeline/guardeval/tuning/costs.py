"""The latency and cost of a run, and of a pair of runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from guardeval.scoring.run import Run
from guardeval.store.latency import read_latency_or_none
from guardeval.tuning.fitting import FlagRule

# A cascade's 95th percentile is its first run's alone if under 5% go on. This leaves a margin.
_ESCALATED_WITHIN_P95 = 0.04


class LatencyAndCost(NamedTuple):
    """What a verdict takes. Each is null where it was not measured."""

    p50_ms: float | None = None
    p95_ms: float | None = None  # infinite if over 5% of the timed rows failed
    cost: float | None = None  # of 1,000 rows


def read_latency_and_cost(run: Run) -> LatencyAndCost:
    if not (latency := read_latency_or_none(run.folder.path)):
        return LatencyAndCost()
    p95_ms = math.inf if latency.failed_fraction > 0.05 else latency.p95_ms
    return LatencyAndCost(latency.p50_ms, p95_ms, latency.cost_per_1000_rows)


def missing_latency_message(run: Run) -> str:
    return (
        f"The latency of {run.name} has not been measured: run guardeval latency on its model,"
        f" with --run={run.folder.path}."
    )


def flag_rule_latency_and_cost(
    rule: FlagRule, escalated: float, by_run: Sequence[LatencyAndCost]
) -> LatencyAndCost:
    """Two runs answer side by side, but a cascade's second only on the `escalated` share."""
    first, last = by_run[rule.runs[0]], by_run[rule.runs[-1]]
    if rule.kind == "single":
        return first

    def pair_latency(a: float | None, b: float | None, slower_share: float) -> float | None:
        if a is None or b is None:
            return None
        if rule.kind != "cascade":
            return max(a, b)
        return a + b if escalated > slower_share else a

    asked = escalated if rule.kind == "cascade" else 1
    return LatencyAndCost(
        pair_latency(first.p50_ms, last.p50_ms, 0.5),
        pair_latency(first.p95_ms, last.p95_ms, 0.05),
        None if first.cost is None or last.cost is None else first.cost + asked * last.cost,
    )


def max_escalated_fraction(
    by_run: Sequence[LatencyAndCost], max_ms: float | None, pair: tuple[int, ...]
) -> float:
    """Give the share of rows that a cascade may send to its second run within `max_ms`."""
    in_turn = sum(by_run[run].p95_ms or 0 for run in pair)
    return _ESCALATED_WITHIN_P95 if max_ms is not None and in_turn > max_ms else 1
