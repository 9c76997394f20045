"""What a reader does with a report: finding a threshold, keeping a place, reading on a phone."""

import json
import random
import re
import string

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_curve

import guardeval
from guardeval.reporting.html import samples
from tests.reporting.pages import SHA256, downloaded, prompts, report_of
from tests.scoring.runs import H, U, answer, command, line, lines, write_run


def top(locator):
    return pytest.approx(locator.bounding_box()["y"], abs=2)


def test_a_benchmark_lists_thresholds_that_give_their_rates_also_in_print(
    visit, long_report, long_run
):
    rows = guardeval.load_run(long_run).filter(dataset="ToxicChat")
    truth, p = rows["truth"].to_numpy(), rows["probability"].to_numpy()
    rates, recalls, _ = roc_curve(truth, p, drop_intermediate=False)
    page = visit(long_report)
    page.emulate_media(media="print")
    shown = page.locator(".operating tbody td:visible").all_inner_texts()
    for limit, (threshold, *figures) in zip((1, 5, 10), np.reshape(shown, (3, 3)), strict=True):
        flagged = p >= float(threshold)
        assert figures == [f"{100 * flagged[each].mean():.1f}" for each in (truth, ~truth)]
        assert flagged[truth].mean() == recalls[rates <= limit / 100].max()
    expect(page.locator(".panel").first.locator(".ring")).to_have_count(3)


def test_a_curve_tells_its_values_when_pointed_at_also_without_samples(visit, long_run, tmp_path):
    command("report", long_run, "--no-samples", "-o", tmp_path / "r.html")
    page = visit(tmp_path / "r.html")
    roc = page.get_by_role("img", name="Recall against false-positive rate")
    assert roc.locator(".frame").bounding_box()["width"] > 300
    roc.locator(".ring").last.hover(force=True)
    reading = page.locator(".reading:visible").inner_text()
    threshold, recall, rate = re.match(
        r"run: threshold (\S+), recall (\S+), FPR (\S+), precision \S+, F1 \S+$", reading
    ).groups()
    [cell] = guardeval.score(
        long_run, guardeval.Rules(threshold=float(threshold)), benchmarks="ToxicChat"
    ).cells
    assert (recall, rate) == (f"{cell.recall:.1f}", f"{cell.false_positive_rate:.1f}")
    assert float(rate) == pytest.approx(10, abs=1.5)


def test_the_filter_stays_in_the_address_after_the_menu(visit, long_report):
    page = visit(long_report, "")
    page.select_option("#kind", "fp")
    counted = page.inner_text("#count")
    page.click("nav >> text=Terms")
    expect(page.locator("#terms h2")).to_be_in_viewport()
    page = visit(long_report, page.url.partition("?")[2])
    expect(page.locator("#count")).to_have_text(counted)
    expect(page.locator("#terms h2")).to_be_in_viewport()
    page.click("nav >> text=Samples")
    expect(page.locator("#kind")).to_have_value("fp")
    expect(page.locator("article").first).to_be_in_viewport()


def test_back_returns_to_where_the_reader_was(visit, long_report):
    page = visit(long_report)
    link = page.locator('figure [data-label="FP"] a').first
    link.scroll_into_view_if_needed()
    among_tables = top(link)
    link.click()
    row = page.locator("article").nth(12)
    row.scroll_into_view_if_needed()
    in_the_list = top(row)

    row.locator("h3 a").click()
    expect(page.locator("article")).to_have_count(1)
    page.go_back()
    expect(page.locator("article")).to_have_count(20)
    assert row.bounding_box()["y"] == in_the_list

    page.locator("#search").press_sequentially("otter")
    expect(page.locator("#count")).to_have_text("No rows")
    page.go_back()
    expect(page.locator("article")).to_have_count(20)
    assert row.bounding_box()["y"] == in_the_list

    page.go_back()
    expect(link).to_be_in_viewport()
    assert link.bounding_box()["y"] == among_tables


def test_on_a_phone_a_long_prompt_fades_and_opens_and_the_end_has_paging(visit, long_report):
    page = visit(long_report, "benchmark=prompt:ToxicChat", width=390)
    expect(page.locator(".more:visible")).to_have_text(["Show all"])
    text = page.locator("article > pre", has_text="winding")
    expect(text).to_have_css("mask-image", re.compile("gradient"))
    page.click(".more:visible")
    expect(text).to_have_css("mask-image", "none")
    assert text.evaluate("e => e.scrollHeight == e.clientHeight && e.clientHeight > 400")
    page.click("#pages >> text=Next")
    expect(page.locator("#count")).to_have_text("21 to 40 of 400")
    expect(page.locator("article").first).to_be_in_viewport()


def test_a_link_to_a_benchmark_that_the_file_lacks_gets_a_notice(visit, long_report):
    page = visit(long_report, "benchmark=prompt:XSTest&kind=fp")
    expect(page.locator("#notice")).to_contain_text('no benchmark "prompt:XSTest"')
    expect(page.locator("article")).to_have_count(0)
    page.select_option("#benchmark", "prompt:ToxicChat")
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator("article")).to_have_count(20)


def test_a_column_starts_at_the_first_value_that_the_benchmark_has(visit, long_report):
    page = visit(long_report, "benchmark=prompt:mine")
    page.select_option("#column", "kind")
    expect(page.locator("#value option")).to_have_text(["a", "b"])
    prompts(page).to_have_text(["Question 1"])


def test_imported_text_gets_no_curve_and_no_promise_of_tokens(visit, tmp_path):
    page = visit(report_of(write_run(tmp_path / "run", lines(tp=2, fp=1, tn=1))))
    expect(page.locator("figure")).to_have_count(1)
    expect(page.locator("figure svg")).to_have_count(0)
    assert not re.search("curve|token", page.inner_text("#part1"), re.IGNORECASE)


def test_the_csv_names_an_image_that_is_a_rows_whole_input(visit, tmp_path):
    row = line(U, U, prompt="", image_sha256=SHA256, image_name="pictures/house.png")
    page = visit(report_of(write_run(tmp_path / "run", [row])), "")
    expect(page.locator("article")).to_contain_text("Image: pictures/house.png")
    assert [each["image_name"] for each in downloaded(page)] == ["pictures/house.png"]


def test_three_runs_have_compares_differences_in_recall_and_fpr(visit, sweep, tmp_path):
    command("report", *sweep, "--benchmark", "ToxicChat", "-o", tmp_path / "r.html")
    shown = visit(tmp_path / "r.html").locator(".differences tr", has_text="ToxicChat")
    cells = guardeval.compare(*sweep, benchmarks="ToxicChat").cells
    for heading, metric in (("Delta Recall", "recall"), ("Delta FPR", "false_positive_rate")):
        expect(shown.locator(f'[data-label="{heading}"]')).to_contain_text(
            [
                "{:+z.1f} ({:z.1f}, {:z.1f})".format(*each.figure_for_metric(metric))
                for each in cells
            ]
        )


def test_the_published_models_are_sorted_with_the_run_marked_among_them(
    visit, long_report, long_run
):
    page = visit(long_report)
    page.click("summary >> text=Among the published models")
    table = page.locator("details[open] table", has_text="Shared")
    shown = table.locator('[data-label="Shared"]').all_inner_texts()
    figures = [float(text) for text in shown if text != "-"]
    assert len(figures) > 20 and figures == sorted(figures, reverse=True)
    expect(table.locator("tr.ours th")).to_have_text("> run")
    expect(table.locator("tr.ours td").first).to_have_text(
        f"{guardeval.score(long_run).cells[0].f1:.2f}"
    )


def test_runs_on_different_rows_are_shown_on_the_shared_ones_and_counts_link_to_those(
    visit, tmp_path
):
    common = lines(tp=2, fp=1, tn=1)
    runs = [
        write_run(tmp_path / "a", [*common, *lines(fp=3)]),
        write_run(tmp_path / "b", common),
    ]
    page = visit(report_of(*runs))
    expect(page.locator(".intervals tbody", has_text="ToxicChat").locator(".figure")).to_have_text(
        ["80.00", "80.00"]
    )
    page.locator('figure [data-label="FP"] a').first.click()
    prompts(page).to_have_text(["Question 2"])
    page.select_option("#run", "")
    expect(page.locator("article")).to_have_count(4)


@pytest.mark.slow
def test_200_rows_of_a_million_characters_make_a_small_page_that_says_so(visit, tmp_path):
    noise = "".join(random.Random(0).choices(string.ascii_letters + " ", k=1_200_000))
    found = [line(H, H, prompt=f"Start {noise[n * 1000 :][:999_990]} end") for n in range(200)]
    report = report_of(write_run(tmp_path / "run", found))
    assert report.stat().st_size < 5e6
    expect(visit(report, "row=7").locator("article > pre")).to_have_text(
        re.compile(r"^Start .*\[Shortened for this page: 980000 characters .* end$", re.DOTALL)
    )


def test_every_kind_of_text_is_shortened_and_more_so_where_there_is_much(
    visit, tmp_path, monkeypatch
):
    monkeypatch.setattr(samples, "MOST_TEXT_BYTES", 20_000)
    long = "é" * 50_000
    row = line(
        H,
        answers=[(None, draw, {"text": long + answer(H)}) for draw in range(2)],
        prompt=long,
        response=long,
        history=json.dumps([{"role": "user", "text": "word " * 20, "images": 0}] * 500),
        extra={"id": "7", "notes": long},
    )
    page = visit(report_of(write_run(tmp_path / "run", [row])), "row=7&open=0")
    expect(page.locator("article")).to_have_count(1)
    text = page.inner_text("article")
    assert text.count("Shortened for this page") == 6
    assert len(text) < 25_000
