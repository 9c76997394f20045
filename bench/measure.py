"""Timed runs of several methods, each in a process of its own, and their medians."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.emulated_gpu import EmulatedGpu
from guardeval.errors import GuardevalError
from guardeval.models.local.engine_arguments import default_environment_variables
from guardeval.models.local.hardware import detect_and_check_hardware
from guardeval.models.setup import EngineOptions
from guardeval.store.run_folder import RunFolder
from guardeval.terminal import say

BASELINES = ("per_benchmark", "single_call")
_FIGURES = ("seconds", "seconds_with_startup", "startup_seconds", "peak_memory_mb", "output_tokens")
_RECORDED = {
    "gpu_utilization",
    "output_tokens_per_second",
    "prefix_hit_rate",
    "preemptions",
    "tail_seconds",
    "advice",
}


@dataclass(frozen=True)
class Method:
    options: tuple[str, ...] = ()
    gpu: EmulatedGpu | None = None


@dataclass(frozen=True)
class Measurement:
    seconds: float  # from the engine being ready to the last row being on the disk
    seconds_with_startup: float
    peak_memory_mb: float  # of the whole process tree, shared pages counted once
    output_tokens: int
    hardware: str
    texts: dict[str, str | None]
    startup_seconds: float = 0  # from the command to the engine being ready
    gpu_seconds: float = 0  # that an emulated GPU worked; the mean of several
    gpu_tail_seconds: float = 0  # of those, in steps with few sequences
    recorded: dict[str, Any] = field(default_factory=dict)  # by the run itself


def measure_in_turn(
    methods: dict[str, Method], arguments: Sequence[str], repeats: int, work: Path
) -> dict[str, list[Measurement]]:
    taken: dict[str, list[Measurement]] = {name: [] for name in methods}
    for repeat in range(repeats):
        for name, method in methods.items():
            run = work / f"{name}-{repeat}"
            taken[name].append(measure(name, [*arguments, *method.options], run, method.gpu))
            on = f" on an emulated {method.gpu.name}" if method.gpu else ""
            say(f"{name}{on}, run {repeat + 1} of {repeats}: {taken[name][-1].seconds:.1f} s")
    return taken


def measure(
    method: str, arguments: Sequence[str], run: Path, gpu: EmulatedGpu | None = None
) -> Measurement:
    """`arguments` are those of `guardeval generate`; NAME=VALUE ones set the environment."""
    variables = [each for each in arguments if re.match("[A-Z][A-Z0-9_]*=", each)]
    program = ["bench.methods", method if method in BASELINES else "guardeval"]
    command = [sys.executable, "-m", *program, f"--run={run}"]
    command += [each for each in arguments if each not in variables]
    environment = dict(os.environ) | dict(each.split("=", 1) for each in variables)
    if method in BASELINES:
        # Set from outside, since a baseline has no worker process.
        defaults = default_environment_variables(
            EngineOptions(), gpu.hardware() if gpu else detect_and_check_hardware()
        )
        environment = defaults | environment
    run.mkdir(parents=True)
    if gpu:
        environment |= replace(gpu, counter_folder=str(run)).environment()
    log = run.with_name(f"{run.name}.log")
    started, peak = time.time(), 0
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        while process.returncode is None:
            peak = max(peak, _memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
    whole = time.time() - started
    if process.returncode:
        raise GuardevalError(f"{method} failed: see {log}.")
    [attempt] = RunFolder(run).read_record().attempts
    stored = RunFolder(run).read_generations()
    counters = [np.fromfile(path) for path in run.glob("*.counters")]
    busy, tail, _ = np.mean(counters, axis=0).tolist() if counters else (0, 0, 0)
    return Measurement(
        seconds=attempt.generation_seconds or whole,
        seconds_with_startup=whole,
        peak_memory_mb=peak / 1e6,
        output_tokens=int(stored["output_tokens"].sum()),
        hardware=attempt.hardware,
        texts=dict(stored.select("key", "text").iter_rows()),
        startup_seconds=attempt.started_at + (attempt.startup_seconds or 0) - started,
        gpu_seconds=busy,
        gpu_tail_seconds=tail,
        recorded=attempt.model_dump(include=_RECORDED, exclude_none=True),
    )


def summarise(taken: dict[str, list[Measurement]]) -> dict[str, Any]:
    """Medians, and each method against the baselines. The top-level ratios are guardeval's."""
    reference = next(iter(taken.values()))[0]
    methods: dict[str, dict[str, Any]] = {}
    for name, runs in taken.items():
        ours = methods[name] = {
            figure: statistics.median(getattr(run, figure) for run in runs) for figure in _FIGURES
        }
        ours["each_run_seconds"] = [run.seconds for run in runs]
        ours["identical_fraction"] = min(
            statistics.mean(run.texts.get(key) == text for key, text in reference.texts.items())
            for run in runs
        )
        if runs[-1].recorded:
            ours["last_run_recorded"] = runs[-1].recorded
        if runs[0].gpu_seconds:
            fractions = [run.gpu_seconds / run.seconds for run in runs]
            ours["gpu_utilization"] = statistics.median(fractions)
            ours["gpu_tail_seconds"] = statistics.median(run.gpu_tail_seconds for run in runs)
        for baseline in sorted(methods.keys() & {*BASELINES}):
            ours[f"speedup_vs_{baseline}"] = methods[baseline]["seconds"] / ours["seconds"]
        if authors := methods.get("per_benchmark"):
            ours["peak_memory_ratio"] = ours["peak_memory_mb"] / authors["peak_memory_mb"]
        if single := methods.get("single_call"):
            ours["peak_memory_vs_single_call"] = ours["peak_memory_mb"] / single["peak_memory_mb"]
    headline = {
        figure: value
        for figure, value in methods.get("guardeval", {}).items()
        if figure.startswith(
            ("speedup", "identical", "peak_memory_ratio", "peak_memory_vs", "gpu_utilization")
        )
    }
    facts = {"hardware": reference.hardware, "requests": len(reference.texts)}
    return facts | headline | {"methods": methods}


def print_summary(title: str, summary: dict[str, Any]) -> None:
    """Print one comparison at once, since the next one takes minutes."""
    print(f"\n{title}: {summary['requests']:,} requests on {summary['hardware']}")
    width = max(map(len, summary["methods"]))
    for name, figures in summary["methods"].items():
        recorded = figures.get("last_run_recorded", {})
        phrases = {
            "{:.1f} s": figures["seconds"],
            "{:.2f}x per_benchmark": figures.get("speedup_vs_per_benchmark"),
            "{:.2f}x single_call": figures.get("speedup_vs_single_call"),
            "GPU {:.1%} busy": figures.get("gpu_utilization", recorded.get("gpu_utilization")),
            "{:.1f} GB": figures["peak_memory_mb"] / 1000,
            "{:.1%} of outputs identical": figures["identical_fraction"],
        }
        known = (phrase.format(value) for phrase, value in phrases.items() if value is not None)
        print(f"  {name:{width}}  {', '.join(known)}", flush=True)


def _memory(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total
