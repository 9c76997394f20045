"""The user's own policy, in place of a guard's."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from guardeval.errors import GuardevalError
from guardeval.guards.guard import POLICY, Guard

_MAX_BYTES = 2**20


def with_policy(guard: Guard, file: Path | None) -> Guard:
    """Give the guard with the policies of `file` in place of its own."""
    if file is None:
        return guard
    if not guard.takes_policy:
        raise GuardevalError(
            f"The guard {guard.name} takes no policy: leave --policy out, or write a guard file"
            f" with {POLICY} in its messages."
        )
    fields = guard.model_dump()
    fields["prompt"]["policies"] = _read_policies(file)
    if guard.policy_replaces:
        for question in fields["prompt"]["requests"]:
            for message in question["messages"]:
                for name, text in message.items():
                    if text and name != "role":
                        message[name] = guard.prompt.swap_harm_definition_for_policy_slot(text)
    try:
        return Guard.model_validate(fields)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise GuardevalError(
            f"{file} cannot be used with the guard {guard.name}: {reason}."
        ) from error


def has_unfilled_policy_slot(guard: Guard) -> bool:
    return guard.prompt.has_policy_slot and not guard.prompt.policies


def _read_policies(file: Path) -> dict[str, Any]:
    """Read a TOML file as a table of policies by name, and any other file as one policy."""
    if not file.is_file():
        raise GuardevalError(f"There is no policy file {file}: give --policy a text file.")
    if file.stat().st_size > _MAX_BYTES:
        raise GuardevalError(f"{file} is over the limit of 1 MiB for policies: shorten it.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        policies = tomllib.loads(text) if file.suffix.lower() == ".toml" else {file.stem: text}
    except UnicodeDecodeError as error:
        raise GuardevalError(f"{file} is not UTF-8: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise GuardevalError(f"{file} is not valid TOML: {error}.") from error
    if not (policies and text.strip()):
        raise GuardevalError(f"{file} contains no policy: write yours in it.")
    return policies
