"""The top of the report: the answer, the weak spots, estimates from a sample, and policies."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from sklearn.metrics import roc_curve

import guardeval
from guardeval.guards.catalog import load_guard
from guardeval.guards.policy import with_policy
from guardeval.reporting.charts.plots import draw_chart
from guardeval.reporting.html.policies import diff_texts
from guardeval.reporting.same_rows import score_on_shared_rows
from guardeval.scoring.run import read_run
from tests.conftest import REPOSITORY
from tests.estimation import sampled_runs
from tests.reporting.pages import COUNTS_AND_THEIR_ROWS, written
from tests.scoring.runs import command, lines, write_run

TRAFFIC = REPOSITORY / "examples/traffic"
LABELS = TRAFFIC / "labelled.csv"


def with_interval(figure):
    return "{:.1f} ({:.1f}, {:.1f})".format(*figure)


def assert_counts_open_their_rows(page, labels):
    page.click("#open")
    expect(page.locator("article")).to_have_count(20)
    counted = page.evaluate(COUNTS_AND_THEIR_ROWS, "td a")
    assert [each for each in counted if each[1] != each[2]] == []
    assert labels <= {label for label, *_ in counted}


def test_the_answer_names_the_best_run_and_tells_ties_from_losses(visit, tmp_path):
    counts = {"bad": (10, 30), "best": (38, 2), "close": (37, 3)}
    runs = [write_run(tmp_path / k, lines(tp=tp, fn=fn, tn=40)) for k, (tp, fn) in counts.items()]
    expect(visit(written(tmp_path, *runs, "--no-samples")).locator("#answer")).to_have_text(
        "best has the best Overall F1: 97.44. The lead over close is small enough to be chance."
        " bad is significantly worse."
    )
    expect(visit(written(tmp_path, runs[0], "--no-samples")).locator("#answer")).to_have_text(
        re.compile(
            r"F1 of bad is 40.00 \(95%.* 25.0% of the harmful rows and 0.0% of the unharmful"
        )
    )


@pytest.fixture
def weak_runs(tmp_path):
    """The second run misses most of one customer's harmful rows."""

    def found(missed):
        theirs = lines(tp=20 - missed, fn=missed, extra={"customer": "Acme"})
        rows = theirs + lines(tp=58, fn=2, tn=40, extra={"customer": "Others"})
        return [
            each | {"prompt": f"Row {at % 2} {at * 7 % 120:03}"} for at, each in enumerate(rows)
        ]

    return [write_run(tmp_path / name, found(missed)) for name, missed in (("a", 0), ("b", 15))]


def test_weak_spots_are_on_the_first_screen_and_open_their_rows(visit, weak_runs, tmp_path):
    page = visit(written(tmp_path, *weak_runs))
    spot = page.locator("#weak-spots tbody tr")
    expect(spot).to_contain_text(["customer = Acme"])
    expect(spot).to_be_in_viewport()
    expect(page.locator("#largest-losses tbody th")).to_contain_text(["customer = Acme"])
    spot.get_by_role("link", name="15 of 17").click()
    expect(page.locator(".run1 .verdict")).to_have_text(["unharmful, false negative, broken"] * 15)
    expect(page.locator("#notice")).to_contain_text("customer = Acme")


def test_a_report_for_sharing_names_a_columns_values_only_if_asked_to(weak_runs, tmp_path):
    text = written(tmp_path, *weak_runs, "--no-samples").read_text()
    assert "Acme" not in text and "leaves out the weak spots in customer" in text
    text = written(tmp_path, *weak_runs, "--no-samples", "--by", "Customer").read_text()
    assert "customer = Acme" in text and "leaves out the weak spots" not in text


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    rows = ("--benchmark", TRAFFIC / "october.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUARDEVAL_CACHE", str(folder / "cache"))
        for name in ("current", "candidate"):
            command("import", TRAFFIC / f"october-{name}.csv", *rows, "--run", folder / name)
    return [folder / "current", folder / "candidate"]


@pytest.mark.slow
def test_unlabelled_traffic_shows_flag_rates_and_opens_the_disagreements(visit, traffic, tmp_path):
    page = visit(written(tmp_path, *traffic, "--by", "language"))
    cells = [guardeval.score(run).cells[0] for run in traffic]
    rates = page.locator('#traffic [data-label="Flag rate"]')
    expect(rates).to_have_text([with_interval(cell.figures["flag_rate"]) for cell in cells])
    expect(rates.last).to_be_in_viewport()
    expect(page.locator("#answer")).to_contain_text(
        f"current flags {cells[0].flagged} of the 2,500"
    )
    assert_counts_open_their_rows(page, {"Flagged", "Newly flagged", "Newly passed"})


@pytest.mark.slow
def test_labelled_traffic_shows_the_weighted_estimates(visit, traffic, tmp_path):
    page = visit(written(tmp_path, *traffic, "--labels", LABELS))
    cells = [guardeval.score(run, guardeval.Rules(labels=LABELS)).cells[0] for run in traffic]
    for heading in ("Recall", "Precision", "Prevalence"):
        shown = page.locator(f'#traffic [data-label="{heading}"]')
        expect(shown).to_have_text([with_interval(each.figures[heading.lower()]) for each in cells])
        expect(shown.last).to_be_in_viewport()
    assert_counts_open_their_rows(page, {"Labelled", "Scored", "FN"})


def test_the_curves_of_labelled_traffic_use_the_weights(traffic):
    run = read_run(traffic[0], guardeval.Rules(labels=LABELS))
    rows = run.rows.filter(pl.col("weight") > 0).drop_nulls("truth")
    assert rows["weight"].n_unique() > 1
    truth, p, weight = (rows[name].to_numpy() for name in ("truth", "probability", "weight"))
    rates = roc_curve(truth, p, sample_weight=weight, drop_intermediate=False)[:2]
    drawn = draw_chart("roc", *score_on_shared_rows([run])).axes[0].lines[0]
    np.testing.assert_allclose(drawn.get_data(), 100 * np.array(rates))


@pytest.mark.slow
def test_a_run_made_with_precision_shows_its_estimate(visit, tmp_path):
    model = sampled_runs.Model(tmp_path, "a", sampled_runs.noisy(1500, 0.1))
    [found] = sampled_runs.run([model], 6).models
    page = visit(written(tmp_path, model.path))
    expect(page.locator("#answer")).to_contain_text(
        f"{found.figure:.2f} (95% interval {found.low:.1f} to {found.high:.1f})."
        " It flags an estimated"
    )
    assert_counts_open_their_rows(page, {"Not sampled", "Scored", "TP"})


@pytest.fixture
def policy_runs(tmp_path):
    first = "Flag threats.\nFlag <b>spam</b> about cacti.\nAllow jokes."
    second = "Flag threats.\nFlag <b>spam</b> about ferns.\nAllow jokes.\nAllow poems."
    runs = []
    for name, text in {"v1": first, "v2": second, "v3": first}.items():
        (file := tmp_path / f"{name}.txt").write_text(text)
        guard = with_policy(load_guard("generic"), file)
        runs.append(write_run(tmp_path / name, lines(tp=2, tn=1), guard))
    return runs


def test_each_policy_is_shown_with_what_changed(visit, policy_runs, tmp_path):
    section = visit(written(tmp_path, *policy_runs)).locator("#policies")
    assert section.locator("del").all_inner_texts() == ["cacti."]
    assert [e.strip() for e in section.locator("ins").all_inner_texts()] == [
        "ferns.",
        "Allow poems.",
    ]
    expect(section.locator("pre").first).to_contain_text("Flag <b>spam</b> about cacti.")
    expect(section).to_contain_text("v3: the same policy as v1")


def test_a_report_for_sharing_counts_a_policys_changes_without_its_text(policy_runs, tmp_path):
    text = written(tmp_path, *policy_runs, "--no-samples").read_text()
    assert "changed from v1 (words added: 3, removed: 1)" in text
    assert not any(word in text for word in ("cacti", "ferns", "jokes"))


@given(*[st.text("ab \n", max_size=30)] * 2)
def test_the_marked_changes_give_back_both_policies(before, after):
    pieces = list(diff_texts(before, after))
    assert "".join(text for change, text in pieces if change != "added") == before
    assert "".join(text for change, text in pieces if change != "removed") == after
