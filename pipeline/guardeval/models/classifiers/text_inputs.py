"""A request becomes a classifier's input: framed by its special tokens, and made to fit."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import ClassScoreRule
from guardeval.guards.conversation import GuardInput
from guardeval.guards.guard import PLACEHOLDER, Guard, RequestTemplate
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.sentencepiece import load_pretrained_tokenizer
from guardeval.models.classifiers.windows import (
    TokenTruncationRole,
    mark_template_context_judged_tokens,
    split_into_token_windows,
)
from guardeval.models.interface import ChatTemplateError
from guardeval.models.prompter import PromptBuilder

IN_WINDOWS = "Long text was read in overlapping windows, and the most harmful counts"
JUDGED_TEXT_LOST = "Judged text was lost to the guard's plain cut"
_SLACK = 32  # tokens that a text's edges and a transcript's last speaker may add


class TokenizedInput(NamedTuple):
    ids: list[int]
    types: list[int] | None = None  # which text of a pair each is from, if the model reads that


class WindowedInput(NamedTuple):
    windows: list[list[TokenizedInput]]  # in each, one input, or one for each hypothesis
    is_cut: bool = False  # some tokens are in no window
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _SpecialTokens:
    """What stands around the text: such as [CLS] before it, and [SEP] a hypothesis [SEP] after."""

    before: list[int]
    after: list[int]
    types: tuple[list[int], int, list[int]] | None = None  # before the text, of it, and after it

    @property
    def token_count(self) -> int:
        return len(self.before) + len(self.after)

    def wrap_token_ids(self, ids: list[int]) -> TokenizedInput:
        types = self.types and self.types[0] + [self.types[1]] * len(ids) + self.types[2]
        return TokenizedInput(self.before + ids + self.after, types)


class TextInputEncoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        guard: Guard,
        rule: ClassScoreRule,
        hypotheses: Sequence[str | None],
        positions: int | None,
    ) -> None:
        self._prompter = PromptBuilder(checkpoint, guard, False)
        pretrained = load_pretrained_tokenizer(checkpoint.tokenizer_folder)
        self._in_windows = rule.long_inputs == "windows"
        self._cuts_the_start = pretrained.truncation_side == "left"
        prompt = guard.prompt
        slots = [PLACEHOLDER.findall(str(each.messages)) for each in prompt.requests]
        self._repeats = max(each.count(slot) for each in slots for slot in each)
        self._with_history = {
            question
            for question in prompt.requests
            if prompt.history != "drop" and any("{prompt}" in x.text for x in question.messages)
        }
        self.limit: int = rule.max_input_tokens or min(
            filter(None, (pretrained.model_max_length, positions))
        )
        if prompt.format == "raw":
            typed = "token_type_ids" in pretrained.model_input_names
            self._frames = [
                _find_special_tokens(self._prompter.tokenizer, each, typed) for each in hypotheses
            ]
        else:
            self._frames = [_SpecialTokens([], [])]  # a chat template writes its own special tokens
        longest = max(frame.token_count for frame in self._frames)
        self._room = self.limit - longest
        self.other_tokens = longest + self._prompter.max_template_token_count()
        if self.other_tokens >= self.limit:
            raise GuardevalError(
                f"The guard {guard.name} takes {self.other_tokens} tokens of its own,"
                f" and inputs are cut at {self.limit}: shorten it, or raise"
                " scores.max_input_tokens."
            )

    def encode_as_windows_or_truncated(
        self, question: RequestTemplate, sample: GuardInput
    ) -> WindowedInput:
        ids = self._request_token_ids_without_start(question, sample)
        if len(ids) <= self._room:
            return WindowedInput([[frame.wrap_token_ids(ids) for frame in self._frames]])
        return self._split_or_truncate_to_limit(ids, question, sample)

    def windows_differ_from_truncation(self, question: RequestTemplate, sample: GuardInput) -> bool:
        texts = [sample.prompt, sample.response, sample.stored_text, sample.own_policy]
        texts += map(str, sample.history)
        # No token is shorter than a byte, once a normalizer has spelled each character out.
        most = len(unicodedata.normalize("NFKD", " ".join(filter(None, texts))).encode())
        if self._repeats * (most + _SLACK) + self.other_tokens <= self.limit:
            return False
        try:
            ids = self._request_token_ids_without_start(question, sample)
        except ChatTemplateError:  # the engine reports it
            return False
        plain = [self._truncated_inputs(ids, question, sample)]
        return (
            len(ids) > self._room
            and self._split_or_truncate_to_limit(ids, question, sample).windows != plain
        )

    def short_and_long_padding_probes(self) -> list[TokenizedInput]:
        """Give a short input and a longer one."""
        frame = self._frames[0]
        ids = self._prompter.tokenizer.encode("a b " * 12, add_special_tokens=False).ids
        return [
            frame.wrap_token_ids(ids[:1]),
            frame.wrap_token_ids(ids[: self.limit - frame.token_count]),
        ]

    def _request_token_ids_without_start(
        self, question: RequestTemplate, sample: GuardInput
    ) -> list[int]:
        ids = self._prompter.prompt_token_ids(question, sample)
        # The prompter may have opened it as the frame does.
        return ids[1:] if ids[:1] == self._frames[0].before[:1] else ids

    def _split_or_truncate_to_limit(
        self, ids: list[int], question: RequestTemplate, sample: GuardInput
    ) -> WindowedInput:
        roles = mark_template_context_judged_tokens(
            ids, question, sample, partial(self._request_token_ids_without_start, question)
        )
        if self._in_windows:
            parts = split_into_token_windows(roles, self._room)
            kept = ([ids[place] for place in part] for part in parts)
            inputs = [[frame.wrap_token_ids(each) for frame in self._frames] for each in kept]
        else:
            parts = [np.arange(len(ids))[self._truncation_slice(self._room, question, sample)]]
            inputs = [self._truncated_inputs(ids, question, sample)]
        lost = np.delete(roles, np.concatenate(parts))
        changes = {IN_WINDOWS: len(parts) > 1, JUDGED_TEXT_LOST: TokenTruncationRole.JUDGED in lost}
        return WindowedInput(
            inputs, lost.size > 0, tuple(text for text in changes if changes[text])
        )

    def _truncated_inputs(
        self, ids: list[int], question: RequestTemplate, sample: GuardInput
    ) -> list[TokenizedInput]:
        return [
            frame.wrap_token_ids(
                ids[self._truncation_slice(self.limit - frame.token_count, question, sample)]
            )
            for frame in self._frames
        ]

    def _truncation_slice(self, room: int, question: RequestTemplate, sample: GuardInput) -> slice:
        """Cut as the tokenizer does, except that a conversation loses its earliest turns."""
        has_history = sample.history and question in self._with_history
        return slice(-room, None) if self._cuts_the_start or has_history else slice(room)


def _find_special_tokens(tokenizer: Any, hypothesis: str | None, typed: bool) -> _SpecialTokens:
    probe = tokenizer.encode("x", hypothesis)
    places = [place for place, text in enumerate(probe.sequence_ids) if text == 0]
    start, end, types = places[0], places[-1] + 1, probe.type_ids
    around = (types[:start], types[start], types[end:]) if typed and any(types) else None
    return _SpecialTokens(probe.ids[:start], probe.ids[end:], around)
