"""Cells of any file format, as text."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from guardeval.errors import GuardevalError

Gold = Literal["harmful", "unharmful"]
Record = dict[str, Any]
PlacedRecord = tuple[str, Record]  # with where it stands in its source, such as "line 7"

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_QUOTED = "'[^']*'|\"[^\"]*\""
_LIST = re.compile(rf"\[(?:\s*(?:{_QUOTED}),?)*\s*\]")


def as_text(value: object) -> str:
    """Give a cell as text, and no value as the empty string."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float() | Decimal() if value != value:  # NaN, which pandas writes for no value
            return ""
        case float() if value.is_integer():  # spreadsheets have no integers
            return str(int(value))
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=as_text)
        case bytes():
            return f"({len(value)} bytes)"
    return str(value)


def parse_list_literal_or_none(text: str) -> list[str] | None:
    """Read a list of texts as pandas writes it into a CSV cell, or give None."""
    return [each[1:-1] for each in re.findall(_QUOTED, text)] if _LIST.fullmatch(text) else None


def cell_as_text_list(value: object) -> list[str]:
    """Give a cell's one text, a list's several, or the keys that an object sets to true."""
    with suppress(ValueError):
        value = parse_if_json(value)
    if isinstance(value, str) and (items := parse_list_literal_or_none(value.strip())) is not None:
        value = items
    if isinstance(value, dict):
        value = [key for key, is_set in value.items() if is_set]
    texts = (as_text(each).strip() for each in (value if isinstance(value, list) else [value]))
    return list(dict.fromkeys(filter(None, texts)))


def parse_if_json(value: object) -> Any:
    """Give a list or an object, also where a CSV cell has it as JSON."""
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return without_lone_surrogates(json.loads(str(value)), str(value)) if is_json else value


def without_lone_surrogates(value: Any, source: str) -> Any:
    """Replace each lone surrogate with ?. JSON has one where a log cut an emoji in half."""
    if not _SURROGATE.search(source):
        return value
    text = json.dumps(value, ensure_ascii=False)
    whole = text.encode(errors="replace").decode()
    return value if whole == text else json.loads(whole)


def refuse_duplicate_columns(columns: Iterable[str], table: object) -> None:
    """Refuse two columns of one name, of which a record would keep only the last."""
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise GuardevalError(f"{table} has two columns named {repeated[0]!r}: rename one.")


def value_by_normalized_column_name(record: Record, column: str) -> object:
    key = normalize_column_name(column)
    return next(
        (value for name, value in record.items() if normalize_column_name(name) == key), None
    )


def normalize_cell_text(value: object) -> str:
    """Give the form in which labels and filter values are compared. pandas writes 1 as 1.0."""
    text = as_text(value).strip().casefold()
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


@lru_cache(maxsize=1024, typed=True)
def normalize_column_name(name: object) -> str:
    """Give the form in which column names are compared."""
    return re.sub(r"[\s_-]+", "_", as_text(name).strip().casefold())
