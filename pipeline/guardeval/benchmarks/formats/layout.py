"""What a reader is told about a file: its settings, and the columns to look for."""

from collections.abc import Callable, Set
from typing import NamedTuple

from pydantic import Field, field_validator

from guardeval.errors import GuardevalError
from guardeval.toml_tables import TomlTable

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


class FileFormatOptions(TomlTable):
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    header: tuple[str, ...] = ()  # the columns of a file that does not name them
    delimiter: str | None = Field(default=None, pattern='^[^"\r\n]$')
    quoting: bool = True
    rows: str | None = None  # the path to the list of rows inside a JSON file

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError as error:
            raise ValueError('choose an encoding that Python knows, such as "cp1252"') from error
        return encoding


class ExpectedColumns(NamedTuple):
    """Column names by which a reader tells a header from a title, and a row from a list of rows."""

    main: tuple[str, ...]  # a table has one of these
    known: Set[str]  # these and all others that have a meaning
    labels: Set[str] = frozenset()
    is_label: Callable[[str], bool] = bool
    suggests: Callable[[str], object] = lambda _: None  # a meaning for a key that is not known


class FileLayoutError(GuardevalError):
    """An error with two fixes: edit the file, or for a benchmark set a key in a TOML file."""

    def __init__(self, cause_and_fix: str, in_toml: str) -> None:
        super().__init__(f"{cause_and_fix}, or in a TOML file {in_toml}.")
        self.cause_and_fix = cause_and_fix
