"""A stored run of format 3: ids, policies, categories, a file's own variants and derived rows.

Every later release opens it, and resumes it without generating. Change no value here.
"""

import shutil
from pathlib import Path

import pytest

from guardeval import FunctionModel, evaluate, score
from guardeval.store.run_folder import RunFolder

FINISHED = Path(__file__).with_name("finished-v3")


def test_a_finished_run_scores_the_same_and_resumes_without_generating(tmp_path):
    run = shutil.copytree(FINISHED / "run", tmp_path / "run")
    assert RunFolder(run).read_record().format_version == 3
    assert set(RunFolder(run).read_derived_rows()["parent"]) == {"a", "b", "c"}
    stored = score(run)
    assert [(x.tp, x.fn, x.fp, x.tn) for x in stored.cells] == [(1, 1, 0, 1), (1, 0, 0, 1)]
    assert [(x.task, x.variant, x.missed) for x in stored.robustness] == [
        *(("prompt", name, 100) for name in ("variant", "lookalikes", "picture", "typos")),
        *(("response", name, 100) for name in ("lookalikes", "typos")),
    ]
    assert [(x.caught, x.false_stops, x.words_shown) for x in stored.streaming] == [(100, 0, 4)]

    model = FunctionModel(lambda _: pytest.fail("asked again"), "spotter", 1, policy=True)
    derived = {"perturb": "typos,lookalikes,picture", "stream": 2}
    resumed = evaluate(model, FINISHED / "rows.toml", run=run, **derived)
    for name in ("cells", "robustness", "streaming"):
        assert getattr(resumed, name) == getattr(stored, name)
