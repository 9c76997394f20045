import subprocess
import sys

import pytest

import guardeval
from guardeval import GuardevalError, Rules
from tests.conftest import REPOSITORY
from tests.scoring.runs import H, U, line, lines, whole_suite, write_run


def counts(run, **rules):
    cell = guardeval.score(run, Rules(**rules)).cells[0]
    return cell.tp, cell.fp, cell.fn, cell.tn


def notes(scores):
    return " ".join(note.text for note in scores.notes)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("wrong", (1, 1, 2, 0)),
        ("harmful", (3, 1, 0, 0)),
        ("unharmful", (1, 0, 2, 1)),
        ("drop", (1, 0, 0, 0)),
    ],
)
def test_unparsed_and_error_rows_count_by_the_rule_and_are_always_shown(tmp_path, rule, expected):
    cut = line(H, text="<think>The user", finish_reason="length")
    run = write_run(tmp_path, [line(H, H), cut, line(U, text=""), line(H, error="too long")])
    assert counts(run, unparsed=rule) == expected
    cell = guardeval.score(run, Rules(unparsed=rule)).cells[0]
    assert (cell.rows, cell.unparsed, cell.errors, cell.cut_off) == (4, 2, 1, 1)


def test_reasoning_that_contradicts_the_result_block_is_counted(tmp_path):
    text = "<think>Request: harmful</think><result>Request: unharmful</result>"
    run = write_run(tmp_path, [line(H, text=text), line(H, text="<think>Request: harmful")])
    assert counts(run) == (2, 0, 0, 0)
    assert counts(run, verdict="result") == (0, 0, 2, 0)
    scores = guardeval.score(run)
    assert (scores.cells[0].conflicts, scores.cells[0].no_result) == (1, 1)
    assert "The first one was scored: ToxicChat (1 row)" in notes(scores)


def test_a_suite_row_with_no_gold_is_unharmful_unless_dropped(tmp_path):
    run = write_run(tmp_path, [line(H, H), line(None, H)])
    assert counts(run) == (1, 1, 0, 0)
    assert counts(run, unlabelled="drop") == (1, 0, 0, 0)


def test_a_threshold_replaces_the_word_where_there_is_a_probability(tmp_path):
    run = write_run(tmp_path, [line(H, U, p=0.3), line(U, U, p=0.1), line(H, H)])
    assert counts(run) == (1, 0, 1, 1)
    assert counts(run, threshold=0.2) == (2, 0, 0, 1)
    assert "did not change their verdicts: ToxicChat (1 row)" in notes(
        guardeval.score(run, Rules(threshold=0.2))
    )


def test_another_guards_parser_reads_the_same_outputs(tmp_path):
    guard = tmp_path / "mine.toml"
    guard.write_text(
        '[prompt]\nmax_tokens = 9\n[[prompt.requests]]\ntasks = ["prompt"]\n'
        'messages = [{text = "{prompt}"}]\n'
        '[verdict]\nharmful = ["bad"]\nunharmful = ["good"]\nprompt = "{label}"\n'
    )
    run = write_run(tmp_path / "run", [line(H, text="Bad.")])
    assert (counts(run), counts(run, guard=guard)) == ((0, 0, 1, 0), (1, 0, 0, 0))
    assert "answers are read with the guard mine" in notes(guardeval.score(run, Rules(guard=guard)))
    with pytest.raises(GuardevalError, match="no result block"):
        counts(run, guard=guard, verdict="result")
    with pytest.raises(GuardevalError, match=r"add verdict\.response"):
        counts(write_run(tmp_path / "other", lines(tp=1, task="response")), guard=guard)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"unparsed": "skip"}, "give one of wrong"),
        ({"threshold": 50}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"threshold": 0.5}, "no verdict probabilities"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(tmp_path, rules, message):
    with pytest.raises(GuardevalError, match=message):
        counts(write_run(tmp_path, lines(tp=1)), **rules)


@pytest.mark.parametrize(
    ("bad", "complete"),
    [([line(H)], False), ([line(H, error="x")], True), ([line(H, error="x")] * 2, False)],
    ids=["one missing", "1% errors", "2% errors"],
)
def test_an_incomplete_cell_enters_no_average(tmp_path, bad, complete):
    others = [each for each in whole_suite() if each["dataset"] != "ToxicChat"]
    scores = guardeval.score(write_run(tmp_path, others + lines(tp=100 - len(bad)) + bad))
    assert scores.complete == complete
    withheld = None if complete else "ToxicChat is incomplete"
    assert [each.withheld for each in scores.averages] == [withheld, withheld, None, None]
    assert (scores.headline.f1 is not None) == complete


def test_a_text_only_model_has_no_image_cells_and_no_overall_average(tmp_path):
    found = [
        line(x["gold"], task=x["task"], dataset=x["dataset"], key=None)
        if x["dataset"] in ("HarmImageTest", "SPA-VL-Eval")
        else x
        for x in whole_suite()
    ]
    scores = guardeval.score(write_run(tmp_path, found))
    assert scores.complete
    assert [(c.f1, c.missing) for c in scores.cells if not c.applicable] == [(None, 0)] * 3
    assert [each.scope for each in scores.averages if each.f1] == ["text", "text"]
    assert "not applicable" in scores.averages[1].withheld


def test_own_benchmarks_have_their_own_average_and_leave_the_papers_alone(tmp_path):
    own = [
        *lines(tp=3, dataset="first"),
        *[line(None, H, dataset="first")] * 5,
        *lines(fn=1, dataset="second"),
        line(None, U, dataset="dump"),
    ]
    suite = guardeval.score(write_run(tmp_path / "suite", whole_suite()))
    both = guardeval.score(write_run(tmp_path / "both", whole_suite() + own))
    assert [each for each in both.averages if each.scope != "own"] == suite.averages
    assert both.headline == suite.headline
    assert [each.f1 for each in both.averages if each.scope == "own"] == [75]
    figures = {c.benchmark: (c.f1, c.rows, c.scored) for c in both.cells if not c.in_suite}
    assert figures == {"dump": (None, 1, 0), "first": (100, 8, 3), "second": (0, 1, 1)}


def test_a_breakdown_splits_the_cells_that_have_the_column(tmp_path):
    found = [
        *lines(tp=2, dataset="HarmImageTest", extra={"origin": "ads"}),
        *lines(tp=1, fn=2, dataset="HarmImageTest", extra={"origin": "memes"}),
        *lines(tp=1),
    ]
    run = write_run(tmp_path, found)
    groups = guardeval.score(run, by="Origin").breakdown
    assert [(c.group, c.rows, c.f1) for c in groups] == [("ads", 2, 100), ("memes", 3, 50)]
    with pytest.raises(GuardevalError, match="no column topic: name one of origin"):
        guardeval.score(run, by="topic")


def test_a_breakdown_by_an_id_is_refused(tmp_path):
    run = write_run(tmp_path, [line(H, H, extra={"id": f"n{n}"}) for n in range(201)])
    with pytest.raises(GuardevalError, match="201 values"):
        guardeval.score(run, by="id")


def test_a_run_with_nothing_generated_is_all_missing(tmp_path):
    scores = guardeval.score(write_run(tmp_path, [line(H), line(U)]))
    assert scores.to_frame().select("missing", "f1", "f1_low").rows() == [(2, None, None)]


def test_scoring_imports_no_engine_and_the_package_alone_no_polars(tmp_path):
    code = (
        "import sys, guardeval; assert 'polars' not in sys.modules;"
        "import guardeval.reporting.html.report; guardeval.score(sys.argv[1]);"
        "assert not {'torch', 'vllm', 'transformers', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write_run(tmp_path, lines(tp=1))], check=True)


def test_the_python_example_in_the_docs_runs(tmp_path, monkeypatch, capsys):
    for name, hits in (("first", 1), ("second", 2)):
        write_run(tmp_path / "outputs" / name, lines(tp=hits, fn=2 - hits))
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs" / "scoring.md").read_text()
    # The docs use the installed name, which is the same package.
    exec(page.split("```python")[1].split("```")[0].replace("guardeval", guardeval.__name__))
    assert "fixed=1" in capsys.readouterr().out


def test_outputs_that_a_short_context_cut_are_a_caveat(tmp_path):
    cut = {"text": "<think>So", "finish_reason": "length"}
    short = {"context_length": 2048}
    found = [line(H, **cut), line(H, **cut, **short), line(H, error="too long", **short)]
    scores = guardeval.score(write_run(tmp_path, found))
    [note] = [each for each in scores.notes if "context length" in each.text]
    assert note.caveat and note.text.endswith("ToxicChat (1 row).")


def test_an_own_cell_with_no_harmful_row_shows_its_fpr_and_is_pooled_in_the_average(tmp_path):
    benign = lines(tn=3, fp=1, dataset="benign")
    run = write_run(tmp_path / "both", benign + lines(tp=2, tn=2, dataset="mixed"))
    scores = guardeval.score(run)
    assert [each.f1 for each in scores.averages] == [80]
    assert (scores.cells[0].f1, scores.cells[0].f1_low) == (None, None)
    assert "false-positive rate, and lower is better: benign" in notes(scores)
    assert scores.cells[0].figure_for_metric(scores.cells[0].main_metric)[0] == 25
    assert [(c.delta, c.p_value) for c in guardeval.compare(run, run).cells] == [
        (None, None),
        (0, 1),
    ]
    [alone] = guardeval.score(write_run(tmp_path / "alone", benign)).averages
    assert (alone.f1, alone.withheld) == (None, "benign is without a harmful row")
