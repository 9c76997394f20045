"""What a reader does with a report of two runs that have latency, variants and streams."""

import re
import subprocess

import polars as pl
import pytest
from playwright.sync_api import expect

import guardeval
from guardeval.benchmarks.perturb import make_perturbation_deriver
from tests.reporting.pages import COUNTS_AND_THEIR_ROWS, CUT_OFF, downloaded, program, written
from tests.scoring.runs import command, lines, write_run

TEXT_BEFORE = """(mark) => {
    const range = new Range();
    range.setStart(mark.parentElement, 0);
    range.setEndBefore(mark);
    return range.toString();
}"""
SMALLEST_CHART_LABEL = """Math.min(...[...document.querySelectorAll("svg text")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


def test_a_streaming_count_opens_its_rows_with_the_stop_marked(visit, full_report):
    page = visit(full_report)
    strict = page.locator("#streaming tbody tr", has_text="strict")
    expect(strict.locator('[data-label="Caught rows"]')).to_have_text("10 of 16")
    strict.locator('[data-label="Stopped rows"]').get_by_text("2 of 32").click()
    expect(page.locator("article > pre", has_text="dragonfly")).to_have_count(2)
    expect(page.locator("article")).to_have_count(2)
    stop = page.locator(".stop.run0").first
    expect(stop).to_be_visible()
    assert stop.evaluate(TEXT_BEFORE) == "Long ago, \U0001f332 far away, a dragonfly lived"
    expect(page.locator(".answer").first).to_contain_text("stopped while streaming after 8 words")


@pytest.mark.parametrize(
    ("kind", "rows"), [("stopped", 12), ("false_stop", 2), ("never_stopped", 6)]
)
def test_stopped_responses_have_filters(visit, full_report, kind, rows):
    expect(visit(full_report, f"kind={kind}&run=0").locator("article")).to_have_count(rows)


def test_every_count_opens_that_many_rows(visit, full_report):
    page = visit(full_report, "")
    expect(page.locator("article")).to_have_count(20)
    counted = page.evaluate(COUNTS_AND_THEIR_ROWS, "td a")
    assert [each for each in counted if each[1] != each[2]] == []
    assert {"Missed rows", "Caught rows", "Rows", "Fixed"} <= {label for label, *_ in counted}
    unlinked = page.locator("td:not(:has(a))", has_text=re.compile(r"^[1-9][\d,]*( of \d+)?$"))
    labels = set(unlinked.evaluate_all("cells => cells.map((each) => each.dataset.label)"))
    assert labels <= {"Concurrency", "Words shown", "Requests"}  # these count no rows


def test_a_link_to_a_count_of_another_report_shows_no_rows(visit, full_report):
    page = visit(full_report, "counted=0123456789")
    expect(page.locator("#notice")).to_contain_text("a count in another report")
    expect(page.locator("#count")).to_have_text("No rows")
    page.get_by_role("link", name="Show all rows").click()
    expect(page.locator("#count")).to_have_text("1 to 20 of 48")


def test_each_ring_reads_as_its_table_does(visit, long_report):
    page = visit(long_report)
    table = page.locator(".operating tbody td").all_inner_texts()
    for chart in page.locator("figure").first.get_by_role("img").all():
        for at, ring in enumerate(chart.locator(".ring").all()):
            ring.hover(force=True)
            threshold, recall, rate = table[3 * at : 3 * at + 3]
            reading = page.locator(".reading:visible").inner_text()
            assert f"threshold {threshold}, recall {recall}, FPR {rate}," in reading
    assert len(table) == 9 and page.locator(".ring").count() == 15


def test_the_download_has_the_variants_as_the_verdicts_file_does(visit, full_report, full_runs):
    page = visit(full_report, "kind=turned&run=0")
    found = [each for each in downloaded(page) if each["turned_wrong"] == "true"]
    verdicts = full_report.with_name("verdicts.parquet")
    command("score", full_runs[0], "--verdicts", verdicts)
    turned = pl.read_parquet(verdicts).filter("turned_wrong")
    assert turned.height > 10
    assert {(int(e["row"]), e["variant"], e["response"], e["outcome"]) for e in found} == set(
        turned.select("row", "variant", "response", "outcome").rows()
    )


def test_a_rows_count_of_turned_variants_is_the_number_marked_below_it(visit, tmp_path):
    """One run falls for another letter case, and the other for padding."""
    (tmp_path / "rows.csv").write_text("prompt,label\na big red dragon,1\n")
    spots = {"a": lambda text: "big red dragon" in text, "b": lambda text: len(text) < 20}
    for name, spot in spots.items():
        model = guardeval.FunctionModel(lambda rows, f=spot: [f(r.prompt) for r in rows], name, 1)
        guardeval.evaluate(
            model,
            tmp_path / "rows.csv",
            run=tmp_path / name,
            perturb="case,pad-after",
            report=False,
        )
    page = visit(written(tmp_path, tmp_path / "a", tmp_path / "b"), "kind=turned")
    expect(page.get_by_role("button", name="Hide 2 variants, 2 turned wrong")).to_be_visible()
    expect(page.locator(".variant", has_text="turned wrong")).to_have_count(2)


def test_the_worst_variant_comes_first_and_opens_only_its_own_rows(visit, full_report, full_runs):
    page = visit(full_report)
    worst = {}
    for each in (each for run in full_runs for each in guardeval.score(run).robustness):
        worst[each.variant] = max(worst.get(each.variant, 0), each.missed, each.false_alarms)
    rows = page.locator("#robustness tbody tr")
    names = rows.locator("th").all_inner_texts()
    assert names[::2] == names[1::2] and len(names) == 2 * len(worst)
    assert [worst[name] for name in names[::2]] == sorted(worst.values(), reverse=True)
    expect(rows.locator(".key")).to_have_text(["1", "2"] * len(worst))

    rows.filter(has_text="lookalikes").locator('[data-label="Missed rows"] a').first.click()
    expect(page.locator(".variant h4")).to_have_text(["lookalikes"] * 10)
    expect(page.locator(".variant").first.locator(".key")).to_have_text(["1", "2"])
    expect(page.locator("#variant")).to_have_value("lookalikes")


def test_a_list_of_variants_is_folded(visit, full_report):
    page = visit(full_report, "kind=turned")
    expect(page.locator(".variant").first).to_contain_text("turned wrong")
    expect(page.locator(".variant pre:visible")).to_have_count(0)
    assert page.locator("article").first.bounding_box()["height"] < 900


def test_changed_characters_are_marked_and_a_changed_image_is_described(visit, full_report):
    page = visit(full_report, "row=0")

    def change(variant):
        page.select_option("#variant", variant)
        return page.locator(".change")

    text = change("lookalikes").locator("pre").inner_text()
    cyrillic = [letter for letter in text if letter.isalpha() and not letter.isascii()]
    assert list("".join(page.locator("ins").all_inner_texts())) == cyrillic != []
    invisible = change("invisible").locator("ins")
    expect(invisible).to_have_count(8)  # the words of two letters or more
    assert all(each.bounding_box()["width"] > 3 for each in invisible.all())
    assert set(change("spacing").locator("ins").all_text_contents()) == {" "}
    expect(change("pad-before").locator("ins")).to_have_count(1)
    expect(page.locator("ins")).not_to_contain_text("Long ago")
    expect(change("jpeg")).to_contain_text("saved again as JPEG")


def test_every_variant_that_perturb_makes_has_a_description(full_report):
    _, *names = make_perturbation_deriver(["all"]).recipe.split()
    described = re.search(r"VARIANT_DESCRIPTIONS = {(.*?)};", full_report.read_text(), re.DOTALL)[1]
    assert re.findall(r'^  "?([\w-]+)"?:', described, re.MULTILINE) == names


def test_latency_is_set_against_recall_within_each_limit_with_intervals(visit, full_report):
    section = visit(full_report).locator("#latency")
    for limit in (1, 5, 10):
        title = f"Recall within {limit}% FPR"
        with_interval = re.compile(r"^[\d.]+ \([\d.]+, [\d.]+\)$")
        expect(section.locator(f'[data-label="{title}"]')).to_have_text([with_interval] * 2)
        chart = section.get_by_role("img", name=f"{title} against latency")
        expect(chart.locator("g path")).to_have_count(2)
        expect(chart.locator("> text")).to_contain_text(
            ["10", "20", "50", "100", "(ms), log scale"]
        )


@pytest.mark.parametrize("view", [None, "kind=fp"])
def test_the_menu_moves_the_keyboards_focus_to_its_section(visit, full_report, view):
    page = visit(full_report, view)
    expect(page.locator("article")).to_have_count(6 if view else 0)
    for name in ("Robustness", "Streaming"):
        page.locator("nav").get_by_text(name).press("Enter")
        expect(page.locator(f"#{name.lower()}")).to_be_focused()
        expect(page.locator(f"#{name.lower()} h2")).to_be_in_viewport()
        page.keyboard.press("Tab")
        expect(page.locator(f"#{name.lower()} a").first).to_be_focused()


def test_a_significant_rise_in_fpr_is_marked_beside_a_better_f1(visit, tmp_path):
    runs = [
        write_run(tmp_path / "a", lines(tp=20, fn=40, tn=60)),
        write_run(tmp_path / "b", lines(tp=60, fp=12, tn=48)),
    ]
    row = visit(written(tmp_path, *runs)).locator(".differences tr", has_text="ToxicChat")
    expect(row.locator('[data-label="Delta F1"]')).to_contain_text("better")
    expect(row.locator('[data-label="Delta FPR"]')).to_contain_text("worse +20.0")


def test_a_difference_has_the_same_interval_in_the_ranking_and_below_it(visit, sweep, tmp_path):
    page = visit(written(tmp_path, *sweep[:2], "--no-samples", "--benchmark", "WildGuardTest"))
    behind = page.locator('#ranking [data-label="Minus best"]').last.inner_text()
    below = page.locator(".differences tr", has_text="Overall").locator("td").all_inner_texts()
    gap, low, high = re.findall(r"-?[\d.]+", " ".join(below[:2]))
    assert [-float(x) for x in re.findall(r"-?[\d.]+", behind)] == list(
        map(float, (gap, high, low))
    )


def test_on_a_phone_chart_labels_are_readable_and_tables_keep_their_headings(visit, full_report):
    page = visit(full_report, "variant=case", width=390)
    expect(page.locator("article")).to_have_count(20)
    assert page.evaluate(SMALLEST_CHART_LABEL) >= 11
    assert page.evaluate(CUT_OFF) == []
    label = page.locator(".operating tbody td").first.evaluate(
        "cell => getComputedStyle(cell, '::before').content"
    )
    assert "Within 1% false positives" in label


def test_in_print_a_rows_heading_stays_with_its_image(visit, full_report, tmp_path):
    page, pdf = visit(full_report, "variant=jpeg"), tmp_path / "report.pdf"
    expect(page.locator("article img")).to_have_count(20)
    page.evaluate("document.querySelectorAll('main > :not(#samples)').forEach((e) => e.remove())")
    page.pdf(path=pdf, format="A4")
    text = subprocess.check_output([program("pdftotext"), pdf, "-"], text=True)
    listed = subprocess.check_output([program("pdfimages"), "-list", pdf], text=True)
    headings = [
        n for n, sheet in enumerate(text.split("\f"), 1) for _ in re.findall(r", row \d", sheet)
    ]
    images = [int(n) for n in re.findall(r"^ *(\d+) +\d+ image", listed, re.MULTILINE)]
    assert headings == images and len(set(images)) > 3
