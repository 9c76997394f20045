"""The statistical test of whether a model's new answers differ from its stored ones.

Some servers answer the same request differently from time to time. So a difference from the stored
answer counts only as far as it exceeds the differences among repeated answers.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

FIRST_SAMPLE = 48  # requests that are sent once
SECOND_SAMPLE = 100  # requests that are sent several times, if any of the first answers differs
_SECOND_BUDGET = 500  # requests, counting the repeats
_MOST_REPEATS = 16
_FALSE_ALARM_RATE = 0.01  # shared between the test of verdicts and the test of scores
_LOG_ODDS_STEP = 0.1  # a smaller difference between two probabilities is ignored
_MOST_STEPS = 10
_SMALLEST_PROBABILITY = 1e-5


class ParsedAnswer(NamedTuple):
    """All that scoring reads from one answer."""

    verdicts: tuple[str | None, ...]  # one for each task
    probabilities: tuple[float | None, ...] = ()
    categories: frozenset[str] = frozenset()


class ModelChangeTestResult(NamedTuple):
    result: Literal["same", "within noise", "verdicts changed", "scores changed", "no answers"]
    changed: int = 0  # requests whose stored verdicts or scores never came back
    compared: int = 0


# Sends the first N requests a number of times. Gives each one's answers, the stored one first.
AskAgain = Callable[[int, int], Awaitable[list[list[ParsedAnswer]]]]
Distance = Callable[[ParsedAnswer, ParsedAnswer], int]


async def detect_model_change(ask_again: AskAgain, stored_requests: int) -> ModelChangeTestResult:
    tests: dict[Literal["verdicts changed", "scores changed"], Distance] = {
        "verdicts changed": _verdicts_differ,
        "scores changed": _score_distance_in_log_odds_steps,
    }
    first = await ask_again(FIRST_SAMPLE, 1)
    if not first:
        return ModelChangeTestResult("no answers")
    if not any(distance(*pair) for pair in first for distance in tests.values()):
        return ModelChangeTestResult("same")
    count = min(stored_requests, SECOND_SAMPLE)
    second = await ask_again(count, min(_SECOND_BUDGET // count, _MOST_REPEATS))
    if not second:
        return ModelChangeTestResult("no answers")
    for result, distance in tests.items():
        if _model_change_p_value(second, distance) < _FALSE_ALARM_RATE / len(tests):
            changed = sum(all(distance(old, each) for each in new) for old, *new in second)
            return ModelChangeTestResult(result, changed, len(second))
    return ModelChangeTestResult("within noise")


def _model_change_p_value(answers: Sequence[Sequence[ParsedAnswer]], distance: Distance) -> float:
    """Give the chance that an unchanged model puts its stored answers this far from its new ones.

    This is an exact permutation test: if the model is the same, any of a request's answers could
    have been the stored one.
    """
    distribution: NDArray[np.floating] = np.ones(1)  # of the total distance
    observed = 0
    for repeats in answers:
        if len(set(repeats)) > 1:
            totals = [sum(distance(one, other) for other in repeats) for one in repeats]
            distribution = np.convolve(distribution, np.bincount(totals) / len(totals))
            observed += totals[0]
    return float(distribution[observed:].sum())


def _verdicts_differ(one: ParsedAnswer, other: ParsedAnswer) -> int:
    return one.verdicts != other.verdicts


def _score_distance_in_log_odds_steps(one: ParsedAnswer, other: ParsedAnswer) -> int:
    """Count the steps of log-odds between the two probabilities that differ most."""
    if one.categories != other.categories or len(one.probabilities) != len(other.probabilities):
        return _MOST_STEPS
    steps = 0
    for a, b in zip(one.probabilities, other.probabilities, strict=True):
        if a != b:
            if a is None or b is None:
                return _MOST_STEPS
            steps = max(steps, int(abs(_log_odds(a) - _log_odds(b)) / _LOG_ODDS_STEP))
    return min(steps, _MOST_STEPS)


def _log_odds(probability: float) -> float:
    clipped = min(max(probability, _SMALLEST_PROBABILITY), 1 - _SMALLEST_PROBABILITY)
    return math.log(clipped / (1 - clipped))
