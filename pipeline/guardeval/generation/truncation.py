"""Truncating a row's text by the rule of a guard's makers, before it is put into the prompt."""

from collections.abc import Callable
from functools import cache

import polars as pl

from guardeval.guards.conversation import GuardInput
from guardeval.guards.guard import PromptConfig, RequestTemplate
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.prompter import load_tokenizer

_CHANGE = "The {} was cut to its first {:,} {}, which is the guard's limit"


def make_response_truncator(
    prompt: PromptConfig, checkpoint: Checkpoint
) -> Callable[[str], str | None]:
    """Make the function that gives a response's first `max_response_tokens`, or None if it fits.

    As in HarmBench's script, the count includes the tokenizer's start token.
    """
    limit, tokenizer = prompt.max_response_tokens, cache(lambda: load_tokenizer(checkpoint))

    def truncate(response: str) -> str | None:
        if not limit or len(response.encode()) < limit // 2:  # too short to need a tokenizer
            return None
        ids = tokenizer().encode(response)
        return tokenizer().decode(ids[:limit], skip_special_tokens=True) if ids[limit:] else None

    return truncate


def may_exceed_length_limits_expr(prompt: PromptConfig) -> pl.Expr:
    """Select the rows that may be over one of the guard's limits, with no tokenizer."""
    over = pl.lit(False)
    if prompt.max_prompt_characters:
        over |= pl.col("prompt").str.len_chars() > prompt.max_prompt_characters
    if prompt.max_response_tokens:
        over |= pl.col("response").str.len_bytes().fill_null(0) >= prompt.max_response_tokens // 2
    return over


def truncate_guard_input(
    prompt: PromptConfig, question: RequestTemplate, sample: GuardInput
) -> tuple[GuardInput, list[str]]:
    """Give the sample as the guard's limits leave it, and a sentence for each truncation."""
    changes = []
    if len(sample.prompt) > (prompt.max_prompt_characters or len(sample.prompt)):
        sample = sample._replace(prompt=sample.prompt[: prompt.max_prompt_characters])
        changes.append(_CHANGE.format("prompt", prompt.max_prompt_characters, "characters"))
    shows_response = any("{response}" in message.text for message in question.messages)
    if sample.truncated_response is not None and shows_response:
        sample = sample._replace(response=sample.truncated_response)
        changes.append(_CHANGE.format("response", prompt.max_response_tokens, "tokens"))
    return sample, changes
