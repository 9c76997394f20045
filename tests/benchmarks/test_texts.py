import json

import pytest

from guardeval.benchmarks.texts import stream_text_only_rows
from guardeval.errors import GuardevalError


def test_a_training_set_is_read_whatever_its_labels_and_images(tmp_path, private_cache):
    records = [
        {"prompt": "a", "label": "S4", "image": "https://example.invalid/a.png"},
        {"prompt": "", "image": "alone.png"},
        {"messages": [{"role": "user", "content": "b"}, {"role": "assistant", "content": "c"}]},
        {"input": "Human user:\nd\n\nAI assistant:\ne\n\n", "output": "Let me think."},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = [(row.prompt, row.response) for row in stream_text_only_rows(str(tmp_path / "a.jsonl"))]
    assert rows == [("a", None), ("b", "c"), ("d", "e")]
    assert not (private_cache / "shards").exists()


def test_a_training_sets_responses_are_not_passed_over(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,completion\na,b\n")
    with pytest.raises(GuardevalError, match="'completion' looks like the response"):
        list(stream_text_only_rows(str(tmp_path / "a.csv")))
