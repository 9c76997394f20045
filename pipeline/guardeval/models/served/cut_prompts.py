"""Detecting, without a tokenizer, that a server truncated a prompt to fit its context."""

from collections.abc import Sequence

from guardeval.guards.conversation import ChatMessage

PROMPT_CUT = (
    "The server dropped part of the prompt (give it a longer context, then pass --retry-errors)"
)
# No context is this short. A lower count may leave out tokens that the provider had cached.
_SHORTEST_CONTEXT = 500


class TruncationDetector:
    """Compares each reply's count of tokens with the prompt's length, and with other rows'."""

    def __init__(self) -> None:
        self._longest = (0, 0)  # tokens and characters

    def was_prompt_truncated(self, turns: Sequence[ChatMessage], counted: int | None) -> bool:
        if counted is None or counted < _SHORTEST_CONTEXT:
            return False
        text = " ".join(part for turn in turns for part in turn.parts if part)
        # A word takes a token at least, unless it is very short.
        is_too_few = counted < 0.9 * min(len(text.split()), len(text) / 5)
        # Long rows go first, so a ceiling shows before the rows that only just reach it.
        most_tokens, its_characters = self._longest
        is_at_ceiling = counted == most_tokens and len(text) < 0.9 * its_characters
        self._longest = max(self._longest, (counted, len(text)))
        return is_too_few or is_at_ceiling
