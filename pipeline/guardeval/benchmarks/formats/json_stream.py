"""Parse a JSON file a value at a time, so that memory does not grow with it."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from guardeval.benchmarks.sample import MAX_RECORD_CHARACTERS
from guardeval.benchmarks.values import without_lone_surrogates

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined have a byte-order mark at each joint
_LOOKAHEAD = 64  # more than a number or a word takes
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self.line = 1
        self.repaired = 0  # values that had half of a character

    def peek_next_character(self) -> str:
        """Give the next character that is no space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._advance_position_to(space.end())
            if len(self._text) - self._at > _LOOKAHEAD or not self._read_next_chunk():
                return self._text[self._at : self._at + 1]

    def read_value(self, limit: int = MAX_RECORD_CHARACTERS) -> Any:
        """Read the value just peeked at. OverflowError leaves one past the limit unread."""
        while True:
            try:
                value, end = _decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                if len(self._text) - error.pos > _LOOKAHEAD and "Unterminated" not in error.msg:
                    raise
                if len(self._text) - self._at >= limit:
                    raise OverflowError from error
                if not self._read_next_chunk():
                    raise
        repaired = without_lone_surrogates(value, self._text[self._at : end])
        self.repaired += repaired is not value
        self._advance_position_to(end)
        return repaired

    def iter_array_items(self) -> Iterator[Any]:
        return (self.read_value() for _ in self._step_through_members("[", "]"))

    def iter_object_pairs(self) -> Iterator[tuple[str, Any]]:
        """Yield an object's keys and values, with each array as an iterator to be used up."""
        for _ in self._step_through_members("{", "}"):
            key = self.read_value()
            self._consume_expected_character(":")
            yield (
                str(key),
                self.iter_array_items() if self.peek_next_character() == "[" else self.read_value(),
            )

    def iter_array_items_at_path(self, path: Sequence[str]) -> Iterator[Any]:
        """Yield the items of the list that a path leads to. KeyError means that there is none."""
        start, is_found = self.peek_next_character(), False
        if start == "[" and not path:
            yield from self.iter_array_items()
            return
        if start in ("[", "{") and path:
            for position, _ in enumerate(
                self._step_through_members(start, "]" if start == "[" else "}")
            ):
                key = str(self.read_value() if start == "{" else position)
                if start == "{":
                    self._consume_expected_character(":")
                # A key with dots may be one quoted part of the path, or several unquoted ones.
                length = next((n for n in (1, key.count(".") + 1) if ".".join(path[:n]) == key), 0)
                if length:
                    is_found = True
                    yield from self.iter_array_items_at_path(path[length:])
                elif self.peek_next_character():
                    self.read_value()
        else:
            self.read_value()  # so that what is not JSON at all is reported as that
        if not is_found:
            raise KeyError(path)

    def _step_through_members(self, start: str, end: str) -> Iterator[None]:
        self._consume_expected_character(start)
        while self.peek_next_character() != end:
            yield
            if self.peek_next_character() != end:
                self._consume_expected_character(",")
        self._consume_expected_character(end)

    def _consume_expected_character(self, mark: str) -> None:
        if self.peek_next_character() != mark:
            raise ValueError(f"Expecting {mark!r}")
        self._at += 1

    def _advance_position_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_next_chunk(self) -> bool:
        # A value that is cut is parsed again from its start, so the reads must grow.
        rest = self._text[self._at :]
        more = self._file.read(min(max(2**16, len(rest)), MAX_RECORD_CHARACTERS - len(rest)))
        self._text, self._at = rest + more, 0
        return bool(more)
