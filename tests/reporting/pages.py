"""Helpers for the tests that write a report and read it in a browser."""

import csv
import shutil

import pytest
from playwright.sync_api import expect

from guardeval.store.latency import Latency, LatencyAtConcurrency
from tests.scoring.runs import command

LONG_NAME = "Qwen2.5-VL-7B-sft_lr2e-5_epoch3-checkpoint-3000"
# Every box and every line of text that is drawn outside the page, or that its parent cuts off.
CUT_OFF = """[...document.querySelectorAll("body *")].filter((each) => {
    const box = each.getBoundingClientRect();
    const isClipped = each instanceof HTMLElement && !each.matches("select, input, .thumbnail")
        && each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return box.width && (box.left < 0 || box.right > innerWidth || isClipped);
}).map((each) => each.outerHTML.slice(0, 80))"""
# For each link that a selector finds: its column, its count, and how many rows it opens.
COUNTS_AND_THEIR_ROWS = """async (selector) => {
    const found = [];
    for (const link of document.querySelectorAll(selector)) {
        history.replaceState(null, "", link.hash);
        await window.onhashchange();
        const listed = document.getElementById("count").textContent.split(" ").at(-1);
        found.push([link.parentElement.dataset.label, link.textContent.split(" ")[0], listed]);
    }
    return found;
}"""
OPEN_ALL = 'document.querySelectorAll("details").forEach((each) => { each.open = true; })'
SHA256 = "ab" * 32


def report_of(*arguments):
    path = arguments[0].parent / "report.html"
    command("report", *arguments, "-o", path)
    return path


def prompts(page):
    return expect(page.locator("article > pre"))


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def written(tmp_path, *arguments):
    command("report", *arguments, "-o", tmp_path / "r.html")
    return tmp_path / "r.html"


def write_latency(run, ms, cost=None, hardware="A GPU"):
    speeds = {"p50_ms": ms, "p95_ms": 2 * ms, "requests_per_second": 1}
    loads = [LatencyAtConcurrency(concurrency=1, cost_per_1000_rows=cost, **speeds)]
    Latency(hardware=hardware, loads=loads).write(run)


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")
