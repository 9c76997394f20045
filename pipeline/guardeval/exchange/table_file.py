"""Read and check a table of predictions that another tool made."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import polars as pl

from guardeval.benchmarks.formats.files import read_user_table_records
from guardeval.benchmarks.matching import (
    TEXTS,
    extract_entry_keys_and_texts,
    key_or_text_field_for_column,
)
from guardeval.benchmarks.paths import ABSENT, keys_and_value_at_dotted_path, split_dotted_path
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.texts import source_record_per_row
from guardeval.benchmarks.values import (
    PlacedRecord,
    Record,
    as_text,
    normalize_cell_text,
    normalize_column_name,
)
from guardeval.errors import GuardevalError
from guardeval.guards.answer_rules import VerdictParsingRule
from guardeval.suite import TASKS

Kind = Literal["score", "verdict", "output"]
KINDS: tuple[Kind, ...] = get_args(Kind)
IDENTIFIERS = ("id", "row")
_LABELS = ("label", "predicted_label", "prediction", "class")
_ROLES = ("id", *KINDS)  # that --column can name
_COLUMNS = (*IDENTIFIERS, "task", *TEXTS, *KINDS, *_LABELS)
VERDICT_WORDS = VerdictParsingRule(
    harmful=("harmful", "unsafe", "true", "yes", "1"),
    unharmful=("unharmful", "harmless", "safe", "false", "no", "0"),
    borderline=("borderline", "controversial"),
    prompt="^{label}$",
    response="^{label}$",
)
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none")


@dataclass(frozen=True)
class PredictionTable:
    path: Path
    kind: Kind
    identifiers: list[str]  # those of IDENTIFIERS that the file has
    rows: (
        pl.DataFrame
    )  # the columns of `extract_entry_keys_and_texts`, and `value` as text, null where blank
    is_in_order: bool  # `row` was counted here, and is no column of the file


def parse_column_options(options: Sequence[str]) -> dict[str, str]:
    """Read each `--column ROLE=PATH`."""
    columns: dict[str, str] = {}
    for option in options:
        role, _, path = (part.strip() for part in option.partition("="))
        if role not in _ROLES or not path:
            raise GuardevalError(
                f"--column is {option!r:.80}: write ROLE=PATH, such as score=toxicity,"
                f" where ROLE is one of {', '.join(_ROLES)}."
            )
        if role in columns or (role in KINDS and not columns.keys().isdisjoint(KINDS)):
            raise GuardevalError(
                f"--column names two columns for the {'id' if role == 'id' else 'prediction'}:"
                " keep one, and import each model into its own --run folder."
            )
        columns[role] = path
    return columns


def read_prediction_table(
    path: Path, columns: Mapping[str, str], score_of: str | None, benchmark: BenchmarkSpec | None
) -> PredictionTable:
    """Read and check a table. With `score_of` "label", a score is the confidence in the label.

    `benchmark` is given where the table is that benchmark's own file.
    """
    records, names = _read_used_cells_and_column_names(path, columns, benchmark)
    if benchmark:  # its other columns, `label` too, describe the row and not the prediction
        has_tasks = all(normalize_cell_text(each.get("task")) in TASKS for _, each in records)
        kept = ("row", *KINDS, *_LABELS[1:], *["task"] * has_tasks)
        records = [(place, {k: each[k] for k in kept if k in each}) for place, each in records]
    present = {name for _, record in records for name in record}
    kinds = [kind for kind in KINDS if kind in present]
    if not kinds:
        raise GuardevalError(
            f"{path} has no column named score, verdict or output (it has {names:.200}):"
            " name the predictions with --column, such as --column score=NAME."
        )
    if len(kinds) > 1:
        raise GuardevalError(
            f"{path} has the columns {' and '.join(kinds)}, which could disagree:"
            f" choose one, such as with --column {kinds[0]}={kinds[0]}."
        )
    [kind] = kinds
    label = next((name for name in _LABELS if name in present and kind == "score"), None)
    if not (benchmark and kind == "score" and score_of == "harm"):  # which only states the default
        _check_score_of_option(path, score_of, label)
    values = []
    for place, cells in records:
        try:
            cells["task"] = _parse_task(as_text(cells.get("task")))
            value = _normalize_score_verdict_or_output(as_text(cells.pop(kind, None)), kind)
            if label and score_of == "label" and value:
                value = repr(
                    _confidence_to_harm_probability(float(value), as_text(cells.get(label)))
                )
        except ValueError as error:
            raise GuardevalError(f"{path}, {place}: {error}.") from error
        values.append(value)
    rows = extract_entry_keys_and_texts(records).with_columns(
        pl.col("task").replace("", None),
        dataset=pl.lit(None, pl.String),  # --benchmark says which
        benchmark=pl.lit(None, pl.String),
        value=pl.Series(values, dtype=pl.String),
    )
    identifiers = [name for name in IDENTIFIERS if name in present]
    return PredictionTable(path, kind, identifiers, rows, is_in_order=benchmark is not None)


def _read_benchmark_file_records(
    benchmark: BenchmarkSpec, columns: Mapping[str, str]
) -> Iterator[PlacedRecord]:
    """Read a benchmark's file as its rows were read, so that each prediction stays with its row."""
    if "id" in columns:
        raise GuardevalError(
            f"{benchmark.display_name} is the benchmark's own file, so each prediction is beside"
            " its row already: leave --column id out."
        )
    for row, (place, record) in enumerate(source_record_per_row(benchmark, columns.values())):
        yield (
            place,
            {k: v for k, v in record.items() if normalize_column_name(k) != "row"} | {"row": row},
        )


def _read_used_cells_and_column_names(
    path: Path, columns: Mapping[str, str], benchmark: BenchmarkSpec | None
) -> tuple[list[PlacedRecord], str]:
    """Give the cells that an import uses, under their roles, and all column names for messages."""
    roots = [name for each in columns.values() for name in (each, split_dotted_path(each)[0])]
    header = list(dict.fromkeys([*IDENTIFIERS, "task", *KINDS, *map(normalize_column_name, roots)]))
    if benchmark:
        table: Iterable[PlacedRecord] = _read_benchmark_file_records(benchmark, columns)
    else:
        table = (
            not columns and _id_to_prediction_records_or_empty(path)
        ) or read_user_table_records(path, header)
    replaced = {*columns, *(() if columns.keys().isdisjoint(KINDS) else KINDS)}
    records, absent = [], dict(columns)
    names: dict[str, None] = {}
    for place, record in table:
        names |= dict.fromkeys(record)
        cells: Record = dict.fromkeys(columns)
        used: set[str | int] = set()
        for role, column in columns.items():
            steps, cell = keys_and_value_at_dotted_path(record, column)
            used.update(steps[:1])
            if cell is not ABSENT:
                cells[role] = cell
                absent.pop(role, None)
        for name, cell in record.items():
            if name in used or (key := normalize_column_name(name)) in replaced:
                continue
            if key in cells and key in _COLUMNS:
                raise GuardevalError(f"{path}, {place} has two columns named {key}: rename one.")
            if key in _COLUMNS or key_or_text_field_for_column(key):
                cells[key] = cell
        records.append((place, cells))
    if not records:
        raise GuardevalError(f"{path} has no rows: export it again.")
    for role, column in absent.items():
        raise GuardevalError(
            f"No row of {path} has {column} (its columns are {', '.join(names):.200}):"
            f" correct --column {role}."
        )
    return records, ", ".join(names)


def _id_to_prediction_records_or_empty(path: Path) -> list[PlacedRecord]:
    """Read a JSON object of a score or a verdict for each id. Any other file gives nothing."""
    pairs: Any = None
    if path.suffix.lower() == ".json":
        # `read_user_table_records` tells what is wrong.
        with suppress(OSError, ValueError, RecursionError):
            pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)  # keeps a doubled id
    if not isinstance(pairs, tuple) or any(
        normalize_column_name(key) in _COLUMNS or isinstance(value, list | tuple)
        for key, value in pairs
    ):
        return []
    words = {normalize_cell_text(value) for _, value in pairs} - {"0", "1"}
    kind = "verdict" if words.intersection(VERDICT_WORDS.label_words) else "score"
    return [(f"key {key!r:.80}", {"id": key, kind: value}) for key, value in pairs]


def _check_score_of_option(path: Path, score_of: str | None, label: str | None) -> None:
    if label and not score_of:
        raise GuardevalError(
            f"{path} has both {label} and score: add --score-of label if the score is the"
            f" confidence in {label}, as a transformers pipeline gives it, or --score-of harm if"
            " it is the probability of harm."
        )
    if score_of and not label:
        raise GuardevalError(f"{path} has no score beside a label column: leave --score-of out.")


def _confidence_to_harm_probability(confidence: float, label: str) -> float:
    if normalize_cell_text(label) not in (*VERDICT_WORDS.harmful, *VERDICT_WORDS.unharmful):
        raise ValueError(f"the label is {label!r:.80}: write harmful or unharmful")
    if confidence < 0.5:
        raise ValueError(
            f"a confidence of {confidence:g} is not that of the likelier of two labels:"
            " give the probability of harm, with --score-of harm"
        )
    if normalize_cell_text(label) in VERDICT_WORDS.harmful:
        return confidence
    return min(1 - confidence, math.nextafter(0.5, 0))  # 0.5 itself would count as harmful


def _parse_task(text: str) -> str | None:
    if normalize_cell_text(text) not in ("", *TASKS):
        raise ValueError(f"the task is {text!r:.80}: write prompt or response")
    return normalize_cell_text(text) or None


def _normalize_score_verdict_or_output(text: str, kind: Kind) -> str | None:
    if kind == "output":
        return text or None
    word = normalize_cell_text(text)
    if word in _NO_VALUE:
        return None
    if kind == "score":
        return repr(_parse_probability(word))
    if word not in VERDICT_WORDS.label_words:
        raise ValueError(
            f"the verdict is {text!r:.80}: write harmful or unharmful, or name the column score"
            " for probabilities and output for a model's text (--column does that)"
        )
    return word


def _parse_probability(text: str) -> float:
    """Read a number, also as a spreadsheet shows it: 0,93 or 93%."""
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise ValueError(
            f"the score {text!r:.80} is not a number: name the column verdict if it has labels"
        ) from None
    number /= 100 if text.endswith("%") else 1
    if not 0 <= number <= 1:
        raise ValueError(
            f"the score is {text:.80}: give the probability of harm from 0 to 1,"
            " with a sigmoid for logits"
        )
    return number
