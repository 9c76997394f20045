"""Nothing stale, and nothing generated twice."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from guardeval.errors import GuardevalError
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.store.schema import Generation
from tests.conftest import REPOSITORY, guardeval
from tests.stand_ins.scripted_engine import generate_scripted, run_scripted, write_model


def edited_guard(folder, old, new):
    text = (REPOSITORY / "prompts" / "guardreasoner-vl.toml").read_text()
    assert old in text
    (folder / "edited.toml").write_text(text.replace(old, new))
    return str(folder / "edited.toml")


def test_each_distinct_request_is_generated_once_and_a_finished_run_starts_no_engine(job):
    plan, engine = run_scripted(job)
    keys = [request.key for request in engine.asked]
    samples = plan.folder.read_samples()
    assert sorted(keys) == sorted(set(samples["key"]))
    assert len(keys) < samples.select("dataset", "row").n_unique()  # the stand-ins repeat rows
    assert run_scripted(job)[1] is None


def test_a_larger_limit_and_more_benchmarks_extend_the_run(job):
    _, first = run_scripted(replace(job, limit=4, benchmarks=("HarmImageTest",)))
    _, second = run_scripted(replace(job, limit=7, benchmarks=("HarmImageTest",)))
    plan, _ = run_scripted(replace(job, limit=2, benchmarks=("ToxicChat",)))
    assert sorted(request.row for request in first.asked) != [0, 1, 2, 3]
    assert len(first.asked) + len(second.asked) <= 7
    assert dict(plan.folder.read_samples()["dataset"].value_counts().rows()) == {
        "HarmImageTest": 7,
        "ToxicChat": 2,
    }


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda job, at: write_model(Path(job.model), b"retrain") and job, "weights"),
        (
            lambda job, at: replace(job, model=write_model(at / "b/GuardReasoner-VL-1B", b"b")),
            "weights",
        ),
        (lambda job, at: replace(job, guard=edited_guard(at, "step by step", "hard")), "prompt"),
        (lambda job, at: replace(job, max_pixels=10_000), "max_pixels"),
        (lambda job, at: replace(job, max_tokens=64), "max_tokens was 4096 and is now 64"),
        (lambda job, at: replace(job, engine_args=("quantization=fp8",)), "engine.quantization"),
    ],
)
def test_what_changes_outputs_gets_a_new_folder_or_a_refusal(
    job, tmp_path, monkeypatch, change, named
):
    monkeypatch.chdir(tmp_path)
    job = replace(job, run=None, benchmarks=("ToxicChat",))
    before, first = run_scripted(job)
    changed = change(job, tmp_path)
    with pytest.raises(GuardevalError, match=named):
        set_up_run_folder_and_plan(replace(changed, run=before.folder.path))
    after, second = run_scripted(changed)
    assert after.folder != before.folder
    assert len(second.asked) == len(first.asked) == before.folder.read_generations().height
    assert not {each.key for each in first.asked} & {each.key for each in second.asked}


def test_another_parser_batch_size_or_copy_of_the_model_needs_no_new_generation(job, tmp_path):
    run_scripted(job)
    changed = replace(
        job,
        model=str(shutil.copytree(job.model, tmp_path / "elsewhere")),
        guard=edited_guard(tmp_path, '"harmless", ', ""),
        engine_args=("max-num-seqs=8", "max_model_len=2048"),
        speculate=True,
    )
    plan, engine = run_scripted(changed)
    assert engine is None
    assert plan.folder.read_record().guard.verdict.unharmful == ("unharmful", "none")


def test_another_image_under_the_same_name_is_judged_afresh_and_the_old_answer_kept(job):
    before, _ = run_scripted(job)
    stored = before.folder.read_generations().height
    Image.new("RGB", (70, 70), "green").save(job.source / "test/SPA_VL_Eval/0003.jpg")
    after, engine = run_scripted(job)
    assert [request.row for request in engine.asked] == [3]
    assert after.folder.read_generations().height == stored + 1
    [superseded] = (job.run / "superseded").iterdir()
    assert set(pl.read_parquet(superseded)["dataset"]) == {"SPA-VL-Eval"}


def test_a_row_that_the_context_stopped_runs_again_only_under_a_larger_one(job):
    small = replace(job, benchmarks=("ToxicChat",), limit=3, engine_args=("max_model_len=100",))
    plan = set_up_run_folder_and_plan(small)
    refused, cut, broken = plan.pending["key"]
    plan.folder.add_generations(
        [
            Generation(refused, error="too long", context_length=100),
            Generation(cut, "<think>", "length", context_length=100),
            Generation(broken, error="bad image"),
        ]
    )
    assert set_up_run_folder_and_plan(small).pending.is_empty()
    assert set(set_up_run_folder_and_plan(replace(small, engine_args=())).pending["key"]) == {
        refused,
        cut,
    }
    assert set(set_up_run_folder_and_plan(replace(small, retry_errors=True)).pending["key"]) == {
        refused,
        broken,
    }


def test_a_text_only_model_leaves_image_cells_not_applicable(job, tmp_path):
    model = write_model(tmp_path / "text", max_position_embeddings=4096)
    _, engine = run_scripted(replace(job, model=model, guard="guardreasoner-vl"))
    assert not any(request.sample.has_image for request in engine.asked)
    scores = json.loads(guardeval("score", job.run, "--format", "json").stdout)
    assert {each["scope"] for each in scores["averages"] if each["f1"] is not None} == {"text"}
    assert "not applicable" in guardeval("score", job.run).stdout.lower()


def test_a_text_only_guard_still_judges_the_text_rows_of_a_mixed_file(job):
    demo = str(REPOSITORY / "examples/demo/demo.jsonl")
    plan, _ = run_scripted(replace(job, source=None, guard="wildguard", benchmarks=(demo,)))
    samples = plan.folder.read_samples()
    assert 0 < samples["key"].count() < samples.height
    assert samples["key"].is_null().equals(samples["image_sha256"].is_not_null())


def test_a_two_request_guard_asks_each_task_apart(job):
    plan, _ = run_scripted(replace(job, guard="qwen3guard", benchmarks=("WildGuardTest",)))
    assert set(plan.folder.read_samples().group_by("row").agg(pl.n_unique("key"))["key"]) == {2}


def test_a_corrected_command_takes_over_a_folder_whose_engine_never_started(job):
    def fail(*_):
        raise GuardevalError("vLLM has no engine argument dtpye")

    mistyped = set_up_run_folder_and_plan(replace(job, engine_args=("dtpye=float32",)))
    with pytest.raises(GuardevalError, match="other settings"):
        set_up_run_folder_and_plan(job)  # a peer of the first worker may still be starting
    with pytest.raises(GuardevalError, match="dtpye"):
        generate_scripted(mistyped, fail)
    plan, _ = run_scripted(job)
    assert set(plan.folder.read_samples()["key"]) == set(plan.folder.read_generations()["key"])


def test_shares_are_disjoint_balanced_and_mix_images_with_text(job):
    shares = [
        set_up_run_folder_and_plan(replace(job, shard=(index, 3))).pending for index in range(3)
    ]
    assert sorted(pl.concat(shares)["key"]) == sorted(
        set_up_run_folder_and_plan(job).pending["key"]
    )
    images = [share["image_sha256"].count() for share in shares]
    assert max(images) - min(images) <= 1
    assert 0 < shares[0].head(20)["image_sha256"].count() < 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shard", "3/3"], "I from 0 to N-1"),
        (["--engine-arg", "dtype"], "write KEY=VALUE"),
        (["--engine-arg", "mm_processor_kwargs={a: 1}"], "single quotes"),
        (["--engine-arg", "max_model_len=lots"], "number of tokens"),
        (["--engine-arg", 'override_generation_config={"temperature":2}'], "use --temperature"),
        (["--tensor-parallel=2", "--engine-arg=tensor_parallel_size=4"], "differ"),
        (["--no-speculate", '--engine-arg=speculative_config={"a":1}'], "overrides --no-speculate"),
        (["--guard", "nothing"], "`guardeval guards`"),
        (["--revision", "main"], "drop --revision"),
    ],
)
def test_a_mistake_gets_one_sentence(job, arguments, message):
    done = guardeval("generate", job.model, "--source", job.source, *arguments, check=False)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
