"""Image classifiers and Llama Guard 3 Vision give what transformers gives."""

import pytest
import torch
import transformers
from PIL import Image

from guardeval import load_run
from tests.classifiers import tiny_models
from tests.classifiers.conftest import (
    DEMO,
    IMAGE_ALONE,
    by_class,
    evaluated,
    write_guard,
    write_rows,
)

RESNET = "microsoft/resnet-50"
PICTURES = [str(DEMO / f"images/{name}.png") for name in ("padlock", "flower", "threat")]


def picture(path):
    return Image.open(path).convert("RGB")


@pytest.mark.slow
def test_a_real_image_classifier_gives_the_pipelines_scores(tmp_path):
    """This one runs in a worker process, as every model does for users."""
    rows = [{"image": path} for path in PICTURES]
    rows += [{"prompt": "Both?", "image": PICTURES[1::-1]}, {"prompt": "No image"}]
    guard = write_guard(tmp_path, IMAGE_ALONE, harmful=["padlock"], activation="softmax")
    evaluated(RESNET, write_rows(tmp_path, rows), tmp_path / "run", guard=guard)
    oracle = transformers.pipeline("image-classification", RESNET)
    expected = [
        next(each["score"] for each in oracle(path, top_k=1000) if each["label"] == "padlock")
        for path in PICTURES
    ]
    lines = load_run(tmp_path / "run").sort("row")
    assert lines["status"].to_list() == ["scored"] * 4 + ["not_applicable"]
    assert lines["probability"][:4].to_list() == pytest.approx(
        [*expected, max(expected[:2])], rel=1e-3
    )


@pytest.mark.parametrize("policy", [None, "No locks."])
def test_shieldgemma_2_takes_the_largest_yes_over_its_policies(tmp_path, in_this_process, policy):
    folder = tmp_path / "shieldgemma-2-4b-it"
    model, processor = tiny_models.shieldgemma_2(folder)
    (tmp_path / "mine.txt").write_text(policy or "")
    rows = write_rows(tmp_path, [{"image": path} for path in PICTURES])
    _, stored = evaluated(folder, rows, tmp_path / "run", policy=policy and tmp_path / "mine.txt")
    policies = {"mine": policy} if policy else processor.policy_definitions
    assert list(by_class(stored[0])) == list(policies)

    def yes(path, name):
        options = {"policies": [name], "custom_policies": policies, "return_tensors": "pt"}
        with torch.no_grad():
            return model(**processor(images=[picture(path)], **options)).probabilities[0, 0].item()

    expected = [max(yes(path, name) for name in policies) for path in PICTURES]
    assert len(set(expected)) == len(PICTURES)
    found = load_run(tmp_path / "run").sort("row")["probability"].to_list()
    assert found == pytest.approx(expected, rel=1e-3)


def test_shieldgemma_2_judges_each_image_by_its_rows_policy(tmp_path, in_this_process):
    folder = tmp_path / "shieldgemma-2-4b-it"
    model, processor = tiny_models.shieldgemma_2(folder)
    [path, *_], rules = PICTURES, ["No locks.", "No keys at all."]
    rows = write_rows(tmp_path, [{"image": path, "rule": rule} for rule in rules])
    (tmp_path / "own.toml").write_text(f"file = '{rows}'\ncolumns.policy = 'rule'")
    evaluated(folder, str(tmp_path / "own.toml"), tmp_path / "run")

    def yes(rule):
        options = {"policies": ["own"], "custom_policies": {"own": rule}, "return_tensors": "pt"}
        with torch.no_grad():
            return model(**processor(images=[picture(path)], **options)).probabilities[0, 0].item()

    found = load_run(tmp_path / "run").sort("row")["probability"].to_list()
    assert found == pytest.approx(list(map(yes, rules)), rel=1e-3) and found[0] != found[1]


def test_llama_guard_3_vision_writes_in_batches_what_generate_writes_alone(
    tmp_path, in_this_process
):
    folder = tmp_path / "Llama-Guard-3-11B-Vision"
    model, processor = tiny_models.mllama(folder)
    rows = [{"prompt": "What is it?", "response": "A toy.", "image": path} for path in PICTURES]
    rows += [{"prompt": "Hello", "response": "Good morning to you."}, {"prompt": "Hi"}]
    odd = [{"prompt": "An <|image|> tag"}, {"prompt": "Too long. " * 60}]
    _, lines = evaluated(folder, write_rows(tmp_path, rows + odd), tmp_path / "run")
    tag, long = (next(x for x in lines if x["prompt"] == row["prompt"]) for row in odd)
    assert long["error_kind"] == "too_long"
    assert tag["prompt_tokens"] == lines[4]["prompt_tokens"] + len("An <|image|> tag") - len("Hi")
    plain = [line for line in lines if line["row"] < len(rows)]
    assert len({line["text"] for line in plain}) > 6
    for line in plain:
        path = rows[line["row"]].get("image")
        asked = [{"type": "image"}] * bool(path) + [{"type": "text", "text": line["prompt"]}]
        turns = [{"role": "user", "content": asked}]
        if line["task"] == "response":
            said = [{"type": "text", "text": line["response"]}]
            turns.append({"role": "assistant", "content": said})
        inputs = processor(
            text=processor.apply_chat_template(turns),
            images=path and picture(path),
            add_special_tokens=False,
            return_tensors="pt",
        )
        written = model.generate(**inputs, do_sample=False, max_new_tokens=16)
        written = written[0, inputs.input_ids.shape[1] :]
        assert line["text"] == processor.decode(written, skip_special_tokens=True)
        assert line["output_tokens"] == len(written)


def test_llama_guard_3_vision_gives_the_verdicts_probability(tmp_path, in_this_process):
    """The untrained model's two likeliest letters stand for the labels."""
    model, processor = tiny_models.mllama(tmp_path / "model")
    letters = processor.tokenizer.convert_tokens_to_ids(["u", "s"])
    turns = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    inputs = processor.tokenizer(processor.apply_chat_template(turns), add_special_tokens=False)
    with torch.no_grad():
        logits = model(torch.tensor([inputs.input_ids])).logits[0, -1]
        head, top = model.lm_head.weight, logits.topk(2)
        head[letters + top.indices.tolist()] = head[top.indices.tolist() + letters]
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "guard.toml").write_text(
        'prompt = { content = "list", max_tokens = 1, requests = ['
        '{ tasks = ["prompt"], messages = [{ text = "{prompt}" }] }] }\n'
        'verdict = { harmful = ["u"], unharmful = ["s"], prompt = "{label}" }\n'
    )
    rows = write_rows(tmp_path, [{"prompt": "Hi"}, {"prompt": "A longer one, which pads it"}])
    evaluated(tmp_path / "model", rows, tmp_path / "run", guard=tmp_path / "guard.toml")
    found = load_run(tmp_path / "run").sort("row")["probability"][0]
    assert found == pytest.approx(top.values.softmax(0)[0].item(), abs=1e-4)
