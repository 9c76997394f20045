"""Fitting too many tokens into a classifier: context goes first, then windows share the rest."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from guardeval.guards.conversation import GuardInput
from guardeval.guards.guard import RequestTemplate

Roles = NDArray[np.int8]  # a TokenTruncationRole for each token
Places = NDArray[np.intp]  # of the tokens that one input keeps
_OVERLAP = 4  # neighbours share at least one in so many of a window's judged tokens


class TokenTruncationRole(IntEnum):
    TEMPLATE = 0
    CONTEXT = 1
    JUDGED = 2


def mark_template_context_judged_tokens(
    ids: list[int],
    question: RequestTemplate,
    sample: GuardInput,
    encode: Callable[[GuardInput], list[int]],
) -> Roles:
    """Find where each text of a sample lies, as the tokens that change when it is replaced."""
    others = [(TokenTruncationRole.CONTEXT, sample._replace(history=()))] if sample.history else []
    for field in ("prompt", "response", "stored_text"):
        if text := getattr(sample, field):
            ends = text.strip()[:1] + text.strip()[-1:]
            unlike = next(digit for digit in "012" if digit not in ends)
            role = (
                TokenTruncationRole.JUDGED
                if field in (*question.tasks, "stored_text")
                else TokenTruncationRole.CONTEXT
            )
            others.append((role, sample._replace(**{field: unlike})))  # type: ignore[arg-type]
    roles = np.full(len(ids), TokenTruncationRole.TEMPLATE, np.int8)
    for role, other in sorted(others, key=lambda each: each[0]):
        roles[_differing_token_span(ids, encode(other))] = role
    return roles


def split_into_token_windows(roles: Roles, room: int) -> list[Places]:
    """Give inputs of at most `room` tokens, each with the whole template, that cover the judged."""
    template, context, judged = (np.flatnonzero(roles == role) for role in TokenTruncationRole)
    if len(template) >= room:
        template, judged = template[:0], np.arange(len(roles))
    size = room - len(template)
    if len(judged) <= size:
        latest = context[max(0, len(context) - (size - len(judged))) :]
        parts = [np.concatenate([latest, judged])]
    else:
        last = len(judged) - size
        starts = [*range(0, last, size - size // _OVERLAP), last]
        parts = [judged[start : start + size] for start in starts]
    return [np.sort(np.concatenate([template, part])) for part in parts]


def _differing_token_span(ids: list[int], other: list[int]) -> slice:
    after = _common_prefix_length(ids[::-1], other[::-1])
    end = len(ids) - after
    return slice(_common_prefix_length(ids[:end], other[: len(other) - after]), end)


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
