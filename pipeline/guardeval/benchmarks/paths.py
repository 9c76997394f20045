"""Paths into nested records, such as `response.choices.0.text` or `scores."tone.Rude"`."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from guardeval.benchmarks.values import Record, normalize_column_name, parse_if_json

ABSENT: Any = object()  # a path that leads nowhere; null is a value
_PART = re.compile(r"""(?:^|\.)(?:"([^"]*)"(?=\.|$)|'([^']*)'(?=\.|$)|([^.]*))""")

Steps = tuple[str | int, ...]  # the keys and list positions that lead to a value


@lru_cache(maxsize=1024)
def split_dotted_path(path: str) -> tuple[str, ...]:
    """Split a path at the dots that are not inside quotes."""
    return tuple(map("".join, _PART.findall(path)))


def value_at_dotted_path(record: Record, path: str) -> Any:
    return keys_and_value_at_dotted_path(record, path)[1]


def keys_and_value_at_dotted_path(record: Record, path: str) -> tuple[Steps, Any]:
    """Give the steps that a path takes through a record, and the value there, or ABSENT."""
    parts, columns = split_dotted_path(path), {normalize_column_name(name): name for name in record}
    if (column := columns.get(normalize_column_name(path))) is not None:
        return (column,), record[column]
    # A column may have dots in its own name, as pandas.json_normalize writes them.
    for length in range(len(parts), 0, -1):
        if (column := columns.get(normalize_column_name(".".join(parts[:length])))) is not None:
            steps, value = _keys_and_value_at_path_parts(record[column], parts[length:])
            return (column, *steps), value
    return (), ABSENT


def copy_with_value_at(container: Any, steps: Steps, value: Any) -> Any:
    """Copy a record, with another value at the end of `steps`."""
    if not steps:
        return value
    copy = parse_if_json(container).copy()
    copy[steps[0]] = copy_with_value_at(copy[steps[0]], steps[1:], value)
    return copy


def _keys_and_value_at_path_parts(value: Any, parts: Sequence[str]) -> tuple[Steps, Any]:
    if not parts:
        return (), value
    try:
        value = parse_if_json(value)
    except json.JSONDecodeError:
        return (), ABSENT
    if isinstance(value, list) and parts[0].removeprefix("-").isdecimal():
        if -len(value) <= (position := int(parts[0])) < len(value):
            steps, found = _keys_and_value_at_path_parts(value[position], parts[1:])
            return (position, *steps), found
    elif isinstance(value, dict):
        for length in range(1, len(parts) + 1):  # a key with dots may also be left unquoted
            if (key := ".".join(parts[:length])) in value:
                steps, found = _keys_and_value_at_path_parts(value[key], parts[length:])
                return (key, *steps), found
    return (), ABSENT
