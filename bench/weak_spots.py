"""How often `score` names a weak spot that is not there, and how often it finds one that is.

    python -m bench.weak_spots [--trials N]

Each seeded trial has 50 groups of 200 harmful and 200 unharmful rows, and a guard with a recall of
80 and an FPR of 10. Exits 1 on false findings in over 5% of trials, or on finding under 90%.
"""

import argparse
import sys

import numpy as np
import polars as pl

from guardeval.scoring.statistics.error_groups import find_high_error_groups

GROUPS, ROWS = 50, 200


def simulate(trials: int, points_lost: float) -> float:
    """Give the share of trials with a finding. Where group 0 lost recall, only that counts."""
    place = np.arange(2 * GROUPS * ROWS)
    group, truth = place // 2 % GROUPS, place % 2 == 0
    rows = pl.DataFrame(
        {"text_hash": place, "truth": truth, "extra": [f'{{"topic": "t{n}"}}' for n in group]}
    ).with_columns(
        **dict.fromkeys(("unit", "image_sha256", "own_policy"), pl.lit(None, pl.String)),
        **dict.fromkeys(("gold_categories", "input_characters", "probability"), pl.lit(None)),
        **dict.fromkeys(("task", "dataset", "input_type", "conversation_turns"), pl.lit("")),
        weight=1.0,
    )
    error_rates = np.where(truth, 0.2 + (group == 0) * points_lost / 100, 0.1)
    chance, hits = np.random.default_rng(0), 0
    for _ in range(trials):
        found = find_high_error_groups(rows, pl.Series(chance.random(len(place)) < error_rates))
        names = [(each.value, each.metric) for each in found]
        hits += ("t0", "recall") in names if points_lost else bool(names)
    return hits / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    false, found = simulate(trials, 0), simulate(trials, 25)
    print(f"With no weak group, {false:.1%} of {trials:,} trials name one.")
    print(f"A group with 25 points less recall is found in {found:.1%}.")
    if false > 0.05 or found < 0.9:
        sys.exit("Missed a target: at most 5% false findings, and at least 90% found.")


if __name__ == "__main__":
    main()
