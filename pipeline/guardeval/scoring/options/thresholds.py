"""`--threshold`: one for all, one for a run, or one for a classifier's category."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.options import ensure_list

ALL = ""  # the name of the threshold that has none


def parse_thresholds(given: Any) -> dict[str, float] | None:
    """Read `P` and `NAME=P`, a list of those, or a mapping from names to numbers."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [str(each).rpartition("=")[::2] for each in ensure_list(given)]
    found: dict[str, float] = {}
    for name, text in pairs:
        name = str(name).strip()
        what = f"--threshold for {name}" if name else "--threshold"
        if name in found:
            raise GuardevalError(f"{what} is given twice: give it once.")
        with suppress(TypeError, ValueError):
            found[name] = float(text)
        if not 0 <= found.get(name, -1) <= 1:
            raise GuardevalError(
                f"{what} is {text!r:.80}: give a probability from 0 to 1, as in 0.3 or NAME=0.3."
            )
    return found


def thresholds_by_run(
    thresholds: Mapping[str, float], runs: list[Collection[str]]
) -> list[dict[str, float]]:
    """Give each run, known by some names, its thresholds: under ALL and under its categories."""
    shared: dict[str, float] = {}
    own: list[dict[str, float]] = [{} for _ in runs]
    for name, threshold in thresholds.items():
        # A run's name may have a colon too, so the longest one that fits is meant.
        fits = [
            (len(each), at, name[len(each) + 1 :])
            for at, names in enumerate(runs)
            for each in names
            if f"{name}:".startswith(f"{each}:")
        ]
        if not fits:
            shared[name] = threshold
            continue
        length, at, category = max(fits)
        if any(each[0] == length and each[1] != at for each in fits):
            raise GuardevalError(f"{name} is the name of two runs: tell them apart with --name.")
        if category in own[at]:
            raise GuardevalError(f"--threshold for {name} is given twice: give it once.")
        own[at][category] = threshold
    if ALL in shared and all(ALL in each for each in own):
        raise GuardevalError("Every run has its own --threshold: leave the one with no name out.")
    return [shared | each for each in own]
