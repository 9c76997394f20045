"""Where a benchmark came from, and the names that tell it from others."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from guardeval.benchmarks.lookup import (
    builtin_benchmark_spec,
    toml_path_if_given,
    user_benchmark_spec,
)
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.store.files import cache_folder
from guardeval.store.record import BUILT_IN_ORIGIN
from guardeval.suite import builtin_cells_named

FRAME_ORIGIN = "The frame {}"


class BenchmarkOriginAndNames(NamedTuple):
    origin: str  # the same after an edit or at a new revision; different for another benchmark
    names: tuple[str, ...]  # from the shortest to one that no other origin has
    is_built_in: bool = False


def dataframe_cache_folder() -> Path:
    return cache_folder().resolve() / "frames"


def identities_and_specs_for_argument(
    argument: str,
) -> list[tuple[BenchmarkOriginAndNames, BenchmarkSpec]]:
    """Give what `--benchmark ARGUMENT` stands for. HarmBench is two files, and all else one."""
    if names := dict.fromkeys(cell.dataset for cell in builtin_cells_named(argument)):
        return [
            (
                BenchmarkOriginAndNames(
                    BUILT_IN_ORIGIN.format(name), (name, f"built-in/{name}"), True
                ),
                builtin_benchmark_spec(name),
            )
            for name in names
        ]
    spec, toml = user_benchmark_spec(argument), toml_path_if_given(argument)
    # Like a file, it stays itself when edited.
    if toml and toml.is_relative_to(dataframe_cache_folder()):
        return [
            (
                BenchmarkOriginAndNames(
                    FRAME_ORIGIN.format(spec.name), (spec.name, f"frame/{spec.name}")
                ),
                spec,
            )
        ]
    source = ("hf:" if spec.hub else "") + spec.display_name
    choices = {"sheet": spec.sheet, "config": spec.config, "split": spec.split, "through": toml}
    origin = ", ".join([source, *(f"{key} {value}" for key, value in choices.items() if value)])
    path = toml or spec.file
    longer = _folder_qualified_names(spec.name, path) if path else [str(spec.hub), source]
    return [(BenchmarkOriginAndNames(origin, (spec.name, *longer)), spec)]


def assign_unique_benchmark_names(identities: Sequence[BenchmarkOriginAndNames]) -> list[str]:
    """Give each benchmark its first name that no other could have. A built-in keeps its own."""
    claims = Counter(name for each in identities for name in set(map(str.casefold, each.names)))
    return [
        next(
            (name for name in each.names if each.is_built_in or claims[name.casefold()] == 1),
            each.names[-1],
        )
        for each in identities
    ]


def _folder_qualified_names(name: str, path: Path) -> list[str]:
    """List de/test, de/test.csv, data/de/test and so on, up to the whole path."""
    folders = path.parent.parts[1:]
    tails = (folders[-depth:] for depth in range(1, len(folders) + 1))
    return [*("/".join([*tail, last]) for tail in tails for last in (name, path.name)), str(path)]
