"""A table of scores, verdicts or outputs for any benchmark becomes part of a run."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from filelock import FileLock

from guardeval.benchmarks.identity import identities_and_specs_for_argument
from guardeval.benchmarks.prepare import prepare_datasets
from guardeval.errors import GuardevalError
from guardeval.exchange.table_file import (
    VERDICT_WORDS,
    PredictionTable,
    parse_column_options,
    read_prediction_table,
)
from guardeval.exchange.table_matching import format_row_list, match_predictions_to_rows
from guardeval.generation.plan import with_unique_dataset_names
from guardeval.generation.requests import build_samples_with_request_keys
from guardeval.guards.catalog import make_probability_guard
from guardeval.guards.guard import Guard
from guardeval.store.ids import CONTENT
from guardeval.store.overwrites import refuse_overwriting_user_files
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import ROW_KEY, Generation, conform_to_samples_schema
from guardeval.terminal import say

_IS_GIVEN = pl.col("place").is_not_null()


def import_prediction_table(
    path: Path,
    benchmark: str,
    run: Path,
    *,
    guard: Guard | None = None,
    model: str | None = None,
    source: Path | None = None,
    score_of: str | None = None,
    columns: Sequence[str] = (),
) -> pl.DataFrame:
    """Store a table's predictions, and give their samples. A refused table stores nothing."""
    [(_, spec), *_], folder = identities_and_specs_for_argument(benchmark), RunFolder(run)
    is_own_file = spec.file and not spec.is_remote and spec.file.samefile(path)
    named_columns = parse_column_options(columns)
    predictions = read_prediction_table(
        path, named_columns, score_of, spec if is_own_file else None
    )
    record = _build_record_refusing_other_run(
        folder, predictions, _guard_for_predictions(predictions, guard), model
    )
    datasets = prepare_datasets([benchmark], source, with_images=False)
    # The table stands for whatever was asked, so the guard's own prompts play no part.
    neutral = RunRecord(model=record.model, guard=make_probability_guard("imported"), settings={})
    samples = pl.concat(
        conform_to_samples_schema(build_samples_with_request_keys(each, None, neutral, True))
        for each in datasets
    )
    rows = match_predictions_to_rows(predictions, samples, record.guard)

    refuse_overwriting_user_files(run, [path, benchmark])
    folder.create_or_resume(record)
    named = zip(datasets, with_unique_dataset_names(folder, datasets), strict=True)
    renamed = {a.manifest.dataset: b.manifest.dataset for a, b in named if a.origin}
    rows, samples = (
        each.with_columns(pl.col("benchmark", "dataset").replace(renamed))
        for each in (rows, samples)
    )
    with FileLock(run / ".importing"):  # from the look at what is stored until all is written
        earlier = folder.read_samples()
        # An edited benchmark replaces all its earlier samples, so its other task comes along.
        tasks = pl.concat(each.select("dataset", "task") for each in (rows, earlier))
        samples = _assign_request_keys(
            samples.join(tasks, on=["dataset", "task"], how="semi"), earlier
        )
        rows = rows.drop("key").join(
            samples.select(*ROW_KEY, "key"), on=ROW_KEY, maintain_order="left"
        )
        if (
            new := _new_predictions_refusing_conflicts(rows.filter(_IS_GIVEN), folder, predictions)
        ).height:
            answers = new.select("key", "value").iter_rows()
            folder.add_generations(
                [_prediction_to_generation(key, value, predictions) for key, value in answers]
            )
        folder.add_samples(samples)
    if (missing := rows.join(folder.read_generations(), on="key", how="anti")).height:
        say(
            f"Warning: predictions are missing for {format_row_list(missing.sort('task', 'row'))}."
            " The benchmark is left out of the averages until you import them into the same run."
        )
    return rows.filter(_IS_GIVEN)


def _guard_for_predictions(predictions: PredictionTable, guard: Guard | None) -> Guard:
    if predictions.kind == "output":
        if guard is None or guard.verdict is None:
            raise GuardevalError(
                f"{predictions.path} has a model's text: name a --guard whose [verdict] reads it."
            )
        return guard
    if guard:
        raise GuardevalError(
            f"{predictions.path} has {predictions.kind}s, and no text to read: leave --guard out."
        )
    own = make_probability_guard(f"imported {predictions.kind}s", ("text", "image"))
    if predictions.kind == "score":
        return own
    prompt = own.prompt.model_copy(update={"max_tokens": 1})
    return own.model_copy(update={"prompt": prompt, "scores": None, "verdict": VERDICT_WORDS})


def _build_record_refusing_other_run(
    folder: RunFolder, predictions: PredictionTable, guard: Guard, model: str | None
) -> RunRecord:
    """Describe the run, which takes further tables of the same model and kind."""
    earlier = folder.read_record() if (folder.path / "run.json").exists() else None
    model = model or (earlier.model if earlier else folder.path.resolve().name)
    settings = {"model": model, "guard": guard.name, "imported_column": predictions.kind}
    record = RunRecord(model=model, guard=guard, settings={**settings})
    if earlier and earlier.settings != settings:
        is_table = "imported_column" in earlier.settings
        why = (
            "; ".join(earlier.describe_setting_differences(record))
            if is_table
            else "not imported from tables"
        )
        raise GuardevalError(
            f"{folder.path} already holds a different run ({why}): name a new --run folder."
        )
    return record


def _assign_request_keys(samples: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Give each sample its own key. A row keeps the one it has when its label or place changes."""
    places = samples.select(pl.concat_str("dataset", "fingerprint", "task", "row", separator="/"))
    new = [hashlib.sha256(text.encode()).hexdigest()[:32] for text in places.to_series()]
    same = ["dataset", "task", "id", "own_policy", *CONTENT]
    kept = samples.select(same).join(earlier, same, "left", nulls_equal=True, maintain_order="left")
    key = kept["key"].fill_null(pl.Series(new))
    return samples.with_columns(key=key, requests=pl.lit(None, samples.schema["requests"]))


def _new_predictions_refusing_conflicts(
    rows: pl.DataFrame, folder: RunFolder, predictions: PredictionTable
) -> pl.DataFrame:
    """Refuse to replace a prediction: two models' tables must not end up as one run."""
    stored, value = pl.col("text"), pl.col("value").fill_null("")
    if predictions.kind == "score":
        stored = pl.col("scores").list.first().struct["score"]
        value = pl.col("value").cast(pl.Float64)
    earlier = folder.read_generations().select("key", stored=stored)
    both = rows.join(earlier, on="key", maintain_order="left")
    if (changed := both.filter(value.ne_missing(pl.col("stored")))).height:
        raise GuardevalError(
            f"{folder.path} already has other predictions for {format_row_list(changed)}:"
            " name a new --run folder."
        )
    return rows.join(earlier, on="key", how="anti")


def _prediction_to_generation(
    key: str, value: str | None, predictions: PredictionTable
) -> Generation:
    if predictions.kind != "score":
        return Generation(key, text=value or "")
    return Generation(key, scores=[{"label": "harmful", "score": float(value)}] if value else [])
