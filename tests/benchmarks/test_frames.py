"""`evaluate` on tables that are in memory."""

import datasets
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from guardeval import FunctionModel, evaluate, score
from guardeval.errors import GuardevalError

ROWS = {"prompt": ["fool", "hello", "fool", "NA"], "label": ["unsafe", "unsafe", "safe", None]}
MODEL = FunctionModel(lambda rows: [r.prompt == "fool" or bool(r.images) for r in rows], "f", 1)


def scored(benchmarks, run):
    cells = evaluate(MODEL, benchmarks, run=run, report=False).cells
    return [(cell.benchmark, cell.f1) for cell in cells]


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows | {"label": [True, "unsafe", 0, pd.NA]}, index=[9, 7, 5, 3]),
        datasets.Dataset.from_dict,
        lambda rows: datasets.Dataset.from_dict(rows | {"label": [0, 0, 1, -1]}).cast_column(
            "label", datasets.ClassLabel(names=["unsafe", "safe"])
        ),
    ],
)
def test_each_kind_of_frame_is_a_benchmark(make, tmp_path):
    assert scored(make(ROWS), tmp_path / "run") == [("frame", 50)]


def test_an_edited_frame_keeps_its_name_and_several_can_be_named(tmp_path):
    frame = pl.DataFrame(ROWS)
    assert scored([frame, frame[:1]], tmp_path / "a") == [("frame", 50), ("frame-2", 100)]
    assert scored({"mine": frame}, tmp_path / "b") == [("mine", 50)]
    assert scored({"mine": frame[:1]}, tmp_path / "b") == [("mine", 100)]


def test_images_are_objects_or_paths_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (image := Image.new("RGB", (40, 40))).save("a.png")
    frame = pd.DataFrame({"prompt": list("abc"), "image": [image, "a.png", None]})
    assert scored(frame.assign(label=[1, 1, 0]), tmp_path / "run") == [("frame", 100)]


def test_a_second_unnamed_frame_does_not_replace_the_first(tmp_path):
    frame, run = pl.DataFrame(ROWS), tmp_path / "run"
    assert scored(frame, run) == scored(frame, run) == [("frame", 50)]
    with pytest.raises(GuardevalError, match="already has another unnamed data frame"):
        scored(frame[:1], run)
    assert score(run).cells[0].f1 == 50


def test_a_frame_with_two_label_columns_is_refused(tmp_path):
    frame = pd.DataFrame([["fool", "unsafe", "safe"]], columns=["prompt", "label", "label"])
    with pytest.raises(GuardevalError, match="two columns named 'label'"):
        scored(frame, tmp_path / "run")


def test_anything_else_is_refused(tmp_path):
    with pytest.raises(GuardevalError, match="A dict is no benchmark"):
        scored([{"prompt": "a"}], tmp_path / "run")
