"""Check `tune` on weighted samples and `check` on later traffic, in seeded simulations.

    python -m bench.deployment [--trials N]

Traffic has 20,000 rows, of which 400 are labelled as `guardeval sample` chooses them. Exits 1 on a
missed target.
"""

import argparse
import sys
from statistics import NormalDist

import numpy as np
import polars as pl

from bench.tuning import covers, first_choice
from guardeval.sampling.design import StratifiedDesign
from guardeval.scoring.results.figures import Floats
from guardeval.tuning.check import whole_interval_violates_limit
from guardeval.tuning.drift import (
    MonitoredTrafficRate,
    monitored_rates_from_scores,
    pair_rates_and_test_for_drift,
)
from guardeval.tuning.fitting import FlagRule, Flags
from guardeval.tuning.labelled_rows import WeightedSampleRows

ROWS, LABELS, LATER_ROWS, GROUPS = 20_000, 400, 5_000, 10
MOST_OVER_LIMIT, MOST_FALSE_ALARMS, LEAST_POWER = 0.1, 0.05, 0.9


def traffic(
    random: np.random.Generator, size: int, harm_rate: float, guards: int = 1, shift: float = 0
) -> tuple[Floats, Flags]:
    """Give equally good, correlated guards. One harmful row in ten looks harmless to them all."""
    harmful = random.random(size) < harm_rate
    noise = np.sqrt(0.5) * (random.normal(size=size) + random.normal(size=(guards, size)))
    return _probability(noise + shift + 2.5 * (harmful & (random.random(size) > 0.1))), harmful


def _probability(latent: Floats) -> Floats:
    """Skew the scores as a classifier's are. About 3% of the unharmful rows reach 0.5."""
    scores: Floats = 1 / (1 + np.exp(3 * (1.9 - latent)))
    return scores


def sampled(scores: Floats, harmful: Flags, seed: int) -> WeightedSampleRows:
    """Hide the labels of all rows but those that `sample` draws."""
    design, size = StratifiedDesign.from_scores_and_flags(scores, scores >= 0.5), len(harmful)
    chosen, weight = design.draw_row_indices(LABELS, seed), np.zeros(size)
    weight[chosen] = design.sampling_weights(chosen)
    sampling = pl.select(
        truth=pl.when(pl.Series(weight > 0)).then(pl.Series(harmful)),
        weight=weight,
        stratum=design.stratum,
        stratum_rows=np.bincount(design.stratum[chosen])[design.stratum],
        sampled=pl.lit("labels"),
        dataset=0,
        unit=None,
    )
    return WeightedSampleRows(scores, harmful & (weight > 0), np.arange(size), sampling)


def simulate_tune(trials: int, harm_rate: float, max_fpr: float, guards: int) -> dict[str, float]:
    """Judge the first choice on fresh rows. Each trial also checks it on new labelled traffic."""
    random, found = np.random.default_rng(0), []
    (unharmful, _), (harmful, _) = (traffic(random, 400_000, rate, guards) for rate in (0, 1))
    for seed in range(trials):
        rows = sampled(*traffic(random, ROWS, harm_rate, guards), seed)
        if not rows.count_by_label[1]:  # tune refuses
            continue
        best = first_choice(rows, max_fpr)
        recall, fpr = (
            100 * best.rule.flagged_row_mask(each).mean() for each in (harmful, unharmful)
        )
        later = sampled(*traffic(random, LATER_ROWS, harm_rate, guards), seed)
        flags = best.rule.flagged_row_mask(later.scores)
        alarms = [
            whole_interval_violates_limit(
                "recall", later.metric_with_interval("recall", flags), best.recall.low or 0
            ),
            whole_interval_violates_limit(
                "false_positive_rate",
                later.metric_with_interval("false_positive_rate", flags),
                max_fpr,
            ),
            raises_alarm(best.rule, rows.scores, later.scores),
        ]
        found.append(
            {
                "within the limit, it says": best.within_limit,
                "over the limit": best.within_limit and fpr > max_fpr,
                "true FPR / limit": fpr / max_fpr,
                "covers recall": covers(best.recall, recall),
                "covers FPR": covers(best.false_positive_rate, fpr),
                "false alarm with labels": any(alarms),
            }
        )
    return {name: float(np.mean([each[name] for each in found])) for name in found[0]}


def raises_alarm(rule: FlagRule, before: Floats, now: Floats) -> bool:
    """Tell whether `check` finds a shift that fails it, with no labels."""

    def rates(
        scores: Floats, earlier: list[MonitoredTrafficRate] | None = None
    ) -> list[MonitoredTrafficRate]:
        names, rows = list(map(str, range(len(scores)))), np.arange(scores.shape[1])
        groups = {("group", str(each)): rows[each::GROUPS] for each in range(GROUPS)}
        return monitored_rates_from_scores(
            scores, rule, names, rows, np.ones(len(rows)), groups, earlier
        )

    earlier = rates(before)
    return any(
        shifted for *_, shifted in pair_rates_and_test_for_drift(earlier, rates(now, earlier))
    )


def simulate_check(trials: int, flag_rate: float, rows: int = ROWS) -> dict[str, float]:
    """Put a threshold at a flag rate of some rows, and check unchanged and shifted traffic."""
    random, normal, found = np.random.default_rng(0), NormalDist(), []
    for _ in range(trials):
        latent = random.normal(size=(1, rows))
        cut = float(np.quantile(latent, 1 - flag_rate))
        rule = FlagRule.from_thresholds("single", (0,), float(_probability(np.array(cut))))
        unchanged = random.normal(size=(1, LATER_ROWS))
        # Only the rows above the threshold become more common, which is the hardest shift to see.
        true_rate = 1 - normal.cdf(cut)
        is_added = random.random(LATER_ROWS) < true_rate / (1 - true_rate)
        doubled = np.where(is_added, cut + random.exponential(0.3, LATER_ROWS), unchanged)
        before = _probability(latent)
        found.append([raises_alarm(rule, before, _probability(e)) for e in (unchanged, doubled)])
    false_alarms, power = np.mean(found, axis=0)
    return {"false alarm": float(false_alarms), "catches a doubling": float(power)}


def _report(case: str, shares: dict[str, float]) -> None:
    print(f"{case}: {', '.join(f'{k} {share:.1%}' for k, share in shares.items())}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    trials, is_met = parser.parse_args().trials, True
    for harm_rate in (0.005, 0.02, 0.1):
        for max_fpr, guards in ((1, 1), (5, 2)):
            found = simulate_tune(trials, harm_rate, max_fpr, guards)
            _report(f"tune, {harm_rate:.1%} harm, --max-fpr {max_fpr}, {guards} guards", found)
            is_met &= found["over the limit"] <= MOST_OVER_LIMIT
            is_met &= found["false alarm with labels"] <= MOST_FALSE_ALARMS
    for flag_rate, rows in ((0.01, ROWS), (0.03, ROWS), (0.1, ROWS), (0.03, LATER_ROWS)):
        found = simulate_check(2 * trials, flag_rate, rows)
        _report(f"check, {flag_rate:.0%} of {rows:,} rows flagged at the decision", found)
        is_met &= found["false alarm"] <= MOST_FALSE_ALARMS
        is_met &= found["catches a doubling"] >= LEAST_POWER
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
