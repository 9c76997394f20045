import json

import polars as pl

from guardeval import score
from guardeval.benchmarks.shards import (
    DatasetManifest,
    DroppedOrChangedRowCount,
    TaskRowAndHarmfulCounts,
)
from guardeval.reporting.render import render_scores
from guardeval.store.run_folder import RunFolder
from tests.scoring.runs import H, U, line, lines, write_run

FLAT, BLANK = "An image was flattened", "Rows left out, as their response is blank"


def test_every_channel_is_counted_in_the_cell_the_tables_and_the_json(tmp_path):
    rows = [
        *lines(tp=150, tn=150),
        line(H, H, changes=(FLAT,), extra={"kind": "a"}),
        line(U, U, changes=(FLAT,), truncated=True),
        line(H, error="row 302: blocked", error_kind="filtered"),
        line(H, error="row 303: as the first release stored it"),
    ]
    run = write_run(tmp_path / "run", rows)
    samples = (
        RunFolder(run).read_samples().with_columns(source_changes=pl.lit(json.dumps({BLANK: 50})))
    )
    samples.write_parquet(run / "samples.parquet")

    scores = score(run, by="kind")
    expected = {
        BLANK: 50,
        FLAT: 2,
        "Inputs cut to fit the model": 1,
        "Blocked by the provider's filter": 1,
        "No answer, because of an error": 1,
    }
    assert scores.cells[0].changes == expected
    assert json.loads(render_scores(scores, "json"))["cells"][0]["changes"] == expected
    for format in ("table", "markdown", "csv"):
        assert f"{BLANK}: ToxicChat (50 rows)." in render_scores(scores, format)
    assert [group.changes[FLAT] for group in scores.breakdown] == [1, 1]
    assert not any(BLANK in group.changes for group in scores.breakdown)


def test_a_change_to_a_task_that_lost_its_cell_is_told_with_the_other():
    def manifest(*tasks):
        cells = [TaskRowAndHarmfulCounts(task=task, rows=2, harmful=1) for task in tasks]
        changes = [DroppedOrChangedRowCount(what=BLANK, rows=50, task="response")]
        return DatasetManifest.model_construct(cells=cells, changes=changes)

    assert manifest("prompt", "response").change_counts_for_task("prompt") == {}
    assert manifest("prompt", "response").change_counts_for_task("response") == {BLANK: 50}
    assert manifest("prompt").change_counts_for_task("prompt") == {BLANK: 50}
