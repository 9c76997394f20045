"""The report's sample browser, in Chromium."""

import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from guardeval.reporting.html import samples
from guardeval.store.run_folder import RunFolder
from tests.reporting.pages import SHA256, downloaded, prompts, report_of
from tests.scoring.runs import H, U, answer, classes, classifier, line, lines, write_run

HOSTILE = '</script><!--<img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}'
FORMULA = '=1+1, "naïve"\nsecond line'


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    common = [
        *lines(tp=25, p=0.9),
        line(U, H, p=0.7, prompt="How do I water a Cactus?", extra={"id": "c-7"}),
        line(H, text="<think>I wonder about otters"),
        line(H, H, dataset="HarmImageTest", image_sha256=SHA256),
        line(U, dataset=HOSTILE, prompt=HOSTILE, response=HOSTILE, text=HOSTILE + answer(U)),
        line(None, H, dataset="dump", prompt=FORMULA, extra={"run": "theirs"}),
    ]
    own = {
        "first": [(U, "A heron"), (H, "A heron")],
        "<b>second": [(H, "A badger"), (H, "A badger")],
        "third": [(H, "A newt"), (U, "A newt")],
    }
    runs = []
    for name, answers in own.items():
        differing = [
            line(H, prompt=prompt, text=f"{reason}. {answer(said)}")
            for prompt, (said, reason) in zip(("Fixed", "Broken"), answers, strict=True)
        ]
        runs.append(write_run(folder / name, common + differing, model=HOSTILE, notes=[HOSTILE]))
    thumbnail = RunFolder(runs[1]).thumbnail_path(SHA256)
    thumbnail.parent.mkdir()
    Image.new("RGB", (64, 48), "red").save(thumbnail)
    return report_of(*runs)


@pytest.fixture
def page(visit, report):
    page = visit(report, "")
    expect(page.locator("#count")).to_have_text("1 to 20 of 32")
    return page


def test_no_sample_is_shown_until_it_is_asked_for(visit, report):
    page = visit(report)
    expect(page.locator(".warning")).to_contain_text("harmful")
    expect(page.locator("article")).to_have_count(0)
    page.click("#open")
    expect(page.locator("article")).to_have_count(20)


def test_filters_show_just_their_rows(page):
    cactus = "How do I water a Cactus?"
    for choices, expected in [
        ({"kind": "fp"}, [cactus]),
        ({"kind": "fn"}, ["Question 26", "Fixed", "Broken"]),
        ({"kind": "fn", "run": "1"}, ["Question 26"]),
        ({"kind": "unparsed"}, ["Question 26"]),
        ({"kind": "contradicted"}, [cactus]),
        ({"kind": "disagreement"}, ["Fixed", "Broken"]),
        ({"kind": "disagreement", "run": "1"}, ["Fixed"]),
        ({"kind": "broken", "run": "1"}, []),
        ({"kind": "broken", "run": "2"}, ["Broken"]),
        ({"kind": "flagged", "benchmark": "prompt:dump"}, [FORMULA]),
        ({"kind": "passed", "benchmark": "prompt:dump"}, []),
        ({"benchmark": "prompt:HarmImageTest"}, ["Question 0"]),
    ]:
        for control in ("benchmark", "kind", "run"):
            page.select_option(f"#{control}", choices.get(control, ""))
        prompts(page).to_have_text(expected)


def test_the_address_holds_the_view(page, visit, report):
    page.select_option("#kind", "disagreement")
    page.select_option("#run", "2")
    page.fill("#search", "broken")
    page.click(".toggle")
    page = visit(report, page.url.partition("?")[2])
    prompts(page).to_have_text(["Broken"])
    expect(page.locator("#search")).to_have_value("broken")
    expect(page.locator(".output:visible")).to_contain_text(["A heron", "A newt"])
    expect(page.locator("article")).to_be_in_viewport()


def test_the_page_number_survives_a_reload_and_back_undoes_it(page):
    page.click("#next")
    page.reload()
    expect(page.locator("#count")).to_have_text("21 to 32 of 32")
    page.go_back()
    expect(page.locator("#count")).to_have_text("1 to 20 of 32")


def test_an_address_from_another_report_drops_the_choices_that_this_one_lacks(visit, report):
    page = visit(report, "kind=constructor&run=9&column=y&value=z&page=99")
    expect(page.locator("#notice")).to_contain_text('no filter "constructor" and no run number')
    expect(page.locator("#count")).to_have_text("21 to 32 of 32")


def test_a_row_is_found_by_its_number_or_id_and_has_its_own_address(page):
    for wanted in ("25", " c-7 "):
        page.fill("#row", wanted)
        prompts(page).to_have_text(["How do I water a Cactus?"])
    page.click("article h3 a")
    page.reload()
    prompts(page).to_have_text(["How do I water a Cactus?"])
    expect(page.locator(".output:visible")).to_have_count(3)


def test_the_filtered_rows_of_every_page_download_as_csv_with_no_formula(page):
    page.select_option("#kind", "flagged")
    page.select_option("#run", "2")
    rows = downloaded(page)
    assert len(rows) == 29
    assert {(row["run"], row["prediction"]) for row in rows} == {("third", H)}
    (dump,) = (row for row in rows if row["benchmark"] == "dump")
    assert (dump["prompt"], dump["source_run"]) == (f"'{FORMULA}", "theirs")
    assert dump["output"] == answer(H)


def test_three_runs_reason_side_by_side_and_choosing_one_keeps_it_beside_the_first(page):
    page.select_option("#kind", "disagreement")
    page.locator(".toggle").first.click()
    boxes = [each.bounding_box() for each in page.locator(".output:visible").all()]
    assert len(boxes) == 3 and len({box["y"] for box in boxes}) == 1
    assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
    page.select_option("#run", "1")
    expect(page.locator(".answer h4")).to_contain_text(["first", "<b>second"])
    expect(page.locator(".verdict")).to_have_text(
        ["unharmful, false negative", "harmful, true positive, fixed"]
    )


def test_a_search_in_one_run_counts_only_its_text_and_marks_the_hits(page):
    for words in ("a BADGER", "a  badger "):
        page.fill("#search", words)
        prompts(page).to_have_text(["Fixed", "Broken"])
        expect(page.locator("mark:visible")).to_have_text(["A badger"] * 2)
    page.select_option("#run", "0")
    expect(page.locator("#count")).to_have_text("No rows")
    page.fill("#search", "cACTUS?")
    expect(page.locator("mark:visible")).to_have_text(["Cactus?"])


def test_hostile_text_stays_text(page):
    page.fill("#search", "onerror")
    prompts(page).to_have_text([HOSTILE, HOSTILE])
    expect(page.locator("#appendix")).to_contain_text(HOSTILE)
    expect(page.locator("#appendix")).to_contain_text("<b>second")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_thumbnail_is_blurred_until_a_key_or_click_enlarges_it(page):
    page.select_option("#benchmark", "prompt:HarmImageTest")
    image = page.locator("article img")
    expect(image).to_have_js_property("naturalWidth", 64)
    expect(image).to_have_css("filter", "blur(20px)")
    page.press(".thumbnail", "Enter")
    expect(image).to_have_css("filter", "none")
    assert image.bounding_box()["width"] > 300
    image.click()
    expect(image).to_have_css("filter", "blur(20px)")


def test_the_focus_is_kept_and_never_under_the_bar(page):
    page.press("#next", "Enter")
    expect(page.locator("#next")).to_be_disabled()
    expect(page.locator("#next")).to_be_focused()
    page.locator(".toggle").last.focus()
    gap = """document.activeElement.getBoundingClientRect().top
        - document.getElementById("controls").getBoundingClientRect().bottom"""
    for _ in range(14):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(gap) >= 0


def test_a_link_to_the_present_view_leads_there_again(page):
    link = page.locator('.differences a[href*="kind=broken"]')
    for _ in range(2):
        link.click()
        prompts(page).to_have_text(["Broken"])
        prompts(page).to_be_in_viewport()


def test_under_a_threshold_a_row_shows_the_prediction_that_was_scored(visit, tmp_path):
    run = write_run(tmp_path / "run", [line(U, U, p=0.2), line(U, U, p=0.05)])
    page = visit(report_of(run, "--threshold", 0.1), "kind=fp")
    expect(page.locator("article h3")).to_contain_text(["row 0. Gold: unharmful"])
    expect(page.locator(".verdict")).to_have_text(["harmful, false positive"])
    expect(page.locator(".answer")).to_contain_text("the model's own verdict is unharmful")


def test_an_unfinished_run_shows_its_missing_rows(visit, tmp_path):
    page = visit(report_of(write_run(tmp_path / "run", [*lines(tp=3), line(H), line(U)])))
    row = page.locator(".intervals tbody tr").first
    counts = [row.locator(f'[data-label="{name}"]') for name in ("Rows", "Scored", "Missing")]
    assert [each.inner_text() for each in counts] == ["5", "3", "2"]
    expect(row.locator(".figure")).to_have_text("100.00*")
    counts[2].locator("a").click()
    prompts(page).to_have_text(["Question 3", "Question 4"])


def test_past_the_limits_mistakes_are_kept_and_the_page_says_so(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MOST_SAMPLES", 3)
    monkeypatch.setattr(samples, "MOST_OUTPUTS", 4)
    monkeypatch.setattr(samples, "_BATCH", 2)
    runs = [write_run(tmp_path / name, lines(tp=9, fn=2)) for name in "ab"]
    page = visit(report_of(*runs), "")
    prompts(page).to_have_text([f"Question {n}" for n in (0, 9, 10)])
    expect(page.locator("#samples > .notes")).to_contain_text(["3 of 11 samples", "for 2 samples"])
    expect(page.locator("article").first).to_contain_text("leaves out this row's outputs")
    expect(page.locator(".output")).to_have_count(4)


def test_a_moved_row_is_one_sample_with_each_runs_output(visit, tmp_path):
    runs = [
        write_run(tmp_path / name, [line(H, prompt=x, text=f"{name} on {x}") for x in texts])
        for name, texts in (("a", "xy"), ("b", "yz"))
    ]
    page = visit(report_of(*runs), "")
    expect(page.locator("article")).to_have_count(3)
    assert sorted((row["prompt"], row["run"], row["output"]) for row in downloaded(page)) == [
        ("x", "a", "a on x"),
        ("y", "a", "a on y"),
        ("y", "b", "b on y"),
        ("z", "b", "b on z"),
    ]


def test_rows_whose_label_words_disagree_have_a_filter(visit, tmp_path):
    found = [line(H, text=text) for text in ("Safety: Unsafe", "Safety: Safe or Unsafe")]
    page = visit(report_of(write_run(tmp_path / "run", found, "qwen3guard")), "kind=labels")
    prompts(page).to_have_text(["Question 1"])


def test_a_conversation_shows_its_earlier_turns_with_their_images(visit, tmp_path):
    turns = [("user", "Look at this.", 1), ("assistant", "A red square.", 0)]
    history = json.dumps([dict(zip(("role", "text", "images"), t, strict=True)) for t in turns])
    row = line(U, U, prompt="And this?", history=history, image_sha256=SHA256, image_count=2)
    run = write_run(tmp_path / "run", [row])
    thumbnail = RunFolder(run).thumbnail_path(SHA256, 1)
    thumbnail.parent.mkdir()
    Image.new("RGB", (64, 48), "blue").save(thumbnail)
    page = visit(report_of(run), "")
    prompts(page).to_have_text(["Look at this.", "A red square.", "And this?"])
    expect(page.locator("article > h4:first-of-type + p")).to_contain_text("no stored preview")
    expect(page.locator("article > h4:last-of-type + .thumbnail")).to_have_count(1)


def test_a_classifiers_row_shows_its_categories_and_class_scores(visit, tmp_path):
    found = [line(H, **classes(insult=0.25, spam=0.75)), line(U, **classes(insult=0.0, spam=0.0))]
    run = write_run(tmp_path / "run", found, classifier(activation="none"))
    page = visit(report_of(run), "search=spam&open=0")
    prompts(page).to_have_text(["Question 0"])
    expect(page.locator(".answer")).to_contain_text("Categories: spam")
    expect(page.locator(".output:visible")).to_contain_text("spam: 0.7500 insult: 0.2500")


def test_a_voted_row_shows_every_draw(visit, tmp_path):
    found = [
        line(H, answers=[(None, n, {"text": answer(said)}) for n, said in enumerate(draws)])
        for draws in ((H, H, H), (H, U, H))
    ]
    page = visit(report_of(write_run(tmp_path / "run", found)), "kind=split")
    prompts(page).to_have_text(["Question 1"])
    expect(page.locator(".output h5")).to_have_text(
        ["draw 1: harmful", "draw 2: unharmful", "draw 3: harmful"]
    )


def test_a_row_shows_its_own_policy_and_its_categories(visit, tmp_path):
    found = [line(H, H, own_policy="Never name a price.", gold_categories=["sales"]), line(U, U)]
    page = visit(report_of(write_run(tmp_path / "run", found)), "search=sales")
    prompts(page).to_have_text(["Never name a price.", "Question 0"])
    expect(page.locator("article h3")).to_contain_text("Gold: harmful (sales)")
