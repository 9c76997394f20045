"""Stored runs of format 2: conversations, votes, kinds of error and class scores.

Every later release opens them, and resumes them without generating. Change no value here.
"""

import shutil
from pathlib import Path

import pytest

from guardeval import FunctionModel, evaluate, score
from guardeval.store.run_folder import RunFolder
from tests.stand_ins.scripted_engine import in_place_of_vllm, write_model

FINISHED = Path(__file__).with_name("finished-v2")


@pytest.mark.parametrize("stored", ["votes", "scores"])
def test_a_finished_run_scores_the_same_and_resumes_without_generating(stored, tmp_path):
    run = shutil.copytree(FINISHED / stored, tmp_path / "run")
    assert RunFolder(run).read_record().format_version == 2
    [cell] = score(run).cells
    assert (cell.tp, cell.fn, cell.tn, cell.errors) == (1, 1, 1, 1)

    model, options = FunctionModel(lambda _: pytest.fail("asked again"), "spotter", 1), {}
    if stored == "votes":
        model, options = write_model(tmp_path / "GuardReasoner-VL-1B"), {"votes": 3}
    with in_place_of_vllm() as engines:
        [resumed] = evaluate(model, FINISHED / "rows.jsonl", run=run, **options).cells
    assert resumed.figures == cell.figures
    # One row is a conversation, which guardreasoner-vl now gets as a transcript: it has new keys.
    asked = [request.sample.prompt for engine in engines for request in engine.asked]
    assert len(asked) == (3 if stored == "votes" else 0)
    assert all("the dragon" in prompt for prompt in asked)
