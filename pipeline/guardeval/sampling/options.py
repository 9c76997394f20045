"""The options of `sample`."""

from dataclasses import dataclass
from pathlib import Path

from guardeval.options import Options, option

SAMPLE_RULES = ("threshold", "borderline")  # the scoring rules that decide what is flagged


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    rows: int = option(400, "N", "How many rows to label.", least=1)
    output: Path | None = option(
        None, "FILE", "A new .csv, .jsonl or .parquet file to write.", flag="--output -o"
    )
    benchmarks: tuple[str, ...] = option(
        (), "NAME|FILE", "Only this benchmark. Default: all that the runs have.", flag="--benchmark"
    )
    by: tuple[str, ...] = option((), "COLUMN", "Draw rows from every group of this column.")
    labels: Path | None = option(
        None, "FILE", "An earlier sample to extend. The new file keeps its rows and labels."
    )
    seed: int = option(0, "N", "Another seed draws other rows.", least=0, most=2**32 - 1)
