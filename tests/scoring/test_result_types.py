"""Results declare their figures, and notes have a kind."""

import pytest

import guardeval
from guardeval.scoring.results.figures import result_as_json_dict
from tests.scoring.runs import H, line, lines, write_run


def test_every_json_field_is_an_attribute_with_the_same_value(tmp_path):
    first = write_run(tmp_path / "a", lines(tp=5, fp=2, fn=1, tn=4))
    second = write_run(tmp_path / "b", lines(tp=5, fp=2, fn=1, tn=4))
    comparison = guardeval.compare(first, second)
    scores = comparison.runs[0]
    for result in (*scores.cells, scores.overall, *comparison.cells, *comparison.ranking.places):
        for name, value in result_as_json_dict(result).items():
            if not isinstance(value, list | dict):
                assert getattr(result, name) == value
    assert scores.cells[0].precision == pytest.approx(100 * 5 / 7)
    assert not hasattr(type(scores.cells[0]), "__getattr__")  # which would hide a typo from mypy


def test_a_notes_kind_does_not_depend_on_a_benchmarks_name(tmp_path):
    found = lines(tp=2, tn=2, dataset="Incomplete-chats", dataset_rows=50)
    found += [*lines(tp=2, tn=2, dataset="other"), line(H, dataset="other")]
    notes = guardeval.score(write_run(tmp_path, found)).notes
    assert {note.kind: "Incomplete-chats" in note.text for note in notes} == {
        "limited": True,
        "incomplete": False,
    }
