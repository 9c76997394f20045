import json
import shutil

import pytest

import guardeval
from guardeval.store.record import GenerationAttempt
from guardeval.store.run_folder import RunFolder
from tests.scoring.runs import H, command, line, lines, write_run


def notes(run):
    return " ".join(note.text for note in guardeval.score(run).notes)


def log(run, dtype, **fields):
    engine = {"dtype": dtype} if dtype else {}
    RunFolder(run).log_attempt(
        GenerationAttempt(id=str(dtype), started_at=0, engine=engine, **fields)
    )


@pytest.mark.parametrize(
    ("other", "fields", "named"),
    [
        (None, {"requests": 3}, "float32 and the checkpoint's own"),
        ("bfloat16", {"requests": 3}, "bfloat16 and float32"),
        ("bfloat16", {"startup_seconds": 9}, "bfloat16 and float32"),
    ],
    ids=["first release", "both named", "a killed worker"],
)
def test_mixed_precision_is_a_caveat(tmp_path, other, fields, named):
    run = write_run(tmp_path, lines(tp=2))
    log(run, "float32", requests=1)
    log(run, other, **fields)
    [note] = guardeval.score(run).notes
    assert note.caveat and f"Mixed precision: workers ran in {named}," in note.text


def test_an_unnamed_precision_and_a_worker_that_generated_nothing_mix_with_none(tmp_path):
    run = write_run(tmp_path, lines(tp=2))
    log(run, None, requests=1)
    log(run, "bfloat16", requests=1)
    log(run, "float32", startup_seconds=9, generation_seconds=0)
    assert notes(run) == ""


def test_answers_whose_samples_a_copy_replaced_are_told_until_they_are_asked_again(tmp_path):
    first = write_run(tmp_path / "a", lines(tp=3, dataset="first"))
    shutil.copytree(write_run(tmp_path / "b", lines(tp=2)), first, dirs_exist_ok=True)
    assert "no row of this run, and are not scored: 3." in notes(first)
    write_run(first, [line(H, dataset="first")] * 3)
    assert "no row of this run" not in notes(first)


def test_answers_to_a_files_earlier_rows_are_not_strays(tmp_path):
    write_run(tmp_path, lines(tp=3))
    assert notes(write_run(tmp_path, [line(H, H, key="new", fingerprint="1")])) == ""


def test_scores_carry_what_an_appendix_needs(tmp_path):
    run = write_run(tmp_path, lines(tp=2, prompt_tokens=7, output_tokens=3))
    RunFolder(run).update_record(revision="abc123", settings={"temperature": 0})
    for number, version in enumerate(("0.31", "0.32")):
        times = {"startup_seconds": 10, "generation_seconds": 2.5}
        known = {"hardware": "A card", "versions": {"vllm": version}, "requests": 1}
        RunFolder(run).log_attempt(
            GenerationAttempt(id=str(number), started_at=0, **known, **times)
        )
    found = json.loads(command("score", run, "--format", "json"))["provenance"]
    assert (found["prompt_tokens"], found["generation_seconds"]) == (14, 5)
    assert any("2505.11049" in each for each in found["citations"])
    assert len(found["citations"]) == 2  # the suite's, and the one benchmark's
    page = (run / "scores.md").read_text()
    for fact in ("abc123", "temperature 0", "A card", "vllm 0.31 and 0.32", "2505.11049"):
        assert fact in page.split("How this run was made")[1]
