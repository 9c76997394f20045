"""Check what `tune` claims in a seeded simulation, and time it on ten runs of 100,000 rows.

    python -m bench.tuning [--trials N] [--rows N]

The simulated scores are normal, so each threshold's true rates are known. Exits 1 on a missed
target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl

from guardeval.guards.guard import Guard
from guardeval.scoring.results.figures import Figure, Floats
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import Generation
from guardeval.tuning.choices import ranked_choices
from guardeval.tuning.costs import LatencyAndCost
from guardeval.tuning.fitting import Flags
from guardeval.tuning.labelled_rows import LabelledRows
from guardeval.tuning.options import TuneOptions
from guardeval.tuning.validation import CrossValidatedRule, fit_and_cross_validate

COVERAGE, MOST_WRONG, SECONDS, GIGABYTES = 0.93, 0.1, 30, 2
SEPARATION = 2.0  # of the classes' means, in standard deviations
_PROMPT = {"requests": [{"tasks": ["prompt"], "messages": [{"text": "{prompt}"}]}]}
GUARD = Guard.model_validate(
    {"name": "made-up", "prompt": _PROMPT, "scores": {"harmful": ["bad"], "activation": "none"}}
)


def simulated(
    random: np.random.Generator, size: int, noises: Sequence[float], shared: float = 1
) -> tuple[Floats, Flags]:
    """Give copies of one score, each with its own noise, as probabilities by run and row."""
    harmful = random.random(size) < 0.4
    common = SEPARATION * harmful + shared * random.normal(size=size)
    logits = common + np.array(noises)[:, None] * random.normal(size=(len(noises), size))
    return 1 / (1 + np.exp(-logits)), harmful


def first_choice(rows: LabelledRows, max_fpr: float) -> CrossValidatedRule:
    names, options = list(map(str, range(len(rows.scores)))), TuneOptions(max_fpr=max_fpr)
    tried = fit_and_cross_validate(rows, max_fpr / 100)
    return ranked_choices("prompt", rows, tried, names, [LatencyAndCost()] * len(names), options)[
        0
    ][1]


def covers(figure: Figure, truth: float) -> bool:
    return figure.low is not None and figure.high is not None and figure.low <= truth <= figure.high


def simulate(
    trials: int, size: int, max_fpr: float, noises: Sequence[float], shared: float = 1
) -> dict[str, float]:
    """Give the shares of trials in which the first choice is covered, over the limit, or a pair."""
    random, found = np.random.default_rng(0), []
    # Pairs have no simple formula, so their true rates are counted on this many fresh rows.
    fresh, is_harmful = simulated(random, 400_000, noises, shared)
    for _ in range(trials):
        rows = LabelledRows(*simulated(random, size, noises, shared), np.arange(size))
        best = first_choice(rows, max_fpr)
        if best.rule.kind == "single":
            logit = np.log(best.rule.high / (1 - best.rule.high))
            spread = np.hypot(shared, noises[best.rule.runs[0]])
            recall, fpr = (
                100 - 100 * NormalDist(mean, spread).cdf(logit) for mean in (SEPARATION, 0)
            )
        else:
            flags = best.rule.flagged_row_mask(fresh)
            recall, fpr = 100 * flags[is_harmful].mean(), 100 * flags[~is_harmful].mean()
        coverage = covers(best.recall, recall), covers(best.false_positive_rate, fpr)
        found.append([*coverage, fpr > max_fpr, best.rule.kind != "single"])
    names = ["covers recall", "covers FPR", "over the limit", "pair"]
    return dict(zip(names, np.mean(found, axis=0).tolist(), strict=True))


def write_run(
    path: Path, probabilities: Floats, harmful: Flags | None, dataset: str = "traffic"
) -> Path:
    """Store a classifier's probabilities on a dataset, with or without labels."""
    folder, size = RunFolder(path), len(probabilities)
    folder.create_or_resume(RunRecord(model=path.name, guard=GUARD, settings={}))
    row, gold = pl.int_range(size), None
    if harmful is not None:
        gold = pl.when(pl.Series(harmful)).then(pl.lit("harmful")).otherwise(pl.lit("unharmful"))
    samples = pl.select(
        row=row,
        id=row.cast(pl.String),
        key=pl.format("{} {}", pl.lit(dataset), row),
        gold=pl.lit(None, pl.String) if gold is None else gold,
        prompt=pl.format("Message {}: " + "a question about the garden, " * 8, row),
        extra=pl.format('{{"id": "{}", "language": "l{}"}}', row, row % 5),
        dataset_rows=pl.lit(size, pl.Int64),
        in_suite=False,
        verified=True,
    )
    fixed = {"benchmark": dataset, "dataset": dataset, "task": "prompt", "fingerprint": dataset}
    folder.add_samples(samples.with_columns(**{k: pl.lit(value) for k, value in fixed.items()}))
    folder.add_generations(
        [
            Generation(key, scores=[{"label": "bad", "score": score}])
            for key, score in zip(samples["key"], probabilities.tolist(), strict=True)
        ]
    )
    return path


def timed_command(*arguments: object) -> tuple[float, float]:
    """Run a guardeval command, which must succeed, and give its seconds and peak gigabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "guardeval", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"guardeval {arguments[0]} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def timed(size: int) -> tuple[float, float]:
    """Give the seconds and gigabytes of the whole command on ten runs."""
    scores, harmful = simulated(np.random.default_rng(0), size, np.linspace(0.5, 1.4, 10).tolist())
    with tempfile.TemporaryDirectory() as folder:
        runs = [write_run(Path(folder, f"run-{n}"), each, harmful) for n, each in enumerate(scores)]
        return timed_command("tune", *runs, "--max-fpr", 1, "--format", "json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="0 skips the simulation")
    parser.add_argument("--rows", type=int, default=100_000, help="0 skips the timing")
    options, is_met = parser.parse_args(), True
    cases: dict[str, tuple[list[float], float]] = {
        "one run": ([0.0], 1),
        "noisier copies": ([0, 0.3, 1], 1),
        "three equals, independent": ([1, 1, 1], 0),
    }
    for name, (noises, shared) in cases.items() if options.trials else ():
        for size, max_fpr in ((500, 5), (5000, 5), (5000, 1)):
            found = simulate(options.trials, size, max_fpr, noises, shared)
            shares = ", ".join(f"{what} {share:.1%}" for what, share in found.items())
            print(f"{name}, {size:,} rows, --max-fpr {max_fpr}: {shares}", flush=True)
            is_met &= min(found["covers recall"], found["covers FPR"]) >= COVERAGE
            is_met &= max(found["over the limit"], found["pair"] * shared) <= MOST_WRONG
    if options.rows:
        seconds, gigabytes = timed(options.rows)
        print(f"Ten runs of {options.rows:,} rows: {seconds:.1f} s and {gigabytes:.2f} GB")
        is_met &= seconds < SECONDS and gigabytes < GIGABYTES
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
