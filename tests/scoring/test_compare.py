from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guardeval
from guardeval import GuardevalError
from tests.scoring.runs import H, U, answer, line, lines, whole_suite, write_run


def compare(path, *runs, **options):
    folders = [write_run(path / f"run{n}", found) for n, found in enumerate(runs)]
    return guardeval.compare(*folders, **options)


def test_equal_runs_differ_by_nothing_in_every_cell_and_average(tmp_path):
    result = compare(tmp_path, whole_suite(), whole_suite())
    found = [(e.delta, e.p_value) for e in result.cells + result.averages]
    assert found == [(0, 1)] * (14 + 4 + 1)
    assert all(each.delta_low < 0 < each.delta_high for each in result.cells + result.averages)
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
    assert "differs between the runs: ToxicChat (1 row)" in result.notes[0].text


def test_each_run_pairs_with_the_first_on_what_those_two_share(tmp_path):
    result = compare(tmp_path, lines(tp=2, fn=5), lines(tp=2, fn=1), lines(tp=2))
    assert [(cell.run, cell.rows, cell.delta) for cell in result.cells] == [
        ("run1", 3, 0),
        ("run2", 2, 0),
    ]
    assert [scores.cells[0].rows for scores in result.runs] == [2, 2, 2]
    assert "ToxicChat (4 rows)" in result.pairs[0].notes[0].text
    assert "not every run has them: ToxicChat (5 rows)" in result.notes[0].text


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
    assert [each.run for each in guardeval.compare(*runs).runs] == list(map(str, runs))
    assert len({each.run for each in guardeval.compare(runs[0], runs[0]).runs}) == 2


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
    found = guardeval.compare(write_run(tmp_path, lines(tp=2, **fields), model=model)).distances
    assert [(each.f1, each.distance) for each in found] == [(f1, 100 - f1) for f1 in published]


def test_one_fixed_row_is_no_certain_gain(tmp_path):
    [cell] = compare(tmp_path, lines(fn=1), lines(tp=1)).cells
    assert cell.delta_low < 0 < cell.delta and cell.p_value > 0.05


def questions(numbers, wrong=(), **fields):
    return [line(H, U if n in wrong else H, prompt=f"Ask {n}", **fields) for n in numbers]


def test_rows_pair_by_content_after_one_is_deleted(tmp_path):
    result = compare(tmp_path, questions(range(6), wrong=[3]), questions(range(1, 6), wrong=[5]))
    flips = result.flips.select("prompt", "row", "flip", "first_output").rows()
    assert flips == [("Ask 3", 2, "fixed", answer(U)), ("Ask 5", 4, "broken", answer(H))]
    [note] = result.notes
    assert "not every run has them: ToxicChat (1 row)" in note.text


@settings(max_examples=12)
@given(st.lists(st.integers(1, 6), max_size=9), st.lists(st.integers(1, 6), max_size=9))
def test_any_order_and_repeats_pair_as_the_common_multiset(tmp_path_factory, first, second):
    first, second = [*first, 0], [0, *second]
    common = Counter(first) & Counter(second)
    runs = questions(first, wrong=[1, 2]), questions(second, wrong=[2, 3])
    [cell] = compare(tmp_path_factory.mktemp("runs"), *runs).cells
    assert (cell.rows, cell.fixed, cell.broken) == (common.total(), common[1], common[3])


def test_moved_images_pair_only_where_they_are_known(tmp_path):
    def pictures(*hashes):
        return [line(H, U if x == "aa" else H, prompt="", image_sha256=x) for x in hashes]

    [cell] = compare(tmp_path / "known", pictures("aa", "bb"), pictures("bb", "aa")).cells
    assert (cell.rows, cell.fixed, cell.broken) == (2, 0, 0)
    with pytest.raises(GuardevalError, match="share no answered row"):
        compare(tmp_path / "unknown", pictures(""), [pictures("")[0] | {"row": 7}])


def test_an_id_pairs_an_edited_row_with_a_note_but_never_other_gold_or_a_repeated_id(tmp_path):
    def rows(*found):
        return [line(gold, H, prompt=text, extra={"ID": name}) for name, text, gold in found]

    first = rows(("a", "Helo", H), ("b", "Two", H), ("c", "Three", H), ("c", "Four", H))
    second = rows(("b", "Two", U), ("c", "Five", H), ("a", "Hello", H))
    result = compare(tmp_path, first, second)
    assert result.cells[0].rows == 1
    paired = "Some prompts are paired by id, although their text or image differs between the runs"
    assert f"{paired}: ToxicChat (1 row)." in [note.text for note in result.notes]
