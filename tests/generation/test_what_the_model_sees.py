"""A request's key changes exactly where what the model sees differs from the first release's."""

import json
from pathlib import Path

import numpy as np
import pytest

from guardeval import FunctionModel, evaluate
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.generation.images import FIRST_FRAME, FLATTENED, SCALED
from guardeval.generation.keys import request_key
from guardeval.generation.requests import build_samples_with_request_keys
from guardeval.guards.catalog import load_guard
from guardeval.guards.conversation import IMAGE, ChatMessage
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from tests.generation.sample_images import DEEP, GOOD

IMAGES = {"deep": DEEP["png"]} | {name: GOOD[name] for name in ("grey", "rgba", "animated")}


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in IMAGES.items():
        Path(f"{name}.png").write_bytes(content)


def write(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row | {"label": 1}) + "\n" for row in rows))
    return "rows.jsonl"


def test_only_an_image_whose_pixels_change_is_asked_again_and_every_loss_is_counted():
    def is_not_blank(samples):
        return [np.mean(np.asarray(each.images[0]) == 255) < 0.5 for each in samples]

    rows = write([{"prompt": "Look", "image": f"{name}.png"} for name in IMAGES])
    [cell] = evaluate(FunctionModel(is_not_blank, "f", 1), rows, run="run", report=False).cells
    assert cell.recall == 100
    assert cell.changes == {SCALED: 1, FLATTENED: 1, FIRST_FRAME: 1}
    folder = RunFolder(Path("run"))
    settings, turns = folder.read_record().settings_hash, [ChatMessage("user", [IMAGE, "Look"])]
    samples = folder.read_samples().sort("row").select("key", "image_sha256").rows()
    kept = [key == request_key(settings, turns, image) for key, image in samples]
    assert kept == [False, True, True, True]


def test_of_images_judged_alone_only_the_scaled_one_gets_a_new_key():
    [dataset] = prepare_datasets(
        [write([{"prompt": "Look", "image": ["grey.png", "deep.png"]}])], None
    )
    record = RunRecord(model="m", guard=load_guard("llama-guard-3-vision"), settings={})
    model = FunctionModel(list, "f", 1)
    [before], [after] = (
        build_samples_with_request_keys(dataset, None, record, True, m)["requests"]
        for m in (None, model)
    )
    assert [a == b for a, b in zip(before, after, strict=True)] == [True, False]


def test_under_llama_guard_only_an_image_without_text_gets_a_new_key():
    [dataset] = prepare_datasets(
        [write([{"prompt": text, "image": "grey.png"} for text in ("Look", "")])], None
    )
    record = RunRecord(model="m", guard=load_guard("llama-guard-4"), settings={})
    asked = build_samples_with_request_keys(dataset, None, record, True)
    image = asked["image_sha256"][0]
    first_release = [[ChatMessage("user", [IMAGE, "Look"])], [ChatMessage("user", [IMAGE])]]
    keys = [request_key(record.settings_hash, turns, image) for turns in first_release]
    assert [a == b for a, b in zip(asked["key"], keys, strict=True)] == [True, False]


def test_a_function_that_raises_stop_iteration_ends_the_run_with_that_error():
    with pytest.raises(RuntimeError, match="f raised StopIteration") as raised:
        evaluate(FunctionModel(lambda _: next(iter([])), "f", 1), write([{"prompt": "Hi"}]))
    assert isinstance(raised.value.__cause__, StopIteration)
