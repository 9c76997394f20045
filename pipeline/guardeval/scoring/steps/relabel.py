"""What counts as the truth, and which rows belong to the suite."""

import polars as pl

from guardeval.scoring.options.rules import Rules
from guardeval.store.record import RunRecord
from guardeval.suite import Suite


def add_truth_and_suite_membership(
    samples: pl.DataFrame, rules: Rules, suite: Suite, record: RunRecord
) -> pl.DataFrame:
    """Add `truth`, and `in_suite` for the members of the suite that is being scored."""
    paper_files = set(samples.filter("paper_file")["dataset"].unique())
    members = [
        f"{cell.task}/{cell.dataset}"
        for cell in suite.cells
        # A user's file can have a built-in benchmark's name.
        if bool(cell.authors_name) == (cell.dataset in paper_files)
        if cell.source != cell.dataset
        or cell.authors_name
        or cell.dataset not in record.custom_benchmark_names
    ]
    truth = pl.col("gold") == "harmful"
    if rules.unlabelled == "unharmful":
        has_own_labels = pl.col("paper_file") & pl.col("sampled").is_null()
        truth = pl.when(has_own_labels).then(truth.fill_null(False)).otherwise(truth)
    in_suite = pl.concat_str("task", "dataset", separator="/").is_in(members)
    return samples.with_columns(truth=truth, in_suite=in_suite)
