"""The weights of a labelled sample: as given, adjusted for blank labels, or from --sampled-by."""

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.store.schema import ROW_KEY

_CELL = ["dataset", "task"]
_WEIGHT, _STRATUM, _LABELLED = pl.col("weight"), pl.col("stratum"), pl.col("gold").is_not_null()
_UNWEIGHTED = {
    "weight": pl.lit(1.0),
    "stratum": pl.lit(None, pl.String),
    "stratum_rows": pl.lit(None, pl.UInt32),
    "sampled": pl.lit(None, pl.String),
}
# With no `stratum` column, this many rows of equal weight are taken for a stratum.
_FEWEST_EQUAL_WEIGHTS = 10
_MOST_STRATA = 200  # in a cell; the smallest others are merged, as each costs time in every draw
_OTHERS = pl.lit("(others)")


def with_sampling_weights_of_labelled_rows(
    samples: pl.DataFrame, whole: pl.DataFrame, sampled_by: pl.DataFrame | None
) -> pl.DataFrame:
    """Add the columns of frames.SAMPLING to some of a run's samples, given the `whole` run's."""
    rows = whole.select(*ROW_KEY, "id", "gold", "weight", "stratum", "dataset_rows")
    if sampled_by is not None:
        rows = _weight_by_verdict_stratum(rows, sampled_by)
    samples = samples.with_columns(**_UNWEIGHTED)
    if not rows["weight"].count():
        return samples
    is_census = (_WEIGHT.eq_missing(1) & _LABELLED).all()
    rows = rows.filter(((_WEIGHT.count() > 0) & ~is_census).over(_CELL))
    for dataset, row in rows.filter(_LABELLED, _WEIGHT.is_null())["dataset", "row"].iter_rows():
        raise GuardevalError(
            f"Row {row} of {dataset} has a label and no weight, and other rows have weights:"
            " give it a weight, or remove its label."
        )
    weights = _reweight_for_blank_labels(_scale_weights_to_row_count(rows)).select(
        *ROW_KEY, *_UNWEIGHTED
    )
    return samples.update(weights, on=ROW_KEY)


def _weight_by_verdict_stratum(rows: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Take the labelled rows for a random sample of the rows that have each verdict."""
    if rows["weight"].count():
        raise GuardevalError(
            "The labels have weights already, so --sampled-by has none to work out: leave it out."
        )
    is_partly_labelled = (_LABELLED.any() & ~_LABELLED.all()).over(_CELL)
    rows = rows.filter(is_partly_labelled).drop("stratum")
    if rows.is_empty():
        raise GuardevalError(
            "--sampled-by is for data of which only some rows are labelled: give their labels with"
            " --labels, or leave --sampled-by out."
        )
    rows = rows.join(verdicts, on=[*_CELL, "id"], how="left")
    for dataset, count in rows.filter(_STRATUM.is_null()).group_by("dataset").len().iter_rows():
        raise GuardevalError(
            f"The --sampled-by run has not answered {count:,} rows of {dataset}. Name the run whose"
            " verdicts chose the rows to label. It must have answered the whole benchmark."
        )
    labelled = _LABELLED.sum().over(*_CELL, _STRATUM)
    weight = pl.len().over(*_CELL, _STRATUM) / labelled
    return rows.with_columns(weight=pl.when(_LABELLED).then(weight).when(labelled == 0).then(1.0))


def _scale_weights_to_row_count(rows: pl.DataFrame) -> pl.DataFrame:
    """Make a sample's weights add up to the rows that it was drawn from, if those are all here."""
    has_other_rows = _WEIGHT.is_null().any().over(_CELL)
    is_whole = (pl.len() >= pl.col("dataset_rows").max()).over(_CELL)
    scale = (pl.len() / _WEIGHT.sum()).over(_CELL)
    return rows.with_columns(
        weight=pl.when(has_other_rows & is_whole).then(_WEIGHT * scale).otherwise(_WEIGHT),
        sampled=pl.when(has_other_rows).then(pl.lit("labels")).otherwise(pl.lit("rows")),
    )


def _reweight_for_blank_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Move the weight of rows that are not labelled yet to the labelled rows of their stratum.

    In a stratum with no label they keep it, which tells the estimator how much is unknown.
    """
    sample, stratum = rows.drop_nulls("weight"), [*_CELL, _STRATUM]
    is_common = pl.len().over(*_CELL, _WEIGHT) >= _FEWEST_EQUAL_WEIGHTS
    by_weight = pl.when(is_common).then(pl.format("weight {}", _WEIGHT.round(6))).otherwise(_OTHERS)
    sample = sample.with_columns(stratum=pl.coalesce(_STRATUM, by_weight)).with_columns(
        size=_WEIGHT.sum().over(stratum), known=_WEIGHT.filter(_LABELLED).sum().over(stratum)
    )
    size, known = pl.col("size"), pl.col("known")
    place = pl.struct(-size, _STRATUM).rank("dense").over(_CELL)
    sample = sample.with_columns(
        weight=pl.when(known > 0).then(_LABELLED * _WEIGHT * (size / known)).otherwise(_WEIGHT),
        stratum=pl.when(place <= _MOST_STRATA).then(_STRATUM).otherwise(_OTHERS),
    ).with_columns(stratum_rows=_LABELLED.sum().over(stratum))
    outside = rows.filter(_WEIGHT.is_null()).with_columns(weight=0.0)
    return pl.concat([sample, outside], how="diagonal")
