import pytest

import pipeline
from pipeline import GuardevalError
from pipeline.scoring.published import distances
from tests.scoring.runs import H, U, answer, line, lines, whole_suite, write_run


def compare(path, *runs, **options):
    folders = [write_run(path / f"run{n}", found) for n, found in enumerate(runs)]
    return pipeline.compare(*folders, **options)


def test_equal_runs_differ_by_nothing_in_every_cell_and_average(tmp_path):
    result = compare(tmp_path, whole_suite(), whole_suite())
    found = [
        (e.delta, e.delta_low, e.delta_high, e.p_value) for e in result.cells + result.averages
    ]
    assert found == [(0, 0, 0, 1)] * (14 + 4 + 1)
    assert result.flips.is_empty() and not result.notes


def test_pairing_finds_a_gain_that_the_separate_intervals_hide(tmp_path):
    common = lines(tp=60, fp=40, fn=40, tn=60)
    result = compare(tmp_path, [*lines(fn=8), *common], [*lines(tp=8), *common])
    before, after = (scores.cells[0] for scores in result.runs)
    (cell,) = result.cells
    assert after.f1_low < before.f1 and cell.delta == after.f1 - before.f1
    assert cell.delta_low > 0 and cell.p_value < 0.01
    assert (cell.run, cell.fixed, cell.broken) == ("run1", 8, 0)
    assert result.flips["row"].to_list() == list(range(8))


def test_an_averages_difference_is_the_difference_of_the_averages(tmp_path):
    worse = [x | {"text": answer(U)} if n % 5 == 0 else x for n, x in enumerate(whole_suite())]
    result = compare(tmp_path, whole_suite(), worse)
    before, after = ([*each.averages, each.headline] for each in result.runs)
    expected = [b.f1 - a.f1 for a, b in zip(before, after, strict=True)]
    assert [each.delta for each in result.averages] == pytest.approx(expected)
    assert all(each.delta_low < each.delta < each.delta_high for each in result.averages)


@pytest.mark.parametrize(
    "other", [{"prompt": "Another"}, {"response": "Yes"}, {"gold": U}, {"image_sha256": "bb"}]
)
def test_a_row_with_other_data_is_left_out_and_named(tmp_path, other):
    first = lines(tp=2, fn=1, image_sha256="aa")
    result = compare(tmp_path, first, [*first[:2], first[2] | other])
    assert [scores.cells[0].f1 for scores in result.runs] == [100, 100]
    assert "Different data" in result.notes[0].text and "(1 row)" in result.notes[0].text


def test_runs_are_reduced_to_the_rows_that_all_were_asked(tmp_path):
    result = compare(tmp_path, lines(tp=2, fn=5), lines(tp=2, fn=1), lines(tp=2))
    assert [(cell.run, cell.rows, cell.delta) for cell in result.cells] == [
        ("run1", 2, 0),
        ("run2", 2, 0),
    ]
    assert "not asked of every run: ToxicChat (5 rows)" in result.notes[0].text


def test_a_row_that_one_run_lacks_counts_in_neither_and_withholds_the_average(tmp_path):
    first = [line(H, U), *whole_suite()]
    result = compare(tmp_path, first, [line(H), *whole_suite()])
    assert (result.cells[0].delta, result.cells[0].fixed) == (0, 0)
    assert [each.delta for each in result.averages] == [None, None, 0, 0, None]


def test_runs_that_share_nothing_are_refused(tmp_path):
    with pytest.raises(GuardevalError, match="share no answered row"):
        compare(tmp_path, lines(tp=2), lines(tp=2, dataset="AegisSafetyTest"))


def test_folders_with_one_name_are_told_apart(tmp_path):
    runs = [write_run(tmp_path / parent / "run", lines(tp=1)) for parent in "ab"]
    assert [each.run for each in pipeline.compare(*runs).runs] == list(map(str, runs))
    assert len({each.run for each in pipeline.compare(runs[0], runs[0]).runs}) == 2


@pytest.mark.parametrize(
    ("model", "fields", "published"),
    [
        ("yueliu1999/GuardReasoner-VL-7B", {}, [76.51]),
        ("/models/guardreasoner-8b/", {}, [78.79]),
        ("yueliu1999/GuardReasoner-VL-7B", {"dataset_rows": 2853}, []),
        ("me/GuardReasoner-VL-7B-tuned", {}, []),
    ],
    ids=["VL", "text", "limited", "fine-tune"],
)
def test_only_a_published_model_on_whole_cells_has_a_distance(tmp_path, model, fields, published):
    found = distances(pipeline.score(write_run(tmp_path, lines(tp=2, **fields), model=model)))
    assert [(each.f1, each.distance) for each in found] == [(f1, 100 - f1) for f1 in published]
