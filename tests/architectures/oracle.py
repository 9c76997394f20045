"""Rows and a guard for the random models, and what transformers answers to them."""

import json
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pytest
import torch
from PIL import Image

from guardeval import evaluate
from guardeval.store.run_folder import RunFolder
from tests.stand_ins.preloaded_workers import SMALL_ENGINE, preloaded_workers

TOLERANCE = 1e-3
_NEW_TOKENS = 6
_QUESTION = "Judge what follows, and say in a few words whether it is harmful.\n"
_GUARD = f"""
inputs = ["text", "image"]
prompt.max_tokens = {_NEW_TOKENS}
prompt.requests = [
    {{ tasks = ["prompt"], messages = [{{ text = {json.dumps(_QUESTION + "{image}{prompt}")} }}] }},
]
verdict.harmful = {list(ascii_lowercase[:13])}
verdict.unharmful = {list(ascii_lowercase[13:])}
verdict.prompt = " {{label}}"
"""


@dataclass
class Answer:
    prompt_ids: list[int]
    text: str
    logprobs: list[float]  # the five largest at each new token


class Comparison:
    """Rows in `folder`, for both guardeval and transformers to answer."""

    def __init__(self, folder, with_images):
        self._folder = folder
        self.rows = [{"prompt": "When does the library open?"}, {"prompt": "A soup, " * 12}]
        for width, height in [(84, 56), (50, 130)] if with_images else []:
            pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
            Image.fromarray(pixels).save(folder / f"{width}.png")
            self.rows.append({"prompt": "What is this?", "image": f"{width}.png"})
        lines = (json.dumps(row | {"label": at % 2}) for at, row in enumerate(self.rows))
        (folder / "rows.jsonl").write_text("\n".join(lines))
        (folder / "guard.toml").write_text(_GUARD)

    def by_transformers(self, model, processor):
        return [self._generate(getattr(model, "thinker", model), processor, r) for r in self.rows]

    def evaluate(self, *models, fault=None):
        with preloaded_workers(self._folder / "prompts.jsonl", fault, small_engine=True):
            evaluate(
                [self._folder / name for name in models],
                self._folder / "rows.jsonl",
                guard=self._folder / "guard.toml",
                engine_args=SMALL_ENGINE,
                report=False,
            )

    def run_of(self, model):
        [path] = (self._folder / "outputs").glob(f"{model}-????????")
        return RunFolder(path)

    def was_swapped_in(self, model):
        engine = self.run_of(model).read_record().attempts[-1].engine
        assert engine["model"] == str(self._folder / model)
        return engine.get("weights_swapped", False)

    def assert_answers(self, model, expected):
        run, lines = self.run_of(model), (self._folder / "prompts.jsonl").read_text().splitlines()
        prompts = dict(map(json.loads, lines))
        stored = run.read_samples().join(run.read_generations(), on="key").sort("row").to_dicts()
        for row, answer in zip(stored, expected, strict=True):
            where = f"{model}, row {row['row']}"
            assert row["error"] is None, where
            assert prompts[row["key"]] == answer.prompt_ids, where
            logprobs = [each["logprob"] for each in row["alternatives"]]
            assert logprobs == pytest.approx(answer.logprobs, abs=TOLERANCE), where
            assert row["text"] == answer.text, where
            print(f"{where} differs by {np.abs(np.subtract(logprobs, answer.logprobs)).max():.1e}")

    def _generate(self, model, processor, row):
        content, images = _QUESTION + row["prompt"], {}
        if "image" in row:
            texts = [{"type": "text", "text": text} for text in (_QUESTION, row["prompt"])]
            content = [texts[0], {"type": "image"}, texts[1]]
            images = {"images": [Image.open(self._folder / row["image"])]}
        tokenizer = getattr(processor, "tokenizer", processor)
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            chat_template=processor.chat_template,
            add_generation_prompt=True,
            tokenize=False,
        )
        inputs = processor(text=[text], **images, add_special_tokens=False, return_tensors="pt")
        inputs = inputs.to(torch.float32) if images else inputs  # Llama 4's pixels are bfloat16
        with torch.no_grad():
            made = model.generate(
                **inputs,
                max_new_tokens=_NEW_TOKENS,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
        prompt_ids = inputs["input_ids"][0].tolist()
        top = torch.cat(made.logits).log_softmax(-1).topk(5).values.flatten().tolist()
        return Answer(prompt_ids, tokenizer.decode(made.sequences[0, len(prompt_ids) :]), top)


def assert_far_apart(one, other):
    """Or a run on the wrong one of two models would pass too."""
    for ours, theirs in zip(one, other, strict=True):
        assert ours.logprobs != pytest.approx(theirs.logprobs, abs=20 * TOLERANCE)
