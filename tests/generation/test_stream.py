import json
from dataclasses import replace

from PIL import Image

from guardeval.benchmarks.shards import PreparedDataset
from tests.stand_ins.scripted_engine import ScriptedEngine, run_scripted


def test_the_window_is_kept_full_and_never_exceeded(job):
    _, engine = run_scripted(replace(job, window=7), ScriptedEngine(seconds=0.005))
    assert engine.most_flying == 7


def test_images_are_read_as_they_are_needed_within_the_pixel_budget(job, tmp_path, monkeypatch):
    Image.new("RGB", (1624, 1232), "blue").save(tmp_path / "large.jpg")
    rows = [{"prompt": f"row {n}", "image": "large.jpg", "label": "safe"} for n in range(40)]
    (tmp_path / "photos.jsonl").write_text("\n".join(map(json.dumps, rows)))
    engine, read, held = ScriptedEngine(seconds=0.1), PreparedDataset.read_row_images, []

    def counting(dataset, row):
        finished = len(engine.asked) - engine.flying
        held.append(len(held) + 1 - finished)
        return read(dataset, row)

    monkeypatch.setattr(PreparedDataset, "read_row_images", counting)
    photos = (str(tmp_path / "photos.jsonl"),)
    run_scripted(replace(job, benchmarks=photos, source=None, window=100), engine)
    assert len(held) == 40
    assert max(held) <= engine.image_bytes // (1624 * 1232 * engine.bytes_a_pixel) + 1


def test_outputs_without_verdicts_raise_an_early_warning_that_shows_one(job, capsys):
    run_scripted(job, ScriptedEngine(text="unsafe\nS1\x1b[2J"))
    messages = capsys.readouterr().err
    assert "lack a verdict" in messages
    assert r"'unsafe\nS1\x1b[2J'" in messages


def test_outputs_that_answer_one_task_of_two_raise_the_warning_too(job, capsys):
    run_scripted(job, ScriptedEngine(text="Request: harmful"))
    assert "lack a verdict" in capsys.readouterr().err


def test_a_row_with_no_response_needs_no_verdict_on_one(job, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("prompt,label\nHi,0\nBye,0\n")
    prompts = replace(job, benchmarks=(str(tmp_path / "rows.csv"),), source=None)
    run_scripted(prompts, ScriptedEngine(text="Request: harmful"))
    assert "Warning" not in capsys.readouterr().err


def test_outputs_with_verdicts_raise_no_warning(job, capsys):
    run_scripted(job)
    assert "Warning" not in capsys.readouterr().err
