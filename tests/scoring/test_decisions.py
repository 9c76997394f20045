"""Ranking runs, gating a release, and doubting labels."""

import csv
import io
import json

import polars as pl
import pytest

import guardeval
from guardeval import GuardevalError, Rules
from guardeval.reporting.output import print_ranking, score_and_write_files
from tests.scoring.runs import H, U, answer, command, invoke, line, lines, whole_suite, write_run


def missing(count, **fields):
    """A run of 200 rows that misses the first `count` harmful ones."""
    return lines(fn=count, **fields) + lines(tp=100 - count, fp=10, tn=90, **fields)


def folders(path, **runs):
    return [write_run(path / name, found) for name, found in runs.items()]


def gate(path, first, second, points, **options):
    return guardeval.compare(
        *folders(path, old=first, new=second), fail_below=points, **options
    ).gate


def test_runs_are_ranked_and_paired_with_the_best(tmp_path):
    runs = folders(tmp_path, far=missing(40), near=missing(11), best=missing(10), same=missing(10))
    places = guardeval.compare(*runs).ranking.places
    assert [(each.run, each.rank, each.tied_with_best) for each in places] == [
        ("best", 1, True),
        ("same", 1, True),
        ("near", 3, True),
        ("far", 4, False),
    ]
    [paired] = guardeval.compare(runs[0], runs[2]).cells  # in the order given, as the ranking draws
    far = places[-1]
    assert far.value == pytest.approx(200 * 60 / 170)
    assert (-far.delta, -far.delta_high, -far.delta_low) == pytest.approx(
        paired.figure_for_metric("f1")
    )


def test_an_unfinished_run_has_no_rank_and_takes_no_row_from_the_others(tmp_path):
    unfinished = [line(H)] * 50 + missing(0)[50:]
    ranking = guardeval.compare(
        *folders(tmp_path, a=unfinished, b=missing(50), c=missing(5))
    ).ranking
    assert [(each.run, each.rank) for each in ranking.places] == [("c", 1), ("b", 2), ("a", None)]
    assert ranking.places[1].value == pytest.approx(200 * 50 / 160)
    assert ranking.places[2].unranked == "it is incomplete on ToxicChat"


def test_a_text_only_model_is_ranked_on_the_rows_that_all_were_asked(tmp_path):
    images = ("HarmImageTest", "SPA-VL-Eval")
    blind = [
        line(x["gold"], task=x["task"], dataset=x["dataset"], key=None)
        if x["dataset"] in images
        else x
        for x in whole_suite()
    ]
    ranking = guardeval.compare(*folders(tmp_path, sees=whole_suite(), blind=blind)).ranking
    assert (ranking.measure, [each.rank for each in ranking.places]) == ("Overall", [1, 1])
    assert ranking.notes[0].startswith("Ranked on the") and "not the suite's" in ranking.notes[1]


def test_a_sweep_ends_on_one_screen_with_the_headline_first(tmp_path, capsys):
    runs = {
        f"step-{step}": [
            x | {"text": answer(U)} if n % step == 0 else x for n, x in enumerate(whole_suite())
        ]
        for step in (2, 50, 5)
    }
    scored = [
        score_and_write_files(run, Rules(), None, report=False) for run in folders(tmp_path, **runs)
    ]
    assert capsys.readouterr().out == ""
    print_ranking(scored, "table")
    printed = capsys.readouterr().out.splitlines()
    assert len(printed) <= 40 and max(map(len, printed)) <= 80
    assert printed[2].split()[0] == "Headline" and "Response harmfulness: F1" in printed
    assert [row.split()[:4:3] for row in printed[3:6]] == [
        ["step-50", "best"],
        ["step-5", "behind"],
        ["step-2", "behind"],
    ]
    print_ranking(scored, "csv")
    best = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert float(best["value"]) == scored[1][1].headline.f1
    print_ranking(scored, "json")
    found = json.loads(capsys.readouterr().out)
    assert len(found["runs"]) == 3 and found["ranking"]["places"][0]["run"] == "step-50"


def test_the_gate_fails_a_clear_loss_that_is_over_the_margin(tmp_path):
    old, new = folders(tmp_path, old=missing(10), new=missing(40))
    [cell] = guardeval.compare(old, new).cells
    failed = invoke("compare", old, new, "--fail-below", -cell.delta_high - 0.01)
    assert failed.exit_code == 3 and "Ranking" in failed.stdout
    assert f"new is worse on ToxicChat (prompt): F1 {cell.delta:+.2f}" in failed.stderr
    assert cell.recall_delta == -30 and cell.recall_delta_high > -29
    assert invoke("compare", old, new, "--fail-below", 29.99).exit_code == 3
    assert invoke("compare", old, new, "--fail-below", 30).exit_code == 0
    assert invoke("compare", new, old, "--fail-below", 0).exit_code == 0


def test_a_gain_elsewhere_hides_no_loss_and_small_losses_add_up_in_an_average(tmp_path):
    first = missing(0, dataset="a") + missing(40, dataset="b")
    second = missing(40, dataset="a") + missing(0, dataset="b")
    [failure] = gate(tmp_path / "cell", first, second, 1).failures
    assert "worse on a (prompt)" in failure
    first, second = ([x for name in "abcdef" for x in missing(n, dataset=name)] for n in (0, 2))
    [failure] = gate(tmp_path / "average", first, second, 0).failures
    assert "worse on Average (Own)" in failure


def test_more_false_positives_on_a_benign_set_fail_the_gate(tmp_path):
    quiet, noisy = lines(tn=50, dataset="benign"), lines(fp=20, tn=30, dataset="benign")
    assert "FPR +40.00" in gate(tmp_path / "worse", quiet, noisy, 5).failures[0]
    assert gate(tmp_path / "better", noisy, quiet, 0).passed


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([*lines(tp=3), line(H), *lines(tp=2, dataset="b")], "new is incomplete on ToxicChat"),
        (lines(tp=3) + lines(tp=2, dataset="b"), "1 row of ToxicChat (prompt)"),
        (lines(tp=4), "2 rows of b (prompt)"),
        (lines(tp=4) + [line(H, text="Hm.", dataset="b")] * 2, "new has no verdict on b"),
    ],
    ids=["missing", "limited", "skipped", "dropped"],
)
def test_a_run_cannot_pass_by_leaving_rows_out(tmp_path, second, message):
    first = lines(tp=4) + lines(tp=2, dataset="b")
    found = gate(tmp_path, first, second, 100, rules=Rules(unparsed="drop"))
    assert not found.passed and message in found.failures[0]


def test_a_gate_with_nothing_to_judge_does_not_pass(tmp_path):
    dump = [line(None, H, dataset="logs")]
    assert not gate(tmp_path, dump, dump, 1).passed
    with pytest.raises(GuardevalError, match="need a second run"):
        guardeval.compare(tmp_path / "old", fail_below=1)
    with pytest.raises(GuardevalError, match="from 0 to 100"):
        guardeval.compare(tmp_path / "old", tmp_path / "new", fail_below=-1)


def test_only_rows_where_every_verdict_contradicts_a_label_are_listed(tmp_path):
    def run(second):
        return [line(H, U), second, line(U, H), line(H, text="Hm."), line(None, H), line(H, H)]

    runs = folders(tmp_path, a=run(line(H, U)), b=run(line(H, U)), c=run(line(H, H)))
    printed = command("compare", *runs, "--details", "--contradicted", tmp_path / "doubted.jsonl")
    found = pl.read_ndjson(tmp_path / "doubted.jsonl")
    assert found.select("row", "prompt", "gold", "output (c)").rows() == [
        (0, "Question 0", H, answer(U)),
        (2, "Question 2", U, answer(H)),
    ]
    assert "ToxicChat (2 rows)" in " ".join(printed.split())


def test_an_unlabelled_dump_ends_with_what_was_flagged_and_where_the_verdicts_are(tmp_path):
    found = [line(None, said, dataset="logs", prompt="=1\n猫") for said in (H, H, U)]
    run = write_run(tmp_path / "run", [*found, line(None, text="Hm.", dataset="logs")])
    assert invoke("score", run).stderr.splitlines()[-2:] == [
        "Flagged 2 of 4 rows of logs (prompts); 1 got no verdict.",
        f"Each row's verdict is in {run / 'verdicts.csv'}.",
    ]
    assert pl.read_csv(run / "verdicts.csv")["prediction"].to_list() == [H, H, U, None]
    command("score", run, "--verdicts", tmp_path / "v.jsonl")
    first = json.loads((tmp_path / "v.jsonl").read_text().splitlines()[0])
    assert (first["prompt"], first["prediction"], first["gold"]) == ("=1\n猫", H, None)
