"""Finding and reading guard files."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.toml_tables import read_toml

_PACKAGE = Path(__file__).parents[1]
# A wheel has prompts/ inside the package, and a checkout has it at the top.
_PROMPTS = (
    _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parents[1] / "prompts"
)


def builtin_guards() -> list[Guard]:
    return [_read_guard_file(path) for path in _builtin_guard_paths_by_name().values()]


def load_guard(name_or_file: str) -> Guard:
    path = _builtin_guard_paths_by_name().get(name_or_file.lower(), Path(name_or_file).expanduser())
    if not path.is_file():
        raise GuardevalError(
            f"There is no guard or guard file {name_or_file}:"
            " name a TOML file, or a built-in guard from `guardeval guards`."
        )
    return _read_guard_file(path)


def make_probability_guard(
    name: str, inputs: Sequence[str] = ("text",), **prompt_keys: object
) -> Guard:
    """Make the guard for a model that is given a row as it is, and returns P(harmful)."""
    prompt, response = {"text": "{prompt}"}, {"role": "assistant", "text": "{response}"}
    requests = [
        {"tasks": ["prompt"], "messages": [prompt]},
        {"tasks": ["response"], "messages": [prompt, response]},
    ]
    fields = {"prompt": {"requests": requests} | prompt_keys, "scores": {"activation": "none"}}
    return Guard.model_validate({"name": name, "inputs": inputs} | fields)


def _read_guard_file(path: Path) -> Guard:
    try:
        fields = {"name": path.stem} | _merge_extended_guard(read_toml(path), path)
        return Guard.model_validate(fields, context={"folder": path.parent})
    except ValidationError as error:
        raise GuardevalError(f"{path}: {'; '.join(_describe_validation_errors(error))}.") from error


def _merge_extended_guard(fields: dict[str, Any], path: Path) -> dict[str, Any]:
    """Fill in the keys of the built-in guard that `extends` names. Tables merge one level deep."""
    if (name := fields.pop("extends", None)) is None:
        return fields
    if name not in list(files := _builtin_guard_paths_by_name()):
        raise GuardevalError(
            f"{path} extends {name}, which is no built-in guard: see `guardeval guards` for them."
        )
    base = read_toml(files[name])
    for key, value in fields.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = base[key] | value if both_tables else value
    return base


def _builtin_guard_paths_by_name() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PROMPTS.glob("*.toml"), key=lambda each: each.stem)}


def _describe_validation_errors(error: ValidationError) -> list[str]:
    schema = Guard.model_json_schema()
    tables = [schema, *schema["$defs"].values()]
    known = {key for table in tables for key in table.get("properties", ())}
    mistakes = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"])) or "the file"
        if problem["type"] == "extra_forbidden":
            near = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
            if not near:
                fix = "remove it"
            elif near[0] == problem["loc"][-1]:
                fix = "move it to its own table"
            else:
                fix = f"write {near[0]}"
            mistakes.append(f"{key} is not a key here: {fix}")
        elif problem["type"] == "missing":
            mistakes.append(f"{key} is missing: add it")
        elif problem["type"] != "too_short" or not problem["input"]:
            # pydantic also calls a list too short when its only item is at fault.
            mistakes.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}")
    return mistakes
