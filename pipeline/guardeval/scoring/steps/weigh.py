"""The weights that depend on the answers: of a --precision sample, and of flagged rows alone."""

from collections.abc import Sequence

import polars as pl

from guardeval.scoring.results.cells import IS_FLAGGED
from guardeval.store.answer_sample import has_legacy_sample_marker, read_answer_sample
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import DERIVED_FROM
from guardeval.suite import TASKS

_CELL = ["dataset", "task"]
_STATUS, _WEIGHT, _STRATUM = pl.col("status"), pl.col("weight"), pl.col("stratum")
_SAMPLED, _LABELLED = pl.col("sampled"), pl.col("truth").is_not_null()
_DRAWN, _HAS_STRATUM = pl.col("drawn"), pl.col("answer_stratum").is_not_null()
_BY_CHANCE = 0.001  # the most likely that a random sample may be to have flagged rows alone


def reweight_rows_after_judging(
    rows: pl.DataFrame, folder: RunFolder, sample: pl.DataFrame | None
) -> pl.DataFrame:
    """Weight judged rows. Without a `sample`, the folder's own is used while it lacks answers."""
    rows = _weight_flagged_only_labels(rows)
    if sample is not None:
        return _weight_by_answer_sample(rows, sample, always=True)
    rows = _weight_by_answer_sample(rows, read_answer_sample(folder), always=False)
    return _weight_legacy_sample_by_label(rows) if has_legacy_sample_marker(folder) else rows


def _weight_flagged_only_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Where only flagged rows are labelled, let them stand for the flagged rows and no others.

    The passed rows become a stratum with no label, so precision is known and recall is not.
    """
    if not 0 < rows["truth"].null_count() < rows.height:
        return rows
    passed, flagged = IS_FLAGGED.eq_missing(False), IS_FLAGGED.eq_missing(True)
    is_not_by_chance = (flagged & _LABELLED).sum() * IS_FLAGGED.mean().log() < pl.lit(
        _BY_CHANCE
    ).log()
    in_sample = _LABELLED | (_SAMPLED.is_not_null() & (_WEIGHT > 0))
    only_flagged = (
        is_not_by_chance & ~(passed & in_sample).any() & _SAMPLED.ne_missing("rows").all()
    )
    found = rows.with_columns(only_flagged=only_flagged.over(_CELL))
    if not found["only_flagged"].any():
        return rows
    scale = ((~passed).sum() / _WEIGHT.filter(in_sample).sum()).over(_CELL)
    name = (
        pl.when(passed).then(pl.lit("passed")).when(in_sample).then(_STRATUM.fill_null("flagged"))
    )
    changed = {
        "weight": pl.when(passed).then(1.0).otherwise(in_sample * _WEIGHT * scale),
        "stratum": name,
        "stratum_rows": pl.col("stratum_rows").fill_null(_LABELLED.sum().over(_CELL)),
        "sampled": pl.lit("labels"),
    }
    return found.with_columns(_replace_columns_where(pl.col("only_flagged"), changed)).drop(
        "only_flagged"
    )


def _weight_by_answer_sample(
    rows: pl.DataFrame, sample: pl.DataFrame, always: bool
) -> pl.DataFrame:
    """Score only the `sample` in the cells that it covers: until they are answered, or `always`."""
    if sample.is_empty():
        return rows
    sample = sample.rename({"stratum": "answer_stratum"})
    found = rows.join(sample, on=DERIVED_FROM, how="left", maintain_order="left")
    is_needed = (_HAS_STRATUM & (_STATUS == "missing")).any().over(_CELL) | always
    return _weight_drawn_rows_by_stratum(found, is_needed & _HAS_STRATUM.any().over(_CELL))


def _weight_legacy_sample_by_label(rows: pl.DataFrame) -> pl.DataFrame:
    """Weight an unfinished cell's answers by label, since they may have been sampled by label.

    They may also be those of an interrupted run, so the cell stays incomplete.
    """
    truths = (pl.col("truth").filter(task=task).first().over("dataset", "row") for task in TASKS)
    stratum = pl.concat_str([each.cast(pl.String).fill_null("") for each in truths], separator=" ")
    found = rows.with_columns(answer_stratum=stratum, drawn=_STATUS != "missing")
    is_unfinished = (_DRAWN.any() & ~_DRAWN.all() & _SAMPLED.is_null().all()).over(_CELL)
    return _restore_missing_status(_weight_drawn_rows_by_stratum(found, is_unfinished), rows)


def reweight_to_shared_answer_sample(runs: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Give runs on the same rows one sample, so that they can be paired: the rows that all drew."""
    is_sampled = [rows.select(_SAMPLED.eq_missing("answers")).to_series() for rows in runs]
    if not any(each.any() for each in is_sampled):
        return list(runs)
    strata = (
        pl.when(each).then(rows["stratum"]) for each, rows in zip(is_sampled, runs, strict=True)
    )
    drawn = (~each | (rows["weight"] > 0) for each, rows in zip(is_sampled, runs, strict=True))
    common = pl.select(
        answer_stratum=pl.concat_str(strata, separator="; ", ignore_nulls=True).replace("", None),
        drawn=pl.all_horizontal(drawn),
    )
    in_any = pl.select(pl.any_horizontal(is_sampled)).to_series()
    return [
        _restore_missing_status(_weight_drawn_rows_by_stratum(x.hstack(common), pl.lit(in_any)), x)
        for x in runs
    ]


def _weight_drawn_rows_by_stratum(rows: pl.DataFrame, is_sampled: pl.Expr) -> pl.DataFrame:
    """Give a row that is `drawn` the weight of its share of its `answer_stratum`."""
    stratum = [*_CELL, "answer_stratum"]
    drawn_rows = _DRAWN.sum().over(stratum)
    counts = _DRAWN.fill_null(_LABELLED)  # a row outside the strata stands for itself
    # With no drawn row in the stratum, as under --limit, nothing stands for its rows.
    left_out = pl.when(_HAS_STRATUM & (drawn_rows == 0)).then(pl.lit("missing"))
    weighted = {
        "weight": pl.when(~counts)
        .then(0.0)
        .when(_HAS_STRATUM)
        .then(pl.len().over(stratum) / drawn_rows)
        .otherwise(1.0),
        "stratum": pl.col("answer_stratum"),
        "stratum_rows": drawn_rows,
        "sampled": pl.lit("answers"),
    }
    unused = {
        **dict.fromkeys(("outcome", "predicted", "probability", "draw_outcomes"), pl.lit(None)),
        "counts_as_wrong": pl.lit(False),
        "status": left_out.otherwise(pl.lit("not_sampled")),
    }
    is_sampled &= _SAMPLED.fill_null("answers") == "answers"
    is_unused = is_sampled & ~counts & (_STATUS != "not_applicable")
    changed = rows.with_columns(
        *_replace_columns_where(is_sampled, weighted), *_replace_columns_where(is_unused, unused)
    )
    return changed.drop("answer_stratum", "drawn")


def _restore_missing_status(rows: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows missing that were, so that an unfinished run does not pass for a sample."""
    return rows.with_columns(
        status=before["status"].zip_with(before["status"] == "missing", rows["status"])
    )


def _replace_columns_where(condition: pl.Expr, columns: dict[str, pl.Expr]) -> list[pl.Expr]:
    return [
        pl.when(condition).then(new).otherwise(name).alias(name) for name, new in columns.items()
    ]
