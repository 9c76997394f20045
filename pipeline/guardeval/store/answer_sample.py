"""strata.parquet: the rows that --precision estimates a figure for, and those that it drew."""

import polars as pl

from guardeval.store.parts import write_parquet
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import DERIVED_FROM, SAMPLES

ANSWER_SAMPLE = pl.Schema(
    {
        **{name: SAMPLES[name] for name in DERIVED_FROM},
        "stratum": pl.String(),
        "drawn": pl.Boolean(),
    }
)
_FILE = "strata.parquet"


def read_answer_sample(folder: RunFolder) -> pl.DataFrame:
    return folder.read_parquet_or_empty(_FILE, ANSWER_SAMPLE)


def write_answer_sample(folder: RunFolder, sample: pl.DataFrame) -> None:
    """Replace the stored sample of these rows' datasets, and keep that of the others."""
    others = read_answer_sample(folder).join(sample, on="dataset", how="anti")
    write_parquet(pl.concat([others, sample.select(*ANSWER_SAMPLE)]), folder.path / _FILE)


def has_legacy_sample_marker(folder: RunFolder) -> bool:
    """Tell whether guardeval 0.2.0 sampled here. It noted that it did, but not which rows."""
    return (folder.path / "sampled.json").exists()
