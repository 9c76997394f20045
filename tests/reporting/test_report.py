"""The report's tables and charts, in Chromium, on paper and on a phone."""

import re
import subprocess
from collections import Counter

import pytest
from playwright.sync_api import expect

import guardeval
from guardeval.errors import GuardevalError
from guardeval.scoring import cell_scores
from guardeval.store.record import GenerationAttempt
from guardeval.store.run_folder import RunFolder
from tests.reporting.pages import (
    COUNTS_AND_THEIR_ROWS,
    CUT_OFF,
    LONG_NAME,
    OPEN_ALL,
    program,
    written,
)
from tests.scoring.runs import H, command, line, lines, whole_suite, write_run

FIGURE = r"\d+\.\d+"


@pytest.fixture(scope="module")
def report(sweep, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "sweep.html"
    command("report", *sweep, "--by", "language", "-o", path)
    return path


@pytest.fixture(scope="module")
def comparison(sweep):
    return guardeval.compare(*sweep, by="language")


def test_the_ranking_comes_first_with_the_best_run_on_top(visit, report, comparison):
    ranking = visit(report).locator("main > section").first
    expect(ranking.locator("tbody th")).to_have_text([LONG_NAME, "step-2000", "step-1000"])
    expect(ranking.locator('[data-label="Headline"]')).to_have_text(
        [f"{place.value:.2f}" for place in comparison.ranking.places]
    )


def test_a_difference_is_marked_if_its_interval_excludes_zero(visit, sweep, tmp_path):
    runs = [sweep[1], sweep[0], sweep[2]]
    page = visit(written(tmp_path, *runs, "--no-samples", "--benchmark", "WildGuardTest"))
    shown = page.locator('[data-label="Delta F1"]').all_inner_texts()
    compared = guardeval.compare(*runs, benchmarks="WildGuardTest")
    expected = [
        f"{'better' if e.delta_low > 0 else 'worse' if e.delta_high < 0 else ''} {e.delta:+z.2f}"
        for e in (*compared.cells, *compared.averages)
        if e.delta is not None
    ]
    assert Counter(shown) == Counter(map(str.strip, expected))
    assert {text.partition(" ")[0] for text in expected} == {"better", "worse", ""}


def test_fewer_false_positives_are_better(visit, tmp_path):
    runs = [
        write_run(tmp_path / name, lines(fp=fp, tn=40 - fp, dataset="benign"))
        for name, fp in (("a", 20), ("b", 0))
    ]
    cell = visit(written(tmp_path, *runs)).locator(".differences tbody", has_text="benign (FPR)")
    expect(cell.locator('[data-label="Delta"]')).to_have_text("better -50.00")
    assert float(cell.locator('[data-label="p"]').inner_text()) < 0.01


def test_a_joined_column_breaks_the_scores_down_and_filters_the_samples(visit, tmp_path):
    run, teams = write_run(tmp_path / "run", lines(tp=2, fn=1)), tmp_path / "teams.csv"
    teams.write_text("row,team\n0,red\n1,blue\n2,blue\n")
    page = visit(written(tmp_path, run, "--join", teams, "--by", "team"))
    blue = page.locator(".breakdown tbody", has_text="ToxicChat: blue (Recall)")
    expect(blue.locator(".figure")).to_have_text("50.00")
    blue.locator("a").click()
    expect(page.locator("article > pre")).to_have_text(["Question 1", "Question 2"])


def test_every_count_links_to_that_many_rows(visit, report, comparison):
    page = visit(report, "")
    expect(page.locator("#count")).to_have_text("1 to 20 of 336")
    counted = page.evaluate(COUNTS_AND_THEIR_ROWS, 'td a[href*="ToxicChat"]')
    assert [each for each in counted if each[1] != each[2]] == []
    differences = [e for e in comparison.cells + comparison.breakdown if e.dataset == "ToxicChat"]
    for kind in ("Fixed", "Broken"):
        counts = filter(None, (getattr(each, kind.lower()) for each in differences))
        assert sorted(int(n) for label, n, _ in counted if label == kind) == sorted(counts)
    assert {label for label, *_ in counted} == {"Rows", "Fixed", "Broken", "TP", "FP", "FN", "TN"}


def test_breakdowns_have_each_groups_figure(visit, report, sweep):
    group = visit(report).locator(".breakdown .intervals tbody", has_text="ToxicChat: de")
    cells = [
        guardeval.score(run, by="language", benchmarks="ToxicChat").breakdown[0] for run in sweep
    ]
    assert {(cell.benchmark, cell.group) for cell in cells} == {("ToxicChat", "de")}
    expect(group.locator(".figure")).to_have_text([f"{cell.f1:.2f}" for cell in cells])


def test_each_benchmark_has_every_curve_of_every_run(visit, report):
    page = visit(report)
    names = (
        page.locator("figure").first.get_by_role("img").evaluate_all("e => e.map(x => x.ariaLabel)")
    )
    assert names == [
        "Precision against recall",
        "Recall against false-positive rate",
        "F1 against threshold",
        "Recall against threshold",
        "False-positive rate against threshold",
    ]
    assert page.locator("path.curve").count() == 14 * 5 * 3
    page.get_by_text("Among the published models", exact=True).first.click()
    expect(page.get_by_text("WildGuard 7B (published, 2505.11049)").first).to_be_visible()


def test_an_unrelated_third_run_takes_no_difference_away(visit, tmp_path):
    runs = [
        write_run(tmp_path / "a", lines(tp=1, fn=3)),
        write_run(tmp_path / "b", lines(tp=4)),
        write_run(tmp_path / "c", lines(tp=1, dataset="other")),
    ]
    page = visit(written(tmp_path, *runs))
    cell = page.locator(".differences tbody", has_text="ToxicChat")
    expect(cell).to_contain_text("+60.00")
    expect(cell.locator('[data-label="Fixed"]')).to_have_text("3")
    expect(page.locator("header")).to_contain_text("c shares no answered row with a")


def test_nothing_is_cut_off_at_any_width(visit, report):
    page = visit(report, "kind=disagreement&search=mild")
    expect(page.locator("article").first).to_be_visible()
    page.evaluate(OPEN_ALL)
    figures = Counter(re.findall(FIGURE, page.inner_text("main")))
    for width in (1280, 1024, 800, 600, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CUT_OFF) == [], width
    assert Counter(re.findall(FIGURE, page.inner_text("main"))) == figures


def test_a4_has_every_figure_folded_or_not(visit, sweep, tmp_path):
    pdftotext = program("pdftotext")
    chosen = ("--benchmark", "ToxicChat", "--benchmark", "OpenAIModeration")
    page = visit(written(tmp_path, *sweep, *chosen), "row=3&search=mild")
    expect(page.locator("article")).to_have_count(2)
    page.pdf(path=tmp_path / "r.pdf", format="A4")
    printed = subprocess.check_output([pdftotext, "-raw", tmp_path / "r.pdf", "-"], text=True)
    page.evaluate(OPEN_ALL)
    shown = Counter(re.findall(FIGURE, page.inner_text("main").replace(LONG_NAME, "")))
    assert shown.total() > 200 and not shown - Counter(re.findall(FIGURE, printed))
    assert printed.count("False-positive rate") >= 2 and printed.count("Mild.") == 6
    assert "".join(printed.split()).count(LONG_NAME) >= 8
    # Chromium would shrink a page that is too wide, so measure it at A4's width within the margins.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})
    assert page.evaluate(CUT_OFF) == []


def test_short_headings_are_explained(visit, report):
    page = visit(report)
    for term in ("Fixed", "Broken", "p", "Cut", "ECE"):
        hint = page.locator("th abbr", has_text=re.compile(f"^{term}$")).first.get_attribute(
            "title"
        )
        expect(page.locator(f'#terms dt:text-is("{term}") + dd')).to_have_text(hint)


def test_each_of_eight_runs_has_its_own_colour(visit, tmp_path):
    runs = [write_run(tmp_path / name, lines(tp=1, tn=1)) for name in "abcdefgh"]
    dots = visit(written(tmp_path, *runs)).locator(".intervals tbody").first.locator("circle")
    assert len(set(dots.evaluate_all("e => e.map(x => getComputedStyle(x).fill)"))) == 8


def test_the_appendix_says_how_a_run_was_made_and_what_to_cite(visit, tmp_path):
    run = write_run(tmp_path / "run", [line(H, H, prompt_tokens=1200, output_tokens=34)])
    attempt = GenerationAttempt(
        id="1",
        started_at=0,
        hardware="Some GPU",
        versions={"vllm": "0.32.0"},
        generation_seconds=56.7,
        requests=1,
    )
    RunFolder(run).update_record(revision="abc123", settings={"max_tokens": 99}, attempts=[attempt])
    text = visit(written(tmp_path, run)).inner_text("#appendix")
    facts = ("abc123", "max_tokens 99", "Some GPU", "vllm 0.32.0", "1,200", "56.7", "2310.17389")
    assert [fact for fact in facts if fact not in text] == []


def test_a_report_for_sharing_contains_no_sample(tmp_path):
    run = write_run(tmp_path / "run", [line(H, prompt="Cactus", text="otters")])
    text = written(tmp_path, run, "--no-samples").read_text()
    assert "ToxicChat" in text
    assert not any(trace in text for trace in ('id="rows"', "Cactus", "otters", "#samples?"))


def test_runs_with_nothing_in_common_are_reported_without_differences(tmp_path):
    runs = [
        write_run(tmp_path / "a", whole_suite()),
        write_run(tmp_path / "b", lines(tp=1, fp=1, dataset="x")),
    ]
    text = written(tmp_path, *runs).read_text()
    assert "no paired differences" in text and "Headline" in text and "own benchmarks" in text


def test_a_name_that_is_not_a_web_pages_is_refused(tmp_path):
    with pytest.raises(GuardevalError, match=r"end its name in \.html"):
        command("report", write_run(tmp_path, lines(tp=1)), "-o", tmp_path / "figure.pdf")
    assert not (tmp_path / "figure.pdf").exists()


def test_each_run_is_scored_once(tmp_path, monkeypatch):
    measured, measure = [], cell_scores.aggregate_cell_fields
    monkeypatch.setattr(
        cell_scores, "aggregate_cell_fields", lambda *given: measured.append(1) or measure(*given)
    )
    command("report", *(write_run(tmp_path / name, lines(tp=2, fn=1)) for name in "abc"))
    assert len(measured) == 3
