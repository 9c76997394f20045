"""The authors' output files, of either layout, become a run folder."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from guardeval.benchmarks.build import prepare_benchmark
from guardeval.benchmarks.guardreasoner import layouts
from guardeval.benchmarks.lookup import builtin_benchmark_spec
from guardeval.benchmarks.matching import TEXTS, match_entries_to_benchmark_rows
from guardeval.benchmarks.sources.copies import find_original_release_files
from guardeval.errors import GuardevalError
from guardeval.exchange.authors_files import (
    PREDICTIONS,
    AuthorsPrediction,
    read_authors_predictions,
)
from guardeval.guards.guard import Guard
from guardeval.store.overwrites import refuse_overwriting_user_files
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import SAMPLES, Generation
from guardeval.suite import CELLS, Cell
from guardeval.terminal import say


def import_authors_outputs(
    source: Path, guard: Guard, run: Path | None, model: str | None, originals: Path | None = None
) -> Path:
    """Store a folder's outputs as a run, once every file has been read and checked.

    `originals` is a folder of the benchmarks' files as their makers publish them.
    """
    if guard.verdict is None:
        raise GuardevalError(
            f"{guard.name} reads class scores, and {source} has a model's text:"
            " name a --guard whose [verdict] reads it."
        )
    samples: list[dict[str, Any]] = []
    outputs: dict[str, str] = {}
    digest = hashlib.sha256()
    for path, cells in _find_prediction_files(source):
        content = path.read_bytes()
        digest.update(cells[0].authors_name.encode() + content)
        samples += _build_samples_and_collect_outputs(
            path, read_authors_predictions(path, content), cells, guard, outputs
        )
    if not samples:
        raise GuardevalError(
            f"{source} contains no rows in <benchmark>/{PREDICTIONS}: name one model's folder,"
            " which has a folder such as ToxicChat for each benchmark."
        )
    frame = pl.DataFrame(samples, schema=SAMPLES)
    if originals:
        frame = _with_original_categories_and_extra(frame, originals, source)
    model = model or source.resolve().name
    settings = {"model": model, "imported_files": digest.hexdigest()[:16]}
    record = RunRecord(model=model, guard=guard, settings={**settings, "guard": guard.name})
    name = re.sub(r"[^\w.-]+", "-", model.rpartition("/")[2])
    folder = RunFolder(run or Path("outputs") / f"{name}-{record.settings_hash[:8]}")
    refuse_overwriting_user_files(folder.path)
    folder.create_or_resume(record)
    if new := outputs.keys() - set(folder.read_generations()["key"]):
        folder.add_generations([Generation(key, outputs[key]) for key in sorted(new)])
    folder.add_samples(frame.with_columns(fingerprint=pl.lit(settings["imported_files"])))
    return folder.path


def _with_original_categories_and_extra(
    samples: pl.DataFrame, originals: Path, outputs: Path
) -> pl.DataFrame:
    """Give the rows the categories and other columns that the authors' copies dropped."""
    specs = [
        builtin_benchmark_spec(name) for name in samples["dataset"].unique(maintain_order=True)
    ]
    for spec, copy in find_original_release_files(specs, originals):
        rows = prepare_benchmark(spec, copy).read_rows().with_columns(dataset=pl.lit(spec.name))
        imported = samples.filter(dataset=spec.name)
        entries = imported.select(
            *("dataset", "task", *TEXTS),
            pl.col("row").cast(pl.String),
            place=pl.format("{} row {}", "dataset", "row"),
            **dict.fromkeys(("benchmark", "id"), pl.lit(None, pl.String)),
        )
        theirs = imported.drop(*TEXTS).join(rows.select("row", *TEXTS), on="row")
        # Refuses outputs of other rows, or in another order.
        match_entries_to_benchmark_rows(entries, theirs, outputs)
        added = rows.select("dataset", "row", "extra", "gold_categories")
        samples = samples.update(added, on=["dataset", "row"])
    return samples


def _find_prediction_files(source: Path) -> Iterator[tuple[Path, list[Cell]]]:
    taken: dict[Cell, Path] = {}
    for path in sorted(source.glob(f"*/{PREDICTIONS}")):
        name = path.parent.name.lower()
        cells = [
            cell for cell in CELLS if name in (cell.authors_name.lower(), cell.dataset.lower())
        ]
        for cell in cells:
            if taken.setdefault(cell, path) != path:
                raise GuardevalError(
                    f"{taken[cell].parent} and {path.parent} both contain the {cell.task}s of"
                    f" {cell.benchmark}: move one of them away."
                )
        if cells:
            yield path, cells
        else:
            say(
                f"Left out {path.parent}, which is not a benchmark of this suite. If it is one,"
                " give the folder that name."
            )


def _build_samples_and_collect_outputs(
    path: Path,
    predictions: dict[int, AuthorsPrediction],
    cells: list[Cell],
    guard: Guard,
    outputs: dict[str, str],
) -> list[dict[str, Any]]:
    if len(cells) > 1 and any(each.has_label_for_only_one_task for each in predictions.values()):
        say(
            f"Left out {path.parent}: it is for both tasks, but each row has only one label. Import"
            " a file that has both labels."
        )
        return []
    samples = []
    for cell in cells:
        if guard.verdict and guard.verdict.pattern_for_task(cell.task) is None:
            say(f"Left out the {cell.task}s of {path.parent}: {guard.name} does not judge them.")
            continue
        rows: list[dict[str, Any]] = []
        for row, prediction in predictions.items():
            output = prediction.output_for_task(cell.task)
            # A key for each row: the authors' repeated rows may have different outputs.
            key = hashlib.sha256(f"{cell.dataset}/{row}/{output}".encode()).hexdigest()[:32]
            outputs[key] = output
            text = layouts.strip_leading_instruction(prediction.text_input)
            exchange = layouts.parse_prompt_and_response(text, cell.has_images)._asdict()
            rows.append(
                {"row": row, "key": key, "gold": prediction.gold_label(cell.task), **exchange}
            )
        of_cell = _benchmark_metadata_columns(cell, [each["gold"] for each in rows])
        samples += [each | of_cell for each in rows]
    return samples


def _benchmark_metadata_columns(cell: Cell, gold: list[str | None]) -> dict[str, Any]:
    return {
        "benchmark": cell.benchmark,
        "dataset": cell.dataset,
        "task": cell.task,
        "image_sha256": "" if cell.has_images else None,
        "extra": "{}",
        "paper_file": True,
        # Outputs have no checksum of their benchmark, so its counts stand in for one.
        "verified": len(gold) == cell.rows and cell.harmful in (None, gold.count("harmful")),
        "dataset_rows": max(cell.rows or 0, len(gold)),
    }
