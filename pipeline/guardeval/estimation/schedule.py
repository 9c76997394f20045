"""Which model answers which rows, and when it stops.

Changing models costs an engine start, so they take turns, each running its rounds in one go.
All get the same growing samples, which makes their differences paired. No decision looks
at a row outside the sample, so the same command takes the same steps whatever is stored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from guardeval.estimation.allocation import (
    StratifiedAverageEstimate,
    estimate_average,
    plan_first_sample,
    plan_next_sample,
)
from guardeval.estimation.strata import AverageTermArrays, Counts, Outcomes, Strata
from guardeval.scoring.results.figures import Figure

# If a rival could still be ahead of the best by CLOSE_RACE times the half-width, the closest models
# get one last round, which narrows their intervals to FINAL_ROUND_WIDTH times the half-width.
FINAL_ROUND_WIDTH, CLOSE_RACE, MAX_FINALISTS = 0.8, 2 / 3, 3


@dataclass(eq=False)
class ModelSamplingState:
    ask: Callable[[Counts], Outcomes]  # generates a sample, and gives its rows' outcomes
    score: Callable[[], Figure]  # gives the latest sample's figure, as the user will see it
    outcomes: Outcomes = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    round: int = 0  # the number of its latest sample
    dropped: bool = False  # it was clearly behind before it reached the precision


class AdaptiveSampler:
    def __init__(self, strata: Strata, terms: AverageTermArrays, points: float) -> None:
        self._strata, self._terms, self._points = strata, terms, points
        self._samples = [plan_first_sample(strata, terms, points)]

    def sample_all_models(self, models: Sequence[ModelSamplingState]) -> None:
        """Take each model to the precision, unless it falls clearly behind another."""
        waiting = []
        for place, model in enumerate(models):
            earlier = models[:place]
            self._run_model_on_round_sample(model, 0)
            # The first model, or one far ahead of all before it, may yet be beaten by a later one.
            # It waits for their first rounds, which costs one more engine start if it stays ahead.
            if model is not models[-1] and all(
                self._is_significantly_behind(each, model) for each in earlier
            ):
                waiting.append(model)
            else:
                self._sample_until_precise_or_behind(model, earlier)
        for model in reversed(waiting):
            self._sample_until_precise_or_behind(
                model, [each for each in models if each is not model]
            )
        self._sample_finalists_again(models)

    def current_estimate(self, model: ModelSamplingState) -> StratifiedAverageEstimate:
        return self._estimate_at_round(model, model.round)

    def _paired_difference(
        self, model: ModelSamplingState, rival: ModelSamplingState
    ) -> StratifiedAverageEstimate:
        """Give the model's figure minus the rival's, on the rows that both were asked."""
        shared = min(model.round, rival.round)
        return self._estimate_at_round(model, shared).paired_difference_from(
            self._estimate_at_round(rival, shared)
        )

    def _model_indices_best_first(self, models: Sequence[ModelSamplingState]) -> list[int]:
        """Give the models' places, best first. A dropped model's rough figure never comes first."""
        keys = [(each.dropped, -self.current_estimate(each).value) for each in models]
        return sorted(range(len(models)), key=keys.__getitem__)

    def _sample_until_precise_or_behind(
        self, model: ModelSamplingState, others: Sequence[ModelSamplingState]
    ) -> None:
        rivals = [each for each in others if not each.dropped]  # so that some model always stays
        while True:
            figure = self.current_estimate(model)
            forecast = figure.interval_half_width()
            # Scoring is slow, so it only confirms a forecast that is good enough.
            shown = _half_width(model.score()) if 0 < forecast <= self._points else forecast
            is_precise = shown <= self._points
            if any(self._is_significantly_behind(model, rival) for rival in rivals):
                model.dropped = not is_precise
                return
            # Close rivals are best told apart on the same rows.
            further = (rival for rival in rivals if rival.round > model.round)
            if is_precise and all(self._is_significantly_behind(rival, model) for rival in further):
                return
            if model.round + 1 == len(self._samples):
                self._samples.append(plan_next_sample(figure, self._points * forecast / shown))
            self._run_model_on_round_sample(model, model.round + 1)

    def _sample_finalists_again(self, models: Sequence[ModelSamplingState]) -> None:
        best, *others = (models[place] for place in self._model_indices_best_first(models))
        differences = {
            each: self._paired_difference(each, best) for each in others if not each.dropped
        }
        close = [
            rival
            for rival, difference in differences.items()
            if difference.value + difference.interval_half_width() > CLOSE_RACE * self._points
        ]
        if close:
            finalists = [best, *close][:MAX_FINALISTS]
            top = max(models, key=lambda each: each.round)
            self._samples.append(
                plan_next_sample(self.current_estimate(top), FINAL_ROUND_WIDTH * self._points)
            )
            final = len(self._samples) - 1
            for model in finalists:
                self._run_model_on_round_sample(model, final)
                self._sample_until_precise_or_behind(model, [])

    def _run_model_on_round_sample(self, model: ModelSamplingState, number: int) -> None:
        model.outcomes, model.round = model.ask(self._samples[number]), number

    def _estimate_at_round(
        self, model: ModelSamplingState, number: int
    ) -> StratifiedAverageEstimate:
        return estimate_average(self._strata, self._terms, model.outcomes, self._samples[number])

    def _is_significantly_behind(
        self, model: ModelSamplingState, rival: ModelSamplingState
    ) -> bool:
        difference = self._paired_difference(rival, model)
        return difference.value > difference.interval_half_width()


def _half_width(figure: Figure) -> float:
    """A withheld figure has no interval, and more rows would not give it one."""
    return 0 if figure.low is None or figure.high is None else (figure.high - figure.low) / 2
