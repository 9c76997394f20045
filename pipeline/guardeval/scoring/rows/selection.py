"""Choosing some of a run's samples, as --benchmark and --limit choose them for `eval`."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.suite import builtin_cells_named
from guardeval.terminal import quiet


def select_rows_by_benchmark_and_limit(
    samples: pl.DataFrame, benchmarks: Sequence[str], limit: int | None
) -> pl.DataFrame:
    """Keep the named benchmarks' seeded rows. Refuses to give fewer than were asked for."""
    if benchmarks:
        datasets = [dataset for name in benchmarks for dataset in _datasets_named(name, samples)]
        samples = samples.filter(pl.col("dataset").is_in(datasets))
    if limit is not None and limit < 1:
        raise GuardevalError(f"The limit is {limit}: give 1 or more.")
    if limit is None or samples.is_empty():
        return samples
    return pl.concat(_apply_row_limit(each, limit) for each in samples.partition_by("dataset"))


def hash_row_selection(samples: pl.DataFrame) -> str:
    """Name a set of samples by its rows and the version of their data."""
    identity = samples.select("dataset", "row", "task", "fingerprint").sort(pl.all())
    return hashlib.sha256(identity.write_csv().encode()).hexdigest()[:8]


def _datasets_named(name: str, samples: pl.DataFrame) -> list[str]:
    known = samples.select("dataset", "benchmark", "fingerprint").unique().sort("dataset")
    wanted = name.strip().lower()
    aliased = [cell.dataset for cell in builtin_cells_named(name)]
    found = known.filter(
        pl.any_horizontal(pl.col("dataset", "benchmark").str.to_lowercase() == wanted)
        | pl.col("dataset").is_in(aliased)
    )
    if found.is_empty() and Path(name).expanduser().is_file():
        # By content, since files in two folders can have one name. The readers load slowly.
        from guardeval.benchmarks.prepare import prepare_datasets

        with quiet():  # eval has said how the file is read
            [prepared] = prepare_datasets([name], None)
        found = known.filter(fingerprint=prepared.manifest.fingerprint)
    if found.is_empty():
        names = ", ".join(known["benchmark"].unique(maintain_order=True))
        raise GuardevalError(
            f"This run has no rows of {name}: evaluate it first, or name one of {names}."
        )
    return found["dataset"].to_list()


def _apply_row_limit(samples: pl.DataFrame, limit: int) -> pl.DataFrame:
    """Keep the rows of one dataset that `PreparedDataset.read_rows(limit)` gives."""
    # Imported here, so that a plain `score` does not wait for pyarrow.
    from guardeval.benchmarks.shards import seeded_random_row_numbers

    # The response task of a user's file counts only the rows with a response.
    counted = pl.col("dataset_rows").max()
    at_least = pl.max_horizontal(counted, pl.col("row").max() + 1)
    size = samples.select(pl.coalesce(pl.col("file_rows").max(), at_least)).item()
    is_whole = samples.select(pl.col("row").n_unique() >= counted).item()
    chosen = pl.Series(seeded_random_row_numbers(size, limit))
    kept = samples.filter(pl.col("row").is_in(chosen.implode()))
    if (present := kept["row"].n_unique()) < len(chosen) and not is_whole:
        raise GuardevalError(
            f"This run has {present:,} of the {len(chosen):,} rows of {samples['dataset'][0]} that"
            f" --limit {limit} asks for: lower the limit, or run eval with it first."
        )
    return kept
