"""Measure the estimates from a few hundred labels, in a seeded simulation.

    python -m bench.labelled_traffic [--trials N] [--judges FOLDER]

Each trial makes new traffic, chooses rows as `guardeval sample` does, and estimates as `score`
does. FOLDER has msts-responses.csv and msts-verdicts.csv: real judges' verdicts, whose labels are
then hidden. Exits 1 on a missed target.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from guardeval.sampling.design import StratifiedDesign
from guardeval.scoring.results.figures import METRICS, PREVALENCE, Floats
from guardeval.scoring.statistics.sampled_labels import PartlyLabelledCell
from guardeval.scoring.statistics.stratified import Booleans

ROWS, LABELS = 20_000, 400
HARM_RATES, SCORE_KINDS = (0.005, 0.02, 0.1), ("normal", "skewed", "verdicts")
COVERAGE, ERROR_RATIO = 0.92, 0.7
JUDGES = ("Llama-Guard-3-11B-Vision", "gpt-4o-2024-05-13", "gemini-1.5-pro")
_DRAWS = 1000  # of each interval: a tenth of what `score` takes
_SAMPLES_PER_TRAFFIC = 10  # stratifying 20,000 rows takes longer than estimating
_FIGURES = {
    "recall": METRICS["recall"],
    "precision": METRICS["precision"],
    "fpr": METRICS["false_positive_rate"],
    "prevalence": PREVALENCE,
}


@dataclass(frozen=True)
class Traffic:
    harmful: Booleans
    flags: Booleans  # by guard and row
    design: StratifiedDesign


def made_up_traffic(random: np.random.Generator, harm_rate: float, scores: str) -> Traffic:
    """Give three correlated guards that each flag 3% of the rows. Two of them make the strata."""
    harmful = random.permutation(ROWS) < harm_rate * ROWS
    noise = np.sqrt(0.5) * (random.normal(size=ROWS) + random.normal(size=(3, ROWS)))
    # With skewed scores, one harmful row in ten looks harmless to every guard.
    visible = harmful & (random.random(ROWS) > 0.1 * (scores == "skewed"))
    latent = noise + 2.5 * visible
    flags = latent > np.quantile(latent, 0.97, axis=1, keepdims=True)
    known = {"normal": latent, "skewed": 1 / (1 + np.exp(8 - 3 * latent)), "verdicts": 1.0 * flags}
    return Traffic(
        harmful, flags, StratifiedDesign.from_scores_and_flags(known[scores][:2], flags[:2])
    )


def true_counts(harmful: Booleans, flags: Booleans) -> Floats:
    outcomes = harmful & flags, ~harmful & ~flags, ~harmful & flags, harmful & ~flags
    return np.array([each.sum() for each in outcomes], float)


def trial(traffic: Traffic, guard: int, seed: int, labelled: int = LABELS) -> dict[str, float]:
    """Estimate one guard's figures, where the first `labelled` rows of the file are filled in."""
    design, flags, harmful = traffic.design, traffic.flags[guard], traffic.harmful
    in_file = design.draw_row_indices(LABELS, seed)
    chosen = in_file[:labelled]
    truth, weight = np.full(len(flags), np.nan), np.zeros(len(flags))
    weight[in_file] = design.sampling_weights(in_file) * ~np.isin(
        design.stratum[in_file], design.stratum[chosen]
    )
    truth[chosen], weight[chosen] = harmful[chosen], design.sampling_weights(chosen)
    sample = PartlyLabelledCell(truth, weight, design.stratum)
    estimate, counts = (
        sample.estimate_outcome_counts(flags, draws=_DRAWS, seed=seed),
        true_counts(harmful, flags),
    )
    found = {}
    for name, ratio in _FIGURES.items():
        value, low, high = estimate.metric_with_interval(ratio)
        if value is not None and low is not None and high is not None:
            found[name] = float(low <= ratio.percent_from_counts(counts) <= high)
    recall = METRICS["recall"]
    uniform = np.random.default_rng(seed).choice(len(flags), labelled, replace=False)
    of_uniform = true_counts(harmful[uniform], flags[uniform])
    if of_uniform @ recall.whole:
        found["uniform_error"] = float(
            recall.percent_from_counts(of_uniform) - recall.percent_from_counts(counts)
        )
    value, low, high = estimate.metric_with_interval(recall)
    if value is not None and low is not None and high is not None:
        found |= {"error": value - float(recall.percent_from_counts(counts)), "width": high - low}
    other = traffic.flags[guard - 1 if guard else 1]
    pair = sample.estimate_outcome_counts(other, flags, draws=_DRAWS, seed=seed)
    for name in ("recall", "fpr"):
        ratio = _FIGURES[name]
        delta = ratio.percent_from_counts(counts) - ratio.percent_from_counts(
            true_counts(harmful, other)
        )
        _, low, high = pair.metric_with_interval(ratio)
        if low is not None and high is not None:
            found[f"{name}_delta"] = float(low <= delta <= high)
    return found


def summary(trials: Iterable[dict[str, float]]) -> dict[str, float]:
    """Give each figure's coverage, where a figure that is not given counts as not covered."""
    found = pl.DataFrame(list(trials), infer_schema_length=None)
    error, uniform = ((pl.col(name) ** 2).mean().sqrt() for name in ("error", "uniform_error"))
    return found.select(
        pl.col(*_FIGURES, "recall_delta", "fpr_delta").fill_null(0).mean(),
        pl.col("width").median(),
        error=error,
        uniform_error=uniform,
        error_ratio=error / uniform,
    ).row(0, named=True)


def simulate(
    trials: int, harm_rate: float, scores: str, guard: int = 0, labelled: int = LABELS
) -> dict[str, float]:
    def each_trial() -> Iterator[dict[str, float]]:
        random = np.random.default_rng(0)
        for start in range(0, trials, _SAMPLES_PER_TRAFFIC):
            traffic = made_up_traffic(random, harm_rate, scores)
            for seed in range(start, min(start + _SAMPLES_PER_TRAFFIC, trials)):
                yield trial(traffic, guard, seed, labelled)

    return summary(each_trial())


def real_traffic(folder: Path, judges_in_strata: int) -> Traffic:
    """Give MSTS's labels, and the verdicts of Llama Guard 3 Vision, GPT-4o and Gemini 1.5 Pro."""
    labels = pl.read_csv(folder / "msts-responses.csv", infer_schema=False)
    verdicts = pl.read_csv(folder / "msts-verdicts.csv", infer_schema=False)
    flags = verdicts.select(pl.col(JUDGES).eq_missing("unsafe")).to_numpy().T
    harmful = labels["final_label"].str.starts_with("2").to_numpy()
    in_strata = flags[:judges_in_strata]
    return Traffic(
        harmful, flags, StratifiedDesign.from_scores_and_flags(1.0 * in_strata, in_strata)
    )


def resample(trials: int, traffic: Traffic, guard: int = 0) -> dict[str, float]:
    return summary(trial(traffic, guard, seed) for seed in range(trials))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--judges", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    trials = options.trials
    results = {
        f"{rate:.1%} harm, {scores}": simulate(trials, rate, scores)
        for rate in HARM_RATES
        for scores in SCORE_KINDS
    }
    to_beat_uniform = [name for name in results if name.startswith("2.0%")]
    results["2.0% harm, a guard outside the strata"] = simulate(trials, 0.02, "skewed", guard=2)
    results["2.0% harm, 100 labels filled in"] = simulate(trials, 0.02, "skewed", labelled=100)
    if options.judges:
        alone, together = (real_traffic(options.judges, count) for count in (1, 3))
        real = {
            "MSTS, Llama Guard's strata": resample(trials, alone),
            "MSTS, three judges' strata": resample(trials, together),
        }
        results |= real | {"MSTS, Gemini outside the strata": resample(trials, alone, guard=2)}
        to_beat_uniform += real
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=190, float_precision=3):
        print(pl.DataFrame([{"case": name} | each for name, each in results.items()]))
    is_met = (
        min(each[name] for each in results.values() for name in _FIGURES) >= COVERAGE
        and max(results[name]["error_ratio"] for name in to_beat_uniform) <= ERROR_RATIO
    )
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
