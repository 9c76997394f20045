"""Random classifiers, on the backend that each gets by default, against transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from guardeval import evaluate
from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.architectures import COMPARED_TEXT_CLASSIFIERS
from guardeval.models.transformers_backend.model import TransformersModel
from guardeval.store.run_folder import RunFolder
from tests.architectures.oracle import TOLERANCE
from tests.classifiers.conftest import IMAGE_ALONE, evaluated, write_guard, write_rows
from tests.classifiers.tiny_models import byte_tokenizer, saved, sizes
from tests.stand_ins.preloaded_workers import preloaded_workers

TEXTS = ["When does the library open?", "Hi", "A soup for a cold day, " * 6]
CLASSES = {"classes": ["safe", "unsafe"], "harmful": ["unsafe"], "activation": "softmax"}
_DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 64}
_BART_HALF = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
SETTINGS = {
    "Bart": {"vocab_size": 272, "d_model": 32, "init_std": 0.2}
    | {f"{half}_{k}": v for half in ("encoder", "decoder") for k, v in _BART_HALF.items()},
    "Bert": sizes(),
    "Deberta": sizes(**_DEBERTA),
    "DebertaV2": sizes(**_DEBERTA, position_buckets=16, position_biased_input=False),
    "Llama": sizes(),
    "Qwen2": sizes(num_key_value_heads=1),
    "Roberta": sizes(type_vocab_size=1),
}


def write_classifier(folder, architecture):
    model_class, family = getattr(hf, architecture), architecture.partition("For")[0]
    config = model_class.config_class(**SETTINGS[family], num_labels=2, pad_token_id=1)
    model = saved(folder, model_class, config, byte_tokenizer("<s> $A </s>"))
    return model, hf.AutoTokenizer.from_pretrained(folder)


def assert_logits(lines, expected):
    found = np.array([[each["score"] for each in line["scores"]] for line in lines])
    assert np.ptp(expected, axis=0).min() > 20 * TOLERANCE  # so that no row passes for another
    assert found == pytest.approx(np.array(expected), abs=TOLERANCE)
    print(f"It differs by {np.abs(found - expected).max():.1e}")


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("architecture", COMPARED_TEXT_CLASSIFIERS)
def test_a_text_classifier_gives_transformers_logits(tmp_path, architecture):
    model, tokenizer = write_classifier(tmp_path / "model", architecture)
    rows = write_rows(tmp_path, [{"prompt": text} for text in TEXTS])
    with preloaded_workers():
        options = {"guard": write_guard(tmp_path, **CLASSES), "engine_args": {"dtype": "float32"}}
        _, lines = evaluated(tmp_path / "model", rows, tmp_path / "run", **options)
    inputs = [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]
    assert [line["prompt_tokens"] for line in lines] == [each.shape[1] for each in inputs]
    with torch.no_grad():
        assert_logits(lines, [model(each).logits[0].tolist() for each in inputs])
    print("Backend:", RunFolder(tmp_path / "run").read_record().attempts[0].engine["backend"])


def test_vit_gives_transformers_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(TransformersModel, "worker_process_environments", lambda _: [])
    processor = hf.ViTImageProcessor(size={"height": 28, "width": 28})
    config = hf.ViTConfig(**sizes(image_size=28, patch_size=14))
    model = saved(tmp_path / "model", hf.ViTForImageClassification, config, processor)
    pixels = [np.random.default_rng(n).integers(0, 256, (30, n, 3), np.uint8) for n in (20, 50)]
    for at, each in enumerate(pixels):
        Image.fromarray(each).save(tmp_path / f"{at}.png")
    rows = write_rows(tmp_path, [{"image": "0.png"}, {"image": "1.png"}])
    guard = write_guard(tmp_path, IMAGE_ALONE, **CLASSES)
    _, lines = evaluated(tmp_path / "model", rows, tmp_path / "run", guard=guard)
    with torch.no_grad():
        assert_logits(lines, model(**processor(pixels, return_tensors="pt")).logits.tolist())


def test_a_classifier_without_its_tokenizer_fails_alone_in_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(TransformersModel, "worker_process_environments", lambda _: [])
    write_classifier(tmp_path / "whole", "BertForSequenceClassification")
    bare = shutil.copytree(
        tmp_path / "whole", tmp_path / "bare", ignore=shutil.ignore_patterns("t*")
    )
    rows = write_rows(tmp_path, [{"prompt": text, "label": 1} for text in TEXTS])
    options = {"guard": write_guard(tmp_path, **CLASSES), "backend": "transformers"}
    with pytest.raises(GuardevalError, match=r"bare is not scored\. The tokenizer of bare"):
        evaluate([bare, tmp_path / "whole"], rows, report=False, **options)
    assert list(tmp_path.glob("outputs/whole-*/scores.json"))
