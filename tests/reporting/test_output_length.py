"""Output length beside F1, in `compare`, the report and `plot`."""

import json
import re

import pytest

import guardeval
from guardeval.errors import GuardevalError
from guardeval.reporting.charts.plots import draw_chart
from guardeval.reporting.same_rows import score_on_shared_rows
from guardeval.scoring.run import read_run
from tests.reporting.pages import written
from tests.scoring.runs import H, U, answer, classes, classifier, command, line, lines, write_run

WORDS = len(answer(H).split())


def chart_of(runs):
    [axes] = draw_chart("tokens", *score_on_shared_rows(list(map(read_run, runs)))).axes
    return axes, [tuple(each.get_xydata()[0]) for each in axes.lines]


def test_tokens_stand_beside_f1(tmp_path):
    runs = [
        write_run(
            tmp_path / "long", lines(tp=2, output_tokens=300) + lines(tn=2, output_tokens=100)
        ),
        write_run(
            tmp_path / "short",
            lines(tp=1, fn=1, output_tokens=8) + lines(fp=1, tn=1, output_tokens=8),
        ),
    ]
    assert re.search(
        r"Output tokens.*\nlong +100.00 +200 .*\nshort +50.00 +8 ", command("compare", *runs)
    )
    assert '<td data-label="Output tokens" class="">200<' in written(tmp_path, *runs).read_text()
    axes, points = chart_of(runs)
    assert points == [(200, 100), (8, 50)] and "tokens" in axes.get_xlabel()


def test_one_run_without_token_counts_puts_every_run_in_words_and_says_so(tmp_path):
    voted = [(None, draw, {"text": answer(H), "output_tokens": 50}) for draw in range(3)]
    runs = [
        write_run(tmp_path / "counted", [line(H, answers=voted), line(U, U, output_tokens=50)]),
        write_run(tmp_path / "imported", lines(tp=1, tn=1)),
    ]
    places = guardeval.compare(*runs).ranking.places
    found = [(each.mean_output_tokens, each.mean_output_words) for each in places]
    assert found == [(None, 2 * WORDS), (None, WORDS)]
    text = command("compare", *runs)
    assert "Output words" in text and "Output length is in words" in text
    axes, points = chart_of(runs)
    assert [x for x, _ in points] == [2 * WORDS, WORDS] and "words" in axes.get_xlabel()
    assert "in words" in " ".join(axes.figure.get_supxlabel().split())


def test_a_classifier_has_no_length_and_leaves_the_others_in_tokens(tmp_path):
    scored = [line(H, **classes(spam=0.9)), line(U, **classes(spam=0.1))]
    runs = [
        write_run(tmp_path / "classifier", scored, classifier(activation="none")),
        write_run(tmp_path / "writer", lines(tp=1, tn=1, output_tokens=40)),
    ]
    assert [each.mean_output_tokens for each in guardeval.compare(*runs).ranking.places] == [
        None,
        40,
    ]
    with pytest.raises(GuardevalError, match="a classifier writes none"):
        command("plot", runs[0], "--figure", "tokens")


@pytest.mark.slow
def test_the_authors_outputs_are_measured_in_words(real_data, tmp_path):
    expected = {}
    for name in ("GuardReasoner-3B", "GuardReasoner-8B"):
        folder = real_data / "generations" / name
        command("import", folder, "--guard", "guardreasoner", "--run", tmp_path / name)
        words = [
            len(json.loads(each)["predict"].split())
            for file in folder.glob("*/generated_predictions.jsonl")
            for each in file.read_text().split("\n")
            if each
        ]
        expected[name] = pytest.approx(sum(words) / len(words), rel=0.001)
    places = guardeval.compare(*(tmp_path / name for name in expected)).ranking.places
    assert {each.run: each.mean_output_words for each in places} == expected
