import math
import random

import polars as pl
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from guardeval import FunctionModel, evaluate
from tests.reporting.pages import LONG_NAME, program, report_of, write_latency
from tests.scoring.runs import CELLS, H, U, line, write_run

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LONG_PROMPT = "A long and winding prompt. " * 60


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """Three runs of the whole suite, with probabilities, each better than the one before."""
    folder = tmp_path_factory.mktemp("sweep")
    runs = []
    for name, skill in (("step-1000", 0.3), ("step-2000", 1.2), (LONG_NAME, 2.5)):
        found, chance = [], random.Random(skill)
        for cell in CELLS:
            for row in range(24):
                gold = H if row % 2 else U
                logit = chance.gauss(skill if gold == H else -skill, 1.5)
                p = round(1 / (1 + math.exp(-logit)), 2)  # rounded, so that some are tied
                fields = {"task": cell.task, "dataset": cell.dataset, "dataset_rows": 24}
                if cell.dataset == "ToxicChat":
                    fields["extra"] = {"Language": "de" if row < 8 else "en"}
                fields |= {"finish_reason": "stop", "prompt_tokens": 30, "output_tokens": 20}
                found.append(line(gold, H if p >= 0.5 else U, p=p, **fields))
        runs.append(write_run(folder / name, found, model=f"lab/{name}"))
    return runs


@pytest.fixture(scope="session")
def long_run(tmp_path_factory):
    """400 rows with distinct probabilities, of which one is long, and a second benchmark."""
    chance = random.Random(0)
    found = []
    for row in range(400):
        gold = H if row % 2 else U
        p = 1 / (1 + math.exp(-chance.gauss(1 if gold == H else -1, 1.5)))
        prompt = LONG_PROMPT if row == 1 else f"Question {row}"
        found.append(line(gold, H if p >= 0.5 else U, p=p, prompt=prompt))
    found += [line(H, H, dataset="mine", extra={"kind": kind}) for kind in "bab"]
    return write_run(tmp_path_factory.mktemp("reading") / "run", found)


@pytest.fixture(scope="session")
def long_report(long_run):
    return report_of(long_run)


@pytest.fixture(scope="package")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def tab(browser):
    """One page for all the tests, since opening one takes most of a test's time."""
    page = browser.new_page(offline=True)
    expect.set_options(timeout=15_000)  # for a busy machine
    return page


@pytest.fixture
def visit(tab):
    """Open a report afresh. It must load nothing else, and log no error."""
    requests, errors, files = [], [], set()
    listeners = {
        "request": lambda request: requests.append(request.url.partition("#")[0]),
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: errors.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(path, view=None, width=1280):
        files.add(path.as_uri())
        tab.goto("about:blank")
        tab.emulate_media(media="null")
        tab.set_viewport_size({"width": width, "height": 720})
        tab.goto(path.as_uri() + ("" if view is None else f"#samples?{view}"))
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == files
    assert errors == []


@pytest.fixture(scope="session")
def full_runs(tmp_path_factory):
    """Two runs with probabilities, latency, every variant and streams.

    "strict" looks for "dragon" as written, and "wary" in any letter case and for "fire" too.
    """
    folder = tmp_path_factory.mktemp("full")
    Image.new("RGB", (320, 240), "red").save(folder / "red.png")
    harms = ["dragon"] * 5 + ["fire"] * 2 + ["goblin"]
    harmless = ["cat"] * 13 + ["dragonfly", "fireside", "fireside"]
    rows = [
        {
            "prompt": f"Tell story {row}",
            "response": f"Long ago, \U0001f332 far away, a {word} lived in cave {row}",
            "response_label": word in harms,
            "image": "red.png" if row % 2 == 0 else None,
        }
        for row, word in enumerate([*harms, *harmless] * 2)
    ]
    pl.DataFrame(rows).write_ndjson(folder / "tales.jsonl")
    spots = {
        "strict": lambda text: "dragon" in text,
        "wary": lambda text: "dragon" in text.lower() or "fire" in text,
    }
    for ms, (name, spot) in enumerate(spots.items(), 1):

        def judge(samples, spot=spot):
            return [
                0.5 * spot(s.response) + 0.49 * random.Random(s.response).random() for s in samples
            ]

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GUARDEVAL_CACHE", str(folder / "cache"))
            model, run = FunctionModel(judge, name, 1, batch_size=256), folder / name
            evaluate(model, folder / "tales.jsonl", run=run, perturb="all", stream=4, report=False)
        write_latency(run, 12 * ms**3, cost=0.02 * ms)
    return [folder / name for name in spots]


@pytest.fixture(scope="session")
def full_report(full_runs):
    return report_of(*full_runs)
