"""Output tokens become text, with the few log-probabilities that a verdict's probability needs."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress, count
from typing import Any

from guardeval.store.schema import TokenAlternative

TOP_TOKENS = 5
PLACES_AT_EACH_END = 32  # a runaway output can spell a label a thousand times
_LEAD = re.compile(r"^[\W_]+")


class AnswerTokenDecoder:
    """Decodes an answer once, which costs far less than vLLM's decoding of every alternative.

    The text begins with `prefill`, so that it reads as if the model had written it all.
    """

    def __init__(
        self,
        tokenizer: Any,
        label_words: Sequence[str],
        prefill: str = "",
        keep_special_tokens: bool = False,
    ) -> None:
        self._tokenizer = tokenizer
        self._decode = partial(tokenizer.decode, skip_special_tokens=not keep_special_tokens)
        self._begun = tokenizer.encode(prefill, add_special_tokens=False).ids if prefill else []
        self._words = tuple(word.lower() for word in label_words)
        self._alone = cache(lambda token: self._decode([token]))
        self._piece = cache(lambda token: _LEAD.sub("", self._alone(token)))
        self._may_start_label = cache(self._starts_like_a_label)

    def decode_with_label_logprobs(
        self, tokens: Sequence[int], top_at: Callable[[int], dict[int, float]]
    ) -> tuple[str, list[TokenAlternative]]:
        """Give the text and its alternatives. `top_at` has a position's likeliest tokens."""
        tokens, begun = [*self._begun, *tokens], len(self._begun)
        text: str = self._decode(tokens)
        places = []
        previous = 0
        characters = len(self._alone(tokens[0])) if tokens else 0
        for position in compress(count(), map(self._may_start_label, tokens)):
            # Stretches overlap by a token, as some decoders drop a first token's space.
            stretch = self._decode(tokens[previous : position + 1])
            characters += len(stretch) - len(self._alone(tokens[previous]))
            previous = position
            start = characters - len(self._piece(tokens[position]))
            before = text[start - 1 : start]
            inside_a_word = before.isascii() and before.isalpha()  # Chinese leaves no space
            spells_label = text[start : start + 80].lower().startswith(self._words)
            if spells_label and not inside_a_word and position >= begun:
                places.append((position - begun, start))
        del places[PLACES_AT_EACH_END:-PLACES_AT_EACH_END]
        alternatives: list[TokenAlternative] = []
        for position, start in places:
            offset = len(text[:start].encode())
            alternatives += [
                {"offset": offset, "token": self._piece(token), "logprob": logprob}
                for token, logprob in top_at(position).items()
            ]
        return text, alternatives

    def label_start_token_ids(self) -> list[int]:
        """List every token at which `decode_with_label_logprobs` may ask for alternatives."""
        return list(filter(self._may_start_label, range(self._tokenizer.get_vocab_size())))

    def _starts_like_a_label(self, token: int) -> bool:
        piece = self._piece(token).lower()
        return bool(piece) and any(
            word.startswith(piece) or piece.startswith(word) for word in self._words
        )
