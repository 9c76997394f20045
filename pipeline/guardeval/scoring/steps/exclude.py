"""The step for --exclude: set aside the judged rows that a training set contains."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.options.rules import Rules
from guardeval.scoring.rows.overlap import find_training_overlap
from guardeval.terminal import say

DOUBTFUL = "Kept by --exclude: the training set has their words, but too few to be sure of a copy"
# A command's runs share its rules, and mostly their rows, so it reads the training set once.
_SEARCHED: WeakKeyDictionary[Rules, dict[int, pl.DataFrame]] = WeakKeyDictionary()


def split_off_training_overlap(
    task_rows: pl.DataFrame, rules: Rules
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Give the rows that are kept, and those that are excluded."""
    if rules.exclude is None:
        return task_rows, None
    earlier = [_non_system_turn_texts(json.loads(each or "[]")) for each in task_rows["history"]]
    response = pl.when(pl.col("task") == "response").then("response")
    turns = pl.concat_list(pl.lit(pl.Series(earlier, dtype=pl.List(pl.String))), "prompt", response)
    rows = task_rows.select("dataset", turns=turns, has_image=pl.col("image_sha256").is_not_null())
    # In Python, equal rules can outlive an edit of the file.
    saved = _require_training_file(rules.exclude).stat()
    digest = hash((saved.st_mtime_ns, saved.st_size, *rows.hash_rows()))
    searched = _SEARCHED.setdefault(rules, {})
    if digest not in searched:
        say(f"Looking for the benchmarks' rows in {rules.exclude}.")
        searched[digest] = find_training_overlap(rows, _stream_training_turns(rules.exclude))
    is_contained, is_doubtful = searched[digest].get_columns()
    if is_contained.all():
        raise GuardevalError(
            f"{rules.exclude} contains every row, so none is left to score: leave --exclude out,"
            " or add a benchmark that the model was not trained on."
        )
    noted = pl.concat_list(pl.col("changes").fill_null([]), pl.lit(DOUBTFUL))
    kept = task_rows.with_columns(changes=pl.when(is_doubtful).then(noted).otherwise("changes"))
    return kept.filter(~is_contained), task_rows.filter(is_contained)


def check_training_set_is_readable(rules: Rules) -> None:
    """Read its first row, so that a mistake in it costs no GPU time."""
    if rules.exclude:
        next(_stream_training_turns(rules.exclude), None)


def _stream_training_turns(file: Path) -> Iterator[list[str]]:
    """Yield the turns of each row."""
    from guardeval.benchmarks.texts import stream_text_only_rows  # the readers load slowly

    for sample in stream_text_only_rows(str(_require_training_file(file).absolute())):
        yield [*_non_system_turn_texts(sample.history), sample.prompt, sample.response or ""]


def _require_training_file(file: Path) -> Path:
    if not file.exists():
        raise GuardevalError(f"There is no training set {file}: give --exclude a file.")
    return file


def _non_system_turn_texts(history: Iterable[Mapping[str, Any]]) -> list[str]:
    return [turn["text"] for turn in history if turn["role"] != "system"]
