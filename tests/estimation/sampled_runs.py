"""Run folders for --precision, whose answers are stored only when they are asked for."""

import random
import shutil

from guardeval.estimation.rounds import ModelToEstimate, estimate_by_adaptive_sampling
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import Generation
from guardeval.suite import CELLS
from tests.scoring.runs import H, U, line, write_run

EXACT = 1e-6  # a precision that only all rows reach


def noisy(rows, error_rate, seed=0, harmful=0.3, **fields):
    """The gold is the same for every seed."""
    gold, chance = random.Random(rows), random.Random(seed)
    found = []
    for _ in range(rows):
        truth, other = (H, U) if gold.random() < harmful else (U, H)
        found.append(line(truth, other if chance.random() < error_rate else truth, **fields))
    return found


def suite(error_rate, seed=0, cells=CELLS):
    return [
        each
        for cell in cells
        for each in noisy(
            cell.rows // 10 + 5, error_rate, seed, task=cell.task, dataset=cell.dataset
        )
    ]


class Model:
    """A full run, and a folder with its samples into which answers are copied on demand."""

    def __init__(self, folder, name, lines, turns=None):
        self.name, self.turns, self.generated = name, [] if turns is None else turns, []
        self.full, self.path = write_run(folder / f"{name}-full", lines), folder / name
        shutil.copytree(self.full, self.path, ignore=shutil.ignore_patterns("generations"))
        stored = RunFolder(self.full).read_generations().iter_rows(named=True)
        self._answers = {each["key"]: Generation(**each) for each in stored}

    def generate(self, lines):
        self.turns.append(self.name)
        self.generated += (keys := lines["key"].unique().to_list())
        RunFolder(self.path).add_generations([self._answers[key] for key in keys])


def run(models, points, *others):
    candidates = {
        m.name: ModelToEstimate(m.path, RunFolder(m.path).read_samples(), m.generate)
        for m in models
    }
    return estimate_by_adaptive_sampling(candidates, points, *others)
