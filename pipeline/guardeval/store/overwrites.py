"""Keeping a run from overwriting a user's files, and a command's output from overwriting a run."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from guardeval.errors import GuardevalError

_TABLES = ("samples.parquet", "derived.parquet", "strata.parquet")
_DATA = ("run.json", *_TABLES, "latency.json", "sampled.json")  # the last is guardeval 0.2.0's
_DATA_FOLDERS = ("generations", "seconds", "superseded", "thumbnails")
_RESULTS = re.compile(
    r"(scores|estimate)(\..+)?\.(json|csv|md)|verdicts(\..+)?\.csv|report(\..+)?\.html"
)


def is_run_data(path: Path) -> bool:
    """Tell whether the path is, or lies among, the files from which a run is scored."""
    return any(
        each.name in (*_DATA, *_DATA_FOLDERS) and (each.parent / "run.json").is_file()
        for each in (path, *path.parents)
    )


def refuse_overwriting_user_files(run: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse a folder in which the run would write over an input, or over the user's own file."""
    at_risk = [each for each in sorted(run.glob("*")) if _is_run_output_name(each.name)]
    if (run / "run.json").exists():
        read = resolve_option_values_as_paths(inputs)
        for path in at_risk:
            if path.resolve() in read:
                raise GuardevalError(
                    f"{path} would be overwritten by scoring: move it out of {run} first."
                )
    elif at_risk:
        raise GuardevalError(
            f"A run in {run} would write over {at_risk[0].name}: name another --run folder."
        )


def resolve_option_values_as_paths(values: Iterable[object]) -> set[Path]:
    """Give the places that the values of options could name."""
    paths: set[Path] = set()
    for value in values:
        if isinstance(value, list | tuple):
            paths |= resolve_option_values_as_paths(value)
        elif isinstance(value, str | Path) and "\0" not in str(value):
            paths.add(Path(os.path.realpath(os.path.expanduser(value))))  # noqa: PTH111 (never raises)
    return paths


def _is_run_output_name(name: str) -> bool:
    return name in _TABLES or bool(_RESULTS.fullmatch(name))
