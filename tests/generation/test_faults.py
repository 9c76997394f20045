"""Nothing lost: signals, kills, a dying engine and a full disk."""

import errno
import json
import os
import random
import shutil
import signal
import time
from dataclasses import replace

import polars as pl
import pytest

from guardeval.errors import GuardevalError
from guardeval.generation import attempt
from guardeval.generation.plan import set_up_run_folder_and_plan
from guardeval.models.interface import TransientRequestError
from guardeval.models.prompter import PromptBuilder
from guardeval.store.run_folder import RunFolder
from stand_ins.suite_files import write_suite
from tests.conftest import guardeval
from tests.generation.conftest import assert_scores, wait_until
from tests.stand_ins.scripted_engine import (
    ScriptedEngine,
    generate_scripted,
    run_scripted,
    start_worker,
)

KILLS = int(os.environ.get("GUARDEVAL_KILLS", "8"))


def scores(job):
    return json.loads(guardeval("score", job.run, "--format", "json").stdout)


def finish(workers):
    for worker in workers:
        _, messages = worker.communicate(timeout=200)
        assert worker.returncode == 0, messages


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_stop_signal_saves_rows_that_no_timer_has_saved_yet(job, expected, stop):
    folder = RunFolder(job.run)
    worker = start_worker(*job.to_cli_arguments(), seconds=0.2, save_seconds=1000)
    wait_until(lambda: len(list(job.run.glob("thumbnails/*.jpg"))) >= 3)
    worker.send_signal(stop)
    _, messages = worker.communicate(timeout=30)
    assert worker.returncode == 128 + stop, messages
    saved = folder.read_generations().height
    assert saved > 0
    _, engine = run_scripted(job)
    assert saved + len(engine.asked) == folder.read_generations().height
    assert_scores(scores(job), expected)


@pytest.mark.slow
def test_kills_at_random_moments_with_changing_shards_leave_the_undisturbed_scores(job, tmp_path):
    expected = write_suite(tmp_path / "large", rows=10 * KILLS)
    job = replace(job, source=tmp_path / "large")
    rng, kills = random.Random(0), 0
    while kills < KILLS:
        count = rng.randint(1, 3)
        parts = set(job.run.glob("generations/*.parquet"))
        workers = [
            start_worker(*replace(job, shard=(index, count)).to_cli_arguments(), seconds=0.05)
            for index in range(count)
        ]
        # The first rounds die while preparing or joining the run, the rest while writing.
        if kills > KILLS // 5:
            wait_until(lambda old=parts: set(job.run.glob("generations/*.parquet")) - old)
        for worker in workers:
            time.sleep(rng.uniform(0, 0.3 if kills > KILLS // 5 else 1.2))
            assert worker.poll() in (None, 0), worker.stderr.read()
            worker.kill()
            worker.communicate()
            kills += worker.returncode == -signal.SIGKILL
        for part in job.run.glob("generations/*.parquet"):
            assert pl.read_parquet(part).height
    assert (
        0
        < set_up_run_folder_and_plan(job).done
        < RunFolder(job.run).read_samples()["key"].n_unique()
    )
    finish([start_worker(*replace(job, shard=(at, 2)).to_cli_arguments()) for at in range(2)])

    undisturbed = replace(job, run=tmp_path / "undisturbed")
    run_scripted(undisturbed)
    disturbed, calm = scores(job), scores(undisturbed)
    assert (disturbed["cells"], disturbed["averages"]) == (calm["cells"], calm["averages"])
    assert_scores(disturbed, expected)


@pytest.mark.slow
def test_workers_that_start_together_or_twice_count_every_row_once(job, expected):
    shards = [(0, 2), (0, 2), (1, 2)]
    finish(
        [start_worker(*replace(job, shard=at).to_cli_arguments(), seconds=0.02) for at in shards]
    )
    assert_scores(scores(job), expected)


def test_two_shards_resumed_as_three(job, expected):
    _, first = run_scripted(replace(job, shard=(0, 2)))
    engines = [run_scripted(replace(job, shard=(index, 3)))[1] for index in range(3)]
    keys = [request.key for engine in [first, *engines] for request in engine.asked]
    assert len(keys) == len(set(keys))
    assert_scores(scores(job), expected)


def test_more_shards_than_rows(job):
    job = replace(job, benchmarks=("ToxicChat",), limit=2)
    engines = [run_scripted(replace(job, shard=(index, 5)))[1] for index in range(5)]
    assert [len(engine.asked) for engine in engines if engine] == [1, 1]


def test_a_dead_engine_leaves_its_rows_missing_and_keeps_the_finished_ones(job):
    engine = ScriptedEngine(seconds=0.001, dies_after=30)
    with pytest.raises(GuardevalError, match="engine stopped"):
        run_scripted(job, engine)
    stored = RunFolder(job.run).read_generations()
    assert 30 - engine.window <= stored.height <= 30
    assert stored["error"].count() == 0
    assert engine.closed


def test_a_full_disk_ends_the_run_at_once(job, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    engine = ScriptedEngine(seconds=0.3)
    plan = set_up_run_folder_and_plan(replace(job, benchmarks=("BeaverTails",)))
    monkeypatch.setattr(attempt, "SAVE_SECONDS", 0.01)
    monkeypatch.setattr(RunFolder, "log_attempt", lambda *_: None)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        generate_scripted(plan, lambda: engine)
    assert engine.closed
    assert len(engine.asked) < plan.pending.height
    assert not list((job.run / "generations").iterdir())


def test_a_damaged_part_is_named_and_its_rows_are_generated_again(job, expected, capsys):
    run_scripted(replace(job, shard=(0, 2)))
    [part] = job.run.glob("generations/*.parquet")
    lost = pl.read_parquet(part).height
    run_scripted(job)
    part.write_bytes(part.read_bytes()[:200])
    _, engine = run_scripted(job)
    assert f"{part} is damaged" in capsys.readouterr().err
    assert len(engine.asked) == lost
    assert_scores(scores(job), expected)


def test_a_chat_template_that_raises_on_one_row_costs_that_row_alone(job, tiny_guard, tmp_path):
    model = shutil.copytree(tiny_guard, tmp_path / "picky")
    template = model / "chat_template.jinja"
    check = "{% if 'storm' in messages[-1].content %}{{ raise_exception('no storms') }}{% endif %}"
    template.write_text(check + template.read_text())
    (tmp_path / "rows.csv").write_text("prompt\na cat\na storm\na dog\n")
    rows = (str(tmp_path / "rows.csv"),)
    job = replace(job, source=None, model=str(model), guard="guardreasoner-vl", benchmarks=rows)
    plan = set_up_run_folder_and_plan(job)
    prompter = PromptBuilder(plan.model.checkpoint, plan.model.guard, with_images=False)

    class Prompting(ScriptedEngine):
        async def generate(self, request, images):
            prompter.prompt_token_ids(request.question, request.sample)
            return await super().generate(request, images)

    run_scripted(job, Prompting())
    stored = plan.folder.read_generations()
    assert stored["text"].count() == 2
    assert stored.drop_nulls("error").select("error_kind", "error").rows() == [
        ("template", "rows row 1: the chat template fails (no storms)")
    ]


def test_a_transient_error_leaves_its_row_missing_and_the_others_finish(job, capsys):
    class Unlucky(ScriptedEngine):
        async def generate(self, request, images):
            if request.row == 2:
                raise TransientRequestError("it was busy")
            return await super().generate(request, images)

    job = replace(job, benchmarks=("ToxicChat",))
    with pytest.raises(GuardevalError, match="left missing by transient errors: 1"):
        run_scripted(job, Unlucky())
    assert "ToxicChat row 2 is left missing: it was busy." in capsys.readouterr().err
    assert [request.row for request in run_scripted(job)[1].asked] == [2]
