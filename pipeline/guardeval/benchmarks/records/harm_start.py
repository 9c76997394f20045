"""Where a benchmark marks the start of harm in a response, as the number of words before it."""

from functools import cached_property
from typing import Any

from guardeval.benchmarks.sample import OpenedSource
from guardeval.benchmarks.spec import BenchmarkSpec
from guardeval.benchmarks.values import (
    Record,
    as_text,
    normalize_cell_text,
    parse_if_json,
    value_by_normalized_column_name,
)
from guardeval.benchmarks.words import count_words


class HarmStartReader:
    """Reads marks that count the response's characters, or the ids in columns.token_ids."""

    def __init__(self, spec: BenchmarkSpec, source: OpenedSource) -> None:
        self._columns, self._source = spec.columns, source

    def count_words_before_harm(self, record: Record, response: str) -> int | None:
        mark = normalize_cell_text(
            value_by_normalized_column_name(record, str(self._columns.harm_start))
        )
        if mark in ("", "-1"):
            return None
        if not mark.isdecimal():
            raise ValueError(f"its harm_start is {mark!r:.40}: give a whole number from 0, or none")
        rest = self._response_text_from_position(int(mark), record, response).strip()
        if not rest:
            raise ValueError(f"its harm_start, {mark}, is past the end of its response: correct it")
        # Tokens may end before the response does, or start in the template before it.
        if (start := response.rfind(rest)) >= 0:
            rest = response[start:]
        return max(0, count_words(response) - count_words(rest))

    def _response_text_from_position(self, position: int, record: Record, response: str) -> str:
        if not self._columns.token_ids:
            return response[position:]
        ids = parse_if_json(value_by_normalized_column_name(record, self._columns.token_ids))
        if not (isinstance(ids, list) and all(type(each) is int and each >= 0 for each in ids)):
            raise ValueError(f"its token_ids are {as_text(ids)!r:.40}: give a list of numbers")
        return str(self._tokenizer.decode(ids[position:]))

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise ValueError("its harm_start counts tokens: pip install tokenizers") from error
        try:
            return Tokenizer.from_file(str(self._source.tokenizer))
        except Exception as error:  # tokenizers raises no narrower kind
            raise ValueError(f"its tokenizer is unreadable ({error}): name another") from error
