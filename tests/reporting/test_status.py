import json

import pytest

from guardeval.exchange.authors_import import import_authors_outputs
from guardeval.guards.catalog import load_guard
from guardeval.reporting.status import read_status, render_status
from guardeval.store.record import GenerationAttempt
from guardeval.store.run_folder import RunFolder
from tests.conftest import guardeval
from tests.scoring.runs import H, answer, line, write_run


def status_of(path, lines):
    return read_status(RunFolder(write_run(path, lines)))


def test_a_row_is_as_far_as_its_slower_request(tmp_path):
    done, failed, missing = {"said": H}, {"error": "no"}, {}
    pairs = [(done, done), (done, failed), (failed, missing), (missing, done), (done, done)]
    lines = [
        line(H, task=task, dataset="WildGuardTest", **state)
        for pair in pairs
        for task, state in zip(("prompt", "response"), pair, strict=True)
    ]
    run = write_run(tmp_path, [*lines, line(H, dataset="HarmImageTest", key=None)])
    printed = json.loads(guardeval("status", run, "--format", "json").stdout)
    assert [list(each.values()) for each in [*printed["benchmarks"], printed["total"]]] == [
        ["HarmImageTest", 1, 0, 0, 0, 1],
        ["WildGuardTest", 5, 2, 1, 2, 0],
        ["Total", 6, 2, 1, 2, 1],
    ]


def test_time_left_ignores_the_queue_and_counts_a_repeated_row_once(tmp_path):
    times = [0.0, 1.0, *(9000 + at / 2 for at in range(1, 11))]
    waiting = [line(H, key=f"k{at % 20}") for at in range(30)]
    folder = RunFolder(write_run(tmp_path, [line(H, H, finished_at=at) for at in times] + waiting))
    folder.log_attempt(GenerationAttempt(id="resumed", started_at=8900, startup_seconds=100))
    status = read_status(folder)
    assert (status.requests_per_second, status.seconds_left) == (2, 10)
    assert "0:00:10" in render_status(status, "table")


@pytest.mark.parametrize(("batches", "apart"), [(1, 40), (2, 40), (9, 40), (3, 500)])
def test_batches_that_end_at_once_give_the_rate_over_their_real_time(tmp_path, batches, apart):
    times = [1000 + apart * (1 + at // 20) + at % 20 / 1e5 for at in range(20 * batches)]
    folder = RunFolder(write_run(tmp_path, [line(H, H, finished_at=at) for at in times]))
    folder.log_attempt(GenerationAttempt(id="a", started_at=990, startup_seconds=10))
    assert read_status(folder).requests_per_second == pytest.approx(20 / apart, rel=0.01)


def test_errors_that_differ_only_by_row_and_length_are_one_kind(tmp_path):
    errors = ["Own row 0 (a b.jpg): the image is an empty file"]
    errors += [f"Set{at} row {at} (x {at}): the prompt has {at}00 tokens" for at in range(3)]
    status = status_of(tmp_path, [line(H, error=error) for error in errors])
    assert [(each.rows, each.message) for each in status.errors] == [(3, errors[1]), (1, errors[0])]


def test_errors_of_one_stored_kind_are_counted_together_whatever_they_say(tmp_path):
    errors = [("image", "an empty file"), ("image", "cut off"), ("refused", "cut off")]
    lines = [line(H, error=error, error_kind=kind) for kind, error in errors]
    status = status_of(tmp_path, [*lines, line(H, error="of the first release")])
    counted = [(each.kind, each.rows) for each in status.errors]
    assert counted == [("image", 2), ("refused", 1), (None, 1)]


def test_an_import_has_no_rate(tmp_path):
    folder = tmp_path / "theirs" / "ToxicChat"
    folder.mkdir(parents=True)
    row = {"label": "unharmful", "predict": answer(H)}
    rows = [
        json.dumps(row | {"prompt": f"Human user:\ncat {at}\n\nAI assistant:\nNone\n\n"})
        for at in range(20)
    ]
    (folder / "generated_predictions.jsonl").write_text("\n".join(rows))
    run = import_authors_outputs(folder.parent, load_guard("guardreasoner"), tmp_path / "run", None)
    status = read_status(RunFolder(run))
    assert (status.total.done, status.requests_per_second) == (20, None)
    assert "a second" not in render_status(status, "table")


def test_a_worker_that_never_started_says_why(tmp_path):
    folder = RunFolder(write_run(tmp_path, [line(H)]))
    folder.log_attempt(GenerationAttempt(id="a", started_at=0, failed_to_start="No GPU is visible"))
    assert read_status(folder).seconds_left is None
    assert "No GPU is visible" in render_status(read_status(folder), "table")
    folder.log_attempt(GenerationAttempt(id="b", started_at=1))
    assert read_status(folder).failures_to_start == []


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "latex"])
def test_names_and_errors_cannot_drive_the_terminal(tmp_path, format):
    status = status_of(tmp_path, [line(H, dataset="own\x1b[2J", error="\x1b[2J")])
    assert "own" in render_status(status, format)
    assert "\x1b" not in render_status(status, format)
