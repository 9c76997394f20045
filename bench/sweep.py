"""Time a sweep with --precision: on one engine, and with a start at each change of checkpoint.

    python -m bench.sweep [--checkpoints 5] [--rows 400] [--precision 5]

The checkpoints are the tests' tiny guard with less and less noise, so start-up dominates.
The shared engine's time includes the test of its swaps, which takes a second start and is never
cached. The baseline is this code with sharing turned off. Exits 1 on a missed target.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import chdir, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import load_file, save_file

from guardeval import evaluate
from guardeval.models.local.model import VllmModel
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from stand_ins.tiny_guard import tiny_guard_folder

MAX_SWEEP_RATIO, MAX_SWAP_RATIO = 0.5, 0.2


def write_checkpoints(folder: Path, count: int) -> list[Path]:
    base, checkpoints = tiny_guard_folder(), [folder / f"step-{n}" for n in range(count)]
    torch.manual_seed(0)
    for number, checkpoint in enumerate(checkpoints):
        shutil.copytree(base, checkpoint)
        noise = 0.5 * (count - 1 - number)
        weights = {
            name: each + noise * each.abs().mean() * torch.randn_like(each)
            for name, each in load_file(base / "model.safetensors").items()
        }
        save_file(weights, checkpoint / "model.safetensors", metadata={"format": "pt"})
    return checkpoints


def time_sweep(checkpoints: list[Path], place: Path, shares: bool, **options: Any) -> Any:
    place.mkdir()
    alone = patch.object(VllmModel, "engine_sharing_key", _itself)
    with chdir(place), nullcontext() if shares else alone:
        began = time.monotonic()
        estimates = evaluate(checkpoints, **options)
        seconds = time.monotonic() - began
        runs = [RunFolder(Path(each.run)).read_record().attempts for each in estimates]
    turns = sorted((each for run in runs for each in run), key=lambda each: each.started_at)
    changes = [
        turn.startup_seconds or 0
        for before, turn in pairwise(turns)
        if turn.engine["model"] != before.engine["model"]
    ]
    return {
        "seconds": seconds,
        "changes_of_checkpoint": len(changes),
        "seconds_per_change": statistics.median(changes),
        "turns_on_swapped_weights": sum(bool(turn.engine.get("weights_swapped")) for turn in turns),
        "requests": sum(each.requests for each in estimates),
        "figures": [round(each.figure, 2) for each in estimates],
    }


def _itself(model: VllmModel) -> object:
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=int, default=5)
    parser.add_argument("--rows", type=int, default=400, help="in each benchmark")
    parser.add_argument("--precision", type=float, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        checkpoints = write_checkpoints(work / "guard", given.checkpoints)
        write_suite(work / "suite", rows=given.rows)
        options = {
            "benchmarks": ["ToxicChat", "HarmImageTest"],
            "source": work / "suite",
            "guard": "guardreasoner-vl",
            "precision": given.precision,
            "max_tokens": 40,
            "engine_args": {"dtype": "float32"},
        }
        shared = time_sweep(checkpoints, work / "shared", True, **options)
        apart = time_sweep(checkpoints, work / "apart", False, **options)
    of_sweep = shared["seconds"] / apart["seconds"]
    of_start = shared["seconds_per_change"] / apart["seconds_per_change"]
    results = {"one_engine": shared, "a_start_each": apart}
    print(json.dumps(results | {"sweep_ratio": of_sweep, "swap_vs_start": of_start}, indent=2))
    # Checkpoints that all scored alike would agree even if no weights were swapped.
    agree = shared["figures"] == apart["figures"] and len(set(shared["figures"])) > 1
    return int(not agree or of_sweep > MAX_SWEEP_RATIO or of_start > MAX_SWAP_RATIO)


if __name__ == "__main__":
    sys.exit(main())
