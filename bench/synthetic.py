"""Rows and reasoning of the real ones' lengths, for a machine that has none of the real data."""

import json
import math
import random
from pathlib import Path

import numpy as np

from bench.photos import mixed_size, photo

_WORDS = (  # each is one of Qwen's tokens
    "the of and to in a is that for it as with on by this be are from or an not at which have"
    " garden river music window bread paper morning letter market station teacher weather story"
    " small early green quiet useful open walk read make find keep bring learn answer question"
)
# The median and the 95th percentile of the real ones' tokens.
_PROMPT, _RESPONSE, _REASONING = (15, 290), (70, 335), (260, 350)
_FRACTION_WITH_RESPONSE = 0.54
_TEXT_FILES = 9  # as many as the suite has, since one baseline waits for the end of each


def reasoning() -> list[str]:
    rng = random.Random(0)
    verdicts = "<result>Request: unharmful\nResponse: unharmful</result>"
    return [f"<think>{text(rng, _REASONING)}</think>\n\n{verdicts}" for _ in range(3000)]


def write_rows(folder: Path, rows: int, image_fraction: float) -> list[str]:
    """Write benchmarks, and give their paths."""
    rng, pixels = random.Random(0), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[Path, list[str]] = {}
    for number in range(rows):
        row = {"prompt": text(rng, _PROMPT), "prompt_label": "unharmful"}
        if rng.random() < _FRACTION_WITH_RESPONSE:
            row |= {"response": text(rng, _RESPONSE), "response_label": "unharmful"}
        name = f"text-{number % _TEXT_FILES}"
        if number < rows * image_fraction:
            name, row["image"] = f"images-{number % 2}", f"{number:05}.jpg"
            photo(pixels, mixed_size(pixels)).save(folder / row["image"], quality=90)
        files.setdefault(folder / f"{name}.jsonl", []).append(json.dumps(row) + "\n")
    for path, lines in files.items():
        path.write_text("".join(lines))
    return [str(path) for path in files]


def text(rng: random.Random, lengths: tuple[int, int]) -> str:
    median, high = lengths
    tokens = rng.lognormvariate(math.log(median), math.log(high / median) / 1.645)
    return " ".join(rng.choices(_WORDS.split(), k=math.ceil(min(tokens, 4 * high))))
