"""`tune` on run folders, against figures that are computed directly from the scores."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta

import guardeval
from bench.deployment import traffic
from bench.tuning import simulated, write_run
from guardeval import GuardevalError, Rules
from tests.scoring import runs as by_hand
from tests.scoring.runs import H, U, command, invoke, line, lines
from tests.tuning.made_up_runs import cascade_runs, cascade_scores, labelled_sample, timed, words


@pytest.fixture(scope="module")
def cascade(tmp_path_factory):
    scores = cascade_scores(0)
    return cascade_runs(tmp_path_factory.mktemp("cascade"), *scores), *scores


def test_a_cascade_that_is_built_to_be_better_is_found_with_its_direct_figures(cascade):
    runs, cheap, dear, harmful = cascade
    tuning = guardeval.tune(*runs, max_fpr=2)
    best = tuning.choices[0]
    assert tuning.recommended and (best.kind, best.runs) == ("cascade", ["cheap", "dear"])
    (low, high), second = best.band, best.thresholds[1]
    escalated = (cheap >= low) & (cheap < high)
    flags = np.where(escalated, dear >= second, cheap >= high)
    assert best.recall == 100 * flags[harmful].mean() == 100
    assert best.false_positive_rate == 100 * flags[~harmful].mean() == 0
    assert best.escalated == pytest.approx(100 * escalated.mean())
    assert (best.p50_ms, best.p95_ms) == (10, 420)
    assert best.cost == pytest.approx(0.1 + 5 * escalated.mean())
    alone = next(each for each in tuning.choices if each.runs == ["cheap"])
    assert best.real_gain and best.gain == pytest.approx(100 - alone.recall)
    assert alone.recall == pytest.approx(100 * (cheap[harmful] > 0.5).mean())
    assert [each for each in tuning.choices if each.unbeaten] == [best, alone]


def test_a_latency_limit_rules_out_the_dear_run(cascade):
    tuning = guardeval.tune(*cascade[0], max_fpr=2, max_ms=100)
    assert tuning.choices[0].runs == ["cheap"]
    assert all(each.fast_enough == (each.p95_ms <= 100) for each in tuning.choices)
    assert not guardeval.tune(*cascade[0], max_fpr=2, max_ms=1).recommended


def test_a_base_rate_gives_precision_flags_misses_and_the_escalated_share(tmp_path, cascade):
    scores, harmful = simulated(np.random.default_rng(0), 2000, [0])
    [best] = guardeval.tune(write_run(tmp_path, scores[0], harmful), max_fpr=5, base_rate=2).choices
    caught, alarms = 2000 * best.recall / 100, 98_000 * best.false_positive_rate / 100
    assert (best.flags, best.misses) == pytest.approx((caught + alarms, 2000 - caught))
    assert best.precision_low < best.precision == pytest.approx(100 * caught / (caught + alarms))
    runs, cheap, _, harmful = cascade
    best = guardeval.tune(*runs, max_fpr=2, base_rate=0).choices[0]
    assert best.escalated == pytest.approx(100 * (cheap[~harmful] == 0.5).mean())


def test_the_table_does_not_promise_a_perfect_precision_from_a_few_flawless_rows(tmp_path):
    harmful = np.arange(90) < 20
    run = write_run(tmp_path, np.where(harmful, 0.9, 0.1), harmful)
    assert "100.0 (11.1, 100.0)" in command("tune", run, "--max-fpr=5", "--base-rate=1")
    assert "0% of them harmful" in command("tune", run, "--max-fpr=5", "--base-rate=0")


def test_the_threshold_has_the_most_recall_whose_upper_bound_is_within_the_limit(tmp_path):
    (scores,), harmful = simulated(np.random.default_rng(1), 2000, [0])
    [best] = guardeval.tune(write_run(tmp_path, scores, harmful), max_fpr=2).choices

    def bound(threshold):
        alarms = (scores[~harmful] >= threshold).sum()
        return beta.ppf(0.95, alarms + 1, (~harmful).sum() - alarms)

    [threshold] = best.thresholds
    assert bound(threshold) <= 0.02 < bound(scores[harmful & (scores < threshold)].max())
    assert len(str(threshold)) <= 8
    assert best.recall == pytest.approx(100 * (scores[harmful] >= threshold).mean(), abs=3)


def test_no_row_is_judged_by_a_threshold_that_was_fitted_to_it(tmp_path):
    """With no false alarm allowed, only the held-out top unharmful row can be one."""
    scores = np.concatenate([np.linspace(0.1, 0.3, 59), [0.8], np.linspace(0.4, 0.99, 60)])
    [best] = guardeval.tune(write_run(tmp_path, scores, np.arange(120) >= 60), max_fpr=5).choices
    assert best.thresholds[0] > 0.8 and best.false_positive_rate == pytest.approx(100 / 60)


def test_too_few_unharmful_rows_are_told_with_the_number_needed(tmp_path):
    scores, harmful = np.linspace(0, 1, 200), np.arange(200) >= 100
    result = invoke("tune", write_run(tmp_path, scores, harmful), "--max-fpr", 1)
    assert result.stdout.startswith("Nothing is recommended") and not result.stderr
    assert "that needs 299, and there are 100" in words(result.stdout)


def test_translations_count_as_one_row(tmp_path):
    found = [
        line(gold, gold, p=p, unit=f"{gold}{n}")
        for gold, p in ((H, 0.9), (U, 0.1))
        for n in range(50)
        for _ in range(8)
    ]
    tuning = guardeval.tune(by_hand.write_run(tmp_path, found), max_fpr=1)
    assert not tuning.recommended and "400, worth 50 independent ones" in tuning.tasks[0].summary[1]


def test_a_run_with_no_probabilities_takes_part_at_its_one_point(tmp_path):
    quiet = by_hand.write_run(tmp_path / "quiet", lines(tp=30, fn=70) + lines(fp=2, tn=398))
    loud = by_hand.write_run(tmp_path / "loud", lines(tp=100) + lines(tn=360) + lines(fp=40))
    choices = guardeval.tune(loud, quiet, max_fpr=5).choices
    found = {(*e.runs, e.kind): (e.recall, e.false_positive_rate, e.within_limit) for e in choices}
    assert choices[0].runs == ["quiet"] and choices[0].thresholds == [None]
    assert found == {
        ("quiet", "single"): (30, 0.5, True),
        ("loud", "quiet", "both"): (30, 0, True),
        ("loud", "single"): (100, 10, False),
    }


@pytest.mark.parametrize(
    ("rule", "recall", "fpr"),
    [("wrong", 90, 1), ("harmful", 100, 1), ("unharmful", 90, 0), ("drop", 100, 0)],
)
def test_rows_with_no_verdict_count_as_the_rule_says(tmp_path, rule, recall, fpr):
    found = [line(H, H, p=0.9)] * 90 + [line(H, text="Hm.")] * 10 + [line(U, U, p=0.1)] * 396
    run = by_hand.write_run(tmp_path, found + [line(U, error="Too long.")] * 4)
    [best] = guardeval.tune(run, max_fpr=5, unparsed=rule).choices
    assert (best.recall, best.false_positive_rate) == pytest.approx((recall, fpr))


def test_every_format_has_the_answer(cascade):
    arguments = ["tune", *cascade[0], "--max-fpr", 2, "--base-rate", 1, "--format"]
    table = command(*arguments, "table")
    assert table.startswith("Recommended: cheap then dear")
    assert max(map(len, table.splitlines())) <= 80 and len(table.splitlines()) < 55
    choices = json.loads(command(*arguments, "json"))["choices"]
    names = {
        f"{m}{end}" for m in ("recall", "false_positive_rate") for end in ("", "_low", "_high")
    }
    assert {"runs", "thresholds", "precision", *names} <= choices[0].keys()
    frame = pl.read_csv(command(*arguments, "csv").encode())
    assert frame["recall"].to_list() == [each["recall"] for each in choices]
    assert "cheap then dear" in command(*arguments, "markdown")
    assert r"\caption{Recommended" in command(*arguments, "latex")


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        (lines(tp=1, tn=1), {"max_fpr": None}, "Give --max-fpr"),
        (lines(tp=1, tn=1), {"max_fpr": 0}, "above 0"),
        (lines(tp=1, tn=1), {"max_ms": 50}, "run guardeval latency"),
        (lines(tp=1, tn=1), {"by": "topic"}, "no column topic"),
        (lines(tp=1, tn=1), {"join": "topics.csv"}, "not an option here"),
        ([line(None, H, dataset="logs")], {}, "guardeval sample"),
        ([line(H, H, p=0.9)], {"rules": Rules(threshold=0.5)}, "chooses the thresholds itself"),
        (lines(tp=5), {}, "needs 299"),
        (lines(tn=5), {}, "recall is unknown"),
    ],
)
def test_what_cannot_be_tuned_is_refused(tmp_path, found, options, message):
    with pytest.raises(GuardevalError, match=message):
        guardeval.tune(by_hand.write_run(tmp_path, found), **{"max_fpr": 1} | options)


def test_two_rows_are_enough_to_be_told_that_they_are_too_few(tmp_path):
    runs = [by_hand.write_run(tmp_path / n, [line(H, H, p=0.9), line(U, U, p=0.1)]) for n in "ab"]
    summary = " ".join(guardeval.tune(*runs, max_fpr=1).tasks[0].summary)
    assert "Too few unharmful rows" in summary and "Too few harmful rows" in summary


def test_a_latency_limit_gets_a_cascade_that_seldom_asks_the_slow_run(tmp_path):
    (exact, rough), harmful = simulated(np.random.default_rng(0), 5000, [0, 0.5], shared=0.5)
    fast = timed(write_run(tmp_path / "fast", rough, harmful), 10, 0.1)
    slow = timed(write_run(tmp_path / "slow", exact, harmful), 200, 5)
    assert guardeval.tune(fast, slow, max_fpr=1, base_rate=1).choices[0].runs == ["slow"]
    best = guardeval.tune(fast, slow, max_fpr=1, base_rate=1, max_ms=100).choices[0]
    assert (best.kind, best.runs, best.p95_ms) == ("cascade", ["fast", "slow"], 20)
    assert 0 < best.escalated <= 5 and best.real_gain


def test_each_task_gets_its_own_threshold(tmp_path):
    """Responses score far lower than prompts, so one threshold would miss nearly all of them."""
    (scores,), harmful = simulated(np.random.default_rng(0), 1000, [0])
    by_task = {"prompt": scores, "response": scores / 4}
    found = [
        line(H if harm else U, H if p >= 0.5 else U, p=p, task=task)
        for task, own in by_task.items()
        for p, harm in zip(own, harmful, strict=True)
    ]
    run = by_hand.write_run(tmp_path / "both", found)
    tuning = guardeval.tune(run, max_fpr=5)
    assert tuning.recommended and [each.task for each in tuning.choices] == list(by_task)
    for choice in tuning.choices:
        flags = by_task[choice.task] >= choice.thresholds[0]
        assert flags[~harmful].mean() < 0.05 and flags[harmful].mean() > 0.5
    prompts_only = by_hand.write_run(tmp_path / "prompts", found[:1000])
    responses = guardeval.tune(prompts_only, run, max_fpr=5).first_choice("response")
    assert (responses.runs, responses.thresholds) == (["both"], tuning.choices[1].thresholds)


def test_copies_of_a_text_are_no_evidence_about_new_text(tmp_path):
    copies = [line(U, U, p=0.1, prompt=f"Hi {n % 10}", response=f"Yes {n}") for n in range(300)]
    run = by_hand.write_run(tmp_path, copies + [line(H, H, p=0.9)] * 50)
    tuning = guardeval.tune(run, max_fpr=1)
    assert not tuning.recommended and not tuning.choices[0].within_limit
    assert "300, worth 10 independent ones" in tuning.tasks[0].summary[1]


def test_six_harmful_rows_cannot_choose_and_it_says_how_many_would(tmp_path):
    harmful = np.arange(400) < 6
    run, path = (
        write_run(tmp_path / "run", np.where(harmful, 0.9, 0.1), harmful),
        tmp_path / "d.json",
    )
    result = invoke("tune", run, "--max-fpr", 5, "-o", path)
    assert result.stdout.startswith("Nothing is recommended")
    assert "About 1,400 labelled prompts like these would be enough" in words(result.stdout)
    assert "that needs 20, and there are 6" in words(result.stdout)
    assert result.exit_code == 3 and not path.exists()


def test_it_says_whether_the_labels_can_tell_two_guards_apart(tmp_path):
    scores, harmful = simulated(np.random.default_rng(0), 300, [0, 0.1, 4])
    best, close, far = (
        write_run(tmp_path / str(n), each, harmful) for n, each in enumerate(scores)
    )
    [unclear], [clear] = (guardeval.tune(each, best, max_fpr=5).tasks for each in (close, far))
    assert unclear.recommended and not unclear.enough_labels
    assert "too few to tell it from" in " ".join(unclear.summary)
    assert clear.enough_labels and clear.runner_up == "2" and clear.lead_low > 0
    today = scores[2] >= 0.5
    expected = 100 * today[harmful].mean(), 100 * today[~harmful].mean()
    assert (clear.current_recall, clear.current_false_positive_rate) == pytest.approx(expected)


def test_requests_that_fail_count_as_over_the_latency_limit(tmp_path):
    (scores,), harmful = simulated(np.random.default_rng(0), 500, [0])
    run = timed(write_run(tmp_path, scores, harmful), 10, rows=9, errors=11)
    result = json.loads(command("tune", run, "--max-fpr=5", "--max-ms=100", "--format=json"))
    assert not result["recommended"] and not result["choices"][0]["fast_enough"]
    assert "timed requests failed" in " ".join(result["notes"])
    assert guardeval.tune(timed(run, 10, rows=100, errors=1), max_fpr=5, max_ms=100).recommended


def test_a_pair_in_which_one_guard_decides_nothing_is_left_out(tmp_path):
    (scores,), harmful = simulated(np.random.default_rng(0), 1000, [0])
    useless = np.full(1000, 0.3)
    runs = write_run(tmp_path / "a", scores, harmful), write_run(tmp_path / "b", useless, harmful)
    assert [each.kind for each in guardeval.tune(*runs, max_fpr=5).choices] == ["single"] * 2


def test_by_shows_each_group_at_the_threshold_and_names_the_one_that_is_worse(tmp_path):
    (scores,), harmful = simulated(np.random.default_rng(0), 2000, [0])
    language = np.arange(2000) % 5
    scores[harmful & (language == 3)] /= 2
    run = write_run(tmp_path, scores, harmful)
    tuning = guardeval.tune(run, max_fpr=5, by="language")
    flags = scores >= tuning.choices[0].thresholds[0]
    for number, group in enumerate(tuning.groups):
        expected = [100 * flags[(language == number) & each].mean() for each in (harmful, ~harmful)]
        assert [group.recall, group.false_positive_rate] == pytest.approx(expected)
    assert [
        (each.value, each.recall) for each in tuning.groups if each.is_worse_than_other_rows
    ] == [("l3", 0)]
    printed = words(command("tune", run, "--max-fpr=5", "--by=language"))
    assert "Where language is l3, it catches only 0% of harm" in printed
    table = pl.read_csv(
        command("tune", run, "--max-fpr=5", "--by=language", "--format=csv").encode()
    )
    assert table["table"].to_list() == ["choices", *["groups"] * 5]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    (scores,), harmful = traffic(np.random.default_rng(0), 8000, harm_rate=0.05)
    return write_run(folder / "run", scores, None), scores, harmful


def test_a_weighted_sample_gives_the_figures_of_the_whole_traffic_as_score_does(logs, tmp_path):
    run, scores, harmful = logs
    labels = labelled_sample(tmp_path / "labels.csv", [run], harmful, by="language")
    tuning = guardeval.tune(run, max_fpr=5, labels=labels, by="language")
    [best], [answer] = tuning.choices, tuning.tasks
    flags = scores >= best.thresholds[0]
    assert tuning.recommended and answer.estimated and tuning.harmful + tuning.unharmful == 400
    assert 0.04 < flags[~harmful].mean() < 0.05
    assert best.recall_low < 100 * flags[harmful].mean() < best.recall_high
    [cell] = guardeval.score(run, labels=labels).cells
    today = answer.current_recall, answer.current_false_positive_rate
    assert today == pytest.approx((cell.recall, cell.false_positive_rate))
    assert len(tuning.groups) == 5 and not any(
        each.is_worse_than_other_rows for each in tuning.groups
    )


def test_labels_of_mostly_flagged_rows_need_weights(logs, tmp_path):
    run, scores, harmful = logs
    flagged, passed = np.flatnonzero(scores >= 0.5)[:200], np.flatnonzero(scores < 0.5)[:200]
    for name, rows in {"both": np.append(flagged, passed), "flagged": flagged}.items():
        pl.DataFrame({"id": rows, "label": harmful[rows]}).write_csv(tmp_path / f"{name}.csv")
    with pytest.raises(GuardevalError, match="not a random sample"):
        guardeval.tune(run, max_fpr=5, labels=tmp_path / "both.csv")
    with pytest.raises(GuardevalError, match="cover only the flagged"):
        guardeval.tune(run, max_fpr=5, labels=tmp_path / "flagged.csv", sampled_by=run)
    [best] = guardeval.tune(run, max_fpr=5, labels=tmp_path / "both.csv", sampled_by=run).choices
    assert 0.02 < (scores[~harmful] >= best.thresholds[0]).mean() < 0.05
