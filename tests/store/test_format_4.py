"""A stored run of format 4: a suspect answer, and the answer that replaced it.

Every later release opens it, and scores the replacement. Change no value here.
"""

import shutil
from pathlib import Path

import pytest

from guardeval import FunctionModel, evaluate, score
from guardeval.store.parts import read_parts
from guardeval.store.run_folder import RunFolder

FINISHED = Path(__file__).with_name("finished-v4")


def test_a_finished_run_scores_the_same_and_resumes_without_generating(tmp_path):
    run = shutil.copytree(FINISHED / "run", tmp_path / "run")
    assert RunFolder(run).read_record().format_version == 4
    assert read_parts(run / "generations").height == 4
    stored = score(run)
    assert [(x.tp, x.fn, x.fp, x.tn) for x in stored.cells] == [(1, 0, 0, 1)]
    model = FunctionModel(lambda _: pytest.fail("asked again"), "spotter", 1)
    assert evaluate(model, FINISHED / "rows.csv", run=run).cells == stored.cells
