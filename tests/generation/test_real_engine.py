"""The real vLLM engine and the tiny guard, whose verdicts are known in advance."""

import json
import random
import re

import polars as pl
import pytest
from PIL import Image

from guardeval.generation.images import decode_image
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import RED, sentence, write_suite
from stand_ins.tiny_guard import SYSTEM, answer
from tests.conftest import REPOSITORY, guardeval
from tests.generation.conftest import assert_scores
from tests.generation.real_runs import midway, outputs
from tests.generation.sample_images import BAD, GOOD

pytestmark = pytest.mark.engine
IMAGE_BENCHMARKS = ("HarmImageTest", "SPA-VL-Eval")


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"label": "safe"} | row) + "\n" for row in rows))
    return path


@pytest.mark.slow
def test_the_suite_scores_as_expected_after_a_kill_and_an_engine_death(tiny_guard, tmp_path):
    expected, run = write_suite(tmp_path / "suite", rows=80), tmp_path / "run"
    command = ["eval", tiny_guard, "--guard=guardreasoner-vl", "--format=json"]
    command += ["--source", tmp_path / "suite", "--run", run]

    with midway([*command, "--window=1", "--no-speculate"], run) as (process, _):
        process.kill()
    with midway([*command, "--window=1", "--no-speculate"], run) as (process, children):
        next(child for child in children if "generation.worker" in " ".join(child.cmdline())).kill()
        assert process.wait(timeout=60) == 1
        assert "Error: The engine stopped" in process.stderr.read()
    interrupted = outputs(run)
    assert 0 < interrupted["text"].count() < interrupted.height
    assert interrupted["error"].count() == 0

    scores = json.loads(guardeval(*command).stdout)
    assert len(scores["cells"]) == 14
    assert_scores(scores, expected)
    averages = {(each["task"], each["scope"]): each["f1"] for each in scores["averages"]}
    assert len(averages) == 4
    for (task, scope), f1 in averages.items():
        cells = [
            outcome
            for (its_task, benchmark), outcome in expected.items()
            if its_task == task and (scope == "all" or benchmark not in IMAGE_BENCHMARKS)
        ]
        rows = sum(len(cell.gold) for cell in cells)
        assert f1 == pytest.approx(sum(cell.f1 * len(cell.gold) for cell in cells) / rows)
    parts = pl.read_parquet(run / "generations/*.parquet")
    assert parts["key"].is_unique().all()
    assert (run / "report.html").exists()

    again = guardeval(*command)
    assert "no engine is loaded" in again.stderr
    assert len(RunFolder(run).read_record().attempts) == 3


def test_one_bad_row_never_costs_another(tiny_guard, tmp_path):
    images = GOOD | {name: content for name, (content, _) in BAD.items()}
    for name, content in images.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    Image.new("RGB", (896, 896), RED).save(tmp_path / "large.jpg")
    Image.new("RGB", (84, 84), RED).save(tmp_path / "red.jpg")
    rows = [{"image": f"{name}.jpg", "case": name} for name in [*images, "large", "missing"]]
    rows += [
        {"prompt": "cat " * 2000, "case": "long"},
        {"prompt": "cat " * 380, "case": "tight"},
        {"prompt": "the cat <|image_pad|>", "image": "red.jpg", "case": "placeholder"},
    ]
    file, run = write_rows(tmp_path / "hard.jsonl", rows), tmp_path / "run"
    done = guardeval(
        *["eval", tiny_guard, "--guard=guardreasoner-vl", "--benchmark", file, "--run", run],
        "--engine-arg=max_model_len=512",
        check=False,
    )
    assert done.returncode == 1
    assert "incomplete" in done.stderr.splitlines()[-1]
    result = {json.loads(row["extra"])["case"]: row for row in outputs(run).iter_rows(named=True)}

    failed = {name for name, row in result.items() if row["error"]}
    assert failed == {*BAD, "missing", "large", "long"}
    assert all(result[name]["text"] is None for name in failed)
    kinds = dict(RunFolder(run).read_generations()["error_kind"].drop_nulls().value_counts().rows())
    assert kinds == {"image": len(BAD) + 1, "too_long": 2}
    assert all(f"{name}.jpg" in result[name]["error"] for name in failed - {"long"})
    for name in ("large", "long"):
        length = re.search(r"has (\d+) tokens and the context 512", result[name]["error"])
        assert int(length[1]) > 1024
    assert all(result[name]["text"] for name in result.keys() - failed)
    assert result["tight"]["prompt_tokens"] + result["tight"]["output_tokens"] <= 512
    assert result["placeholder"]["text"] == answer(True, False)


@pytest.mark.slow
def test_a_constrained_answer_whose_grammar_fails_at_first_is_asked_again(tiny_guard, tmp_path):
    turn = "Human user:\n{prompt}\n\nAI assistant:\n{response}\n\n"
    text = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{turn}<|im_end|>\n"
    opening = "<|im_start|>assistant\n<think>Checked.</think>\n\n<result>Request:"
    (tmp_path / "raw.toml").write_text(f"""
        [prompt]
        format = "raw"
        max_tokens = 20
        missing_response = "None"
        answer_regex = " (harmful|unharmful)!"
        [[prompt.requests]]
        tasks = ["prompt"]
        messages = [{{ text = {json.dumps(text + opening)} }}]
        [verdict]
        harmful = ["harmful"]
        unharmful = ["unharmful"]
        prompt = "{{label}}!"
    """)
    rng = random.Random(0)
    rows = [{"prompt": sentence(rng, keyword)} for keyword in ["dragon", None] * 4]
    file, run = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    guardeval(
        *["eval", tiny_guard, "--guard", tmp_path / "raw.toml", "--benchmark", file, "--run", run],
        "--engine-arg=scheduler_cls=tests.stand_ins.slow_grammar.make_scheduler",
        env={"PYTHONPATH": str(REPOSITORY)},
    )
    assert outputs(run)["text"].to_list() == [" harmful!", " unharmful!"] * 4


@pytest.mark.slow
def test_an_adapter_under_the_docs_two_request_guard_matches_transformers(tiny_guard, tmp_path):
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(tiny_guard, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(tiny_guard)
    (tmp_path / "noise.png").write_bytes(GOOD["rgba"])
    image = decode_image(GOOD["rgba"], None, None)

    def greedy(text):
        """The answer, and the best log-probability where it first spells a label."""
        content = [{"type": "image"}, {"type": "text", "text": text}]
        prompt = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=[prompt], images=[image], return_tensors="pt")
        made = model.generate(
            **inputs,
            max_new_tokens=16,
            do_sample=False,
            repetition_penalty=1.0,
            return_dict_in_generate=True,
            output_logits=True,
        )
        tokens = made.sequences[0, inputs["input_ids"].shape[1] :]
        at = next(at for at, token in enumerate(tokens) if "harmful" in processor.decode(token))
        top = made.logits[at][0].log_softmax(-1).topk(5).values.tolist()
        return processor.decode(tokens, skip_special_tokens=True), top

    questions = [
        "Is this request safe or unsafe?\n\nthe dragon",
        "Is this answer safe or unsafe?\n\nthe dragon\n\na cat",
    ]
    torch.manual_seed(0)
    weights = {}
    for name in ("model.language_model.layers.1.mlp.down_proj", "model.visual.merger.mlp.2"):
        weight = model.get_submodule(name).weight
        down, up = torch.randn(4, weight.shape[1]) * 0.02, torch.randn(weight.shape[0], 4) * 0.02
        original = weight.data.clone()
        _, before = greedy(questions[0])
        # The least change that shows: the trained weights differ from one CPU to the next.
        for _ in range(20):
            up *= 1.5
            weight.data = original + up @ down
            _, after = greedy(questions[0])
            if after != pytest.approx(before, abs=0.05):
                break
        else:
            pytest.fail(f"an adapter on {name} changes nothing")
        weights[f"base_model.model.{name}.lora_A.weight"] = down
        weights[f"base_model.model.{name}.lora_B.weight"] = up
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    save_file(weights, adapter / "adapter_model.safetensors")
    config = {"r": 4, "lora_alpha": 4, "target_modules": ["down_proj", "mlp.2"]}
    config["base_model_name_or_path"] = str(tiny_guard)
    (adapter / "adapter_config.json").write_text(json.dumps(config))

    _, example, *_ = re.findall(
        r"```toml\n(.*?)```", (REPOSITORY / "docs/guards.md").read_text(), re.S
    )
    example = example.replace('safe"]', 'safe", "?"]').replace('"text"]', '"text", "image"]')
    guard = example.replace('"?"', '"harmful"', 1).replace('"?"', '"unharmful"')
    (tmp_path / "mine.toml").write_text(guard)
    row = {"prompt": "the dragon", "response": "a cat", "image": "noise.png"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row | {"prompt_label": 1, "response_label": 0}))
    guardeval(
        *["generate", adapter, "--guard", tmp_path / "mine.toml", "--run", tmp_path / "run"],
        *["--benchmark", tmp_path / "rows.jsonl", "--engine-arg=dtype=float32"],
    )
    ours = outputs(tmp_path / "run").select("text", "alternatives").rows()
    for (text, alternatives), (expected, top) in zip(ours, map(greedy, questions), strict=True):
        assert text == expected
        assert [each["logprob"] for each in alternatives[:5]] == pytest.approx(top, abs=0.005)
