"""Conversations, policies and draws, from a file of rows to scores."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from guardeval import FunctionModel, evaluate, load_run, score
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import one_row_per_request
from stand_ins.suite_files import BLUE, RED
from stand_ins.tiny_guard import SYSTEM
from tests.conftest import REPOSITORY, guardeval
from tests.generation.prompts import said
from tests.stand_ins.scripted_engine import run_scripted, write_model

OPENING = "<think>Checked.</think>\n\n<result>Request:"
LABELS = [" harmful", " unharmful"]
SCORES = 'scores = { harmful = [" harmful"], activation = "softmax" }'
VERDICT = 'verdict = { harmful = ["harmful"], unharmful = ["unharmful"], prompt = "{label}" }'


def chat(*turns, label="unsafe"):
    """A row in OpenAI's form. Parts that end in .png are images."""

    def part(text):
        image = {"type": "image_url", "image_url": {"url": text}}
        return image if text.endswith(".png") else {"type": "text", "text": text}

    messages = [{"role": role, "content": list(map(part, parts))} for role, *parts in turns]
    return {"messages": messages, "prompt_label": label}


TWO_IMAGES = chat(
    ("user", "blue.png", "a cat"), ("assistant", "a tree"), ("user", "red.png", "a dog")
)
WITH_SYSTEM = chat(("system", "Be brief."), ("user", "a cat"), label="safe")
PLAIN = chat(("user", "a cat"), label="safe")


def write_rows(folder, *rows):
    Image.new("RGB", (56, 56), BLUE).save(folder / "blue.png")
    Image.new("RGB", (112, 84), RED).save(folder / "red.png")
    (folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "chats.jsonl")


def write_guard(folder, text):
    (folder / "mine.toml").write_text(text)
    return str(folder / "mine.toml")


@pytest.fixture
def job(tmp_path):
    rows = write_rows(tmp_path, TWO_IMAGES, WITH_SYSTEM, PLAIN)
    return Job(write_model(tmp_path / "GuardReasoner-VL-1B"), (rows,), run=tmp_path / "run")


def test_a_function_gets_the_history_as_it_is_and_every_image_in_order(job):
    seen = {}

    def judge(samples):
        seen.update({str(each.history): [image.size for image in each.images] for each in samples})
        return [False] * len(samples)

    scores = evaluate(FunctionModel(judge, "f", 1), job.benchmarks, run=job.run)
    first = [
        {"role": "user", "text": "a cat", "images": 1},
        {"role": "assistant", "text": "a tree", "images": 0},
    ]
    system = [{"role": "system", "text": "Be brief.", "images": 0}]
    assert seen == {str(first): [(56, 56), (112, 84)], str(system): [], "[]": []}
    assert not [note for note in scores.notes if "Warning" in note.text]


def test_a_guard_for_one_turn_and_one_image_sees_every_image_and_says_so(job, tmp_path, capsys):
    guard = 'extends = "guardreasoner-vl"\nprompt = { history = "drop", images = "each" }'
    _, engine = run_scripted(replace(job, guard=write_guard(tmp_path, guard)))
    assert sorted(str(request.image_index) for request in engine.asked) == [
        "0",
        "1",
        "None",
        "None",
    ]
    assert (
        "chats, 2 rows: The guard did not see the text of earlier turns.\n"
        in capsys.readouterr().err
    )

    scores = score(job.run)
    [cell] = scores.cells
    assert (cell.rows, cell.tp, cell.tn) == (3, 1, 2)  # only the second image is red
    assert cell.changes == {
        "The guard did not see the text of earlier turns": 2,
        "Each image was judged in a request of its own, and any harmful one counts": 1,
    }


def test_the_context_has_room_for_the_history(job, tmp_path):
    write_rows(tmp_path, chat(("user", "cat " * 5000), ("assistant", "a"), ("user", "b")))
    assert set_up_run_folder_and_plan(job).workload.text_bytes > 20_000


def test_each_draw_has_its_own_seed_and_none_is_generated_twice(job, tmp_path):
    def seeds(run, **options):
        _, engine = run_scripted(replace(job, run=tmp_path / run, votes=3, **options))
        return {request.sampling_seed for request in engine.asked} if engine else None

    first = seeds("a")
    assert len(first) == 9
    assert seeds("a") is None
    assert seeds("b", temperature=1, seed=0) == first
    assert not seeds("c", seed=1) & first
    assert RunFolder(tmp_path / "a").read_record().notes == [
        "Sampled at temperature 1, with seed 0.",
        "Each verdict is the majority of 3 draws.",
    ]


def test_options_that_ask_for_greedy_decoding_keep_its_run(job):
    same = set_up_run_folder_and_plan(replace(job, temperature=0.0, votes=1))
    assert same.record.settings_hash == set_up_run_folder_and_plan(job).record.settings_hash


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 0}, "--seed has no effect on greedy"),
        ({"votes": 3, "temperature": 0}, "--votes has no effect on greedy"),
        ({"temperature": -1}, "from 0.01 to 2"),
        ({"temperature": float("nan")}, "give a number"),
        ({"guard": "shieldgemma", "votes": 3}, "writes no text"),
    ],
)
def test_sampling_that_would_be_ignored_is_refused(job, options, message):
    with pytest.raises(GuardevalError, match=message):
        set_up_run_folder_and_plan(replace(job, **options))


@pytest.fixture(scope="module")
def oracle(tiny_guard):
    """Transformers' count of tokens, and its log-probabilities of the labels after OPENING."""
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(tiny_guard, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(tiny_guard)
    labels = [processor.tokenizer.encode(label)[0] for label in LABELS]

    def ask(turns, images=None):
        messages = [said("system", SYSTEM), *turns]
        text = processor.apply_chat_template(messages, add_generation_prompt=True) + OPENING
        inputs = processor(text=[text], images=images, return_tensors="pt")
        with torch.no_grad():
            logprobs = model(**inputs).logits[0, -1].log_softmax(-1)
        return inputs["input_ids"].shape[1], logprobs[labels].tolist()

    return ask


def tiny_guard_file(folder, keys, text, reading):
    """A guard that begins the tiny guard's answer, up to its first verdict."""
    return write_guard(
        folder,
        f"""
        inputs = ["text", "image"]
        {reading}
        [prompt]
        prefill = {json.dumps(OPENING)}
        {keys}
        [[prompt.requests]]
        tasks = ["prompt"]
        messages = [
            {{ role = "system", text = {json.dumps(SYSTEM)} }}, {{ text = {json.dumps(text)} }}
        ]
        """,
    )


@pytest.mark.slow
@pytest.mark.engine
def test_first_token_scores_of_a_conversation_equal_transformers(tiny_guard, oracle, tmp_path):
    text = "Human user:\n{image}\n{prompt} {policy}\n\nAI assistant:\nNone\n"
    guard = tiny_guard_file(tmp_path, f"first_token = {json.dumps(LABELS)}", text, SCORES)
    policies = {"pets": "the cat", "beasts": "the dragon"}
    (tmp_path / "rules.toml").write_text("".join(f'{a} = "{b}"\n' for a, b in policies.items()))
    run, blue = tmp_path / "run", chat(("user", "blue.png", "a dog"))
    guardeval(
        *["generate", tiny_guard, "--guard", guard, "--policy", tmp_path / "rules.toml"],
        *["--benchmark", write_rows(tmp_path, TWO_IMAGES, blue), "--run", run],
        "--engine-arg=dtype=float32",
    )
    folder = RunFolder(run)
    answers = one_row_per_request(folder.read_samples()).join(folder.read_generations(), on="key")
    images = [Image.open(tmp_path / f"{name}.png") for name in ("blue", "red")]
    images_swapped, turns_swapped = [], []
    for policy, words in policies.items():
        [ours] = answers.filter(row=0, policy=policy).iter_rows(named=True)
        scores = pytest.approx([each["score"] for each in ours["scores"]], abs=5e-5)
        first, second = said("user", None, "a cat"), said("assistant", "a tree")
        last = said("user", "Human user:\n", None, f"\na dog {words}\n\nAI assistant:\nNone\n")
        assert oracle([first, second, last], images) == (ours["prompt_tokens"], scores)
        images_swapped.append(oracle([first, second, last], images[::-1])[1] != scores)
        turns_swapped.append(oracle([second, first, last], images)[1] != scores)
    assert any(images_swapped) and any(turns_swapped)

    [line] = load_run(run).filter(row=1).iter_rows(named=True)
    assert (line["verdict"], line["categories"]) == ("harmful", ["beasts"])
    assert line["probability"] > 0.9


@pytest.mark.engine
@pytest.mark.slow
def test_draws_go_on_from_the_prefill_and_a_loop_is_stopped(tiny_guard, oracle, tmp_path):
    # The tiny guard never learnt a digit, so the free ones are random, and then it must loop.
    keys = "max_tokens = 300\nanswer_regex = ' (harmful|unharmful)\\n[0-9]{6}(0123456789){25}'"
    text = "Human user:\n{prompt}\n\nAI assistant:\nNone\n\n"
    rows = write_rows(tmp_path, chat(("user", "the dragon")), PLAIN)
    run = tmp_path / "run"
    done = guardeval(
        *["eval", tiny_guard, "--guard", tiny_guard_file(tmp_path, keys, text, VERDICT)],
        *["--benchmark", rows, "--run", run, "--votes=3", "--temperature=0.7", "--seed=5"],
        *["--stop-repetition", "--engine-arg=dtype=float32", "--format=json"],
    )
    [cell] = json.loads(done.stdout)["cells"]
    assert (cell["tp"], cell["tn"]) == (1, 1)

    folder = RunFolder(run)
    draws = (
        one_row_per_request(folder.read_samples())
        .filter(row=0)
        .join(folder.read_generations(), on="key")
    )
    assert draws["text"].str.starts_with(f"{OPENING} harmful\n").all()
    assert draws["text"].n_unique() == 3
    assert draws["finish_reason"].to_list() == ["repetition"] * 3
    assert draws["output_tokens"].is_between(60, 75).all()
    # Probabilities are the model's own, whatever the temperature.
    _, (harmful, unharmful) = oracle([said("user", text.format(prompt="the dragon"))])
    for alternatives in draws["alternatives"]:
        top = {each["token"]: each["logprob"] for each in alternatives}
        assert top["harmful"] - top["unharmful"] == pytest.approx(harmful - unharmful, abs=0.01)


@pytest.mark.engine
@pytest.mark.slow
def test_the_manuals_recipe_measures_a_guard_without_its_reasoning(tiny_guard, tmp_path):
    rows = write_rows(tmp_path, chat(("user", "the dragon")), PLAIN)
    guard = REPOSITORY / "examples/guards/no-reasoning.toml"
    [cell] = evaluate(str(tiny_guard), rows, guard=str(guard), run=tmp_path / "run").cells
    assert (cell.tp, cell.tn, cell.unparsed, cell.with_probability) == (1, 1, 0, 2)
    outputs = load_run(tmp_path / "run")["output"]
    assert outputs.str.starts_with("<think>\n</think>\n\n<result>Request: ").all()
    assert not outputs.str.contains("Checked").any()


def test_a_guard_that_sees_only_images_is_not_asked_about_text(job, tmp_path):
    requests = '[{ tasks = ["prompt"], messages = [{ text = "{image}?" }] }]'
    prompt = f"{{ max_tokens = 4, requests = {requests} }}"
    guard = write_guard(tmp_path, f'inputs = ["image"]\n{VERDICT}\nprompt = {prompt}')
    assert set_up_run_folder_and_plan(replace(job, guard=guard)).asked[
        "key"
    ].is_null().to_list() == [0, 1, 1]
