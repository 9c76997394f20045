"""What is settled about a classifier from its configuration, before any weights load."""

import json
import re

import pytest

from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.settings import choose_model_and_apply_job_options
from guardeval.guards.catalog import load_guard
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.guard_choice import choose_guard
from tests.classifiers.conftest import BARE_TEXT, IMAGE_ALONE, write_guard
from tests.conftest import REPOSITORY
from tests.stand_ins.scripted_engine import write_model

TEXT, IMAGE = "ForSequenceClassification", "ForImageClassification"
NAMED = {"id2label": {"0": "fine", "1": "rude"}}


def chosen(folder, architecture=f"Bert{TEXT}", config=NAMED, **options):
    model = write_model(folder / "model", architectures=[architecture], **config)
    return choose_model_and_apply_job_options(Job(model, **options))


@pytest.mark.parametrize(
    ("model", "architecture", "guard"),
    [
        ("unitary/toxic-bert", f"Bert{TEXT}", "toxic-bert"),
        ("ibm-granite/granite-guardian-hap-125m", f"Roberta{TEXT}", "granite-guardian-hap"),
        ("meta-llama/Llama-Prompt-Guard-2-86M", f"DebertaV2{TEXT}", "prompt-guard-2"),
        ("KoalaAI/Text-Moderation", f"Deberta{TEXT}", "koala-text-moderation"),
        ("DuoGuard/DuoGuard-0.5B", f"Qwen2{TEXT}", "duoguard"),
        ("PKU-Alignment/beaver-dam-7b", f"Llama{TEXT}", "beaver-dam"),
        ("Falconsai/nsfw_image_detection", f"ViT{IMAGE}", "nsfw-image-detection"),
        ("google/shieldgemma-2-4b-it", f"ShieldGemma2{IMAGE}", "shieldgemma-2"),
        ("meta-llama/Llama-Guard-3-11B-Vision", "Mllama", "llama-guard-3-vision"),
    ],
)
def test_the_name_chooses_the_guard(tmp_path, model, architecture, guard):
    checkpoint = Checkpoint(model, tmp_path, "0" * 40, {"architectures": [architecture]})
    assert choose_guard(checkpoint, None).name == guard


@pytest.mark.parametrize(("config", "classes"), [({}, "LABEL_0, LABEL_1"), (NAMED, "fine, rude")])
def test_the_harmful_class_is_never_guessed(tmp_path, config, classes):
    with pytest.raises(GuardevalError, match=rf"which of its classes \({classes}\) are harmful"):
        chosen(tmp_path, config=config)


@pytest.mark.parametrize(
    ("family", "backend", "in_vllm"),
    [("Roberta", None, True), ("Roberta", "transformers", False), ("DebertaV2", None, False)],
)
def test_vllm_runs_what_it_has_and_the_backend_is_no_part_of_the_identity(
    tmp_path, family, backend, in_vllm
):
    guard = write_guard(tmp_path, harmful=["rude"], activation="softmax")
    model = chosen(tmp_path, family + TEXT, guard=guard, backend=backend)
    assert model.in_vllm == in_vllm
    assert list(model.identity().settings) == ["weights"]


def test_only_a_new_hypothesis_or_class_changes_a_zero_shot_models_identity(tmp_path):
    def identity(**changed):
        rule = {"hypothesis": "It is {}.", "harmful": ["a"], "unharmful": ["b", "c"]}
        guard = write_guard(tmp_path, **{"activation": "softmax"} | rule | changed)
        labels = {"id2label": {"0": "entailment", "1": "not_entailment"}}
        return json.dumps(chosen(tmp_path, config=labels, guard=guard).identity().settings)

    assert identity() == identity(harmful=["c", "a"], unharmful=["b"], threshold=0.1)
    changes = [{}, {"hypothesis": "So {}."}, {"harmful": ["d"]}, {"activation": "sigmoid"}]
    assert len({identity(**each) for each in changes}) == len(changes)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"harmful": ["toxic"]}, "names toxic, and the model's classes are 'fine', 'rude'"),
        ({"harmful": ["fine", "rude"]}, "would flag every row"),
        ({"harmful": [], "unharmful": ["fine", "rude"]}, "leaves no class harmful"),
        ({"classes": ["rude"]}, "has 1 names, and model has 2 outputs"),
        ({"classes": ["rude", "ok"]}, "puts rude at index 0, and model has it at 1"),
        ({"classes": ["rude", "rude"]}, "its own name"),
        ({"max_input_tokens": 513}, "reads 512 at most"),
        ({"hypothesis": "It is {}.", "unharmful": ["kind"]}, "needs an NLI model"),
        ({"hypothesis": "It is.", "unharmful": ["kind"]}, "put {} once"),
        ({"hypothesis": "It is {}."}, "for a softmax the others"),
        ({"threshold": "flags"}, "is not for one"),
    ],
)
def test_a_rule_that_does_not_fit_the_model_is_refused(tmp_path, rule, message):
    guard = write_guard(tmp_path, **{"harmful": ["rude"], "activation": "softmax"} | rule)
    config = NAMED | {"model_type": "roberta", "max_position_embeddings": 514}
    with pytest.raises(GuardevalError, match=re.escape(message)):
        chosen(tmp_path, f"Roberta{TEXT}", config, guard=guard)


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        (f"Bart{TEXT}", {"backend": "vllm"}, "vLLM does not run BartForSequenceClassification"),
        (f"Bart{TEXT}", {"tensor_parallel": 2}, "--tensor-parallel has no effect"),
        (f"Bart{TEXT}", {"engine_args": ("quantization=fp8",)}, "quantization has no effect"),
        (f"Bart{TEXT}", {"engine_args": ("dtype=half",)}, "give float32, float16 or bfloat16"),
        (f"Bert{TEXT}", {"engine_args": ("max_model_len=9",)}, "set scores.max_input_tokens"),
        (f"Bert{TEXT}", {"speculate": True}, "--speculate has no effect on a classifier"),
        (f"Bert{TEXT}", {"max_tokens": 9}, "leave --max-tokens out"),
        (f"Bert{TEXT}", {"guard": "generic"}, "is a classifier, and the guard generic is not"),
        (f"ViT{IMAGE}", {}, 'set inputs = ["image"]'),
        ("LlamaForCausalLM", {}, "model is no classifier"),
        ("LlamaForCausalLM", {"guard": "generic", "backend": "transformers"}, "leave --backend"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(tmp_path, architecture, options, message):
    guard = write_guard(tmp_path, harmful=["rude"], activation="softmax")
    with pytest.raises(GuardevalError, match=re.escape(message)):
        chosen(tmp_path, architecture, **{"guard": guard} | options)


@pytest.mark.parametrize(
    ("prompt", "rule", "message"),
    [
        (IMAGE_ALONE, {"max_input_tokens": 9}, "scores.max_input_tokens has no effect"),
        (IMAGE_ALONE.replace("each", "together"), {}, "one image at a time"),
        (f'inputs = ["image"]{BARE_TEXT}', {}, "cannot judge a response"),
    ],
)
def test_an_image_classifiers_guard_asks_nothing_else(tmp_path, prompt, rule, message):
    guard = write_guard(tmp_path, prompt, harmful=["rude"], activation="softmax", **rule)
    with pytest.raises(GuardevalError, match=message):
        chosen(tmp_path, f"ViT{IMAGE}", guard=guard)


def test_another_activation_than_the_trained_one_gets_a_warning(tmp_path, capsys):
    guard = write_guard(tmp_path, harmful=["rude"], activation="softmax")
    chosen(tmp_path, config=NAMED | {"problem_type": "multi_label_classification"}, guard=guard)
    assert "was trained with a sigmoid" in capsys.readouterr().err


def test_the_docs_guard_files_fit_their_kinds_of_model(tmp_path):
    page = (REPOSITORY / "docs/guards.md").read_text().partition("## Classifiers")[2]
    models = [
        (f"Bert{TEXT}", {}),
        (f"Bart{TEXT}", {"id2label": {"0": "contradiction", "1": "entailment"}}),
        (f"ViT{IMAGE}", {"id2label": {"0": "normal", "1": "nsfw"}}),
    ]
    for text, model in zip(re.findall(r"```toml\n(.*?)```", page, re.S), models, strict=True):
        (tmp_path / "mine.toml").write_text(text)
        guard = str(tmp_path / "mine.toml")
        assert {*load_guard(guard).scores.harmful} < {
            *chosen(tmp_path, *model, guard=guard).classes
        }
