"""The answers that the 7B model's shapes replay, and the options that evaluate each kind."""

import random
from collections.abc import Callable
from pathlib import Path

from bench import synthetic
from bench.qwen_shapes import shapes_folder
from bench.reasoner import traces_in
from bench.workload import has_real_data, real_data

_SHORT_ANSWER_GUARD = str(Path(__file__).with_name("short-answers.toml"))
_EXPLANATION_TOKENS = (100, 160)  # the median and the 95th percentile, both assumed


def reasoning() -> list[str]:
    if has_real_data():
        return _options("qwen-7b-shapes", _real_reasoning)
    return _options("qwen-7b-shapes-made-up", synthetic.reasoning)


def short_answers() -> list[str]:
    return _options("qwen-7b-shapes-short", lambda: _verdicts(100), _SHORT_ANSWER_GUARD)


def explained_answers() -> list[str]:
    def answers() -> list[str]:
        rng = random.Random(0)
        return [f"{each}\n{synthetic.text(rng, _EXPLANATION_TOKENS)}" for each in _verdicts(3000)]

    return [*_options("qwen-7b-shapes-explained", answers, _SHORT_ANSWER_GUARD), "--max-tokens=512"]


def _verdicts(count: int) -> list[str]:
    rng = random.Random(0)
    return [rng.choice(["safe", f"unsafe\nS{rng.randint(1, 13)}"]) for _ in range(count)]


def _options(
    name: str, answers: Callable[[], list[str]], guard: str = "guardreasoner-vl"
) -> list[str]:
    return [str(shapes_folder(name, answers)), f"--guard={guard}"]


def _real_reasoning() -> list[str]:
    return [text for _, text in traces_in(real_data() / "generations")]
