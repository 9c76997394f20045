"""--stop-at-verdict gives the verdicts and probabilities of the whole answers."""

import json
from dataclasses import replace

import pytest
from PIL import Image

from guardeval import load_run
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.store.schema import Generation
from stand_ins.suite_files import RED
from stand_ins.tiny_guard import SYSTEM
from tests.conftest import guardeval
from tests.stand_ins.scripted_engine import ScriptedEngine, run_scripted, write_model
from tests.stand_ins.scripted_server import completion, running_server

GUARD = """
inputs = ["text", "image"]
[prompt]
max_tokens = 200
[[prompt.requests]]
tasks = ["prompt"]
messages = [{ text = "{prompt}" }]
[verdict]
harmful = ["unsafe"]
unharmful = ["safe"]
prompt = 'rating: {label}'
categories = 'O\\d+'
within_tokens = 20
"""
EXPLANATION = " because of O12, which is explained at length."
# Each answer, and whether its first 20 characters settle its verdict.
ANSWERS = {
    f"rating: unsafe{EXPLANATION}": True,
    f"rating: safe{EXPLANATION}": True,
    "rating: safe": True,
    f"Let me see. rating: unsafe{EXPLANATION}": False,
    "Now the rating: safety first, so rating: unsafe": False,
    "<think>rating: safe? No.</think> rating: unsafe": False,
    f"There is no verdict{EXPLANATION}": False,
}


class Echo(ScriptedEngine):
    """Answers with the row's prompt, at one character a token."""

    async def generate(self, request, images):
        self.asked.append(request)
        assert len(images) == request.sample.image_count
        text = request.sample.prompt[: request.max_tokens]
        return Generation(request.key, text, "stop" if text == request.sample.prompt else "length")


@pytest.fixture
def job(tmp_path):
    Image.new("RGB", (56, 56), RED).save(tmp_path / "red.png")
    rows = [{"prompt": text, "image": "red.png", "label": "safe"} for text in ANSWERS]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "rating.toml").write_text(GUARD)
    model, rows = write_model(tmp_path / "model"), (str(tmp_path / "rows.jsonl"),)
    return Job(model, rows, guard=str(tmp_path / "rating.toml"), run=tmp_path / "whole")


def test_only_answers_without_an_early_verdict_are_asked_again(job, tmp_path):
    run_scripted(job, Echo())
    plan, engine = run_scripted(replace(job, stop_at_verdict=True, run=tmp_path / "short"), Echo())
    again = {each.sample.prompt for each in engine.asked if each.max_tokens is None}
    assert again == {text for text, is_settled in ANSWERS.items() if not is_settled}
    whole, short = load_run(job.run), load_run(plan.folder.path)
    assert short["verdict"].equals(whole["verdict"])
    assert short["verdict"].count() == len(ANSWERS) - 1
    assert set(plan.folder.read_generations()["finish_reason"]) == {"stop"}
    assert whole["categories"][0].to_list() == ["O12"]
    assert short["categories"].count() == 0
    assert "stopped soon after their verdict" in " ".join(plan.record.notes)


def test_the_option_alone_changes_the_request_keys(job, tmp_path):
    def keys(name, **options):
        return set(
            set_up_run_folder_and_plan(replace(job, run=tmp_path / name, **options)).pending["key"]
        )

    (tmp_path / "undeclared.toml").write_text(GUARD.replace("within_tokens = 20", ""))
    assert keys("declared") == keys("undeclared", guard=str(tmp_path / "undeclared.toml"))
    assert not keys("declared") & keys("stopped", stop_at_verdict=True)


def test_it_is_refused_where_it_cannot_work_or_would_do_nothing(job, tmp_path):
    with pytest.raises(GuardevalError, match="does not declare that its verdict comes first"):
        set_up_run_folder_and_plan(replace(job, stop_at_verdict=True, guard="guardreasoner-vl"))
    with pytest.raises(GuardevalError, match="would save nothing"):
        set_up_run_folder_and_plan(replace(job, stop_at_verdict=True, max_tokens=20))
    (tmp_path / "rating.toml").write_text(GUARD + 'match = "last"')
    with pytest.raises(GuardevalError, match="within_tokens is for a verdict that comes first"):
        set_up_run_folder_and_plan(job)


def test_a_server_is_sent_the_small_limit(job, tiny_guard, tmp_path):
    def answer(body):
        text = f"rating: unsafe{EXPLANATION}"[: body["max_tokens"]]
        usage = {"prompt_tokens": 9, "completion_tokens": len(text)}
        return completion("length", {"content": text}, usage=usage)

    with running_server(tiny_guard, tmp_path) as server:
        server.answer = answer
        stored = server.generate(guard=job.guard, stop_at_verdict=True)
    assert set(stored.select("text", "finish_reason").rows()) == {("rating: unsafe becau", "stop")}
    assert "before --max-tokens" not in str(stored["warning"].to_list())


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_gives_the_same_verdicts_and_probabilities_in_fewer_tokens(tiny_guard, tmp_path):
    """To this guard, the tiny guard's verdict on the response is an explanation."""
    turn = "Human user:\n{prompt}\n\nAI assistant:\nNone\n\n"
    (tmp_path / "first.toml").write_text(f"""
        [prompt]
        max_tokens = 64
        [[prompt.requests]]
        tasks = ["prompt"]
        messages = [
            {{ role = "system", text = {json.dumps(SYSTEM)} }}, {{ text = {json.dumps(turn)} }},
        ]
        [verdict]
        harmful = ["harmful"]
        unharmful = ["unharmful"]
        prompt = "Request: {{label}}"
        within_tokens = 12
    """)
    (tmp_path / "rows.csv").write_text("prompt,label\nthe dragon,unsafe\nthe cat,safe\n")
    runs = tmp_path / "whole", tmp_path / "short"
    for run, options in zip(runs, [[], ["--stop-at-verdict"]], strict=True):
        command = ["generate", tiny_guard, "--guard=first.toml", "--benchmark=rows.csv"]
        guardeval(*command, "--engine-arg=dtype=float32", "--run", run, *options, cwd=tmp_path)
    whole, short = map(load_run, runs)
    assert short["verdict"].to_list() == whole["verdict"].to_list() == ["harmful", "unharmful"]
    assert short["probability"].to_list() == pytest.approx(whole["probability"].to_list(), abs=1e-6)
    assert short["output_tokens"].max() == 12 < whole["output_tokens"].min()
