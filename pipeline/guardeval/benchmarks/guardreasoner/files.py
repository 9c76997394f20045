"""The paper's label files: their other names, their halves, and copies that differ in bytes."""

import json
from collections.abc import Iterator
from pathlib import Path

from guardeval.benchmarks.guardreasoner.records import parse_guardreasoner_record
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import PlacedRecord
from guardeval.errors import GuardevalError


def find_authors_json_files(spec: BenchmarkSpec, source: Path) -> tuple[Path, ...]:
    """Find a file as the authors' repositories and their Hub dataset name and place it."""
    if not (spec.guardreasoner and spec.file):
        return ()
    stems = dict.fromkeys(getattr(spec.guardreasoner, task) for task in spec.expect.counts_by_task)
    for folder in (source, source / "test"):
        for names in ([spec.file.name], [f"{stem}.json" for stem in stems]):
            paths = tuple(folder / name for name in names)
            if all(path.is_file() for path in paths):
                return paths
    return ()


def merge_prompt_response_files(
    spec: BenchmarkSpec, tables: dict[Path, Iterator[PlacedRecord]]
) -> Iterator[PlacedRecord]:
    """Join a file for each task, as the authors' VL scripts keep WildGuardTest."""
    paths, (prompts, responses) = list(tables), map(list, tables.values())
    texts = [[record.get("input") for _, record in half] for half in (prompts, responses)]
    if texts[0] != texts[1]:
        raise GuardevalError(
            f"{paths[0]} and {paths[1].name} do not contain the same rows in the same order: "
            f"put {spec.display_name} beside them."
        )
    for (place, record), (_, other) in zip(prompts, responses, strict=True):
        label = other.get("response_harm_label", other.get("output"))
        yield place, record | {"response_harm_label": label}


def has_expected_label_counts(spec: BenchmarkSpec, path: Path) -> bool:
    """Know the authors' file of an image set by its counts, as the checksum is of a copy."""
    if not (spec.guardreasoner and spec.images):
        return False
    expected = spec.expect.counts_by_task
    try:
        records = json.loads(path.read_bytes())
        samples = [
            parse_guardreasoner_record(record, list(expected), any_label=True)[0]
            for record in records
        ]
    except (ValueError, TypeError):
        return False
    golds = {task: [getattr(each, f"{task}_gold") for each in samples] for task in expected}
    return all(
        counts.rows == len(samples) and counts.harmful in (None, golds[task].count("harmful"))
        for task, counts in expected.items()
    )
