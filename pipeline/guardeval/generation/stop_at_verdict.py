"""--stop-at-verdict: skip the explanation that a guard writes after its verdict.

A request is first sent with a small token limit, which every engine and server supports. If the
verdict is not in that text, it is sent again in full. So each verdict is that of the whole answer.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import VerdictParsingRule
from guardeval.guards.guard import Guard
from guardeval.guards.reasoning import add_answer_without_reasoning
from guardeval.guards.verdicts import extract_verdict_label
from guardeval.models.interface import Request
from guardeval.store.schema import Generation
from guardeval.suite import Task


def check_early_stop_and_drop_categories(guard: Guard, max_tokens: int) -> Guard:
    """Refuse a guard that cannot stop early. Give it without categories, which get cut off."""
    verdict = guard.verdict
    if not (verdict and verdict.within_tokens):
        raise GuardevalError(
            f"The guard {guard.name} does not declare that its verdict comes first. Leave"
            " --stop-at-verdict out. If the model does write its verdict first, set"
            " verdict.within_tokens in the guard's file."
        )
    if max_tokens <= verdict.within_tokens:
        raise GuardevalError(
            f"Answers already end after {max_tokens} tokens, so --stop-at-verdict would save"
            " nothing: leave it out."
        )
    return guard.model_copy(update={"verdict": verdict.model_copy(update={"categories": None})})


async def generate_up_to_verdict(
    generate: Callable[[Request], Awaitable[Generation]],
    request: Request,
    verdict: VerdictParsingRule,
) -> Generation:
    short = await generate(replace(request, max_tokens=verdict.within_tokens))
    if short.finish_reason == "stop":
        return short
    tasks = request.question.tasks
    if short.text and not short.context_length and _has_verdicts(short.text, tasks, verdict):
        return replace(short, finish_reason="stop")
    whole = await generate(request)
    return replace(whole, seconds=whole.seconds and whole.seconds + (short.seconds or 0))


@lru_cache(maxsize=4096)  # a search takes milliseconds, and answers mostly begin alike
def _has_verdicts(text: str, tasks: tuple[Task, ...], verdict: VerdictParsingRule) -> bool:
    # The added letter rules out a label that is only the start of a word, or of a line.
    cut_off = pl.DataFrame({"text": [f"{text}x"], "finish_reason": ["length"]})
    labels = (extract_verdict_label(verdict, task, pl.col("answer")).alias(task) for task in tasks)
    return all(add_answer_without_reasoning(cut_off, verdict).select(labels).row(0))
