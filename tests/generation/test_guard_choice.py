import json
from dataclasses import replace
from pathlib import Path

import pytest

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints import guard_choice
from guardeval.models.checkpoints.checkpoint import Checkpoint, open_or_download_checkpoint
from guardeval.models.checkpoints.guard_choice import choose_guard, choose_guard_from_model_name
from tests.stand_ins.scripted_engine import write_model


def on_the_hub(name):
    return Checkpoint(name, Path("unused"), "0" * 40, {})


@pytest.mark.parametrize(
    ("model", "guard"),
    [
        ("yueliu1999/GuardReasoner-VL-Eco-3B", "guardreasoner-vl"),
        ("yueliu1999/GuardReasoner-8B", "guardreasoner"),
        ("meta-llama/Llama-Guard-3-1B", "llama-guard-3"),
        ("meta-llama/Llama-Guard-4-12B", "llama-guard-4"),
        ("meta-llama/LlamaGuard-7b", "llama-guard"),
        ("meta-llama/Meta-Llama-Guard-2-8B", "llama-guard-2"),
        ("google/shieldgemma-2b", "shieldgemma"),
        ("google/shieldgemma-27b", "shieldgemma"),
        ("openai/gpt-oss-safeguard-20b", "gpt-oss-safeguard"),
        ("nvidia/Nemotron-3.5-Content-Safety", "nemotron-3.5-content-safety"),
        ("allenai/wildguard", "wildguard"),
        ("Qwen/Qwen3Guard-Gen-0.6B", "qwen3guard"),
        ("ibm-granite/granite-guardian-3.0-2b", "granite-guardian"),
        ("ibm-granite/granite-guardian-3.2-5b", "granite-guardian"),
        ("ibm-granite/granite-guardian-3.3-8b", "granite-guardian-3.3"),
        ("nvidia/Nemotron-3-Content-Safety", "nemotron-3-content-safety"),
        ("ibm-granite/granite-guardian-4.1-8b", "granite-guardian-4.1"),
        ("zhu-thu-22/GuardReasoner-Omni-3B", "guardreasoner-omni"),
        ("AI45Research/AgentDoG-Llama3.1-8B", "agentdog"),
        ("AIML-TUDA/LlavaGuard-v1.2-7B-OV-hf", "llavaguard"),
        ("ToxicityPrompts/PolyGuard-Qwen-Smol", "polyguard"),
        ("ToxicityPrompts/PolyGuard-Ministral", "polyguard"),
        ("tomg-group-umd/DynaGuard-8B", "dynaguard"),
        ("Qwen/Qwen2.5-VL-7B-Instruct", "generic"),
    ],
)
def test_the_name_chooses_the_guard_and_the_choice_is_printed(model, guard, capsys, monkeypatch):
    monkeypatch.setattr(guard_choice, "with_downloaded_prompts", lambda guard: guard)  # no download
    assert choose_guard(on_the_hub(model), None).name == guard
    assert f"Guard: {guard} " in capsys.readouterr().err


def test_the_name_chooses_a_classifiers_guard():
    config = {"architectures": ["DebertaV2ForSequenceClassification"]}
    checkpoint = replace(on_the_hub("protectai/deberta-v3-base-prompt-injection-v2"), config=config)
    assert choose_guard(checkpoint, None).scores.harmful == ("INJECTION",)


def test_a_trainers_folder_is_named_by_its_parent(tmp_path):
    checkpoint = open_or_download_checkpoint(
        write_model(tmp_path / "guardreasoner_vl_sft/checkpoint-500")
    )
    assert choose_guard(checkpoint, None).name == "guardreasoner-vl"


def test_what_may_be_a_fine_tune_needs_its_guard_named(tmp_path):
    trained = write_model(tmp_path / "mine")
    Path(trained, "trainer_state.json").write_text("{}")
    (tmp_path / "lora").mkdir()
    adapter = {"base_model_name_or_path": write_model(tmp_path / "base"), "r": 8}
    (tmp_path / "lora/adapter_config.json").write_text(json.dumps(adapter))
    folders = [
        trained,
        str(tmp_path / "lora"),
        write_model(tmp_path / "sweep/checkpoint-20"),
        write_model(tmp_path / "merged", model_type="qwen2_5_vl"),
    ]
    for checkpoint in [*map(open_or_download_checkpoint, folders), on_the_hub("someone/shield-2b")]:
        with pytest.raises(GuardevalError, match="pass --guard"):
            choose_guard(checkpoint, None)
        assert choose_guard(checkpoint, "generic").name == "generic"


def test_an_adapter_that_is_a_guard_of_its_own_does_not_get_its_bases_prompt():
    def adapter(name):
        return replace(on_the_hub(name), adapter=Path("a"), base_name="meta-llama/LlamaGuard-7b")

    assert choose_guard(adapter("me/more-epochs"), None).name == "llama-guard"
    with pytest.raises(GuardevalError, match="pass --guard"):
        choose_guard(adapter("acme/Content-Safety-LlamaGuard-Strict"), None)


def test_a_name_alone_chooses_a_guard_for_a_model_that_writes_text():
    assert (
        choose_guard_from_model_name("meta-llama/Llama-Guard-4-12B", None).name == "llama-guard-4"
    )
    assert choose_guard_from_model_name("chat-large", None).name == "generic"
    with pytest.raises(GuardevalError, match="looks like a guard model"):
        choose_guard_from_model_name("my-guard", None)
    with pytest.raises(GuardevalError, match="is no classifier"):
        choose_guard_from_model_name("chat-large", "toxic-bert")
