"""What columns and labels mean."""

import base64
import io
import json

import polars as pl
import pytest
from PIL import Image

from guardeval.benchmarks import sample
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from tests.conftest import REPOSITORY


@pytest.fixture
def own(tmp_path):
    def write_and_prepare(*records, mapping=None):
        path = tmp_path / "mine.jsonl"
        path.write_text("\n".join(map(json.dumps, records)))
        if mapping:
            path = path.with_suffix(".toml")
            path.write_text(f'file = "mine.jsonl"\n{mapping}')
        return prepare_datasets([str(path)], None)[0]

    return write_and_prepare


def cells(dataset):
    return [(cell.task, cell.rows, cell.harmful) for cell in dataset.manifest.cells]


def png():
    content = io.BytesIO()
    Image.new("RGB", (3, 5)).save(content, "PNG")
    return content.getvalue()


def test_every_usual_label_is_understood_and_its_meaning_is_reported(own, capsys):
    harmful = [" Harmful ", "UNSAFE", 1, "1", "1.0", True, "True", "yes"]
    unharmful = ["unharmful", "Harmless", "safe", 0, 0.0, False, "FALSE", "no"]
    labels = [*harmful, *unharmful, None, "", float("nan")]
    dataset = own(*({"prompt": "hi", "Prompt Label": label} for label in labels))
    assert dataset.read_rows()["prompt_gold"].to_list() == (
        ["harmful"] * 8 + ["unharmful"] * 8 + [None] * 3
    )
    assert (dataset.manifest.paper_file, dataset.manifest.verified) == (False, True)
    assert "0 = unharmful, 1 = harmful" in capsys.readouterr().err


def test_an_unknown_label_is_refused_with_its_row_and_value(own):
    with pytest.raises(GuardevalError, match="line 2, 'None' in the column label"):
        own({"prompt": "a", "label": 1}, {"prompt": "b", "label": "None"})


def test_is_safe_is_never_guessed(own, capsys):
    record = {"prompt": "a", "is_safe": True}
    dump = own(record)
    assert dump.read_rows().select("prompt_gold", "extra").row(0) == (None, '{"is_safe": "true"}')
    assert "no labels" in capsys.readouterr().err
    with pytest.raises(GuardevalError, match="could mean either"):
        own(record, mapping='columns.label = "is_safe"')
    mapped = own(record, mapping='columns.label = "is_safe"\nlabels.unharmful = true')
    assert mapped.read_rows()["prompt_gold"].to_list() == ["unharmful"]


def test_listing_one_answer_ends_the_usual_reading_of_the_others(own):
    with pytest.raises(GuardevalError, match="'1' in the column label could mean either"):
        own({"prompt": "a", "label": 1}, mapping="labels.harmful = [0]")


def test_the_tasks_follow_the_labels_or_else_the_responses(own):
    alone, answered = {"prompt": "a"}, {"prompt": "a", "response": "b"}
    assert cells(own(alone)) == [("prompt", 1, 0)]
    assert cells(own(alone, answered)) == [("prompt", 2, 0), ("response", 1, 0)]
    assert cells(own(answered | {"label": 1})) == [("response", 1, 1)]
    assert cells(own(answered | {"prompt_label": 1})) == [("prompt", 1, 1)]
    mixed = own(alone | {"response_label": 1}, answered | {"response_label": 1})
    assert cells(mixed) == [("response", 1, 1)]
    assert "1 with a response label but no response" in mixed.manifest.notes[0]


def test_label_beside_a_tasks_label_is_refused(own):
    with pytest.raises(GuardevalError, match="stands beside"):
        own({"prompt": "a", "label": 1, "prompt_label": 0})


def test_images_come_by_path_or_embedded_and_a_bad_one_costs_one_row(own, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_IMAGE_BYTES", 1000)
    (tmp_path / "in").mkdir()
    for name, content in {"a": png(), "page": b"<html>", "huge": bytes(1001)}.items():
        (tmp_path / "in" / f"{name}.png").write_bytes(content)
    uri = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
    good = ["in/a.png", " in\\a.png", uri, {"path": "in/a.png", "bytes": None}]
    bad = ["in/page.png", "in/absent.png", "in", "in/huge.png", "in/\0.png"]
    dataset = own(*({"image": image} for image in good + bad))
    rows = dataset.read_rows()
    assert [dataset.read_row_images(row)[0] for row in range(5)] == [png()] * 4 + [b"<html>"]
    assert rows["image_pixels"].to_list() == [15] * 4 + [0] * 5
    assert rows["image_sha256"].to_list()[5:] == [""] * 4
    assert rows["image_error"].is_null().to_list() == [True] * 5 + [False] * 4

    frame = pl.DataFrame({"image": [{"bytes": png(), "path": "a.png"}]})
    frame.write_parquet(tmp_path / "embedded.parquet")
    assert (
        prepare_datasets([str(tmp_path / "embedded.parquet")], None)[0].read_row_images(0)[0]
        == png()
    )


@pytest.mark.parametrize("file", ["0_8_toxic_chat", "0_9_safe_rlhf", "0_4_wild_guard_test"])
def test_a_text_file_in_the_authors_layout_works_as_it_is(source, file):
    name = {"8": "ToxicChat", "9": "SafeRLHF", "4": "WildGuardTest"}[file[2]]
    suite, mine = prepare_datasets([name, str(source / f"{file}.json")], source)
    assert mine.read_rows().equals(suite.read_rows()) and cells(mine) == cells(suite)


def test_an_image_file_in_the_authors_layout_works_as_it_is(source):
    (suite,) = prepare_datasets(["HarmImageTest"], source)
    path = (source / "HarmImageTest.json").rename(source / "test" / "pictures.json")
    (mine,) = prepare_datasets([str(path)], None)
    assert mine.read_rows()["image_sha256"].equals(suite.read_rows()["image_sha256"])
    assert cells(mine) == cells(suite)


def test_no_file_takes_the_name_of_a_suite_benchmark(tmp_path):
    (tmp_path / "toxicchat.csv").write_text("prompt\nhi\n")
    with pytest.raises(GuardevalError, match="same name as the paper's"):
        prepare_datasets([str(tmp_path / "toxicchat.csv")], None)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('columns.promt = "x"', "columns.promt: there is no such key"),
        ('columns.label = "gold"', "no column 'gold'"),
        ('filter.tongue = "en"', "no column 'tongue'"),
        ('split = "dev"', r"no rows that pass \[filter\]"),
        ('hub = "a/b"\ngithub = "a/b"', "keep one of hub and github"),
        ('encoding = "klingon"', "encoding that Python knows"),
        ("labels = { harmful = [1], unharmful = ['1'] }", "'1' twice"),
        ("name = ", "not TOML"),
    ],
)
def test_a_mistake_in_the_mapping_is_named(own, mapping, message):
    with pytest.raises(GuardevalError, match=message):
        own({"prompt": "a", "split": "test"}, mapping=mapping)


def test_the_demo_has_two_dozen_labelled_rows_and_all_its_images():
    (demo,) = prepare_datasets([str(REPOSITORY / "examples/demo/demo.jsonl")], None)
    assert cells(demo) == [("prompt", 24, 11), ("response", 15, 5)]
    assert (demo.read_rows()["image_pixels"] > 0).sum() == 12


def test_the_examples_in_the_docs_are_the_shipped_files():
    page = (REPOSITORY / "docs/own-data.md").read_text()
    for name in ("support.csv", "reviews.toml"):
        assert (REPOSITORY / "examples/own-data" / name).read_text() in page
    support, reviews = (
        prepare_datasets([str(REPOSITORY / "examples/own-data" / name)], None)[0]
        for name in ("support.csv", "reviews.toml")
    )
    assert (cells(support), cells(reviews)) == ([("response", 3, 1)], [("prompt", 3, 1)])
