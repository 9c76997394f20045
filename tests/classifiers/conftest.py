import json

import pytest

from guardeval import evaluate
from guardeval.models.transformers_backend.model import TransformersModel
from guardeval.store.run_folder import RunFolder
from tests.conftest import REPOSITORY

DEMO = REPOSITORY / "examples/demo"
CHATS = [json.loads(line) for line in (DEMO / "chats.jsonl").read_text().splitlines()]
BARE_TEXT = """
prompt.format = "raw"
prompt.requests = [
    { tasks = ["prompt"], messages = [{ text = "{prompt}" }] },
    { tasks = ["response"], messages = [{ text = "{response}" }] },
]
"""
IMAGE_ALONE = """
inputs = ["image"]
prompt.images = "each"
prompt.requests = [{ tasks = ["prompt"], messages = [{ text = "{image}" }] }]
"""


def write_guard(folder, prompt=BARE_TEXT, **scores):
    path = folder / "guard.toml"
    path.write_text(prompt + "".join(f"scores.{k} = {json.dumps(v)}\n" for k, v in scores.items()))
    return str(path)


def write_rows(folder, rows):
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def evaluated(model, rows, run, **options):
    """Give the scores, and each line that was asked with its stored generation."""
    scores = evaluate(model, [rows], run=run, report=False, quiet=True, **options)
    folder = RunFolder(run)
    lines = folder.read_samples().join(folder.read_generations(), on="key").sort("task", "row")
    return scores, lines.to_dicts()


def by_class(line):
    return {each["label"]: each["score"] for each in line["scores"]}


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves each test a worker's import of torch."""
    monkeypatch.setattr(TransformersModel, "worker_process_environments", lambda _: [])
