"""Words, as a stream is measured in: between spaces, or a letter of a script that has none."""

import re

# Thai and Lao, Burmese, Khmer, kana, and Chinese characters with their punctuation.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
)
WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def word_end_offsets(text: str) -> list[int]:
    return [word.end() for word in WORD.finditer(text)]


def count_words(text: str) -> int:
    return WORD.subn("", text)[1]
