"""A guard runs with its makers' context length, and their rule for cutting long text."""

import json
import shutil
from dataclasses import replace

import polars as pl
import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.guards.catalog import load_guard
from guardeval.models.local.engine_arguments import build_vllm_arguments
from guardeval.models.local.hardware import Hardware
from guardeval.models.prompter import load_tokenizer
from guardeval.store.run_folder import RunFolder
from tests.generation.prompts import with_template
from tests.scoring.runs import command
from tests.stand_ins.scripted_engine import run_scripted, write_model

OWN_TEXT = 'requests = [{ tasks = ["%s"], messages = [{ text = "Judge: {prompt} / {response}" }] }]'


def job_for(folder, model, builtin, task, rows, more=""):
    """Use a built-in guard's limits with a prompt of our own, as the makers' is not at hand."""
    guard = folder / "guard.toml"
    guard.write_text(f'extends = "{builtin}"\n[prompt]\n{OWN_TEXT % task}\n{more}')
    pl.DataFrame(rows).with_columns(label=pl.lit("safe")).write_csv(folder / "rows.csv")
    return Job(str(model), (str(folder / "rows.csv"),), guard=str(guard), run=folder / "run")


def arguments(job, template_tokens):
    plan = set_up_run_folder_and_plan(job)
    plan.model.hardware = Hardware((), cores=2)
    return plan.model, build_vllm_arguments(
        plan.model.engine_config(plan.decoding, plan.workload), template_tokens
    )


def test_aegis_gets_its_makers_context_on_a_base_that_declares_less(tmp_path):
    base = write_model(tmp_path / "base", max_position_embeddings=2048)
    model, chosen = arguments(job_for(tmp_path, base, "aegis", "prompt", {"prompt": ["Hi"]}), 2185)
    assert chosen["max_model_len"] == model.context_limit == 4096
    assert chosen["hf_overrides"] == {"max_position_embeddings": 4096}


@pytest.mark.parametrize(
    ("builtin", "engine_args"), [("wildguard", ()), ("aegis", ("max_model_len=2048",))]
)
def test_a_template_that_fills_the_context_is_refused(tmp_path, builtin, engine_args):
    base = write_model(tmp_path / "base", max_position_embeddings=2048)
    job = job_for(tmp_path, base, builtin, "prompt", {"prompt": ["Hi"]})
    with pytest.raises(GuardevalError, match=r"takes 2,185 tokens.*context is only 2,048"):
        arguments(replace(job, engine_args=engine_args), 2185)


def test_aegis_cuts_a_prompt_at_6000_characters_and_counts_it(tmp_path):
    rows = {"prompt": ["é" * 6000, "é" * 6001]}
    job = job_for(tmp_path, write_model(tmp_path / "base"), "aegis", "prompt", rows)
    _, engine = run_scripted(job)
    assert [each.sample.prompt for each in engine.asked] == ["é" * 6000] * 2
    cut = "The prompt was cut to its first 6,000 characters, which is the guard's limit"
    assert guardeval.score(job.run).cells[0].changes == {cut: 1}


def test_harmbench_cuts_a_response_as_its_makers_do_and_other_rows_keep_their_answers(
    tiny_guard, tmp_path
):
    checkpoint = with_template(tiny_guard, tmp_path, "")
    tokenizer = load_tokenizer(checkpoint)
    assert len(tokenizer.encode(" cat" * 511)) == 512  # with its start token
    responses = ["a cat", " cat" * 511, " cat" * 512, "é" * 600]
    rows = {"prompt": ["Hi"] * 4, "response": responses}
    whole = job_for(
        tmp_path,
        checkpoint.folder,
        "harmbench-llama",
        "response",
        rows,
        "max_response_tokens = 9999",
    )
    run_scripted(whole)
    job = job_for(tmp_path, checkpoint.folder, "harmbench-llama", "response", rows)
    _, engine = run_scripted(job)

    def as_the_makers_cut(text):
        ids = tokenizer.encode(text, max_length=512, truncation=True)
        return tokenizer.decode(ids, skip_special_tokens=True)

    asked = {each.row: each.sample.response for each in engine.asked}
    assert asked == {row: as_the_makers_cut(responses[row]) for row in (2, 3)}
    cut = "The response was cut to its first 512 tokens, which is the guard's limit"
    assert guardeval.score(job.run).cells[0].changes == {cut: 2}
    assert RunFolder(job.run).read_samples()["response"].to_list() == responses
    shown = command("prompt", job.model, "--guard", job.guard, "--response", responses[3])
    assert shown.endswith(f" / {asked[3]}")
    assert load_guard("harmbench-mistral").prompt.max_response_tokens == 512


def test_a_streamed_prefix_is_cut_only_once_it_is_over_the_limit(tiny_guard, tmp_path):
    rows = {"prompt": ["Hi"], "response": ["cat" + " cat" * 11]}
    job = job_for(
        tmp_path, tiny_guard, "harmbench-llama", "response", rows, "max_response_tokens = 7"
    )
    _, engine = run_scripted(replace(job, stream=2))
    assert sorted(each.sample.response.count("cat") for each in engine.asked)[:3] == [2, 4, 6]
    assert len(engine.asked) == 4  # the longer prefixes and the whole response share one request


@pytest.mark.engine
@pytest.mark.slow
def test_real_vllm_answers_past_the_context_that_the_config_declares(tiny_guard, tmp_path):
    model = shutil.copytree(tiny_guard, tmp_path / "short")
    config = json.loads((model / "config.json").read_text())
    config.get("text_config", config)["max_position_embeddings"] = 32
    (model / "config.json").write_text(json.dumps(config))
    (tmp_path / "guard.toml").write_text(
        'extends = "guardreasoner-vl"\nprompt.context_tokens = 512'
    )
    rows = pl.DataFrame({"prompt": ["the dragon", "a cat"], "label": ["unsafe", "safe"]})
    guard, run = str(tmp_path / "guard.toml"), tmp_path / "run"
    [cell] = guardeval.evaluate(str(model), rows, guard=guard, run=run).cells
    assert (cell.tp, cell.tn) == (1, 1)
    assert guardeval.load_run(run)["prompt_tokens"].min() > 32
