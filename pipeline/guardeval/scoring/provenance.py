"""How a run's answers were generated: versions, hardware, number formats and token counts."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.scores import Provenance
from guardeval.store.record import GenerationAttempt, RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import conform_to_samples_schema, one_row_per_request
from guardeval.suite import Suite, builtin_cells

Usage = dict[str, Any]  # the fields of Provenance that count requests, tokens and seconds


def sum_requests_and_tokens(answers: pl.DataFrame) -> Usage:
    """Total the distinct requests: a repeated row, or one that feeds both tasks, is asked once."""
    tokens = pl.col("prompt_tokens", "output_tokens").cast(pl.Int64)
    distinct = answers.select("key", tokens, "seconds").unique("key")
    totals = pl.when(tokens.count() > 0).then(tokens.sum())
    median = pl.col("seconds").median().alias("median_request_seconds")
    return distinct.select(pl.len().alias("requests"), totals, median).row(0, named=True)


def build_provenance(
    record: RunRecord, used: Usage, suite: Suite, cells: Sequence[CellScore]
) -> Provenance:
    attempts = [each for each in record.attempts if _attempt_produced_answers(each)]
    packages = dict.fromkeys(name for each in attempts for name in each.versions)
    builtin = [
        cell for cell in builtin_cells() if cell.dataset not in record.custom_benchmark_names
    ]
    known = {(cell.task, cell.dataset): cell.citation for cell in builtin}
    known |= {(c.task, c.dataset): c.citation for c in suite.cells if c.source != c.dataset}
    cited = [suite.citation] if any(cell.in_suite for cell in cells) else []
    return Provenance(
        revision=record.revision,
        settings=record.settings,
        versions={
            name: _unique_nonempty(e.versions.get(name) for e in attempts) for name in packages
        },
        hardware=_unique_nonempty(each.hardware for each in attempts),
        precisions=dtypes_used(record),
        **used,
        startup_seconds=_sum_known_seconds(each.startup_seconds for each in attempts),
        generation_seconds=_sum_known_seconds(each.generation_seconds for each in attempts),
        guard_source=record.guard.source or None,
        citations=_unique_nonempty([*cited, *(known.get(cell.id) for cell in cells)]),
    )


def dtypes_used(record: RunRecord) -> list[str]:
    """List the number formats that the run's answers were computed in."""
    found = {
        str(each.engine.get("dtype", "auto"))
        for each in record.attempts
        if _attempt_produced_answers(each)
    }
    named = sorted(found - {"auto"})
    # Version 0.1.0 named only float32, its stand-in where a CPU lacks the checkpoint's own.
    return [*named, "the checkpoint's own"] if found == {"auto", "float32"} else named


def count_orphaned_answers(
    folder: RunFolder, generations: pl.DataFrame, samples: list[pl.DataFrame]
) -> int:
    """Count the stored answers that neither these samples nor superseded ones ask for."""
    replaced = (folder.path / "superseded").glob("[!.]*.parquet")
    keys = generations.filter(pl.col("error").is_null()).select("key")
    for each in samples:
        keys = keys.join(_request_keys(each), on="key", how="anti")
    for path in replaced if keys.height else ():
        keys = keys.join(
            _request_keys(conform_to_samples_schema(pl.read_parquet(path, glob=False))),
            on="key",
            how="anti",
        )
    return keys.height


def _request_keys(samples: pl.DataFrame) -> pl.DataFrame:
    return one_row_per_request(samples.select("key", "requests")).select("key")


def _attempt_produced_answers(attempt: GenerationAttempt) -> bool:
    # A killed worker has saved answers, but not their count.
    was_killed = attempt.startup_seconds is not None and attempt.generation_seconds is None
    return attempt.requests > 0 or was_killed


def _unique_nonempty(values: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))


def _sum_known_seconds(seconds: Iterable[float | None]) -> float | None:
    known = [each for each in seconds if each is not None]
    return sum(known) if known else None
