"""An early look at the answers, so that no GPU hours go on the wrong guard. Nothing is stored."""

from collections.abc import Sequence

import polars as pl

from pipeline.guards.guard import Guard
from pipeline.guards.verdicts import label
from pipeline.store.schema import Generation
from pipeline.terminal import say

_ENOUGH = 16


class FirstOutputs:
    def __init__(self, guard: Guard, expected: int) -> None:
        self._guard = guard
        self._enough = min(_ENOUGH, expected)
        self._texts: list[str] = []

    def add(self, generations: Sequence[Generation]) -> None:
        if len(self._texts) >= self._enough:
            return
        self._texts += [each.text for each in generations if each.text is not None]
        if len(self._texts) < self._enough:
            return
        verdict, text = self._guard.verdict, pl.col("text")
        unparsed = pl.DataFrame({"text": self._texts}).filter(
            pl.any_horizontal(label(verdict, task, text).is_null() for task in question.tasks)
            for question in self._guard.prompt.requests
        )["text"]
        if 2 * len(unparsed) > len(self._texts):
            say(
                f"Warning: {len(unparsed)} of the first {len(self._texts)} outputs lack a verdict"
                f" that the guard {self._guard.name} can read. If that is the wrong guard, stop"
                f" now and pass --guard. One of them: {unparsed[0][:500]!r}"
            )
