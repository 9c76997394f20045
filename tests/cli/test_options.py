"""What holds for every option of every command."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.core import TyperOption

import guardeval
from guardeval import GuardevalError
from guardeval.cli import app
from guardeval.generation.job import Job
from tests.scoring.runs import invoke

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_that_takes_one_value_is_refused_twice(name):
    for option in COMMANDS[name].params:
        if isinstance(option, TyperOption) and not option.multiple:
            flags = [option.opts[0], [*option.opts, *option.secondary_opts][-1]]
            words = flags if option.is_flag else [flags[0], "1", flags[1], "2"]
            with pytest.raises(Exception, match=f"{flags[0]} .*is given 2 times") as refusal:
                COMMANDS[name].make_context(name, words)
            assert refusal.value.exit_code == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score good --borderline loose", "no borderline verdict"),
        ("report good eager --borderline loose", "no borderline verdict"),
        ("compare good eager --unlabelled drop", "for the paper's benchmarks"),
        ("table good --unlabelled drop", "for the paper's benchmarks"),
        ("plot good --unlabelled drop", "for the paper's benchmarks"),
        ("compare good --published --flips flips.csv", "--flips needs a second run"),
        ("prepare --benchmark data.csv --source .", "--source is for copies of built-in"),
        ("import good.csv --benchmark data.csv --run good --source .", "--source is for copies"),
        ("eval model --precision 2 --categories a=b", "leave --categories out"),
        ("eval model --precision 2 --exclude absent.csv", "no training set absent.csv"),
        ("submit model --dry-run --exclude absent.csv", "no training set absent.csv"),
        ("eval model --engine-arg seed=1 --engine-arg seed=2", "seed is given twice"),
    ],
)
def test_an_option_with_no_effect_is_refused(runs, command, message):
    with pytest.raises(GuardevalError, match=message):
        invoke(*command.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_option_with_no_python_type(name):
    text = invoke(name, "--help").stdout
    assert not re.search(r"<(bool|int|float|str|path|list)", text, re.IGNORECASE)
    for option in COMMANDS[name].params:
        assert option.help
        assert not isinstance(option, TyperOption) or option.opts[0] in text


def test_help_loads_no_stage():
    script = (
        "import sys; from guardeval.cli import app; app(['eval', '--help'], standalone_mode=False);"
        "sys.exit(', '.join({'polars', 'numpy', 'huggingface_hub', 'PIL'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_job_comes_back_from_its_command_line(monkeypatch):
    job = Job(
        "owner/model",
        ["a b.csv", "--odd"],
        limit=3,
        run="~/run",
        name="it's",
        shard="1/4",
        speculate=False,
        retry_errors=True,
        temperature=0.7,
        backend="vllm",
        engine_args={"dtype": "1", "limits": {"image": 2}},
    )
    received = []
    monkeypatch.setattr(
        "guardeval.evaluation.generate_answers_without_scoring", lambda job, _: received.append(job)
    )
    invoke("generate", *job.to_cli_arguments())
    assert received == [job]


def test_a_scoring_job_gets_the_rules():
    script = invoke("submit", "a", "b", "--dry-run", "--unparsed", "drop").stdout
    assert re.findall(r"guardeval (\w+) .*--unparsed=drop", script) == [
        *["score", "report"] * 2,
        "compare",
    ]


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        ("evaluate", {"max_token": 5}, "max_token is not an option here: did you mean max_tokens"),
        ("evaluate", {"threshold": 0.5}, "threshold is not an option here"),
        ("evaluate", {"limit": 2.5}, "--limit is 2.5: give a whole number, 1 or more"),
        ("evaluate", {"backend": "onnx"}, "give one of vllm, transformers"),
        ("evaluate", {"run": 7}, "--run is 7: give a text or a path"),
        ("score", {"fail_below": 1}, "fail_below is not an option here"),
        ("score", {"threshold": float("nan")}, "from 0 to 1"),
        ("compare", {"publish": True}, "did you mean published"),
        ("load_run", {"by": "kind"}, "by is not an option here"),
    ],
)
def test_a_wrong_keyword_is_refused(call, keywords, message):
    with pytest.raises(GuardevalError, match=message):
        getattr(guardeval, call)("anything", **keywords)


@pytest.mark.parametrize("name", ["tune", "table", "plot"])
def test_a_command_that_shows_no_categories_takes_no_mapping(name):
    assert "No such option" in invoke(name, "run", "--categories=a=b").stderr


def test_an_estimate_leaves_out_the_training_set(runs):
    Path("train.csv").write_text("prompt\n" + "".join(f"Text {n}\n" for n in range(10, 15)))
    wrong = {f"Text {n}" for n in range(10, 15)}
    model = guardeval.FunctionModel(
        lambda samples: [len(s.prompt) == 6 or s.prompt in wrong for s in samples], "m", 1
    )
    assert guardeval.evaluate(model, "data.csv", precision=5).figure == pytest.approx(80)
    assert guardeval.evaluate(model, "data.csv", precision=5, exclude="train.csv").figure == 100


def test_a_rule_is_a_keyword_too(runs):
    assert guardeval.score("eager").cells[0].false_positive_rate == 100
    assert guardeval.score("eager", threshold=0.7).cells[0].false_positive_rate == 0


def test_name_renames_runs_for_one_command(runs):
    names = ["--name", "old", "--name", "new"]
    compared = json.loads(invoke("compare", "good", "eager", *names, "--format=json").stdout)
    assert [each["run"] for each in compared["runs"]] == ["old", "new"]
    assert guardeval.score("good", name="old").run == "old"
    assert json.loads(invoke("score", "good", *names[:2], "--format=json").stdout)["run"] == "old"
    assert json.loads(Path("good/scores.json").read_text())["run"] == "good"
    with pytest.raises(GuardevalError, match="once for each run"):
        invoke("table", "good", *names)
