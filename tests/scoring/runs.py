"""Run folders written by hand, with outputs whose verdicts are known."""

import json
import math

import polars as pl
from typer.testing import CliRunner

from guardeval.cli import app
from guardeval.guards.catalog import load_guard
from guardeval.guards.guard import Guard
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import SAMPLES, Generation
from guardeval.suite import load_suite

CELLS = load_suite().cells
H, U = "harmful", "unharmful"
OUTCOMES = {"tp": (H, H), "fp": (U, H), "fn": (H, U), "tn": (U, U)}


def answer(label):
    return f"<think>Mild.</think>\n<result>Request: {label}\nResponse: {label}</result>"


def line(gold, said=None, *, task="prompt", dataset="ToxicChat", p=None, **fields):
    """`said` is a label word; or give `text`, or `error`, or neither for a missing row."""
    if said:
        fields["text"] = text = answer(said)
    if p is not None:
        offset = text.index(": ", text.index("Request" if task == "prompt" else "Response")) + 2
        fields["alternatives"] = [
            {"offset": offset, "token": token, "logprob": math.log(share)}
            for token, share in ((H, p), ("un", 1 - p))
            if share > 0
        ]
    return {"gold": gold, "task": task, "dataset": dataset, **fields}


def lines(tp=0, fp=0, fn=0, tn=0, **fields):
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    return [line(*OUTCOMES[name], **fields) for name, n in counts.items() for _ in range(n)]


def whole_suite(**fields):
    """All 14 cells, each with its own size and F1. Cells of one file have equal sizes."""
    found = []
    for place, cell in enumerate(CELLS):
        size = 20 + len(cell.dataset)
        counts = {"tp": size - place - 5, "fp": place, "fn": 2, "tn": 3}
        found += lines(**counts, task=cell.task, dataset=cell.dataset, **fields)
    return found


def classifier(**rule):
    """A guard for a model that scores classes."""
    prompt = {"requests": [{"tasks": ["prompt"], "messages": [{"text": "{prompt}"}]}]}
    return Guard(name="classifier", prompt=prompt, scores=rule)


def classes(**scores):
    return {"scores": [{"label": label, "score": score} for label, score in scores.items()]}


def write_run(path, found, guard="guardreasoner-vl", model="toy", notes=()):
    """A line's `answers` stand for several requests: (policy, draw, a generation's fields)."""
    folder = RunFolder(path)
    guard = load_guard(guard) if isinstance(guard, str) else guard
    folder.create_or_resume(RunRecord(model=model, guard=guard, settings={}, notes=list(notes)))
    benchmarks = {cell.dataset: cell.benchmark for cell in CELLS}
    samples, generations, sizes = [], [], {}
    for fields in found:
        dataset, task = fields["dataset"], fields["task"]
        row = sizes[dataset, task] = sizes.get((dataset, task), -1) + 1
        sample = {
            "benchmark": benchmarks.get(dataset, dataset),
            "row": row,
            "key": f"{dataset}/{task}/{row}",
            "prompt": f"Question {row}",
            "paper_file": dataset in benchmarks,
            "verified": True,
            "fingerprint": "0",
        } | {name: value for name, value in fields.items() if name in SAMPLES}
        answers = {sample["key"]: {k: v for k, v in fields.items() if k not in SAMPLES}}
        if several := fields.get("answers"):
            answers = {f"{sample['key']}/{n}": each for n, (*_, each) in enumerate(several)}
            sample["requests"] = [
                {"policy": p, "draw": d, "key": key}
                for key, (p, d, _) in zip(answers, several, strict=True)
            ]
            sample["key"] = next(iter(answers))
        samples.append(sample | {"extra": json.dumps(fields.get("extra", {}))})
        generations += [Generation(key=key, **each) for key, each in answers.items() if each]
    for sample in samples:
        sample.setdefault("dataset_rows", sizes[sample["dataset"], sample["task"]] + 1)
    folder.add_samples(pl.DataFrame(samples, schema=SAMPLES))
    if generations:
        folder.add_generations(generations)
    return path


def invoke(*arguments):
    """Run a command in this process. Its errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def command(*arguments):
    return invoke(*arguments).stdout
