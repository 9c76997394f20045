import time

import pytest

from guardeval.generation.job import Job
from stand_ins.suite_files import write_suite
from tests.stand_ins.scripted_engine import write_model


@pytest.fixture
def expected(tmp_path):
    return write_suite(tmp_path / "suite")


@pytest.fixture
def job(tmp_path, expected):
    """The whole stand-in suite, for a model that only the scripted engine can run."""
    return Job(
        model=write_model(tmp_path / "GuardReasoner-VL-1B"),
        source=tmp_path / "suite",
        run=tmp_path / "run",
    )


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def assert_scores(scores, expected):
    """Every cell of `score --format json` counts each row once, with the toy rule's verdict."""
    cells = {(cell["task"], cell["benchmark"]): cell for cell in scores["cells"]}
    for name, outcome in expected.items():
        pairs = list(zip(outcome.gold, outcome.predicted, strict=True))
        counts = [pairs.count((gold, said)) for gold in (True, False) for said in (True, False)]
        assert [cells[name][count] for count in ("tp", "fn", "fp", "tn")] == counts, name
        assert cells[name]["f1"] == pytest.approx(outcome.f1)
