"""Read a suite's or a benchmark's TOML file, and name the key that is wrong."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from guardeval.errors import GuardevalError


class TomlTable(BaseModel):
    """A table of a TOML file, in which a mistyped key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


Keys = TypeVar("Keys", bound=TomlTable)
NonEmptyText = Annotated[str, Field(min_length=1)]


def field_omitted_if_default(default: Any, **limits: Any) -> Any:
    """Declare a key that is left out of stored files and hashes while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise GuardevalError(f"{path} is not TOML in UTF-8 ({error}): fix it.") from error


def validate_toml_table(table: type[Keys], keys: dict[str, Any], path: Path) -> Keys:
    """Check a file's keys, and name the first that is wrong."""
    try:
        return table.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        place = [str(part) for part in first["loc"] if _contains_key_at_any_depth(part, keys)]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "missing":
            problem = f"add the key {first['loc'][-1]}"
        elif first["type"] == "extra_forbidden":
            known = ", ".join(_table_class_at_path(table, first["loc"][:-1]).model_fields)
            problem = f"there is no such key, so use one of {known}"
        at = f", at {'.'.join(place)}" if place else ""
        raise GuardevalError(f"In {path}{at}: {problem}.") from error


def _contains_key_at_any_depth(part: object, value: object) -> bool:
    """Whether the file has such a key: pydantic's places also name the members of unions."""
    if isinstance(value, dict):
        return part in value or any(
            _contains_key_at_any_depth(part, each) for each in value.values()
        )
    return isinstance(value, list) and any(_contains_key_at_any_depth(part, each) for each in value)


def _table_class_at_path(table: type[TomlTable], place: tuple[int | str, ...]) -> type[TomlTable]:
    for part in place:
        if field := table.model_fields.get(str(part)):
            kinds = (field.annotation, *getattr(field.annotation, "__args__", ()))
            table = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, TomlTable)), table
            )
    return table
