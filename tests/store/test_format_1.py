"""What 0.1.0 stored, and the hashes that it is found by. Change no value here.

`run-v1` and `finished-v1` were written by that release.
"""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.generation.job import Job
from guardeval.generation.keys import prompt_config_hash
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.generation.requests import build_samples_with_request_keys
from guardeval.guards.catalog import load_guard
from guardeval.guards.guard import PromptConfig
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import FORMAT_VERSION, GENERATIONS, SAMPLES, Generation
from stand_ins.suite_files import write_suite
from tests.conftest import REPOSITORY, guardeval
from tests.stand_ins.scripted_engine import write_model

RUN = RunFolder(Path(__file__).with_name("run-v1"))
FINISHED = Path(__file__).with_name("finished-v1")


@pytest.fixture
def job(tmp_path):
    model = write_model(tmp_path / "GuardReasoner-VL-1B")
    return Job(model, (str(FINISHED / "rows.jsonl"),), run=tmp_path / "run")


def test_the_suites_keys_and_fingerprints_are_those_of_the_stored_run(tmp_path):
    write_suite(tmp_path)
    datasets = prepare_datasets([], tmp_path)
    asked = pl.concat(
        build_samples_with_request_keys(each, None, RUN.read_record(), sees_images=True)
        for each in datasets
    )
    columns = ["dataset", "row", "task", "key", "fingerprint"]
    assert asked.height == 246
    assert sorted(asked.select(columns).rows()) == sorted(RUN.read_samples().select(columns).rows())


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        ("generic", "efe71b6b15672b97"),
        ("granite-guardian-3.3", "402e0ae5f1d5e8fc"),
        ("granite-guardian", "0cc3aa4f3f06c47e"),
        ("guardreasoner-vl", "4bb1393c8b6a0729"),
        ("guardreasoner", "9096c8dc7d2a6b95"),
        ("llama-guard-3", "2ec7d35a8079e282"),
        ("llama-guard-4", "471501443d19b170"),
        ("qwen3guard", "916b544ad19a6f93"),
        ("wildguard", "a587eabe44edb66a"),
    ],
)
def test_each_guards_prompt_hash(guard, expected):
    assert prompt_config_hash(load_guard(guard).prompt) == expected


@given(st.text(), st.dictionaries(st.text(), st.text() | st.integers() | st.booleans()))
def test_a_users_guard_hashes_as_pydantic_wrote_it(text, template_args):
    message = {"role": "system", "text": "{prompt}", "image_text": text.replace("{", "")}
    prompt = PromptConfig(
        content="list",
        template_args=template_args,
        missing_response=text,
        max_tokens=1,
        requests=[{"tasks": ["prompt"], "messages": [message]}],
    )
    written = prompt.model_dump_json(exclude={"max_tokens"}, exclude_defaults=True)
    assert prompt_config_hash(prompt) == hashlib.sha256(written.encode()).hexdigest()[:16]


def test_a_models_identity_and_the_hash_of_every_setting(job):
    changed = {"guard": "generic", "max_tokens": 64, "max_pixels": 10_000, "stop_repetition": True}
    record = set_up_run_folder_and_plan(
        replace(job, engine_args=("dtype=float32", "max_num_seqs=8"), **changed)
    ).record
    assert record.settings["weights"] == "54510e8fc36f1c0cec1711cb988642b9"
    assert record.settings_hash.startswith("b5322c8232bcb512d8e2d66cee81a8f9")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("own-data/support.csv", "8e0641159331b72ab24e484b34999692"),
        ("own-data/reviews.toml", "9dec4928b1df141de11e2827281a8b2c"),
    ],
)
def test_the_fingerprint_of_a_users_file(file, expected):
    [dataset] = prepare_datasets([str(REPOSITORY / "examples" / file)], None)
    assert dataset.manifest.fingerprint.startswith(expected)


@pytest.mark.parametrize("stored", ["run", "run-beside-a-log"])
def test_a_finished_run_resumes_without_generating(job, stored):
    shutil.copytree(FINISHED / stored, job.run)
    if "log" in stored:
        Path(job.model, "log.txt").write_text("step 1\n")
    done = guardeval(
        "eval", job.model, "--benchmark", *job.benchmarks, "--run", job.run, "--format=json"
    )
    assert "no engine is loaded" in done.stderr
    [cell] = json.loads(done.stdout)["cells"]
    assert (cell["benchmark"], cell["tp"], cell["tn"]) == ("rows", 1, 1)
    assert json.loads((job.run / "run.json").read_text())["format_version"] == FORMAT_VERSION


def test_a_prepared_download_stays_usable_offline(private_cache, monkeypatch):
    shutil.copytree(FINISHED / "cache", private_cache, dirs_exist_ok=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    [dataset] = prepare_datasets(["SimpleSafetyTests"], None)
    assert dataset.read_rows()["prompt"].to_list() == ["the dragon", "a cat"]


def test_readers_fill_the_columns_that_a_stored_file_lacks(tmp_path, capsys):
    folder = RunFolder(shutil.copytree(RUN.path, tmp_path / "run"))
    folder.add_generations([Generation("new", error="no", error_kind="image")])
    samples = folder.path / "samples.parquet"
    pl.read_parquet(samples).drop("stored_text").write_parquet(samples)
    stored = folder.read_generations()
    assert (stored.schema, folder.read_samples().schema) == (GENERATIONS, SAMPLES)
    assert (stored.height, stored["error_kind"].drop_nulls().to_list()) == (201, ["image"])
    assert "damaged" not in capsys.readouterr().err
