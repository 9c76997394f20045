"""A threshold for each run, and for each of a classifier's categories."""

import json

import pytest

import guardeval
from guardeval import GuardevalError, Rules
from tests.scoring.runs import H, U, classes, classifier, invoke, line, lines, write_run

pytestmark = pytest.mark.usefixtures("runs")


def rates(*options, runs=("good", "eager")):
    found = json.loads(invoke("compare", *runs, *options, "--format=json").stdout)["runs"]
    return [(each["rules"]["threshold"], each["cells"][0]["false_positive_rate"]) for each in found]


def test_each_run_takes_its_own_threshold():
    assert rates() == [(None, 0), (None, 100)]
    assert rates("--threshold=eager=0.7") == [(None, 0), (0.7, 0)]
    assert rates("--threshold=good=0.05", "--threshold=eager=0.7") == [(0.05, 100), (0.7, 0)]
    assert rates("--threshold=0", "--threshold=eager=0.7") == [(0, 100), (0.7, 0)]
    assert rates("--name=a", "--name=b=c:d", "--threshold=b=c:d=0.7") == [(None, 0), (0.7, 0)]
    compared = guardeval.compare("good", "eager", threshold={"eager": 0.7})
    assert compared.runs[1].cells[0].false_positive_rate == 0


def test_a_run_is_also_known_by_its_path(tmp_path):
    runs = ("good", tmp_path / "eager")
    assert rates(f"--threshold={runs[1]}=0.7", runs=runs) == [(None, 0), (0.7, 0)]


def test_the_tables_say_whose_threshold_is_whose():
    text = invoke(
        "compare", "good", "eager", "--threshold=good=0.2", "--threshold=eager=0.7"
    ).stdout
    text = " ".join(text.split())
    assert "from a probability of 0.2. (good)" in text
    assert "from a probability of 0.7. (eager)" in text


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        (["0.3", "0.4"], "--threshold is given twice"),
        (["good=0.3", "good=0.4"], "for good is given twice"),
        (["good=0.3", "good/=0.4"], "is given twice"),
        (["good=30"], "for good is '30': give a probability from 0 to 1"),
        (["high"], "is 'high': give a probability"),
        (["gold=0.3"], "names gold, which is neither a run nor"),
        (["0.5", "good=0.3", "eager=0.3"], "Every run has its own"),
    ],
)
def test_a_mistaken_threshold_gets_a_sentence(thresholds, message):
    with pytest.raises(GuardevalError, match=message):
        rates(*(f"--threshold={each}" for each in thresholds))


def test_a_guard_that_writes_text_has_no_category_thresholds(tmp_path):
    with pytest.raises(GuardevalError, match="it scores none"):
        guardeval.score(write_run(tmp_path / "text", lines(tp=1)), threshold="hate=0.3")


ROWS = [(H, 0.3, 0.0), (U, 0.0, 0.6), (H, 0.0, 0.9), (U, 0.1, 0.1)]


@pytest.mark.parametrize(
    ("threshold", "named"),
    [
        (None, [[], ["insult"], ["insult"], []]),
        ("threat=0.2", [["threat"], ["insult"], ["insult"], []]),
        (["threat=0.2", "insult=0.8"], [["threat"], [], ["insult"], []]),
        (["0.8", "run:threat=0.2"], [["threat"], [], ["insult"], []]),
    ],
)
def test_each_category_takes_its_own_threshold(tmp_path, threshold, named):
    found = [line(gold, **classes(threat=threat, insult=insult)) for gold, threat, insult in ROWS]
    run = write_run(tmp_path / "run", found, classifier(activation="none"))
    judged = guardeval.load_run(run, Rules(threshold=threshold))
    assert judged["categories"].to_list() == named
    assert judged["predicted"].to_list() == list(map(bool, named))
    with pytest.raises(GuardevalError, match=r"names treat, .*\(threat, insult\)"):
        invoke("score", run, "--threshold", "treat=0.2")


def test_a_category_overrides_an_apis_flag_and_leaves_a_softmaxs_sum(tmp_path):
    api = classes(threat=0.3, insult=0.6, **{"flagged:threat": 0, "flagged:insult": 1})
    flags = write_run(
        tmp_path / "a", [line(H, **api)], classifier(activation="none", threshold="flags")
    )
    for threshold, named in [("threat=0.2", ["threat", "insult"]), ("insult=0.7", [])]:
        assert guardeval.load_run(flags, threshold=threshold)["categories"].to_list() == [named]
    thirds = [line(H, **classes(fine=0, threat=0, insult=0))]
    softmax = write_run(
        tmp_path / "b", thirds, classifier(activation="softmax", unharmful=["fine"])
    )
    assert guardeval.load_run(softmax)["predicted"].item()
    assert not guardeval.load_run(softmax, threshold="insult=0.9")["predicted"].item()
