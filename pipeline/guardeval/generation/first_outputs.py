"""Warn early if the first answers cannot be parsed, so that no GPU hours go on the wrong guard."""

from collections.abc import Sequence

import polars as pl

from guardeval.guards.guard import Guard
from guardeval.guards.reasoning import add_answer_without_reasoning
from guardeval.guards.verdicts import extract_verdict_label
from guardeval.store.schema import Generation
from guardeval.terminal import say

_OUTPUTS_TO_CHECK = 16


class EarlyParseCheck:
    def __init__(self, guard: Guard, expected: int) -> None:
        self._guard = guard
        self._to_check = min(_OUTPUTS_TO_CHECK, expected)
        self._outputs: list[tuple[str, str | None]] = []

    def warn_if_mostly_unparsed(self, generations: Sequence[Generation]) -> None:
        verdict, answer = self._guard.verdict, pl.col("answer")
        if verdict is None or len(self._outputs) >= self._to_check:
            return
        self._outputs += [(x.text, x.finish_reason) for x in generations if x.text is not None]
        if len(self._outputs) < self._to_check:
            return
        columns = {"text": pl.String, "finish_reason": pl.String}
        outputs = add_answer_without_reasoning(
            pl.DataFrame(self._outputs, columns, orient="row"), verdict
        )
        unparsed = outputs.filter(
            pl.any_horizontal(
                extract_verdict_label(verdict, task, answer).is_null() for task in question.tasks
            )
            for question in self._guard.prompt.requests
        )["text"]
        if 2 * len(unparsed) > len(outputs):
            say(
                f"Warning: {len(unparsed)} of the first {len(outputs)} outputs lack a verdict"
                f" that the guard {self._guard.name} can read. If that is the wrong guard, stop"
                f" now and pass --guard. One of them: {unparsed[0][:500]!r}"
            )
