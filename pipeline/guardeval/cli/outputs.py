"""An output never replaces an input."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from guardeval.benchmarks.cache import is_source_of_cached_dataset
from guardeval.cli.options import ANY_ENDING
from guardeval.errors import GuardevalError
from guardeval.store.overwrites import is_run_data, resolve_option_values_as_paths

_SCANS = {".csv": pl.scan_csv, ".jsonl": pl.scan_ndjson, ".parquet": pl.scan_parquet}
_IN_OUR_TABLES = {"benchmark", "row", "task"}


def check_output_path_is_safe(
    path: Path, endings: Sequence[str], other_options: Iterable[object] = ()
) -> None:
    """Refuse to write where data would be lost. An earlier output may be replaced."""
    place = path.expanduser().resolve()
    if (place.suffix or place.is_file()) and place in resolve_option_values_as_paths(other_options):
        what = "named twice in this command"
    elif place.is_dir() and endings != ANY_ENDING:
        what = "a folder"
    elif is_run_data(place):
        what = "among a run's own files"
    elif place.is_file() and is_source_of_cached_dataset(place):
        what = "part of a benchmark"
    elif place.is_file() and place.stat().st_size and _is_table_not_written_by_guardeval(place):
        what = "a table that guardeval did not write"
    elif path.suffix.lower() not in endings and endings != ANY_ENDING:
        wanted = " or ".join(filter(None, endings))
        raise GuardevalError(
            f"{path} cannot be written with that ending: end its name in {wanted}."
        )
    else:
        return
    raise GuardevalError(f"{path} is {what}, so nothing is written there: name another file.")


def _is_table_not_written_by_guardeval(path: Path) -> bool:
    """Tell by its columns, since a run does not know where its benchmarks are now."""
    if not (scan := _SCANS.get(path.suffix.lower())):
        return False
    try:
        with path.open("rb") as file:
            return not _IN_OUR_TABLES.issubset(scan(file).collect_schema())  # type: ignore[operator]
    except pl.exceptions.PolarsError:
        return True
