"""Fits thresholds to rows: the most recall within a false-positive rate."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from guardeval.scoring.comparison.traffic import PASSED
from guardeval.scoring.results.figures import Floats

Kind = Literal["single", "either", "both", "cascade"]
Flags = NDArray[np.bool_]
NEVER = 1.5  # a threshold that no probability reaches
_ESCALATION_COST = 0.02  # a cascade gives up this much recall rather than escalate every row


@dataclass(frozen=True)
class FlagRule:
    """Flags a row from the first run's score `high` up, and passes it under `low`.

    In between, the last run decides. One run alone, `a or b` and `a and b` are special cases.
    """

    kind: Kind
    runs: tuple[int, ...]
    low: float
    high: float
    second: float = NEVER  # the last run's threshold

    @classmethod
    def from_thresholds(cls, kind: Kind, runs: tuple[int, ...], *thresholds: float) -> "FlagRule":
        """Take a threshold for each run. A cascade's first run has two: the ends of its band."""
        first, *others = thresholds
        band = {"single": [first, first], "either": [-math.inf, first], "both": [first, math.inf]}
        return cls(kind, runs, *band.get(kind, [first]), *others)

    def escalated_row_mask(self, scores: Floats) -> Flags:
        first: Floats = scores[self.runs[0]]
        return (first >= self.low) & (first < self.high)

    def flagged_row_mask(self, scores: Floats) -> Flags:
        first, last = scores[self.runs[0]], scores[self.runs[-1]]
        flagged: Flags = (first >= self.high) | ((first >= self.low) & (last >= self.second))
        return flagged

    def needs_both_runs(self, scores: Floats) -> bool:
        """Tell whether the first run settles some rows, and the second flags only some others."""
        escalated, last = self.escalated_row_mask(scores), scores[self.runs[-1]]
        if self.second <= 0 and ((last >= 0) & (last <= 1)).any():  # it flags any probability
            return False
        flags = self.flagged_row_mask(scores)[escalated]
        return bool(not escalated.all() and flags.any() and not flags.all())


def shortest_decimal_between(low: float, high: float) -> float:
    """Give a number with few digits that parts two scores."""
    rounded = (round((low + high) / 2, digits) for digits in range(1, 17))
    return next((each for each in rounded if low < each < high), high)


class ThresholdFitter:
    """Fits to one set of rows. `scores` are by run and row.

    `harm_weights` is given where only a sample is labelled. Rows with no label then count as
    unharmful here, and `WeightedSampleRows` finds the rate to allow among them.
    """

    def __init__(
        self,
        scores: Floats,
        harmful: Flags,
        harm_weights: Floats | None = None,
        pair_rate: float | None = None,
        is_fold: bool = False,
    ) -> None:
        self._sorted = [(np.sort(each[~harmful]), np.sort(each[harmful])) for each in scores]
        self._harmful, self._is_sampled = harmful, harm_weights is not None
        self._weights = None if harm_weights is None else np.where(harmful, harm_weights, 1)
        self._sizes = np.bincount(harmful, self._weights, minlength=2)
        # A fold takes the nearest count of false alarms, and not the next lower one.
        self._rounding = 0.5 if is_fold else 1e-9
        self._allowed = int((pair_rate or 0) * self._sizes[0] + self._rounding)
        self._cuts = [self._threshold_grid_for_pair_search(run) for run in range(len(scores))]
        self._bins = [
            (np.searchsorted(cuts, each, "right") - 1).astype(np.uint8)
            for cuts, each in zip(self._cuts, scores, strict=True)
        ]

    def fit_single_run(self, run: int, rate: float) -> FlagRule:
        """Take the most recall within the rate, with no needless false alarm."""
        unharmful, harmful = self._sorted[run]
        allowed = int(rate * len(unharmful) + self._rounding)
        passed = unharmful[-allowed - 1] if allowed < len(unharmful) else PASSED
        caught = harmful[harmful > passed]
        # In a sample, the rows just under the lowest harmful one may be harmful too.
        if len(caught) and not self._is_sampled:
            passed = unharmful[unharmful < caught[0]].max(initial=passed)
        return FlagRule.from_thresholds(
            "single", (run,), min(self._threshold_just_above(run, passed), 1.0)
        )

    def fit_run_pair(
        self, kind: Kind, runs: tuple[int, ...], base_rate: float, most_escalated: float
    ) -> FlagRule | None:
        """Search a grid of thresholds. `most_escalated` is of traffic with this `base_rate`."""
        cuts, second_cuts = (self._cuts[run] for run in runs)
        reached = self._counts_above_threshold_pairs(*runs)
        real, seconds = (np.flatnonzero((each >= 0) & (each <= 1)) for each in (cuts, second_cuts))
        if kind == "either":
            low, high = np.zeros_like(real), real
        elif kind == "both":
            low, high = real, np.full_like(real, len(cuts) - 1)
        else:
            low, high = (1 + each for each in np.triu_indices(len(cuts) - 2, 1))
        alone, joint = reached[:, :, 0], reached[:, :, seconds]
        false_alarms, hits = alone[:, high, None] + joint[:, low] - joint[:, high]
        merit = (hits - 1e-6 * false_alarms) / max(self._sizes[1], 1)
        is_allowed = false_alarms <= self._allowed
        if kind == "cascade":
            shares = [1 - base_rate, base_rate] / np.maximum(self._sizes, 1)
            escalated = (shares @ (alone[:, low] - alone[:, high]))[:, None]
            merit -= _ESCALATION_COST * escalated
            is_allowed &= escalated <= most_escalated
        if not is_allowed.any():
            return None
        band, second = np.unravel_index(np.where(is_allowed, merit, -1).argmax(), merit.shape)
        found = cuts[low[band]], cuts[high[band]], second_cuts[seconds[second]]
        return FlagRule(kind, runs, *map(float, found))

    def _counts_above_threshold_pairs(self, first: int, second: int) -> NDArray[np.number]:
        """Count the rows of each class that reach each cut of one run and each of the other."""
        shape = (2, len(self._cuts[first]), len(self._cuts[second]))
        places = (self._harmful * shape[1] + self._bins[first]) * shape[2] + self._bins[second]
        counts = np.bincount(places, self._weights, minlength=math.prod(shape)).reshape(shape)
        return counts[:, ::-1, ::-1].cumsum(axis=1).cumsum(axis=2)[:, ::-1, ::-1]

    def _threshold_grid_for_pair_search(self, run: int) -> Floats:
        """List a run's thresholds for pairs: closely up to the allowed false alarms, then wider."""
        unharmful, harmful = self._sorted[run]
        within = np.linspace(0, self._allowed, 13)
        beyond = np.geomspace(self._allowed + 1, max(len(unharmful), 1), 20)
        flagged = np.append(within, beyond).round().astype(int)
        missed = (len(harmful) * np.geomspace(0.005, 0.9, 10)).astype(int)
        passed = [
            *unharmful[-1 - flagged[flagged < len(unharmful)]],
            *harmful[missed[missed > 0] - 1],
        ]
        cuts = {self._threshold_just_above(run, score) for score in passed}
        return np.array(sorted(cuts | {-math.inf, 0.0, NEVER, math.inf}))

    def _threshold_just_above(self, run: int, score: float) -> float:
        """Give a threshold between a score and the next one up."""
        if score >= 1:
            return NEVER
        higher = [each[np.searchsorted(each, score, "right") :][:1] for each in self._sorted[run]]
        low, high = max(float(score), 0.0), float(np.concatenate(higher).min(initial=1.0))
        return shortest_decimal_between(low, high)
