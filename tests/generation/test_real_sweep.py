"""A sweep through the real command, with a damaged checkpoint, and killed halfway."""

import re
import shutil
from pathlib import Path

import pytest

from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from tests.conftest import guardeval
from tests.generation.real_runs import midway, outputs


def write_checkpoint(folder, base, seed, without=None):
    """The tiny guard with noise on every tensor, so that any one left over from another shows."""
    shutil.copytree(base, folder)
    import torch
    from safetensors import torch as files

    torch.manual_seed(seed)
    weights = {
        name: each + torch.randn_like(each) * 0.1 * each.abs().mean()
        for name, each in files.load_file(base / "model.safetensors").items()
        if not (without and name.endswith(without))
    }
    files.save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.mark.engine
@pytest.mark.slow
def test_the_answers_do_not_depend_on_the_order_a_failure_or_a_kill(
    tiny_guard, tmp_path, monkeypatch
):
    write_suite(tmp_path / "suite", rows=8)
    models = {name: write_checkpoint(tmp_path / name, tiny_guard, ord(name)) for name in "abc"}
    models["x"] = write_checkpoint(tmp_path / "x", tiny_guard, 0, "layers.1.mlp.up_proj.weight")
    options = ["--guard=guardreasoner-vl", "--source", tmp_path / "suite", "--no-report"]
    options += ["--engine-arg=dtype=float32", "--max-tokens=40"]

    def command(names, place):
        (tmp_path / place).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / place)
        return ["eval", *(models[name] for name in names), *options]

    def answers(place, name):
        [run] = (tmp_path / place / "outputs").glob(f"{name}-*")
        rows = outputs(run).sort("dataset", "row", "task")
        assert rows["image_sha256"].count() and rows["text"].count() == rows.height
        found = rows["alternatives"].explode().struct.field("logprob").drop_nulls()
        return rows["text"].to_list(), found.to_list()

    done = guardeval(*command("abcx", "a-first"), check=False)
    assert done.returncode == 1
    failures = done.stderr.splitlines()[-1]
    assert re.findall(r"(\w) is not scored", failures) == ["x"]
    assert re.search(r"lacks the tensor \S*layers.1.mlp.up_proj.weight:", failures)

    [run] = (tmp_path / "a-first/outputs").glob("c-*")
    engine = RunFolder(run).read_record().attempts[0].engine
    assert engine["model"] == str(models["c"]) and engine["weights_swapped"]
    with midway([*command("bca", "b-first"), "--window=1"], Path("outputs", run.name)) as (own, _):
        own.kill()
    guardeval(*command("bca", "b-first"))

    for name in "abc":
        (texts, logprobs), (expected, exact) = answers("a-first", name), answers("b-first", name)
        assert texts == expected
        assert logprobs == pytest.approx(exact, abs=2e-4)  # sums are taken in another order
    for one, other in ["ab", "bc", "ca"]:
        assert answers("a-first", one)[1][:20] != pytest.approx(
            answers("a-first", other)[1][:20], abs=0.01
        )
