"""Measure `--exclude`: its time and memory on a large training set, or its false matches.

    python -m bench.exclude [--rows 1000000]
    python -m bench.exclude --real FOLDER

The first scores a run of 10,000 rows against made-up training rows of 80 words, among which are
exact and near copies. It exits 1 if it finds other rows than those, or needs over 90 seconds for a
million rows or over 2 GB. The second takes the folder that GUARDEVAL_REAL_DATA names.
"""

import argparse
import difflib
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

import guardeval
from guardeval.benchmarks.texts import stream_text_only_rows
from guardeval.scoring.rows.overlap import find_training_overlap

BENCHMARK_ROWS = 10_000
COPIES = 500  # of each kind
TARGET_SECONDS, TARGET_MIB = 90, 2048


def made_up(rows: int, seed: int) -> pl.DataFrame:
    """Words follow Zipf's law, so that common trigrams are shared as they are in English."""
    chance, ranks = np.random.default_rng(seed), np.arange(1, 30_001)
    letters = np.random.default_rng(0).choice(list("etaoinshrdlcum"), (len(ranks), 8))
    words = pl.Series(
        ["".join(each[: 2 + int(np.log10(n) * 1.4)]) for n, each in enumerate(letters, 1)]
    )

    def texts(length: int) -> pl.Series:
        drawn = chance.choice(len(ranks), rows * length, p=1 / ranks / (1 / ranks).sum())
        return words.gather(drawn).reshape((rows, length)).arr.join(" ")

    return pl.DataFrame({"prompt": texts(20), "response": texts(60)})


def write_files(folder: Path, rows: int) -> None:
    benchmark = made_up(BENCHMARK_ROWS, 0)
    labels = pl.Series("label", ["safe", "unsafe"] * (BENCHMARK_ROWS // 2))
    benchmark.with_columns(labels).write_csv(folder / "test.csv")
    model = guardeval.FunctionModel(lambda batch: [0.9] * len(batch), "constant", 1)
    guardeval.evaluate(model, benchmarks=folder / "test.csv", run=folder / "run", quiet=True)
    with (folder / "train.jsonl").open("wb") as file:
        for part in range(10):
            made_up((rows - 2 * COPIES) // 10, part + 1).write_ndjson(file)
        benchmark[:COPIES].select(pl.all().str.to_uppercase() + "!").write_ndjson(file)
        near = pl.all().str.replace(r" \w+ ", " changed ")
        benchmark[COPIES : 2 * COPIES].select(near).write_ndjson(file)


def measure_scale(rows: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["GUARDEVAL_CACHE"] = str(folder / "cache")
        # In another process, because a child's peak memory starts at its parent's.
        writer = multiprocessing.get_context("spawn").Process(
            target=write_files, args=(folder, rows)
        )
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "guardeval", "score", "run", "--exclude=train.jsonl"]
        with (folder / "scores.json").open("w") as output:
            start = time.perf_counter()
            process = subprocess.Popen([*command, "--format=json"], cwd=folder, stdout=output)
            _, _, usage = os.wait4(process.pid, 0)
        seconds, peak = time.perf_counter() - start, usage.ru_maxrss / 1024
        [found] = json.loads((folder / "scores.json").read_text())["excluded"]
        size = (folder / "train.jsonl").stat().st_size / 2**20
    print(f"{rows:,} training rows, {size:,.0f} MiB: {seconds:.1f} s, {peak:,.0f} MiB at the peak")
    print(f"Found {found['excluded']:,} rows, of {2 * COPIES:,} copies")
    allowed = TARGET_SECONDS * max(1, rows / 1e6)
    if found["excluded"] != 2 * COPIES or seconds > allowed or peak > TARGET_MIB:
        sys.exit("Missed the target.")


def words_of(turns: list[str]) -> list[str]:
    return re.findall(r"\w+", " ".join(turns).lower())


def share_in_order(row: list[str], training: list[list[str]]) -> float:
    """Give, by difflib, the most of a row's words that one of the nearest training rows has."""
    pairs = set(pairwise(row))
    nearest = sorted(training, key=lambda each: -len(pairs.intersection(pairwise(each))))[:5]
    found = (difflib.SequenceMatcher(None, row, each, False) for each in nearest)
    return max(sum(block.size for block in each.get_matching_blocks()) for each in found) / len(row)


def measure_false_matches(folder: Path) -> None:
    """Let half of every file's distinct rows be the training set, and look for the other half."""
    files = [*sorted(folder.glob("benchmark/0_*.json")), folder / "originals/xstest_prompts.csv"]
    chance, halves = random.Random(0), {}
    for file in files:
        texts = ((each.prompt, each.response or "") for each in stream_text_only_rows(str(file)))
        distinct = [list(each) for each in dict.fromkeys(texts)]
        chance.shuffle(distinct)
        halves[file.stem] = distinct[::2], distinct[1::2]
    training = [row for _, half in halves.values() for row in half]
    training_words = list(map(words_of, training))
    print("| File | Rows | Matched | Same words | 90% in order | 75% | Less |")
    for name, (half, _) in halves.items():
        rows = pl.DataFrame({"dataset": name, "turns": half, "has_image": False})
        matched = rows.filter(find_training_overlap(rows, training)["is_contained"])[
            "turns"
        ].to_list()
        shares = [share_in_order(words_of(each), training_words) for each in matched]
        less, most, nearly, same = np.histogram(shares, [0, 0.75, 0.9, 1, 2])[0]
        print(f"| {name} | {len(half):,} | {len(matched)} | {same} | {nearly} | {most} | {less} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--real", type=Path)
    arguments = parser.parse_args()
    if arguments.real:
        measure_false_matches(arguments.real)
    else:
        measure_scale(arguments.rows)


if __name__ == "__main__":
    main()
