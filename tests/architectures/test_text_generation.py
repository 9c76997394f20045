"""Random models through real vLLM, against transformers: alone, swapped in, and with an adapter."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.architectures import COMPARED_IN_VLLM
from tests.architectures.oracle import Comparison, assert_far_apart
from tests.architectures.random_models import (
    WITH_IMAGES,
    rename_tensors,
    write_random_adapter,
    write_random_model,
)
from tests.stand_ins import preloaded_workers

pytestmark = pytest.mark.engine
QWEN_VL = "Qwen2_5_VLForConditionalGeneration"
GEMMA_3, GPT_OSS = "Gemma3ForConditionalGeneration", "GptOssForCausalLM"
# vLLM runs these two only as they were published.
UNSUPPORTED = [("Gemma2ForCausalLM", "untied"), (GPT_OSS, "tied")]
# On a CPU, a swap leaves their experts behind, and an adapter would need Triton.
WITH_EXPERTS = (GPT_OSS, "GraniteMoeForCausalLM")
TAKE_NO_ADAPTER = (*WITH_EXPERTS, "LlavaOnevisionForConditionalGeneration")
LANGUAGE_LAYERS = r"(?!.*(visual|vision|audio)).*\.(q|k|v|o|gate|up|down)_proj"
ADAPTED_LAYERS = {
    QWEN_VL: LANGUAGE_LAYERS + r"|.*visual\..*(qkv|attn\.proj|_proj|mlp\.[02])",
    # One on its queries or keys is refused.
    "Llama4ForConditionalGeneration": LANGUAGE_LAYERS.replace("q|k|", ""),
}


@pytest.mark.parametrize(
    ("architecture", "embeddings"),
    [
        pytest.param(name, embeddings, marks=[pytest.mark.slow] * (name != QWEN_VL))
        for name in sorted(COMPARED_IN_VLLM, key=lambda name: name != QWEN_VL)
        for embeddings in ("tied", "untied")
        if (name, embeddings) not in UNSUPPORTED
    ],
)
def test_an_architecture_answers_as_in_transformers(tmp_path, architecture, embeddings):
    with_images = architecture in WITH_IMAGES and architecture != GEMMA_3  # see the next test
    comparison, expected, tied = Comparison(tmp_path, with_images), {}, embeddings == "tied"
    for seed, name in enumerate(["alone", "swapped"]):
        model, processor = write_random_model(tmp_path / name, architecture, tied, seed)
        expected[name] = comparison.by_transformers(model, processor)
    assert_far_apart(expected["alone"], expected["swapped"])
    if architecture not in TAKE_NO_ADAPTER:
        targets = ADAPTED_LAYERS.get(architecture, LANGUAGE_LAYERS)
        write_random_adapter(tmp_path / "adapter", model, tmp_path / "swapped", targets)
        expected["adapter"] = comparison.by_transformers(model, processor)
        assert_far_apart(expected["swapped"], expected["adapter"])

    comparison.evaluate(*expected)
    for name in expected:
        comparison.assert_answers(name, expected[name])
    assert comparison.was_swapped_in("swapped") == (architecture not in WITH_EXPERTS)


@pytest.mark.slow
def test_gemma_3_is_refused_images_on_a_cpu(tmp_path):
    """The CPU engine would give other log-probabilities than transformers, and no error."""
    write_random_model(tmp_path / "model", GEMMA_3, True, seed=0)
    with pytest.raises(GuardevalError, match="wrongly on images: use a GPU"):
        Comparison(tmp_path, with_images=True).evaluate("model")


@pytest.mark.parametrize(
    ("fault", "architecture"),
    [
        (preloaded_workers.keep_the_first_output_layer, "Qwen2ForCausalLM"),
        pytest.param(
            preloaded_workers.keep_the_prefix_cache, "Qwen2ForCausalLM", marks=pytest.mark.slow
        ),
        pytest.param(preloaded_workers.skip_one_vision_tensor, QWEN_VL, marks=pytest.mark.slow),
    ],
)
def test_a_broken_swap_is_noticed_and_the_answers_are_right(tmp_path, capsys, fault, architecture):
    comparison, expected = Comparison(tmp_path, architecture in WITH_IMAGES), {}
    for seed, name in enumerate("abc"):
        made = write_random_model(tmp_path / name, architecture, True, seed)
        expected[name] = comparison.by_transformers(*made)
    comparison.evaluate(*expected, fault=fault)
    assert capsys.readouterr().err.count("Swapping weights failed its test") == 1
    for name in expected:
        comparison.assert_answers(name, expected[name])
        assert not comparison.was_swapped_in(name)
    logs = (comparison.run_of("b").path / "logs").iterdir()
    assert not any("Traceback" in log.read_text() for log in logs)  # the comparison found it


@pytest.mark.slow
def test_checkpoints_that_vllm_would_leave_partly_uninitialised_fail_alone(tmp_path):
    comparison = Comparison(tmp_path, with_images=False)
    made = write_random_model(tmp_path / "whole", "Qwen2ForCausalLM", True, seed=0)
    write_random_model(tmp_path / "tied", GPT_OSS, True, seed=0)
    write_random_model(tmp_path / "partial", "Qwen2ForCausalLM", True, seed=1)
    tensors = load_file(tmp_path / "partial/model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    save_file(tensors, tmp_path / "partial/model.safetensors")
    with pytest.raises(GuardevalError) as refusal:
        comparison.evaluate("partial", "tied", "whole")
    assert "tied ties its embeddings" in str(refusal.value)
    assert "partial lacks the tensor model.layers.1.mlp.up_proj.weight:" in str(refusal.value)
    comparison.assert_answers("whole", comparison.by_transformers(*made))


@pytest.mark.slow
def test_a_stored_output_layer_is_swapped_in_though_the_configuration_says_tied(tmp_path):
    comparison, expected = Comparison(tmp_path, with_images=False), {}
    for seed, name in enumerate(["equal", "drifted", "equal-again"]):
        folder = tmp_path / name
        model, tokenizer = write_random_model(folder, "Qwen2ForCausalLM", False, seed)
        if name != "drifted":
            model.model.embed_tokens.weight.data = model.lm_head.weight.data.clone()
            model.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
        expected[name] = comparison.by_transformers(model, tokenizer)
    comparison.evaluate(*expected)
    for name in expected:
        comparison.assert_answers(name, expected[name])
    assert list(map(comparison.was_swapped_in, expected)) == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_every_tensor_of_an_adapter_is_applied_or_the_adapter_is_refused(tmp_path, tied):
    comparison, expected, base = Comparison(tmp_path, with_images=False), {}, tmp_path / "base"
    for name, targets, settings in [
        ("embeddings", ["q_proj", "embed_tokens", "lm_head"], {}),
        ("scaled", ["q_proj", "v_proj"], {"use_rslora": True, "alpha_pattern": {"v_proj": 2}}),
        ("one-misnamed", ["q_proj", "v_proj"], {}),
        ("own-embeddings", ["q_proj", "embed_tokens"], {}),
    ]:
        model, tokenizer = write_random_model(base, "LlamaForCausalLM", tied, seed=0)
        if name == "own-embeddings":
            with torch.no_grad():
                model.model.embed_tokens.weight[7] += 1
        write_random_adapter(tmp_path / name, model, base, targets, **settings)
        expected[name] = comparison.by_transformers(model, tokenizer)
    file = tmp_path / "one-misnamed/adapter_model.safetensors"
    rename_tensors(file, "layers.1.self_attn.v_proj", "text.layers.1.self_attn.v_proj")

    with pytest.raises(GuardevalError) as refusal:
        comparison.evaluate(*expected)
    assert "one-misnamed is not scored. vLLM would ignore 2 of the 8 tensors" in str(refusal.value)
    assert "own-embeddings has embeddings of its own" in str(refusal.value)
    for name in ("embeddings", "scaled"):
        comparison.assert_answers(name, expected[name])
    for name in ("one-misnamed", "own-embeddings"):
        assert comparison.run_of(name).read_generations().is_empty()
