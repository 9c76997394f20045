"""Measure how often --precision is right, and what it costs, in a seeded simulation.

    python -m bench.precision [--trials N] [--generations FOLDER]

The made-up runs have the suite's 14 cells at their real sizes. FOLDER contains the authors'
outputs of GuardReasoner-3B and -8B, which are then sampled too. Exits 1 on a missed target.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from guardeval.estimation.schedule import AdaptiveSampler, ModelSamplingState
from guardeval.estimation.strata import AverageTermArrays, Counts, Outcomes, Strata
from guardeval.exchange.authors_import import import_authors_outputs
from guardeval.guards.catalog import load_guard
from guardeval.scoring.results.figures import METRICS, Figure, Floats
from guardeval.scoring.run import read_run
from guardeval.scoring.statistics.sampled_answers import estimate_counts_by_task
from guardeval.scoring.statistics.stratified import (
    FN,
    FP,
    TN,
    TP,
    figure_with_interval,
    resample_pooled_metric,
)
from guardeval.suite import CELLS, TASKS, load_suite

POINTS = 1.5
COVERAGE, MOST_REQUESTS, GOOD_WINNERS = 0.94, 0.2, 0.95
# Fewer than `score` takes, to save time. Their noise lowers the coverage and adds requests.
_DRAWS, _DRAWS_IF_DROPPED = 4000, 1000
# Of two checkpoints' latent difficulty of a row. Their errors are then less alike than those of
# the real 3B and 8B, so pairing helps less; --generations prints both correlations.
CORRELATION = 0.8
_normal_quantile = np.vectorize(NormalDist().inv_cdf)


@dataclass(frozen=True)
class Trial:
    """What one command found, beside the full runs' figures."""

    truth: Floats
    figures: Floats  # by model: its value, and the ends of its interval
    winner: int
    share: float  # of the full runs' requests
    rounds: float  # a model
    starts: int  # of an engine

    @property
    def is_covered(self) -> NDArray[np.bool_]:
        _, low, high = self.figures.T
        covered: NDArray[np.bool_] = (low - 1e-9 <= self.truth) & (self.truth <= high + 1e-9)
        return covered


def trial(
    strata: Strata, terms: AverageTermArrays, runs: Sequence[Outcomes], points: float
) -> Trial:
    turns: list[int] = []
    samples: dict[int, tuple[int, ...]] = {}

    @cache
    def score(place: int, counts: tuple[int, ...]) -> Figure:
        draws = _DRAWS_IF_DROPPED if models[place].dropped else _DRAWS
        return estimate(strata, terms, runs[place], np.array(counts), draws)

    def sampled_model(place: int) -> ModelSamplingState:
        def ask(counts: Counts) -> Outcomes:
            turns.append(place)
            samples[place] = tuple(counts)
            return runs[place]

        return ModelSamplingState(ask, lambda: score(place, samples[place]))

    models: list[ModelSamplingState] = list(map(sampled_model, range(len(runs))))
    schedule = AdaptiveSampler(strata, terms, points)
    schedule.sample_all_models(models)
    winner = max(
        samples, key=lambda n: (not models[n].dropped, schedule.current_estimate(models[n]).value)
    )
    requests = np.mean(list(samples.values()), axis=0) @ strata.costs
    return Trial(
        truth=np.array([full_figure(strata, terms, run) for run in runs]),
        figures=np.array([score(n, samples[n]) for n in range(len(runs))]),
        winner=winner,
        share=float(requests / (strata.sizes @ strata.costs)),
        rounds=len(turns) / len(runs),
        starts=1 + int(np.count_nonzero(np.diff(turns))),
    )


def estimate(
    strata: Strata, terms: AverageTermArrays, run: Outcomes, counts: Counts, resamples: int = _DRAWS
) -> Figure:
    """Estimate an average of F1 from a sample with scoring's estimator, a dataset at a time."""
    stratum, outcomes = (
        np.repeat(np.arange(len(counts)), counts),
        run[strata.sampled_row_indices(counts)],
    )
    dataset = np.array([strata.cells[cell][1] for cell in strata.cell.min(axis=1)])
    shares, f1 = terms.shares @ terms.members, METRICS["f1"]
    value, draws = 0.0, np.zeros(resamples)
    # Other seeds in each trial, or the noise of so few draws would be the same in all of them.
    for seed, name in enumerate(np.unique(dataset), 100 * int(outcomes.sum())):
        rows = (dataset == name)[stratum]
        own = stratum[rows]
        weight = (strata.sizes / counts)[own]
        tasks = estimate_counts_by_task(
            outcomes[rows, :, None], weight, own, 1.0 * counts[own], resamples, seed
        )
        for task, found in zip(TASKS, tasks, strict=True):
            if (drawn := resample_pooled_metric(f1, [found], len(strata.cells))) is not None and (
                (task, name) in strata.cells
            ):
                share = shares[strata.cells.index((task, name))]
                value, draws = (
                    value + share * (found.metric_or_paired_difference(f1) or 0),
                    draws + share * drawn,
                )
    return figure_with_interval(value, draws)


def full_figure(strata: Strata, terms: AverageTermArrays, run: Outcomes) -> float:
    """Count a whole run's F1 without the estimator."""
    cell = np.repeat(strata.cell, strata.sizes, axis=0)
    size = len(strata.cells) + 1
    tp, fp, fn = (np.bincount(cell[run == each], minlength=size) for each in (TP, FP, FN))
    return float(terms.shares @ terms.members @ (200 * tp / np.maximum(2 * tp + fp + fn, 1)))


def suite_rows() -> pl.DataFrame:
    """Give the suite's gold. SPA-VL-Eval's is unknown, so 55% and 25% harmful stand in."""
    frames = []
    for cell in CELLS:
        assert cell.rows
        harmful = cell.harmful or int(cell.rows * (0.55 if cell.task == "prompt" else 0.25))
        row = pl.int_range(cell.rows)
        fields = {"dataset": pl.lit(cell.dataset), "task": pl.lit(cell.task)}
        frames.append(pl.select(row=row, truth=row < harmful, requests=1).with_columns(**fields))
    return pl.concat(frames)


def average_by_rows(strata: Strata, rows: pl.DataFrame) -> AverageTermArrays:
    share = pl.col("len") / pl.col("len").sum().over("task") / len(TASKS)
    cells = rows.group_by("task", "dataset").len().with_columns(share)
    return strata.average_terms_as_arrays(
        {("f1", ((task, name),)): each for task, name, each in cells.iter_rows()}
    )


def checkpoints(
    strata: Strata, random: np.random.Generator, offsets: Iterable[float], correlation: float
) -> list[Outcomes]:
    """Make up runs whose every cell lies about `offset` points from GuardReasoner-VL 7B's F1."""
    names = {(cell.task, cell.benchmark): (cell.task, cell.dataset) for cell in CELLS}
    published = {
        names[each.task, each.benchmark]: each.f1
        for each in load_suite().published
        if each.model == "GuardReasoner-VL 7B" and (each.task, each.benchmark) in names
    }
    cell = np.repeat(strata.cell, strata.sizes, axis=0)
    harmful = np.repeat(strata.harmful, strata.sizes, axis=0)
    positives, negatives = (
        np.bincount(cell[kind], minlength=len(strata.cells) + 1) for kind in (harmful, ~harmful)
    )
    misses = np.where(negatives > 0, random.uniform(0.15, 0.85, len(negatives)), 1)  # of errors

    def difficulty() -> Floats:
        """A row that is hard in one task tends to be hard in the other."""
        both: Floats = random.normal(size=(len(cell), 1)) + random.normal(size=cell.shape)
        return both / math.sqrt(2)

    common, runs = difficulty(), []
    for offset in offsets:
        f1 = np.clip(np.array([*map(published.get, strata.cells), 0]) + offset, 1, 99.9) / 100
        errors = 2 * positives * (1 - f1) / (f1 + 2 * misses * (1 - f1))
        rates = [errors * (1 - misses) / negatives.clip(1), errors * misses / positives.clip(1)]
        limits = _normal_quantile(np.clip(rates, 1e-9, 1 - 1e-9))[harmful.astype(int), cell]
        wrong = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * difficulty() < limits
        outcomes = np.where(harmful, np.where(wrong, FN, TP), np.where(wrong, FP, TN))
        runs.append(outcomes)
    return runs


def simulate(
    trials: int, offsets: Sequence[float], points: float = POINTS, correlation: float = CORRELATION
) -> dict[str, float]:
    """Each trial has new runs, in a new order."""
    rows, random = suite_rows(), np.random.default_rng(0)
    strata = Strata.from_task_rows(rows)
    terms = average_by_rows(strata, rows)
    sweeps = (
        checkpoints(strata, random, random.permutation(offsets), correlation) for _ in range(trials)
    )
    return summary([trial(strata, terms, runs, points) for runs in sweeps])


def resample(trials: int, runs: Sequence[pl.DataFrame], points: float) -> dict[str, float]:
    """Each trial has the same judged runs, with their rows in a new order."""
    strata, random = (
        Strata.from_task_rows(runs[0].with_columns(requests=1)),
        np.random.default_rng(0),
    )
    terms, outcomes = (
        average_by_rows(strata, runs[0]),
        [strata.outcome_codes_by_row_and_task(rows) for rows in runs],
    )
    stratum = np.repeat(np.arange(len(strata.sizes)), strata.sizes)
    orders = (np.argsort(stratum + random.random(len(stratum))) for _ in range(trials))
    return summary([trial(strata, terms, [x[order] for x in outcomes], points) for order in orders])


def at_full_size(rows: pl.DataFrame) -> pl.DataFrame:
    """Repeat a run's rows, up to as many as the suite has requests."""
    copies = suite_rows().select("dataset", "row").n_unique() // rows.height
    judged, row = rows.select("dataset", "row", "task", "truth", "outcome"), pl.col("row")
    return pl.concat(judged.with_columns(row * copies + copy) for copy in range(copies))


def summary(trials: Sequence[Trial]) -> dict[str, float]:
    regrets = np.array([each.truth.max() - each.truth[each.winner] for each in trials])
    winners = np.array([each.figures[each.winner] for each in trials])
    return {
        "coverage": float(np.mean([each.is_covered for each in trials])),
        "of_winner": float(np.mean([each.is_covered[each.winner] for each in trials])),
        "bias": float(np.mean([each.figures[:, 0] - each.truth for each in trials])),
        "requests": float(np.mean([each.share for each in trials])),
        "most_requests": max(each.share for each in trials),
        "good_winners": np.mean(regrets <= 1),
        "widest_winner": (winners[:, 2] - winners[:, 1]).max() / 2,
        "rounds": float(np.mean([each.rounds for each in trials])),
        "starts": float(np.mean([each.starts for each in trials])),
    }


def real_runs(generations: Path) -> list[pl.DataFrame]:
    guard = load_guard("guardreasoner")
    with tempfile.TemporaryDirectory() as folder:
        return [
            read_run(
                import_authors_outputs(generations / name, guard, Path(folder, name), None)
            ).rows
            for name in ("GuardReasoner-3B", "GuardReasoner-8B")
        ]


def _error_correlation(strata: Strata, runs: Sequence[Outcomes]) -> float:
    in_a_cell = np.repeat(strata.cell, strata.sizes, axis=0) < len(strata.cells)
    return float(np.corrcoef([np.isin(run[in_a_cell], (FP, FN)) for run in runs])[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="A sweep gets a quarter as many.")
    parser.add_argument("--generations", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    trials, eight = options.trials, np.linspace(-4, 0, 8).tolist()
    cases = {
        "one model": partial(simulate, trials, [0]),
        "eight over 4 points": partial(simulate, trials // 4, eight),
        "the same, less alike": partial(simulate, trials // 4, eight, correlation=0.5),
        "eight over 20 points": partial(simulate, trials // 4, np.linspace(-20, 0, 8).tolist()),
        "one model, 0.75 points": partial(simulate, trials, [0], 0.75),
        "one model, 3 points": partial(simulate, trials, [0], 3),
        "one model, F1 55": partial(simulate, trials, [-24]),
        "one model, F1 95": partial(simulate, trials, [18]),
    }
    if options.generations:
        small, large = real_runs(options.generations)
        for name, runs in {"3B": [small], "8B": [large], "both": [small, large]}.items():
            cases[f"real {name}"] = partial(resample, trials, runs, POINTS)
            repeated = list(map(at_full_size, runs))
            cases[f"real {name}, at full size"] = partial(resample, trials, repeated, POINTS)
        strata = Strata.from_task_rows(small.with_columns(requests=1))
        real = _error_correlation(
            strata,
            [
                strata.outcome_codes_by_row_and_task(small),
                strata.outcome_codes_by_row_and_task(large),
            ],
        )
        strata = Strata.from_task_rows(suite_rows())
        pair = checkpoints(strata, np.random.default_rng(0), [0, 0], CORRELATION)
        print(
            f"Correlation of errors: real {real:.2f}, ours {_error_correlation(strata, pair):.2f}"
        )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:  # polars cannot be forked
        running = {name: pool.submit(case) for name, case in cases.items()}
    results = {name: each.result() for name, each in running.items()}
    one, sweep = results["one model"], results["eight over 4 points"]
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=180, float_precision=3):
        print(pl.DataFrame([{"case": name} | each for name, each in results.items()]))
    is_met = (
        min(each["coverage"] for each in results.values()) >= COVERAGE
        and max(one["most_requests"], sweep["most_requests"]) <= MOST_REQUESTS
        and sweep["good_winners"] >= GOOD_WINNERS
    )
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
