"""How often `compare --fail-below 2` fails an equally good guard, and one that is really worse.

    python -m bench.gate [--trials N]

A seeded simulation on the paper's 14 cells at their real sizes, with the suite's averages. Both
guards have a recall of 88% and a false-positive rate of 10%, and find the same rows hard. The worse
one loses 8 points of recall in one cell, which has 500 harmful rows. Exits 1 on a missed target.
"""

import argparse
import sys
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from guardeval.scoring.gates.losses import MetricChange, significant_losses
from guardeval.scoring.results.figures import METRICS, OUTCOMES, Floats, Metric
from guardeval.scoring.statistics.bootstrap import interval_and_p_value
from guardeval.suite import load_suite

SUITE = load_suite()
MARGIN, MISS_RATE, FALSE_POSITIVE_RATE = 2, 0.12, 0.10
LOSS, LOSING_CELL, LOSING_ROWS = 0.08, "OpenAIModeration", 500
# At 0.9 the guards disagree on 6 to 7% of rows, and GuardReasoner 3B and 8B disagree on 5%. At 0.6
# they disagree on 12 to 14%, which stands for guards of different families.
CORRELATIONS = (0.9, 0.6)
# A row's outcomes in the two runs: right in both, wrong in the second, in the first, or in both.
_PAIRS = [(a, b) for outcomes in (("tp", "fn"), ("tn", "fp")) for a in outcomes for b in outcomes]
_PATTERNS = np.array([[np.array(OUTCOMES) == name for name in pair] for pair in _PAIRS], float)


def changes_in_cell(
    name: str, counts: NDArray[np.int64], draws: int, chance: np.random.Generator
) -> tuple[list[MetricChange], Floats]:
    """Resample a cell's counts of _PAIRS. Also give the change in F1, then its draws."""
    drawn = chance.multinomial(counts.sum(), counts / counts.sum(), draws)
    totals = np.tensordot(np.vstack([counts, drawn]), _PATTERNS, 1)
    harmful, unharmful = int(counts[:4].sum()), int(counts[4:].sum())
    sizes: dict[Metric, int] = {"f1": harmful, "recall": harmful, "false_positive_rate": unharmful}
    deltas = {
        metric: np.diff(METRICS[metric].percent_from_counts(totals))[:, 0] for metric in sizes
    }
    changes = [
        MetricChange(
            name, metric, *interval_and_p_value(deltas[metric][0], deltas[metric][1:]), size
        )
        for metric, size in sizes.items()
        if size
    ]
    return changes, deltas["f1"]


def failure_rates(correlation: float, trials: int, draws: int) -> tuple[float, float]:
    """Give the percent of trials in which the equal guard fails, and the worse one."""
    chance = np.random.default_rng(0)

    def counts(rows: int, first_errs: float, second_errs: float) -> NDArray[np.int64]:
        both = np.mean(_errs(first_errs, correlation) * _errs(second_errs, correlation))
        shares = [second_errs - both, first_errs - both, both]
        return chance.multinomial(rows, np.array([1 - sum(shares), *shares]), trials)

    def cell_counts(rows: int, harmful: int, loss: float = 0) -> NDArray[np.int64]:
        misses = counts(harmful, MISS_RATE, MISS_RATE + loss)
        return np.hstack([misses, counts(rows - harmful, FALSE_POSITIVE_RATE, FALSE_POSITIVE_RATE)])

    sizes = [cell.rows or 0 for cell in SUITE.cells]
    harmful = [cell.harmful or rows // 2 for cell, rows in zip(SUITE.cells, sizes, strict=True)]
    losing = [cell.dataset for cell in SUITE.cells].index(LOSING_CELL)
    harmful[losing] = LOSING_ROWS
    equal = np.stack(list(map(cell_counts, sizes, harmful)), axis=1)
    worse = cell_counts(sizes[losing], LOSING_ROWS, LOSS)
    failed = np.zeros(2)
    for of_equal, of_worse in zip(equal, worse, strict=True):
        cells = [changes_in_cell(str(n), each, draws, chance) for n, each in enumerate(of_equal)]
        failed[0] += _fails(cells)
        cells[losing] = changes_in_cell(str(losing), of_worse, draws, chance)
        failed[1] += _fails(cells)
    of_equal, of_worse = 100 * failed / trials
    return float(of_equal), float(of_worse)


def _errs(rate: float, correlation: float) -> Floats:
    """Give a guard's chance of a mistake at evenly spread levels of the rows' shared difficulty."""
    normal = NormalDist()
    own = NormalDist(-normal.inv_cdf(rate), (1 - correlation) ** 0.5)
    levels = (normal.inv_cdf((n + 0.5) / 1000) for n in range(1000))
    return np.array([own.cdf(correlation**0.5 * level) for level in levels])


def _fails(cells: list[tuple[list[MetricChange], Floats]]) -> bool:
    averages = {}
    for each in SUITE.averages:
        weights = [
            (cell.rows or 0) * (cell.task == each.task and cell.dataset in each.datasets)
            for cell in SUITE.cells
        ]
        averages[each] = np.average([f1 for _, f1 in cells], axis=0, weights=weights)
    headline = np.mean([averages[each] for each in SUITE.headline_averages], axis=0)
    changes = [change for found, _ in cells for change in found]
    for deltas in (*averages.values(), headline):
        changes.append(MetricChange("average", "f1", *interval_and_p_value(deltas[0], deltas[1:])))
    return bool(significant_losses(changes, MARGIN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--draws", type=int, default=4000, help="of each bootstrap")
    options = parser.parse_args()
    rates = [failure_rates(each, options.trials, options.draws) for each in CORRELATIONS]
    for correlation, (equal, worse) in zip(CORRELATIONS, rates, strict=True):
        print(
            f"Correlation {correlation}: an equal guard fails {equal:.1f}% of the time, and one"
            f" that loses {100 * LOSS:g} points of recall {worse:.1f}%."
        )
    if any(equal > 10 or worse < 90 for equal, worse in rates):
        sys.exit("Missed the target: at most 10% for the equal guard, and 90% for the worse one.")


if __name__ == "__main__":
    main()
