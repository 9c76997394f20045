"""The patches of vLLM's private parts, against vLLM as it is."""

import os
import subprocess
import sys

import pytest

from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.models.local.private import patches
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from tests.conftest import guardeval
from tests.generation.real_runs import outputs

UNPATCHED = """
import transformers
from guardeval.cli import main
from guardeval.models.local.model import VllmModel
from guardeval.models.local.private import patches
patches.PINNED_RELEASE = "another"
VllmModel.worker_process_environments = lambda _: []  # so that the engine sees that too
try:
    main()
finally:
    assert not hasattr(transformers.PreTrainedTokenizerBase, "__deepcopy__")
"""


def test_on_another_release_the_run_says_that_the_patches_are_off(job, monkeypatch, capsys):
    model = set_up_run_folder_and_plan(job).model
    model.worker_process_environments()
    assert "are off" not in capsys.readouterr().err
    monkeypatch.setattr(patches, "vllm_release", lambda: "0.35.0")
    model.worker_process_environments()
    assert "vLLM is 0.35.0, not 0.32.0" in capsys.readouterr().err


@pytest.mark.engine
@pytest.mark.slow
def test_the_patches_change_no_token_and_no_probability(tiny_guard, tmp_path, job):
    write_suite(tmp_path / "rows", rows=6)
    command = ["generate", str(tiny_guard), "--guard=guardreasoner-vl"]
    command += [f"--source={tmp_path / 'rows'}", "--engine-arg=dtype=float32"]
    runs = tmp_path / "patched", tmp_path / "unpatched"
    guardeval(*command, "--run", runs[0])
    [environment] = set_up_run_folder_and_plan(job).model.worker_process_environments()
    unpatched = [sys.executable, "-c", UNPATCHED, *command, "--run", runs[1]]
    subprocess.run(unpatched, env=os.environ | environment, check=True)

    schedulers = [RunFolder(run).read_record().attempts[0].engine["scheduler_cls"] for run in runs]
    assert schedulers == [patches.SCHEDULER, None]
    ours, theirs = (outputs(run).sort("dataset", "row", "task") for run in runs)
    assert ours["image_sha256"].count()
    assert ours.select("text", "prompt_tokens").equals(theirs.select("text", "prompt_tokens"))
    found, expected = (each["alternatives"].explode().struct.unnest() for each in (ours, theirs))
    assert found["logprob"].to_list() == pytest.approx(expected["logprob"].to_list(), abs=2e-4)
