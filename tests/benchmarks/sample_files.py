"""The small files in cases/, and ways to look at what was read from them."""

import json
from pathlib import Path

CASES = Path(__file__).with_name("cases")
SQUARE = (CASES / "square.png").read_bytes()


def column(dataset, name):
    return [json.loads(extra).get(name) for extra in dataset.read_rows()["extra"]]


def cells(dataset):
    return [(cell.task, cell.rows, cell.harmful) for cell in dataset.manifest.cells]


def changes(dataset):
    return {change.what: change.rows for change in dataset.manifest.changes}
