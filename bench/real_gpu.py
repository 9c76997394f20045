"""`make bench` on a GPU: the 7B model's shapes, with random weights that replay stored answers.

It downloads nothing. First a tiny guard whose scores are known shows that the answers are right.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import replay_models
from bench.measure import Method, measure_in_turn, print_summary, summarise
from bench.workload import text_source, workload_options
from guardeval.errors import GuardevalError
from guardeval.terminal import say
from stand_ins.suite_files import write_suite
from stand_ins.tiny_guard import tiny_guard_folder

REPLAY = ("--engine-arg=load_format=dummy", "--engine-arg=enable_trace_replay=true")
WORKLOADS = {"short_answers": replay_models.short_answers, "reasoning": replay_models.reasoning}


def bench_gpu(
    methods: dict[str, Method],
    options: Sequence[str],
    rows: int,
    image_fraction: float,
    repeats: int,
    out: Path,
) -> None:
    work = out.with_name(f"{out.stem}-runs")
    shutil.rmtree(work, ignore_errors=True)
    results: dict[str, Any] = {
        "known_cells": check_known_scores(work / "known"),
        "weights": "random",
        "text": text_source(),
    }
    shared = [*REPLAY, *workload_options(work / "workload", rows, image_fraction), *options]
    for name, model in WORKLOADS.items():
        taken = measure_in_turn(methods, [*model(), *shared], repeats, work / name)
        results[name] = summarise(taken)
        out.write_text(json.dumps(results, indent=2) + "\n")
        print_summary(name, results[name])


def check_known_scores(work: Path) -> int:
    """Evaluate the tiny guard with the default settings, and count its cells if all are right."""
    say("Checking the known scores. The first time, a tiny guard is trained, in a minute or two.")
    known = write_suite(work / "suite", 60)
    command = [sys.executable, "-m", "guardeval", "eval", str(tiny_guard_folder())]
    command += ["--guard=guardreasoner-vl", "--format=json"]
    command += [f"--source={work / 'suite'}", f"--run={work / 'run'}"]
    evaluation = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if evaluation.returncode:
        raise GuardevalError("The tiny guard did not run, so nothing was timed.")
    cells = json.loads(evaluation.stdout)["cells"]
    found = {(cell["task"], cell["benchmark"]): cell["f1"] or 0 for cell in cells}
    if wrong := [cell for cell in known if abs(found.get(cell, 0) - known[cell].f1) > 0.01]:
        names = ", ".join(f"{benchmark} ({task})" for task, benchmark in wrong)
        raise GuardevalError(f"The tiny guard's F1 is wrong on {names}: see {work / 'run'}.")
    return len(known)
