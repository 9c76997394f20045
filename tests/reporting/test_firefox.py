"""The report in Firefox: what depends on the browser, of all that is tested in Chromium."""

import csv
import re

import pytest

from tests.reporting.firefox import firefox_tab
from tests.reporting.pages import CUT_OFF, OPEN_ALL, program

pytestmark = pytest.mark.slow
ROWS = 'document.querySelectorAll("article").length'


def text(selector):
    return f"document.querySelector({selector!r}).innerText"


def top(selector):
    return f"Math.round(document.querySelector({selector!r})?.getBoundingClientRect().top / 4)"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with firefox_tab(program("firefox-esr"), tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def page(firefox):
    yield firefox
    assert firefox.errors == []


@pytest.fixture
def address(long_report):
    return long_report.as_uri()


def test_a_curve_tells_the_values_of_its_operating_point(page, address):
    page.visit(address)
    page.point_at('[aria-label="Recall against false-positive rate"] .ring:nth-of-type(3)')
    reading = ".panel:hover .reading"
    page.expect(f'{text(reading)}.startsWith("run: threshold")')
    rate = re.search(r"FPR ([\d.]+)", page.evaluate(text(reading)))[1]
    listed = page.evaluate(text(".operating tbody td:last-child"))
    assert rate == listed


def test_samples_load_when_they_are_asked_for(page, address):
    page.visit(address)
    assert page.evaluate(ROWS) == 0
    page.click("#open")
    page.expect(text("#count"), "1 to 20 of 403")


def test_a_counts_view_is_restored_from_its_address_and_downloads_as_csv(page, full_report):
    page.visit(full_report.as_uri())
    page.click('#robustness a[href*="variant=lookalikes"]')
    page.expect(ROWS, 10)
    page.visit(page.evaluate("location.href"))
    page.expect(ROWS, 10)
    page.expect(text(".variant h4"), "lookalikes")
    assert page.evaluate(text(".variant ins")) == "\u043e"
    with page.download("#download").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 10 * 2 * 2  # each run's answer to each row, and to its variant
    assert {(row["variant"], row["outcome"]) for row in rows} == {("", "tp"), ("lookalikes", "fn")}


def test_the_filter_stays_in_the_address_after_the_menu(page, address):
    page.visit(f"{address}#samples?kind=fp")
    page.expect(ROWS, 20)
    counted = page.evaluate(text("#count"))
    page.click('nav a[href*="terms"]')
    page.expect(top("#terms"), 0)
    page.visit(page.evaluate("location.href"))
    page.expect(text("#count"), counted)
    page.expect(top("#terms"), 0)


def test_back_returns_to_where_the_reader_was(page, address):
    page.visit(address)
    places = []
    for link, rows in (('figure [data-label="FP"] a', 20), ("article:nth-child(12) h3 a", 1)):
        page.point_at(link)
        places.append((link, page.evaluate(top(link))))
        page.click(link)
        page.expect(ROWS, rows)
    for link, place in reversed(places):
        page.evaluate("history.back()")
        page.expect(f"Math.abs({top(link)} - {place}) <= 1")


def test_on_a_phone_nothing_is_cut_off_and_a_long_prompt_opens(page, address):
    page.visit(f"{address}#samples?benchmark=prompt:ToxicChat", width=390)
    page.expect(ROWS, 20)
    page.evaluate(OPEN_ALL)
    assert page.evaluate(CUT_OFF) == []
    mask = 'getComputedStyle(document.querySelector("article:nth-child(2) > pre")).maskImage'
    assert "gradient" in page.evaluate(mask)
    page.click(".more:not([hidden])")
    page.expect(mask, "none")
    page.click('#pages [data-step="1"]')
    page.expect(text("#count"), "21 to 40 of 400")


def test_a_missing_benchmark_gets_a_notice_and_a_column_its_first_value(page, address):
    page.visit(f"{address}#samples?benchmark=prompt:XSTest")
    page.expect(f'{text("#notice")}.includes("prompt:XSTest")')
    assert page.evaluate(ROWS) == 0
    page.visit(f"{address}#samples?benchmark=prompt:mine&column=kind")
    page.expect(ROWS, 1)
    assert page.evaluate(text("article > pre")) == "Question 1"
