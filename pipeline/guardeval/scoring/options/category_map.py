"""`--categories`: which of a benchmark's categories each of a guard's stands for."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.options import ensure_list

CategoryMap = dict[str, list[str]]


def parse_category_map(given: Any) -> CategoryMap | None:
    """Read a mapping, TOML files of one, or pairs such as `S1=violence`."""
    found: CategoryMap = {}
    for each in [given] if isinstance(given, Mapping) else ensure_list(given or ()):
        for name, targets in _read_pair_or_toml_file(each).items():
            if isinstance(targets, Mapping) or not all(
                isinstance(target, str) and target.strip() for target in ensure_list(targets)
            ):
                raise GuardevalError(
                    f"--categories ties {name} to {targets!r:.80}: give a benchmark's category or"
                    ' a list of them, as in "S1" = "violence".'
                )
            found.setdefault(str(name), []).extend(ensure_list(targets))
    return found or None


def category_map_as_arguments(mapping: CategoryMap) -> list[str]:
    return [f"{name}={target}" for name, targets in mapping.items() for target in targets]


def _read_pair_or_toml_file(given: Any) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    name, equals, target = str(given).partition("=")
    if equals and not target.lower().endswith(".toml"):
        return {name: target}
    try:
        return tomllib.loads(Path(given).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise GuardevalError(
            f"--categories {given} cannot be read ({error}): name a TOML file with lines such as"
            ' "S1" = "violence", or write S1=violence.'
        ) from error
