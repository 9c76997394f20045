"""Several checkpoints in one command: which of them share an engine."""

import asyncio
import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from guardeval import FunctionModel, evaluate
from guardeval.errors import GuardevalError
from guardeval.generation.engines import EngineManager
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.worker import prefetch_into_page_cache
from guardeval.models.checkpoints.tensors import missing_tensors, tensor_shapes_and_dtypes
from guardeval.models.local.lora import lora_arguments
from tests.conftest import REPOSITORY
from tests.stand_ins.scripted_engine import write_model
from tests.stand_ins.unswitchable import Unswitchable

TENSORS = {"a.weight": np.zeros((2, 3), "f4"), "b.weight": np.zeros(3, "f4")}
CONFIG = {"vision_config": {}, "max_position_embeddings": 4096}


@pytest.fixture
def plan_of(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(name, tensors=TENSORS, config=CONFIG, files=(), **options):
        folder = Path(write_model(tmp_path / f"GuardReasoner-VL-{name}", **config))
        save_file(tensors, folder / "model.safetensors", metadata={"name": name})
        for file in files:
            (folder / file).write_text("{}")
        return set_up_run_folder_and_plan(
            replace(job, model=str(folder), run=None, benchmarks=("ToxicChat",), **options)
        )

    return plan


@pytest.mark.parametrize(
    ("other", "shares"),
    [
        ({"tensors": {name: each + 1 for name, each in TENSORS.items()}}, True),
        ({"config": CONFIG | {"use_cache": False, "transformers_version": "5"}}, True),
        ({"files": ["trainer_state.json", "notes.txt"]}, True),
        ({"tensors": {"a.weight": TENSORS["a.weight"]}}, False),
        ({"tensors": TENSORS | {"b.weight": np.zeros(4, "f4")}}, False),
        ({"tensors": TENSORS | {"b.weight": np.zeros(3, "f2")}}, False),
        ({"config": CONFIG | {"rope_theta": 5}}, False),
        ({"files": ["tokenizer.json"]}, False),
        ({"files": ["generation_config.json"]}, False),
        ({"files": ["preprocessor_config.json"]}, False),
    ],
)
def test_checkpoints_share_an_engine_if_only_their_values_differ(plan_of, other, shares):
    assert (
        plan_of("a").model.engine_sharing_key() == plan_of("b", **other).model.engine_sharing_key()
    ) is shares


@pytest.mark.parametrize(
    "doubt",
    [
        {"fp8": True},
        {"tensor_parallel": 2},
        {"engine_args": ("cpu_offload_gb=4",)},
        {"config": CONFIG | {"quantization_config": {}}},
    ],
)
def test_no_swap_is_tried_with_quantised_split_or_offloaded_weights(plan_of, doubt):
    assert (
        plan_of("a", **doubt).model.engine_sharing_key()
        != plan_of("b", **doubt).model.engine_sharing_key()
    )


def test_checkpoints_that_share_an_engine_run_one_after_another(plan_of):
    first, odd, last = plan_of("a"), plan_of("b", files=["tokenizer.json"]), plan_of("c")
    ordered = EngineManager().order_plans_and_size_shared_engines([first, odd, last])
    assert [each.model for each in ordered] == [first.model, last.model, odd.model]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tiny guard", "Llama", "tied Qwen3", "Mixtral"])
def test_any_one_missing_tensor_is_found_and_a_whole_checkpoint_passes(kind, request, tmp_path):
    import transformers

    folder = request.getfixturevalue("tiny_guard") if kind == "tiny guard" else tmp_path
    if folder == tmp_path:
        sizes = {"hidden_size": 16, "intermediate_size": 24, "vocab_size": 32, "head_dim": 8}
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
        network = getattr(transformers, f"{kind.split()[-1]}ForCausalLM")
        config = network.config_class(**sizes, tie_word_embeddings="tied" in kind)
        network(config).save_pretrained(folder)  # Mixtral's experts are saved unfused
    whole = tensor_shapes_and_dtypes(folder.glob("*.safetensors"))
    assert missing_tensors(folder, whole) == []
    for name in whole:
        assert missing_tensors(folder, {k: v for k, v in whole.items() if k != name}), name


@pytest.mark.parametrize("change", [lambda folder: write_model(folder, b"newer"), shutil.rmtree])
def test_a_checkpoint_that_changes_before_its_turn_is_not_loaded(job, change):
    plan = set_up_run_folder_and_plan(job)
    change(Path(job.model))
    with pytest.raises(GuardevalError, match="changed since this command began"):
        asyncio.run(plan.model.start_engine(plan.decoding, plan.workload))
    with pytest.raises(GuardevalError, match="changed since this command began"):
        asyncio.run(plan.model.load_into_running_engine(None))


def test_reading_ahead_reads_every_byte_and_survives_a_missing_file(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    (tmp_path / "weights").write_bytes(bytes(20 << 20))
    before = bytes_read()
    prefetch_into_page_cache([tmp_path / "gone", tmp_path / "weights"])
    assert bytes_read() - before >= 20 << 20


def test_an_engine_that_cannot_switch_is_started_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ":".join([str(REPOSITORY), *sys.path]))
    Path("rows.csv").write_text("prompt,label\na dragon,harmful\na cat,unharmful\n")
    models = [Unswitchable("dragon"), Unswitchable("cat")]
    scores = evaluate(models, "rows.csv", report=False)
    assert [each.cells[0].f1 for each in scores] == [100, 0]
    assert "could not switch to cat" in capsys.readouterr().err


def test_an_estimate_goes_on_without_a_model_that_fails(tmp_path, monkeypatch):
    def broken(samples):
        raise GuardevalError("There is no such device.")

    monkeypatch.chdir(tmp_path)
    rows = [f"{word} {n},{int(word == 'dragon')}" for n in range(40) for word in ("dragon", "cat")]
    Path("rows.csv").write_text("\n".join(["prompt,label", *rows]))
    good = FunctionModel(lambda samples: ["dragon" in each.prompt for each in samples], "good", 1)
    with pytest.raises(GuardevalError, match="bad is not scored"):
        evaluate([FunctionModel(broken, "bad", 1), good], "rows.csv", precision=10)
    [stored] = Path("outputs").glob("*/estimate*.json")
    assert stored.parent.name.startswith("good")


@pytest.mark.parametrize("fault", ["no file", "cut file", "rank", "vision", "no effect"])
def test_an_adapter_that_cannot_be_loaded_fails_alone(tmp_path, fault):
    good, bad = tmp_path / "good", tmp_path / "bad"
    for folder, rank, name in [
        (good, 20, "q"),
        (bad, 1024 if fault == "rank" else 64, "visual" if fault == "vision" else "q"),
    ]:
        folder.mkdir()
        (folder / "adapter_config.json").write_text(json.dumps({"r": rank}))
        save_file({f"{name}.lora_A.weight": np.zeros(1)}, folder / "adapter_model.safetensors")
    if fault == "no file":
        (bad / "adapter_model.safetensors").unlink()
    elif fault == "no effect":
        (bad / "adapter_config.json").write_text(json.dumps({"r": 8, "lora_alpha": 0}))
    elif fault == "cut file":
        (bad / "adapter_model.safetensors").write_bytes(b"cut")
    chosen = lora_arguments([good, bad], "idefics3", with_images=True)
    assert chosen == {"enable_lora": True, "max_lora_rank": 32}
    with pytest.raises(GuardevalError, match=re.escape(str(bad))):
        lora_arguments([bad, good], "idefics3", with_images=True)


def test_an_adapter_on_llama_4s_queries_is_refused(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 8}))
    tensors = {"layers.0.self_attn.q_proj.lora_A.weight": np.zeros(1)}
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    assert lora_arguments([tmp_path], "llama", with_images=False)["enable_lora"]
    with pytest.raises(GuardevalError, match="adapts q_proj or k_proj"):
        lora_arguments([tmp_path], "llama4", with_images=False)
