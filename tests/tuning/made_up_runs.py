"""Run folders for the tests of `tune` and `check`."""

import numpy as np
import polars as pl

import guardeval
from bench.tuning import write_run
from guardeval.store.latency import Latency, LatencyAtConcurrency


def timed(run, ms, cost=None, **counts):
    load = LatencyAtConcurrency(
        concurrency=1,
        p50_ms=ms,
        p95_ms=2 * ms,
        requests_per_second=1,
        cost_per_1000_rows=cost,
        **counts,
    )
    Latency(hardware="made up", loads=[load]).write(run)
    return run


def cascade_scores(seed, size=3000):
    """`cheap` is right wherever it is sure. `dear` is right only where `cheap` is unsure."""
    random = np.random.default_rng(seed)
    harmful, unsure = random.random(size) < 0.4, random.random(size) < 0.3
    right = np.where(harmful, random.choice([0.9, 0.95], size), random.choice([0.05, 0.1], size))
    cheap = np.where(unsure, 0.5, right)
    dear = np.where(unsure, right, random.choice([0.05, 0.1, 0.9, 0.95], size))
    return cheap, dear, harmful


def cascade_runs(folder, cheap, dear, harmful, dataset="traffic"):
    return [
        timed(write_run(folder / "cheap", cheap, harmful, dataset), 10, 0.1),
        timed(write_run(folder / "dear", dear, harmful, dataset), 200, 5),
    ]


def labelled_sample(path, runs, harmful, **options):
    """Write what `sample` draws from runs of `write_run`, with the true labels filled in."""
    sheet = guardeval.sample(*runs, **options)
    sheet.with_columns(label=pl.Series(harmful).gather(sheet["id"].cast(int))).write_csv(path)
    return path


def words(text):
    """Undo the wrapping of lines."""
    return " ".join(text.split())
