"""Time a BERT classifier on real prompts: guardeval, transformers' pipeline and ONNX Runtime.

    uv pip install onnx onnxruntime
    python -m bench.classifier_speed [MODEL] [--source FOLDER] [--benchmark NAME] [--rows N]

Every method has its model loaded and warm, and its time includes tokenizing. Ours also includes
storing the scores. Both peers get the rows sorted by length. The pipeline takes 32 at a time.
ONNX Runtime gets the graph with BERT's fusions, and the faster of two ways to batch.

The peak is the best rate of torch and numpy on square float32 matrices. A method's share of it
counts only the products that the scores need, so padding and unread tokens count for nothing.
The rounds alternate between the methods, and each figure is a median. Exits 1 if guardeval is
under 70% of the peak, is slower than a peer, or has other scores than the pipeline.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.transformers.optimizer import optimize_model

from guardeval import terminal
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.generation.engines import EngineManager
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.settings import choose_model_and_apply_job_options
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint

TARGET_SHARE_OF_PEAK = 0.7
TOLERANCE = 1e-4  # of a logit
GUARD = """
prompt.format = "raw"
prompt.requests = [{ tasks = ["prompt"], messages = [{ text = "{prompt}" }] }]
scores.activation = "sigmoid"
scores.long_inputs = "cut"
"""
Method = Callable[[], tuple[float, list[float]]]  # seconds, and each text's first logit


def pipeline_method(classify: Any, texts: list[str]) -> Method:
    options = {"batch_size": 32, "truncation": True, "top_k": None, "function_to_apply": "none"}
    classify(texts[:2], **options)

    def timed() -> tuple[float, list[float]]:
        started, ordered = time.perf_counter(), sorted(texts, key=len)
        answers = dict(zip(ordered, classify(ordered, **options), strict=True))
        seconds, first = time.perf_counter() - started, classify.model.config.id2label[0]
        return seconds, [x["score"] for text in texts for x in answers[text] if x["label"] == first]

    return timed


def onnx_methods(classify: Any, texts: list[str], folder: Path) -> dict[str, Method]:
    tokenizer, config, path = classify.tokenizer, classify.model.config, str(folder / "model.onnx")
    # The optimizer finds attention only in its plain form.
    model = type(classify.model).from_pretrained(config.name_or_path, attn_implementation="eager")
    names = ["input_ids", "attention_mask"]
    example = tokenizer(["a", "a b c"], padding=True, return_tensors="pt")
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    inputs = tuple(example[name] for name in names)
    torch.onnx.export(model, inputs, path, input_names=names, dynamic_axes=axes, dynamo=False)
    fused = optimize_model(path, "bert", config.num_attention_heads, config.hidden_size)
    fused.save_model_to_file(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    session.run(None, {name: example[name].numpy() for name in names})

    def timed(tokens_in_batch: int) -> tuple[float, list[float]]:
        started, ids = time.perf_counter(), tokenizer(texts, truncation=True)["input_ids"]
        waiting = sorted(range(len(ids)), key=lambda row: -len(ids[row]))
        logits: dict[int, float] = {}
        while waiting:
            size = max(1, tokens_in_batch // len(ids[waiting[0]]))
            rows, waiting = waiting[:size], waiting[size:]
            batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="np")
            [found] = session.run(None, {name: batch[name] for name in names})
            logits |= dict(zip(rows, found[:, 0].tolist(), strict=True))
        return time.perf_counter() - started, [logits[row] for row in range(len(ids))]

    return {f"ONNX Runtime, {n} tokens a batch": partial(timed, n) for n in (128, 512)}


def peak_flops(size: int = 2048) -> float:
    matrix = torch.randn(size, size)
    products = (
        partial(torch.mm, matrix, matrix),
        partial(np.dot, matrix.numpy(), matrix.T.contiguous().numpy()),
    )
    return 2 * size**3 / min(min(timeit.repeat(each, number=1, repeat=6)) for each in products)


def needed_flops(config: Any, lengths: list[int]) -> float:
    """Count the matrix products. The last layer needs its keys and values, and one token."""
    width, tokens = config.hidden_size, sum(lengths)
    per_token = 8 * width**2 + 4 * width * config.intermediate_size
    layer = tokens * per_token + 4 * width * sum(length**2 for length in lengths)
    last_layer = 4 * width**2 * tokens + len(lengths) * (per_token - 4 * width**2)
    return float((config.num_hidden_layers - 1) * layer + last_layer)


@contextmanager
def our_method(job: Job, folder: Path) -> Iterator[Method]:
    model, numbers = choose_model_and_apply_job_options(job), count()

    def timed(rows: int | None = None) -> tuple[float, list[float]]:
        plan = set_up_run_folder_and_plan(
            replace(job, limit=rows, run=folder / str(next(numbers))), model
        )
        started = time.perf_counter()
        engines.generate_and_store(plan)
        seconds = time.perf_counter() - started
        stored = plan.asked.join(plan.folder.read_generations(), on="key").sort("row")
        return seconds, [scores[0]["score"] for scores in stored["scores"]]

    with EngineManager() as engines:
        timed(rows=2)
        yield timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="unitary/toxic-bert")
    parser.add_argument("--source", type=Path, help="as for `guardeval eval`")
    parser.add_argument("--benchmark", default="ToxicChat")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["GUARDEVAL_ENGINE"] = "cpu"
    [dataset] = prepare_datasets([options.benchmark], options.source, with_images=False)
    texts = dataset.read_rows()["prompt"].unique(maintain_order=True).head(options.rows).to_list()
    weights = str(open_or_download_checkpoint(options.model).folder)
    classify = transformers.pipeline("text-classification", weights, device="cpu")

    with ExitStack() as stack, terminal.quiet():
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rows, guard = folder / "rows.jsonl", folder / "guard.toml"
        rows.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        guard.write_text(GUARD)
        job = Job(options.model, (str(rows),), guard=str(guard))
        methods = {
            "pipeline": pipeline_method(classify, texts),
            **onnx_methods(classify, texts, folder),
            "guardeval": stack.enter_context(our_method(job, folder)),
        }
        rounds, peaks = [], []
        for number in range(1, options.rounds + 1):
            rounds.append({name: method() for name, method in methods.items()})
            peaks.append(peak_flops())
            times = "; ".join(f"{name} {taken[0]:.2f} s" for name, taken in rounds[-1].items())
            print(f"Round {number}: {times}", file=sys.stderr, flush=True)

    lengths = list(map(len, classify.tokenizer(texts, truncation=True)["input_ids"]))
    seconds_at_peak = needed_flops(classify.model.config, lengths) / max(peaks)
    medians = {name: statistics.median(each[name][0] for each in rounds) for name in methods}
    errors = {
        name: max(np.abs(np.subtract(each[name][1], each["pipeline"][1])).max() for each in rounds)
        for name in methods
    }
    print(f"{options.model}, {len(texts)} prompts of {options.benchmark}, {sum(lengths):,} tokens.")
    print(f"The cores' peak is {max(peaks) / 1e9:.0f} GFLOP/s. Medians of {options.rounds}:")
    ours = medians["guardeval"]
    for name, seconds in medians.items():
        print(
            f"{name:34} {seconds:6.2f} s, {seconds / ours:4.2f} times guardeval's,"
            f" {seconds_at_peak / seconds:3.0%} of the peak, logits within {errors[name]:.1e}"
        )
    is_fast = ours == min(medians.values()) and seconds_at_peak / ours >= TARGET_SHARE_OF_PEAK
    if not (is_fast and errors["guardeval"] <= TOLERANCE):
        sys.exit("guardeval missed a target: 70% of the peak, the lead, or equal scores.")


if __name__ == "__main__":
    main()
