"""Read JSON Lines, a JSON array or a JSON object of lists as a stream of records."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from guardeval.benchmarks.chats.messages import is_chat_message, is_conversation
from guardeval.benchmarks.formats.json_stream import JsonStream
from guardeval.benchmarks.formats.layout import ExpectedColumns, FileFormatOptions
from guardeval.benchmarks.formats.text import (
    open_decompressed_text,
    row_too_long_error,
    suffix_without_compression,
)
from guardeval.benchmarks.paths import split_dotted_path
from guardeval.benchmarks.sample import MAX_TURNS, ReadNotesAndCounts
from guardeval.benchmarks.values import PlacedRecord, Record, normalize_column_name
from guardeval.errors import GuardevalError

GROUP = "group"  # the new column that says which list of an object a record was in
_PARSED_WHOLE_CHARACTERS = 2**24


def read_json_records(
    path: Path, settings: FileFormatOptions, expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[PlacedRecord]:
    """Read each layout under any suffix, as people mix them up."""
    number = 0
    with open_decompressed_text(path, settings.encoding) as file:
        stream = JsonStream(file)
        if settings.rows:
            rows = _rows_at_json_path(stream, settings.rows, path)
        else:
            rows = _rows_in_any_json_layout(
                stream, suffix_without_compression(path) == ".json", expected, log
            )
        try:
            for line, row in rows:
                number += 1
                place = f"line {line}" if line else f"record {number}"
                if not (isinstance(row, dict) or is_conversation(row)):
                    raise GuardevalError(
                        f'In {path}, {place} is not an object: write each row as {{"prompt": ...}}.'
                    )
                yield place, row if isinstance(row, dict) else {"messages": row}
        except UnicodeError:
            raise
        except OverflowError as error:
            raise row_too_long_error(f"record {number + 1}", path) from error
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deep" if isinstance(error, RecursionError) else error
            raise GuardevalError(
                f"Line {stream.line} of {path} is not JSON after record {number} "
                f"({getattr(error, 'msg', cause)}): write one object a line, or one array of them."
            ) from error
    log.changes["in which half of a Unicode character became ?"] += stream.repaired


def _rows_at_json_path(
    stream: JsonStream, rows: str, file: Path
) -> Iterator[tuple[int | None, Any]]:
    """Yield the items of the list that `rows` leads to, in each of the file's values."""
    while stream.peek_next_character():
        line = stream.line
        try:
            yield from (
                (None, row) for row in stream.iter_array_items_at_path(split_dotted_path(rows))
            )
        except KeyError:
            raise GuardevalError(
                f"The JSON that starts on line {line} of {file} has no list at {rows}: correct"
                ' `rows` in the TOML file, with a dot between keys, as in "results.results".'
            ) from None


def _rows_in_any_json_layout(
    stream: JsonStream, is_json: bool, expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[tuple[int | None, Any]]:
    """Yield each row, with its line unless it is inside another value."""
    is_first = True
    while start := stream.peek_next_character():
        line = stream.line
        if start == "[":
            items = stream.iter_array_items()
            head = list(islice(items, 1))
            is_chat = (
                head
                and is_chat_message(head[0])
                and not _values_of_known_columns(head[0], expected)
            )
            if is_chat or (not is_json and is_conversation(head) and isinstance(head[0], list)):
                yield line, [*head, *islice(items, MAX_TURNS)]
            else:
                yield from ((None, row) for row in chain(head, items))
        elif start == "{" and is_first:
            try:
                value = stream.read_value(_PARSED_WHOLE_CHARACTERS)
            except OverflowError:
                yield from (
                    (None, row)
                    for row in _rows_from_json_object(stream.iter_object_pairs(), expected, log)
                )
            else:
                has_cell = any(
                    not isinstance(cell, list) for cell in _values_of_known_columns(value, expected)
                )
                if (
                    stream.line == line and (has_cell or not is_json)
                ) or stream.peek_next_character():
                    yield line, value
                else:
                    yield from (
                        (None, row) for row in _rows_from_json_object(value.items(), expected, log)
                    )
        else:
            yield line, stream.read_value()
        is_first = False


def _values_of_known_columns(record: Record, expected: ExpectedColumns) -> list[object]:
    return [
        cell
        for key, cell in record.items()
        if normalize_column_name(key) in {*expected.known, "input"}
    ]


def _rows_from_json_object(
    pairs: Iterable[tuple[str, Any]], expected: ExpectedColumns, log: ReadNotesAndCounts
) -> Iterator[Any]:
    """Yield the rows of an object's lists. With none, it has texts, columns, or is one row."""
    others: Record = {}
    has_rows = False
    for key, value in pairs:
        if not isinstance(value, list | Iterator):
            others[key] = value
            continue
        items = iter(value)
        head = list(islice(items, 1))
        if (
            head
            and isinstance(head[0], dict)
            and ("prompt" in head[0] or not is_chat_message(head[0]))
        ):
            has_rows = True
            for row in chain(head, items):
                yield {GROUP: key} | row if isinstance(row, dict) else row
        elif head:
            others[key] = [*head, *items]
    lists = [
        each for each in others.values() if isinstance(each, list) and not is_chat_message(each[0])
    ]
    is_all_lists = len(lists) == len(others)
    keys = list(map(normalize_column_name, others))
    names_columns = any(
        key in {*expected.known, "text", "id"} or expected.suggests(key) for key in keys
    )
    if not others:
        return
    if has_rows:
        log.notes.append(
            f"these top-level keys hold no rows, and are left out: {', '.join(others):.200}"
        )
    elif is_all_lists and not names_columns and all(type(t) is str for t in chain(*lists)):
        log.notes.append(
            f"each text is read as a prompt, with its list's key in the column {GROUP}"
        )
        yield from ({GROUP: key, "prompt": text} for key in others for text in others[key])
    elif is_all_lists and len(set(map(len, lists))) == 1:
        yield from (dict(zip(others, cells, strict=True)) for cells in zip(*lists, strict=True))
    else:
        yield others
