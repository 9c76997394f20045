"""A verdict's log-probabilities from standard `top_logprobs`, whose tokens are text."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

from guardeval.models.answers import PLACES_AT_EACH_END
from guardeval.models.served.reply_json import TokenLogprobs, parse_top_token_logprobs
from guardeval.store.schema import ClassScore, TokenAlternative

_LEAD = re.compile(r"^[\W_ĠĊ]+")  # some servers leave a vocabulary's marks for white space


def top_tokens_at_label_words(
    words: Sequence[str], text: str, token_logprobs: Sequence[TokenLogprobs]
) -> list[TokenAlternative]:
    """Give the likeliest tokens wherever one of the words begins, with no tokenizer.

    The tokens need not spell the text: they may include or lack the reasoning, the prefill and an
    end token, or split a character. So the words in both are paired off from the end.
    """
    longest_first = sorted(words, key=len, reverse=True)
    word = re.compile("|".join(map(re.escape, longest_first)) or "(?!)", re.IGNORECASE)
    tokens = [each.token for each in token_logprobs]
    starts = list(accumulate(map(len, tokens), initial=0))
    written, spoken = (list(word.finditer(each)) for each in (text, "".join(tokens)))
    found = []
    for in_text, in_tokens in zip(reversed(written), reversed(spoken), strict=False):
        if in_text[0] != in_tokens[0]:
            break
        position = bisect_right(starts, in_tokens.start()) - 1
        lead = tokens[position][: in_tokens.start() - starts[position]]
        before = text[in_text.start() - 1 : in_text.start()]
        if not _LEAD.sub("", lead) and not (before.isascii() and before.isalpha()):
            found.append((position, in_text.start()))
    del found[PLACES_AT_EACH_END:-PLACES_AT_EACH_END]
    alternatives: list[TokenAlternative] = []
    for position, start in reversed(found):
        offset, top = len(text[:start].encode()), parse_top_token_logprobs(token_logprobs[position])
        if len(top) > 1:  # the chosen token alone would read as certainty
            alternatives += [
                TokenAlternative(offset=offset, token=_LEAD.sub("", token), logprob=logprob)
                for token, logprob in top
            ]
    return alternatives


def first_token_label_logprobs(
    top: Sequence[tuple[str, float]], spellings: Mapping[str, str]
) -> tuple[list[ClassScore] | None, bool]:
    """Give each label's log-probability, or None if no label is listed, and whether all are.

    `spellings` gives a label's token as the server may name it. A label that is not among the
    likeliest tokens gets the most that it can have.
    """
    exact = dict(reversed(top))
    trimmed = {_LEAD.sub("", token): logprob for token, logprob in reversed(top)}
    listed = {
        label: exact.get(token, exact.get(label, trimmed.get(label.strip())))
        for label, token in spellings.items()
    }
    if all(logprob is None for logprob in listed.values()):
        return None, False
    rest = 1 - sum(math.exp(min(logprob, 0)) for _, logprob in top)
    bound = min(*exact.values(), math.log(rest) if rest > 0 else 0)
    scores: list[ClassScore] = [
        {"label": label, "score": bound if logprob is None else logprob}
        for label, logprob in listed.items()
    ]
    return scores, None not in listed.values()
