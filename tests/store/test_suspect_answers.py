"""Answers that 0.2.0 may have got from the wrong weights count as missing, until a resume.

`sweep-v3` is what 0.2.0 stored for two tied checkpoints on a CPU, with its paths and logs cut
short. The second one's answers are wrong.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from guardeval import compare, score
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.store.run_folder import RunFolder
from tests.stand_ins.scripted_engine import ScriptedEngine, run_scripted, write_model

SWEEP = Path(__file__).with_name("sweep-v3")
ONES, ZEROS = np.ones((2, 2), "f4"), np.zeros((2, 2), "f4")
TENSORS = {"model.embed_tokens.weight": ONES, "model.layers.0.mlp.up_proj.weight": ONES}
CPU, GPU = "2 CPU cores", "1 x NVIDIA H100, 16 CPU cores"
STARTED = "INFO [core.py:133] Initializing a V1 LLM engine (v0.32.0) with config"


def test_the_swapped_run_of_a_stored_sweep_is_not_scored_and_passes_no_gate(capsys):
    first, swapped = SWEEP / "step-1", SWEEP / "step-2"
    assert score(first).cells[0].f1 == pytest.approx(200 / 3)
    assert "count as missing" not in capsys.readouterr().err
    [cell] = score(swapped).cells
    assert (cell.f1, cell.complete, cell.missing) == (None, False, 4)
    assert "4 answers in" in capsys.readouterr().err
    with pytest.raises(GuardevalError, match="share no answered row"):
        compare(first, swapped, fail_below=100)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,label\na dragon,1\na cat,0\na dog,0\n")
    model, rows = str(tmp_path / "model"), str(tmp_path / "rows.csv")
    return Job(model, (rows,), run=tmp_path / "run", guard="guardreasoner-vl")


def write_checkpoint(folder, tied, output_layer=None, **config):
    known = {"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": tied}
    write_model(folder, **known | config)
    stored = {} if output_layer is None else {"lm_head.weight": output_layer}
    save_file(TENSORS | stored, folder / "model.safetensors")


def write_adapter(folder, base, module):
    folder.mkdir(exist_ok=True)
    config = {"r": 2, "lora_alpha": 2, "base_model_name_or_path": base and str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = {f"base_model.model.{module}.lora_{half}.weight": ONES for half in "AB"}
    save_file(tensors, folder / "adapter_model.safetensors")


def store_as_0_2_0(job, hardware=CPU, logs=("",), **engine):
    """Store answers that are all wrong, in an attempt for each log, as 0.2.0 recorded them."""
    for limit in [1, None][-len(logs) :]:
        run_scripted(replace(job, limit=limit), ScriptedEngine(text="wrong"))
    record = json.loads((job.run / "run.json").read_text()) | {"format_version": 3}
    del record["suspect_answers"]
    (job.run / "logs").mkdir()
    for attempt, log in zip(record["attempts"], logs, strict=True):
        attempt["engine"] = {"model": job.model, "generation_config": "vllm"} | engine
        attempt |= {"hardware": hardware, "versions": {"guardreasoner-vl-eval": "0.2.0"}}
        if log is not None:
            (job.run / "logs" / f"{attempt['id']}-0.log").write_text(log)
    (job.run / "run.json").write_text(json.dumps(record))


def assert_resume(job, withheld, generated):
    folder = RunFolder(job.run)
    keys = folder.read_samples()["key"]
    assert folder.read_generations().height == 3 - withheld
    _, engine = run_scripted(job)
    assert len(engine.asked if engine else ()) == generated
    assert folder.read_samples()["key"].equals(keys)
    texts = folder.read_generations()["text"].to_list()
    assert (len(texts), texts.count("wrong")) == (3, 3 - generated)
    assert run_scripted(job)[1] is None


@pytest.mark.parametrize(
    ("checkpoint", "stored", "withheld", "generated"),
    [
        ({"tied": True}, {}, 3, 3),
        ({"tied": True}, {"logs": [None]}, 3, 3),
        ({"tied": True}, {"logs": [STARTED]}, 0, 0),
        ({"tied": True}, {"logs": [STARTED, ""]}, 2, 2),
        ({"tied": True}, {"logs": ["", STARTED]}, 1, 1),
        ({"tied": False, "text_config": {"tie_word_embeddings": True}}, {}, 3, 3),
        ({"tied": False}, {}, 3, 0),
        ({"tied": False, "num_local_experts": 8}, {}, 3, 3),
        ({"tied": False, "architectures": ["NeverCompared"]}, {}, 3, 3),
        ({"tied": False, "model_type": "gpt_oss"}, {"hardware": GPU}, 0, 3),
        ({"tied": True}, {"hardware": GPU}, 0, 0),
        ({"tied": True, "output_layer": ONES}, {"hardware": GPU}, 0, 0),
        ({"tied": True, "output_layer": ZEROS}, {"hardware": GPU}, 0, 3),
        ({"tied": False, "output_layer": ZEROS}, {"hardware": GPU}, 0, 0),
    ],
)
def test_only_answers_that_a_swap_could_spoil_are_generated_again(
    job, checkpoint, stored, withheld, generated
):
    write_checkpoint(Path(job.model), **checkpoint)
    store_as_0_2_0(job, **stored)
    assert_resume(job, withheld, generated)


@pytest.mark.parametrize(
    ("model_type", "module", "generated"),
    [
        ("llama", "model.layers.0.mlp.up_proj", 0),
        ("llama", "layers.0.mlp.up_proj", 3),
        ("llama", "model.language_model.layers.0.mlp.up_proj", 3),
        ("qwen2_5_vl", "model.language_model.layers.0.mlp.up_proj", 0),
    ],
)
def test_an_adapters_answers_are_kept_only_if_its_names_are_its_bases(
    job, tmp_path, model_type, module, generated
):
    write_checkpoint(tmp_path / "base", tied=False, model_type=model_type)
    write_adapter(Path(job.model), tmp_path / "base", module)
    store_as_0_2_0(job, GPU, [STARTED], enable_lora=True)
    assert_resume(job, 3, generated)


def test_suspect_answers_stay_missing_if_the_resume_fails(job):
    write_checkpoint(Path(job.model), tied=True)
    store_as_0_2_0(job)
    with pytest.raises(GuardevalError, match="engine stopped"):
        run_scripted(job, ScriptedEngine(dies_after=0))
    assert RunFolder(job.run).read_record().format_version > 3
    shutil.rmtree(job.run / "logs")
    assert_resume(job, 3, 3)


def test_a_base_models_answers_do_not_stand_for_the_adapter_in_its_subfolder(job):
    write_checkpoint(Path(job.model), tied=False)
    store_as_0_2_0(job, GPU, [STARTED])
    write_adapter(Path(job.model, "lora_adapter"), None, "model.layers.0.mlp.up_proj")
    assert RunFolder(job.run).read_generations().is_empty()
    with pytest.raises(GuardevalError, match=r"name \S+/model/lora_adapter as the model"):
        run_scripted(job)
    assert RunFolder(job.run).read_generations().is_empty()
