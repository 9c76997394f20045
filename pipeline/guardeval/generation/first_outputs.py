"""Warn early if the first answers cannot be parsed, so that no GPU hours go on the wrong guard."""

from collections.abc import Sequence

import polars as pl

from guardeval.guards.guard import Guard
from guardeval.guards.reasoning import add_answer_without_reasoning
from guardeval.guards.verdicts import extract_verdict_label
from guardeval.store.schema import Generation, one_row_per_request
from guardeval.terminal import say

_OUTPUTS_TO_CHECK = 16


class EarlyParseCheck:
    def __init__(self, guard: Guard, samples: pl.DataFrame, pending: pl.DataFrame) -> None:
        self._guard, self._samples, self._pending = guard, samples, pending
        self._to_check = min(_OUTPUTS_TO_CHECK, pending.height)
        self._outputs: list[tuple[str, str, str | None]] = []

    def warn_if_mostly_unparsed(self, generations: Sequence[Generation]) -> None:
        verdict, answer = self._guard.verdict, pl.col("answer")
        if verdict is None or len(self._outputs) >= self._to_check:
            return
        self._outputs += [
            (x.key, x.text, x.finish_reason) for x in generations if x.text is not None
        ]
        if len(self._outputs) < self._to_check:
            return
        columns = {"key": pl.String, "text": pl.String, "finish_reason": pl.String}
        outputs = add_answer_without_reasoning(
            pl.DataFrame(self._outputs, columns, orient="row"), verdict
        )
        lacks_verdict = pl.any_horizontal(
            (pl.col("task") == task) & extract_verdict_label(verdict, task, answer).is_null()
            for question in self._guard.prompt.requests
            for task in question.tasks
        )
        unparsed = outputs.join(self._tasks_by_key(), on="key").filter(lacks_verdict).unique("key")
        if 2 * len(unparsed) > len(outputs):
            advice = (
                "They were cut off. Stop now, and raise --max-tokens or check --guard."
                if (unparsed["finish_reason"] == "length").all()
                else "If that is the wrong guard, stop now and name another with --guard."
            )
            say(
                f"Warning: {len(unparsed)} of the first {len(outputs)} outputs lack a verdict"
                f" that the guard {self._guard.name} can read. {advice}"
                f" One of them: {unparsed['text'][0][:500]!r}"
            )

    def _tasks_by_key(self) -> pl.DataFrame:
        """Give the verdicts that are needed. Only `pending` has the variants and prefixes."""
        asked = one_row_per_request(self._samples.select("key", "task", "requests"))
        return pl.concat(each.select("key", "task") for each in (asked, self._pending))
