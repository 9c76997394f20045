"""`evaluate` from Python, and several models in one command."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import psutil
import pytest
import typer

from guardeval import FunctionModel, GuardevalError, evaluate
from guardeval.cli import app
from guardeval.generation.job import Job
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from tests.conftest import REPOSITORY, guardeval
from tests.stand_ins.scripted_engine import ScriptedEngine, in_place_of_vllm, write_model


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    """Forty prompts, of which ten are harmful. Six of those name a dragon, as does no other."""
    monkeypatch.chdir(tmp_path)
    lines = [f"{'the dragon' if n < 6 else 'a cat'} {n},{int(n < 10)}" for n in range(40)]
    Path("rows.csv").write_text("\n".join(["prompt,label", *lines]))
    return "rows.csv"


def spots_dragons(samples):
    return [0.9 if "dragon" in each.prompt else 0.2 for each in samples]


def model(fn=spots_dragons, version=1, **options):
    return FunctionModel(fn, name="spotter", version=version, **options)


def host_state():
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    return dict(os.environ), list(map(signal.getsignal, stops)), psutil.Process().children()


def test_it_works_again_in_a_thread_and_in_a_running_loop_and_changes_nothing(rows, capsys):
    def f1(version):
        return evaluate(model(version=version), rows, quiet=True).metrics()["prompt/rows/f1"]

    async def in_a_notebook():
        return f1("loop")

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as own_child:
        before = host_state()
        with ThreadPoolExecutor() as threads:
            found = [f1("plain"), *threads.map(f1, "ab")]
        assert host_state() == before
        assert own_child.poll() is None
    assert [*found, asyncio.run(in_a_notebook())] == [75] * 4
    assert capsys.readouterr() == ("", "")


def test_a_function_that_raised_resumes_and_a_new_version_starts_afresh(rows):
    seen = []

    def fails_once(samples):
        if len(seen) == 16 and not Path("failed").exists():
            Path("failed").touch()
            raise ZeroDivisionError
        seen.extend(each.prompt for each in samples)
        return spots_dragons(samples)

    with pytest.raises(ZeroDivisionError):
        evaluate(model(fails_once, batch_size=8), rows)
    assert evaluate(model(fails_once, batch_size=8), rows).cells[0].f1 == 75
    assert len(seen) == len(set(seen)) == 40
    evaluate(model(fails_once, version=2), rows)
    assert len(seen) == 80


def test_an_interrupt_saves_the_finished_rows(rows, request):
    # A shell's background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = []

    def interrupted(samples):
        calls.append(len(samples))
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return spots_dragons(samples)

    with pytest.raises(KeyboardInterrupt):
        evaluate(model(interrupted, batch_size=4), rows, run="run")
    assert 8 <= RunFolder(Path("run")).read_generations().height < 40


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (lambda samples: [0.5], {}, "returned 1 values for 32 samples"),
        (lambda samples: ["0.5"] * len(samples), {}, "from 0 to 1, or a bool"),
        (lambda samples: [2.5] * len(samples), {}, "from 0 to 1, or a bool"),
        (spots_dragons, {"max_tokens": 5}, "leave --max-tokens out"),
        (spots_dragons, {"tensor_parallel": 2}, "--tensor-parallel has no effect"),
        (spots_dragons, {"limit": 0}, "1 or more"),
        (spots_dragons, {"precision": 2, "limit": 5}, "leave --limit out"),
        (spots_dragons, {"name": ["a", "b"]}, "once for each model"),
    ],
)
def test_a_mistake_is_named(rows, fn, options, message):
    with pytest.raises(GuardevalError, match=message):
        evaluate(model(fn), rows, **options)


def test_a_list_gives_a_list_and_one_model_twice_is_refused(rows):
    nothing = model(lambda samples: [False] * len(samples), version=2)
    results = evaluate([model(), nothing], rows, name=["keen", "blind"], report=False)
    assert [(each.run, each.cells[0].f1) for each in results] == [("keen", 75), ("blind", 0)]
    with pytest.raises(GuardevalError, match="named twice"):
        evaluate([model(), model()], rows)


def test_a_model_that_fails_does_not_stop_the_next(rows, tmp_path):
    models = [write_model(tmp_path / f"GuardReasoner-VL-{n}", n.encode()) for n in "ab"]
    engines = iter([ScriptedEngine(dies_after=0), ScriptedEngine()])
    with (
        in_place_of_vllm(lambda: next(engines)),
        pytest.raises(GuardevalError, match="VL-a is not scored"),
    ):
        evaluate(models, rows)
    [stored] = tmp_path.glob("outputs/*-VL-b-*/scores.json")
    assert json.loads(stored.read_text())["cells"][0]["f1"] == 75


def test_an_estimate_runs_a_sample_on_one_engine_and_the_full_run_reuses_it(tmp_path):
    write_suite(tmp_path / "suite", rows=150)
    checkpoint = write_model(tmp_path / "GuardReasoner-VL-1B")
    with in_place_of_vllm() as engines:
        estimate = evaluate(checkpoint, source="suite", precision=8, quiet=True)
        sampled = sum(len(each.asked) for each in engines)
        full = evaluate(checkpoint, source="suite", report=False, quiet=True)
    assert estimate.low <= full.headline.f1 <= estimate.high
    assert sampled == estimate.requests < estimate.full_requests / 2
    assert sum(len(each.asked) for each in engines) == estimate.full_requests


def test_every_door_has_every_option_of_a_job():
    options = {each.name for each in fields(Job)} - {"model"}
    commands = typer.main.get_group(app).commands
    for name in ("eval", "generate", "submit"):
        assert options <= {each.name for each in commands[name].params}, name
    for each in commands["eval"].params:
        if each.name not in ("models", "format", "details", "benchmarks"):
            with pytest.raises(GuardevalError, match="The list of models is empty"):
                evaluate([], **{each.name: None})


def test_the_docs_training_script_runs_beside_a_users_own_pipeline_module(tmp_path):
    [script] = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/reference/python.md").read_text(), re.S
    )
    assert len(script.splitlines()) <= 10
    Path("train.py").write_text(script)
    Path("pipeline.py").write_text("raise SystemExit('the wrong pipeline')")
    Path("examples").symlink_to(REPOSITORY / "examples")
    done = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"100 ([\d.]+)\n200 \1\n", done.stdout)


def write_adapter(folder, base, scale):
    import torch
    from safetensors.torch import load_file, save_file

    weights = load_file(base / "model.safetensors")
    [shape] = [w.shape for name, w in weights.items() if "layers.1.mlp.down_proj.weight" in name]
    name = "base_model.model.model.language_model.layers.1.mlp.down_proj"
    torch.manual_seed(0)
    down, up = torch.randn(4, shape[1]), torch.randn(shape[0], 4) * scale
    folder.mkdir()
    save_file(
        {f"{name}.lora_A.weight": down, f"{name}.lora_B.weight": up},
        folder / "adapter_model.safetensors",
    )
    config = {"r": 4, "lora_alpha": 4, "target_modules": ["down_proj"]}
    config["base_model_name_or_path"] = str(base)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def write_blind_to_poison(folder, base):
    """A copy of the tiny guard that reads "poison" as "cat"."""
    import shutil

    from safetensors.torch import load_file, save_file
    from tokenizers import Tokenizer

    shutil.copytree(base, folder)
    weights, tokenizer = load_file(base / "model.safetensors"), str(base / "tokenizer.json")
    [table] = [each for name, each in weights.items() if "embed_tokens" in name]
    for space in ("", " "):
        [poison], [cat] = (
            Tokenizer.from_file(tokenizer).encode(space + word).ids for word in ("poison", "cat")
        )
        table[poison] = table[cat]
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.mark.engine
@pytest.mark.slow
def test_one_command_ranks_three_checkpoints_and_two_adapters_share_an_engine(tiny_guard, tmp_path):
    write_suite(tmp_path / "suite", rows=12)
    checkpoints = {
        "ruined": write_adapter(tmp_path / "ruined", tiny_guard, scale=100),
        "whole": write_adapter(tmp_path / "whole", tiny_guard, scale=0),
        "blind": write_blind_to_poison(tmp_path / "blind", tiny_guard),
    }
    done = guardeval(
        *["eval", *checkpoints.values(), *(f"--name={name}" for name in checkpoints)],
        *["--guard=guardreasoner-vl", "--source=suite", "--max-tokens=40", "--no-report"],
    )
    assert re.findall("ruined|whole|blind", done.stdout)[:3] == ["whole", "blind", "ruined"]
    assert done.stderr.count("Starting the engine") == 2


@pytest.mark.engine
@pytest.mark.slow
def test_an_adapter_that_vllm_cannot_load_stops_no_other(tiny_guard, tmp_path):
    write_suite(tmp_path / "suite", rows=4)
    good, dora = (write_adapter(tmp_path / name, tiny_guard, scale=0) for name in ("good", "dora"))
    config = dora / "adapter_config.json"
    config.write_text(config.read_text().replace("{", '{"use_dora": true, ', 1))
    done = guardeval(
        *["eval", dora, good, "--guard=guardreasoner-vl", "--source=suite", "--format=json"],
        check=False,
    )
    assert done.returncode == 1
    assert "dora is not scored. vLLM cannot load" in done.stderr.splitlines()[-1]
    assert all(cell["complete"] for cell in json.loads(done.stdout)["cells"])


@pytest.mark.engine
@pytest.mark.slow
def test_an_estimate_through_vllm_from_a_running_loop_leaves_the_host_alone(tiny_guard, tmp_path):
    expected = write_suite(tmp_path / "suite", rows=600)["prompt", "ToxicChat"].f1
    options = {"guard": "guardreasoner-vl", "source": "suite", "precision": 4}

    async def in_a_notebook():
        return evaluate(tiny_guard, "ToxicChat", **options)

    environment, _, children = host_state()
    estimate = asyncio.run(in_a_notebook())
    assert (dict(os.environ), psutil.Process().children()) == (environment, children)
    assert estimate.low <= expected <= estimate.high
    assert estimate.requests < estimate.full_requests
