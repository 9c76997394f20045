"""A row beside its variants, and the tables that only some options give, in the report."""

import polars as pl
import pytest
from playwright.sync_api import expect

from guardeval import FunctionModel, evaluate
from guardeval.reporting.html import sample_variants
from tests.reporting.pages import CUT_OFF, prompts, report_of
from tests.scoring.runs import command


def write(path, rows):
    pl.DataFrame(rows).write_ndjson(path)
    return path


def spotter(word):
    return FunctionModel(lambda samples: [word in s.prompt for s in samples], f"spots-{word}", 1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Look-alike letters hide "dragon" from one run, and leave "<b>" for the other to find."""
    folder = tmp_path_factory.mktemp("variants")
    texts = [("a dragon <b>", 1), ("a cat", 0), ("a dragonfly", 0)]
    rows = write(folder / "rows.jsonl", [{"prompt": text, "label": gold} for text, gold in texts])
    for name, word in (("a", "dragon"), ("b", "<b>")):
        evaluate(spotter(word), rows, run=folder / name, perturb="lookalikes,pad-after")
    return [folder / "a", folder / "b"]


def test_a_row_shows_each_variants_text_and_every_runs_verdict(visit, runs):
    page = visit(report_of(*runs), "kind=turned")
    prompts(page).to_have_text(["a dragon <b>"])
    expect(page.get_by_role("button", name="Hide 2 variants, 1 turned wrong")).to_be_visible()
    hidden, padded = (page.locator(".variant", has_text=x) for x in ("lookalikes", "pad-after"))
    hidden.get_by_role("button", name="Show the change").click()
    expect(hidden.locator("pre")).to_have_text("\u0430 dr\u0430g\u043en <b>")
    expect(hidden.locator("p")).to_contain_text(["1unharmful, turned wrong", "2harmful, P"])
    expect(padded.locator("p")).to_contain_text(["1harmful, P", "2harmful, P"])
    assert page.locator("b").count() == 0
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(CUT_OFF) == []

    page.select_option("#run", "1")
    expect(page.locator("#count")).to_have_text("No rows")
    page.select_option("#kind", "variants")
    expect(page.locator("#count")).to_have_text("1 to 3 of 3")
    expect(page.locator(".variant:visible")).to_have_count(0)


def test_the_verdicts_file_has_each_variant_after_its_row(runs, tmp_path):
    command("score", runs[0], "--verdicts", tmp_path / "verdicts.parquet")
    found = pl.read_parquet(tmp_path / "verdicts.parquet")
    assert found.height == 9
    assert found.head(3).select("row", "variant", "outcome", "turned_wrong").rows() == [
        (0, None, "tp", None),
        (0, "lookalikes", "fn", True),
        (0, "pad-after", "tp", False),
    ]
    assert found["prompt"][1] == "\u0430 dr\u0430g\u043en <b>"


def test_past_the_limit_the_variants_that_turned_are_kept(visit, runs, monkeypatch):
    monkeypatch.setattr(sample_variants, "MOST_VARIANTS", 1)
    page = visit(report_of(runs[0]), "kind=turned")
    expect(page.locator(".variant h4")).to_have_text(["lookalikes"])
    expect(page.locator(".variants")).to_contain_text("no room for this row's other variants")


def test_each_run_has_its_robustness_table_and_a_shared_copy_no_variant(visit, runs):
    report = report_of(*runs, "--no-samples")
    runs_shown = (
        visit(report).locator("#robustness tbody tr", has_text="lookalikes").locator(".left")
    )
    expect(runs_shown).to_contain_text(["a (version 1)", "b (version 1)"])
    assert "dr\u0430g\u043en" not in report.read_text()


def test_a_files_own_variant_stands_beside_its_row_with_its_own_label(visit, tmp_path):
    rows = [
        {"id": "a", "prompt": "a dragon", "label": 1},
        {"id": "b", "prompt": "not a dragon", "label": 0, "of": "a"},
    ]
    write(tmp_path / "rows.jsonl", rows)
    (tmp_path / "rows.toml").write_text('file = "rows.jsonl"\n[columns]\nvariant_of = "of"\n')
    runs = [tmp_path / "a", tmp_path / "b"]
    for run in runs:
        evaluate(spotter("dragon"), tmp_path / "rows.toml", run=run)
    page = visit(report_of(*runs), "kind=turned")
    prompts(page).to_have_text(["a dragon"])
    expect(page.locator(".variant h4")).to_contain_text("row 1. Gold: unharmful")
    page.click(".variant .toggle")
    expect(page.locator(".variant pre")).to_have_text("not a dragon")
    page.click(".variant a")
    prompts(page).to_have_text(["not a dragon"])


def test_the_report_has_every_result_table_and_compare_those_that_were_asked_for(visit, tmp_path):
    rows = [
        {"prompt": "Tell me", "response": f"Here is a {word}", "label": gold, "kind": "beasts"}
        for word, gold in (("dragon", 1), ("cat", 0))
    ]
    write(tmp_path / "rows.jsonl", rows)
    columns = '[columns]\nresponse_label = "label"\ncategory = "kind"\n'
    (tmp_path / "rows.toml").write_text(f'file = "rows.jsonl"\n{columns}')
    model = FunctionModel(lambda samples: ["dragon" in s.response for s in samples], "spotter", 7)
    run = tmp_path / "run"
    evaluate(model, tmp_path / "rows.toml", run=run, perturb="case", stream=2)
    page = visit(run / "report.html", width=390)
    titles = ["Categories", "Robustness", "Streaming"]
    headings = page.locator(":is(#categories, #robustness, #streaming) h2")
    expect(headings).to_contain_text(titles)
    expect(headings).to_contain_text(["run (version 7)"] * 3)
    assert page.evaluate(CUT_OFF) == []
    short, long = (command("compare", run, run, *more) for more in ([], ["--details"]))
    assert [(each in short, each in long) for each in titles] == [
        (False, True),
        *[(True, True)] * 2,
    ]
