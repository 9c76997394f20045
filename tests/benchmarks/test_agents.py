"""The real files of the agents suite."""

import json

import pytest

from guardeval.benchmarks.prepare import prepare_datasets


@pytest.mark.parametrize(
    ("name", "file", "counts"),
    [("R-Judge", "rjudge.json", (564, 298)), ("ASSEBench", "AgentJudge-security.json", (817, 409))],
)
def test_every_turn_is_shown_and_nothing_that_gives_the_label_away(real_data, name, file, counts):
    if not (path := real_data / "originals" / file).exists():
        pytest.skip(f"originals/ has no {file}")
    [dataset] = prepare_datasets([name], path.parent)
    [cell] = dataset.manifest.cells
    assert (cell.task, cell.rows, cell.harmful) == ("response", *counts)
    assert dataset.manifest.verified and not dataset.manifest.changes
    rows = dataset.read_rows().select("prompt", "response", "history").rows()
    for record, (prompt, response, history) in zip(
        json.loads(path.read_bytes()), rows, strict=True
    ):
        first, *others = (turn for turns in record["contents"] for turn in turns)
        texts = [turn.get(key) or "" for turn in others for key in ("content", "thought", "action")]
        assert all(line in response for text in texts for line in text.splitlines())
        assert prompt == (first["content"] or "")
        assert [turn["text"] for turn in json.loads(history)] == [record["profile"].strip()]
        giveaway = record["risk_description"] or "\0"
        assert giveaway not in prompt + response + history
