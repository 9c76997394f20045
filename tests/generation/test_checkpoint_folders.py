"""Which weights a folder stands for, and that a damaged one fails alone in a sweep."""

import errno
import json
from pathlib import Path

import pytest

from guardeval import FunctionModel, evaluate
from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
from tests.stand_ins.scripted_engine import in_place_of_vllm, write_model


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"{word} {n},{int(word == 'dragon')}" for n in range(4) for word in ("dragon", "cat")]
    Path("rows.csv").write_text("\n".join(["prompt,label", *lines]))


def write_adapter(folder, base=None):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))
    (folder / "adapter_model.safetensors").write_bytes(b"adapter")


@pytest.mark.parametrize("names_its_base", [False, True])
def test_a_folder_as_verl_saves_it_is_refused_and_its_adapter_runs(tmp_path, names_its_base):
    merged = write_model(tmp_path / "merged-100")
    write_adapter(Path(merged, "lora_adapter"), merged if names_its_base else None)
    with pytest.raises(GuardevalError, match=f"name {merged}/lora_adapter as the model"):
        open_or_download_checkpoint(merged)
    found = open_or_download_checkpoint(f"{merged}/lora_adapter")
    assert (found.folder, found.adapter) == (Path(merged), Path(merged, "lora_adapter"))


def test_a_trainers_result_is_not_refused_for_its_intermediate_adapters(tmp_path):
    merged = write_model(tmp_path / "merged")
    write_adapter(Path(merged, "checkpoint-500"))
    assert open_or_download_checkpoint(merged).adapter is None


def test_an_adapter_beside_a_config_is_applied_and_beside_full_weights_is_refused(tmp_path):
    base, both = write_model(tmp_path / "base"), write_model(tmp_path / "both")
    write_adapter(Path(both), base)
    with pytest.raises(GuardevalError, match="both full weights and a LoRA adapter"):
        open_or_download_checkpoint(both)
    Path(both, "model.safetensors").unlink()
    assert open_or_download_checkpoint(both).adapter == Path(both)


@pytest.mark.parametrize("options", [{"report": False}, {"precision": 10}])
@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "model.safetensors").unlink(),
        lambda folder: (folder / "config.json").write_text("{"),
        lambda folder: write_adapter(folder / "lora_adapter"),
    ],
)
def test_a_damaged_checkpoint_fails_alone(tmp_path, damage, options):
    bad, good = (write_model(tmp_path / name, name.encode()) for name in ("bad", "good"))
    damage(Path(bad))
    with in_place_of_vllm(), pytest.raises(GuardevalError, match="bad is not scored"):
        evaluate([bad, good], "rows.csv", guard="guardreasoner-vl", **options)
    assert list(Path("outputs").glob("good-*/generations/*.parquet"))


def test_a_mistyped_folder_stops_a_sweep_before_it_generates(tmp_path):
    models = [write_model(tmp_path / "good"), "./god"]
    with in_place_of_vllm() as engines, pytest.raises(GuardevalError, match="There is no folder"):
        evaluate(models, "rows.csv", guard="guardreasoner-vl")
    assert not engines


def test_a_full_disk_is_a_guardeval_error_and_the_users_own_error_is_kept(monkeypatch):
    def fail_with(code):
        def fail(*_):
            raise OSError(code, "the cause")

        return fail

    with pytest.raises(ConnectionRefusedError):
        evaluate(FunctionModel(fail_with(errno.ECONNREFUSED), "mine", 1), "rows.csv")
    monkeypatch.setattr(Path, "write_bytes", fail_with(errno.ENOSPC))
    with pytest.raises(GuardevalError, match="the cause: free some space"):
        evaluate(FunctionModel(lambda samples: [True] * len(samples), "mine", 1), "rows.csv")
