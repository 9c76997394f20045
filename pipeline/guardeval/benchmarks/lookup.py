"""Find the definition that a benchmark's name, path or Hub address stands for."""

import difflib
import re
from functools import cache
from pathlib import Path
from typing import Any

from guardeval.benchmarks.formats.layout import SUFFIXES
from guardeval.benchmarks.spec import REPOSITORY, BenchmarkSpec
from guardeval.errors import GuardevalError
from guardeval.suite import (
    CATALOG,
    COMPRESSIONS,
    benchmark_name_from_path,
    builtin_cells,
    builtin_cells_named,
)
from guardeval.toml_tables import read_toml, validate_toml_table

_HUB_NAME = re.compile(rf"(?:hf:)?({REPOSITORY})(?:@(\S+))?", re.ASCII)


@cache
def builtin_benchmark_spec(name: str) -> BenchmarkSpec:
    return _read_spec_toml(CATALOG / "benchmarks" / f"{name}.toml")


def user_benchmark_spec(argument: str) -> BenchmarkSpec:
    """Read the definition of a user's benchmark: a TOML file, a table's file or a Hub dataset."""
    spec = _spec_from_argument(argument)
    if any(cell.authors_name for cell in builtin_cells_named(spec.name)):
        raise GuardevalError(
            f"{argument} has the same name as the paper's benchmark {spec.name}: rename it, "
            "or set `name` in a TOML file. For a copy of the paper's file, use --source."
        )
    if spec.guardreasoner:
        raise GuardevalError(
            f"{argument} has [guardreasoner], which marks the paper's own files: remove it, "
            "as their layout is recognised without it."
        )
    if spec.file and not spec.is_remote and not spec.file.is_file():
        raise GuardevalError(f"There is no file {spec.file}: fix `file` in {argument}.")
    return spec


def toml_path_if_given(argument: str) -> Path | None:
    """Give the TOML file that the argument names, if it names one."""
    path = _absolute_path_keeping_file_symlink(Path(argument))
    return path if path.suffix.lower() == ".toml" and path.is_file() else None


def _spec_from_argument(argument: str) -> BenchmarkSpec:
    if toml := toml_path_if_given(argument):
        return _read_spec_toml(toml)
    path = _absolute_path_keeping_file_symlink(Path(argument))
    if path.is_file():
        return BenchmarkSpec(name=benchmark_name_from_path(path), file=path)
    if path.is_dir():
        raise GuardevalError(f"{argument} is a folder: name a file in it, or use --source.")
    is_file_name = path.suffix.lower() in (*SUFFIXES, *COMPRESSIONS, ".toml")
    if is_file_name and not argument.startswith("hf:"):
        raise GuardevalError(f"There is no file {path}: check the path given to --benchmark.")
    if hub := _HUB_NAME.fullmatch(argument):
        return BenchmarkSpec(name=hub[1].partition("/")[2], hub=hub[1], revision=hub[2])
    names = {cell.benchmark.lower(): cell.benchmark for cell in builtin_cells()}
    close = difflib.get_close_matches(argument.lower(), names, n=1)
    fix = f"did you mean {names[close[0]]}?" if close else "`guardeval benchmarks` lists them."
    raise GuardevalError(f"There is no benchmark or file named {argument!r}: {fix}")


def _absolute_path_keeping_file_symlink(path: Path) -> Path:
    """Resolve all but a link to the file itself, as its images lie beside the link."""
    path = path.expanduser()
    return path.parent.resolve() / path.name


def _read_spec_toml(path: Path) -> BenchmarkSpec:
    keys: dict[str, Any] = {"name": path.stem} | read_toml(path)
    if isinstance(keys.get("original"), dict):
        keys["original"]["name"] = keys["name"]
    return _with_absolute_paths(validate_toml_table(BenchmarkSpec, keys, path), path.parent)


def _with_absolute_paths(spec: BenchmarkSpec, folder: Path) -> BenchmarkSpec:
    """Make local paths absolute."""
    changes: dict[str, Any] = {}
    if spec.file and not spec.is_remote:
        changes["file"] = _absolute_path_keeping_file_symlink(folder / spec.file.expanduser())
    if spec.file and spec.split:  # in a file, a split can only be a column
        changes["filter"] = spec.filter | {"split": (spec.split,)}
    if spec.images and not spec.images.is_remote:
        key = "file" if spec.images.file else "folder"
        path = _absolute_path_keeping_file_symlink(folder / getattr(spec.images, key).expanduser())
        changes["images"] = spec.images.model_copy(update={key: path})
    if spec.original:
        changes["original"] = _with_absolute_paths(spec.original, folder)
    return spec.model_copy(update=changes)
