"""Time `sample`, `score`, `tune` and `check` on a million rows of made-up traffic.

    python -m bench.traffic_scale [--rows N]

Each command runs in its own process, on one guard's stored scores. Exits 1 on a missed target.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from bench.deployment import traffic
from bench.tuning import timed_command, write_run

SECONDS, GIGABYTES = 60, 4


def write_month(run: Path, rows: int, seed: int) -> list[bool]:
    """Store a run with no labels, and give the labels."""
    (scores,), harmful = traffic(np.random.default_rng(seed), rows, harm_rate=0.02)
    write_run(run, scores, None, dataset=f"month-{seed}")
    return list(map(bool, harmful))


def measure(folder: Path, rows: int) -> dict[str, tuple[float, float]]:
    first, later = folder / "first" / "guard", folder / "later" / "guard"
    labels, decision = folder / "labels.csv", folder / "decision.json"
    # In other processes, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        harmful, _ = pool.map(write_month, (first, later), (rows, rows), (0, 1))
    found = {"sample": timed_command("sample", first, "--by", "language", "-o", labels)}
    sheet = pl.read_csv(labels)
    sheet.with_columns(label=pl.Series(harmful).gather(sheet["id"])).write_csv(labels)
    found["score"] = timed_command("score", first, "--labels", labels)
    tuning = ["--labels", labels, "--max-fpr", 2, "--by", "language", "-o", decision]
    found["tune"] = timed_command("tune", first, *tuning)
    found["check"] = timed_command("check", decision, later)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        found = measure(Path(folder), parser.parse_args().rows)
    for command, (seconds, gigabytes) in found.items():
        print(f"{command}: {seconds:.1f} s and {gigabytes:.2f} GB")
    sys.exit(0 if all(s < SECONDS and g < GIGABYTES for s, g in found.values()) else 1)


if __name__ == "__main__":
    main()
