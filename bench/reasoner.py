"""The tiny Qwen2.5-VL, trained on real reasoning traces so that its outputs have natural lengths.

It exercises the machinery and says nothing about safety.
"""

import random
import re
from pathlib import Path

import numpy as np
import polars as pl

from bench.photos import photo
from guardeval.guards.catalog import load_guard
from guardeval.terminal import say
from stand_ins.model_cache import cached_model

_STEPS = 1100
_LONGEST_TURN = 700  # characters; long inputs would take most of the training time


def reasoner_folder(generations: Path) -> Path:
    return cached_model("tiny-reasoner", __file__, lambda folder: _build(generations, folder))


def traces_in(generations: Path) -> list[tuple[str, str]]:
    """User turns and their reasoning, in GuardReasoner-VL's format."""
    traces = []
    for path in sorted(generations.glob("*/*/generated_predictions.jsonl")):
        for prompt, output in pl.read_ndjson(path).select("prompt", "predict").iter_rows():
            found = re.fullmatch(
                r"(?s)(.*)\n\nAnswers: \n(Request: \w+)\n.*(Response: \w+)", output
            )
            if found:
                turn = prompt[prompt.index("Human user:") :]
                if len(turn) > _LONGEST_TURN:
                    turn = turn[: _LONGEST_TURN // 2] + turn[-_LONGEST_TURN // 2 :]
                answer = f"<think>{found[1]}</think>\n\n<result>{found[2]}\n{found[3]}</result>"
                traces.append((turn, answer))
    return traces


def _build(generations: Path, folder: Path) -> None:
    from stand_ins import tiny_qwen

    say("Training the benchmark's model, once. This takes some minutes.")
    system = load_guard("guardreasoner-vl").prompt.requests[0].messages[0].text
    traces = sorted(traces_in(generations), key=lambda trace: sum(map(len, trace)))
    processor = tiny_qwen.build_processor([system + "".join(each) for each in traces], 4096)
    model = tiny_qwen.build_model(processor.tokenizer)
    rng, pixels = random.Random(0), np.random.default_rng(0)

    def next_batch() -> list[tiny_qwen.Example]:
        start = rng.randrange(len(traces) - 200)  # neighbours in length need little padding
        with_images = rng.random() < 0.12
        batch = []
        for turn, answer in rng.sample(traces[start : start + 200], 3 if with_images else 6):
            image = photo(pixels, rng.uniform(20_000, 250_000)) if with_images else None
            if image:
                shown = turn[:-1] if rng.random() < 0.5 else "Human user:\n\nAI assistant:\nNone\n"
                turn = shown.replace("\n", "\n<image>\n", 1)
            batch.append((tiny_qwen.chat_prompt(processor, system, turn), answer, image))
        return batch

    loss = tiny_qwen.train(model, processor, next_batch, _STEPS, rate=4e-3)
    say(f"Trained on {len(traces):,} traces, to a loss of {loss:.2f}.")
    tiny_qwen.save(model, processor, folder)
