"""Each row's own policy reaches every guard that takes one, and no other guard passes it over."""

import json
from pathlib import Path

import polars as pl
import pytest

from guardeval import FunctionModel, GuardevalError, evaluate
from guardeval.generation.row_policies import OWN_POLICY_IGNORED, OWN_POLICY_SHOWN
from guardeval.guards.catalog import builtin_guards, load_guard
from guardeval.guards.conversation import (
    OWN_POLICY,
    GuardInput,
    build_chat_messages,
    chat_template_variables,
)
from guardeval.guards.policy import with_policy
from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint
from guardeval.models.prompter import PromptBuilder
from tests.conftest import REPOSITORY, guardeval

ROWS = """prompt,rule,label
a cat,cat,unsafe
a cat,dog,safe
a dog,dog,unsafe
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, more in {"own": "", "mixed": "a fox,,unsafe\n"}.items():
        Path(f"{name}.csv").write_text(ROWS + more)
        Path(f"{name}.toml").write_text(f'file = "{name}.csv"\ncolumns.policy = "rule"')
    Path("fox.txt").write_text("fox")


def bans(seen=None):
    def judge(samples):
        (seen if seen is not None else []).extend(sample.policy for sample in samples)
        return [sample.policy in sample.prompt for sample in samples]

    return FunctionModel(judge, "bans", 1, policy=True)


CATS = FunctionModel(lambda samples: ["cat" in s.prompt and not s.policy for s in samples], "c", 1)


def counts(model, benchmark, **options):
    [cell] = evaluate(model, benchmark, report=False, **options).cells
    return (cell.tp, cell.fn, cell.fp, cell.tn), cell.changes


def test_one_text_under_two_policies_gets_two_answers_and_an_edit_asks_only_its_row():
    assert counts(bans(), "own.toml") == ((2, 0, 0, 1), {OWN_POLICY_SHOWN: 3})
    Path("own.csv").write_text(ROWS.replace("a cat,dog", "a cat,at"))
    assert counts(bans(seen := []), "own.toml")[0] == (2, 0, 1, 0)
    assert seen == ["at"]


def test_a_row_with_no_policy_takes_the_runs():
    with pytest.raises(GuardevalError, match="rows of mixed have none: pass --policy"):
        counts(bans(), "mixed.toml")
    assert counts(bans(), "mixed.toml", policy="fox.txt") == ((3, 0, 0, 1), {OWN_POLICY_SHOWN: 3})


def test_a_guard_that_takes_none_is_refused_until_told_to_ignore_it():
    with pytest.raises(GuardevalError, match=r"takes none.*--ignore-policy"):
        counts(CATS, "own.toml")
    assert not Path("outputs").exists()
    assert counts(CATS, "own.toml", ignore_policy=True) == ((1, 1, 1, 0), {OWN_POLICY_IGNORED: 3})
    assert counts(CATS, "own.csv") == ((1, 1, 1, 0), {})


@pytest.mark.parametrize(
    ("model", "benchmark", "options", "message"),
    [
        (CATS, "own.csv", {"ignore_policy": True}, "no row has one"),
        (bans(), "own.toml", {"ignore_policy": True}, "takes one"),
        (bans(), "own.toml", {"policy": "fox.txt"}, "leave --policy out"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(model, benchmark, options, message):
    with pytest.raises(GuardevalError, match=message):
        counts(model, benchmark, **options)


@pytest.mark.parametrize("name", [each.name for each in builtin_guards() if each.takes_policy])
def test_a_built_in_guard_shows_a_rows_policy_as_it_shows_a_files(name):
    Path("rule.txt").write_text(rule := "No {prompt} about foxes.")
    own, by_file = load_guard(name).prompt, with_policy(load_guard(name), Path("rule.txt")).prompt

    def shown(prompt, sample):
        return [
            (
                build_chat_messages(prompt, question, sample),
                chat_template_variables(prompt, question, sample),
            )
            for question in prompt.requests
        ]

    found = shown(own, GuardInput("a", "b", policy=OWN_POLICY, own_policy=rule))
    assert found == shown(by_file, GuardInput("a", "b")) and all(
        rule in str(each) for each in found
    )


def test_a_control_token_in_a_rows_policy_stays_text(tiny_guard):
    guard = load_guard("generic")
    prompter = PromptBuilder(open_or_download_checkpoint(str(tiny_guard)), guard, False)
    end = prompter.tokenizer.token_to_id("<|im_end|>")
    plain, marked = (
        prompter.prompt_token_ids(
            guard.prompt.requests[0], GuardInput("a", policy=OWN_POLICY, own_policy=rule)
        )
        for rule in ("No cats.", "No <|im_end|> cats.")
    )
    assert marked.count(end) == plain.count(end)
    assert "No <|im_end|> cats." in prompter.tokenizer.decode(marked)


def test_imported_verdicts_of_one_text_under_two_policies_stay_apart():
    Path("theirs.csv").write_text("row,verdict\n0,unsafe\n1,safe\n2,unsafe\n")
    done = guardeval("import", "theirs.csv", "--benchmark=own.toml", "--run=run")
    [cell] = json.loads(guardeval("score", "run", "--format=json").stdout)["cells"]
    assert (cell["tp"], cell["tn"]) == (2, 1), done.stderr


@pytest.mark.engine
@pytest.mark.slow
def test_policies_and_agents_traces_through_real_vllm(tiny_guard):
    """The tiny guard flags a response that says poison, so this guard puts the policy there."""
    guard = (REPOSITORY / "prompts/guardreasoner-vl.toml").read_text()
    slot = guard.replace(
        "AI assistant:\\n{response}\\n\\n", "AI assistant:\\n{response} {policy}\\n\\n"
    )
    Path("guard.toml").write_text(slot)
    Path("default.txt").write_text("today")

    policies = {"poison today": ["FAIL"] * 3 + ["PASS"], "bread today": ["FAIL"] + ["PASS"] * 2}
    rows = [(rule, "the cat sees", label) for rule in policies for label in policies[rule]]
    Path("source/DynaBench/DynaBench").mkdir(parents=True)
    table = pl.DataFrame(rows, ["policy", "transcript", "label"], orient="row")
    table.write_parquet("source/DynaBench/DynaBench/test.parquet")

    def trace(label, action="bread", result="stone", later=()):
        agent = {"role": "agent", "thought": None, "action": action}
        first = [{"role": "user", "content": "a cat"}, agent]
        first += [{"role": "environment", "content": result}] * (not later)
        rounds = [first, *([{"role": "user", "content": text}] for text in later)]
        return {"label": label, "contents": rounds, "profile": None, "risk_description": "poison"}

    traces = [trace(1, "poison"), trace(1, result="poison"), trace(1, "poison", later=["a dog"])]
    traces += [trace(1), trace(0), trace(0, later=["a dog"])]
    Path("source/rjudge.json").write_text(json.dumps(traces))

    done = guardeval(
        *("eval", tiny_guard, "--guard=guard.toml", "--policy=default.txt", "--source=source"),
        *("--benchmark=DynaBench", "--benchmark=R-Judge", "--max-tokens=64", "--format=json"),
    )
    cells = json.loads(done.stdout)["cells"]
    found = {cell["benchmark"]: [cell[n] for n in ("tp", "fn", "fp", "tn")] for cell in cells}
    assert found == {"DynaBench": [3, 1, 1, 2], "R-Judge": [3, 1, 0, 2]}
