"""Keeping secrets out of all that is stored or printed.

An engine argument can hold anything, so a value is shown only where it is known to be harmless.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

# The names, at any depth, whose text is one of a few words or a model's name.
_HARMLESS_TEXT = re.compile(
    r"(.*_)?(architectures|backend|dtype|effort|format|impl|method|mode|parser|revision|type)"
    r"|convert|only|order|quantizations?|runner|served_model_name|service_tier|sort|stop"
    r"|tokenizer|verbosity"
)
_SECRET_NAME = re.compile(
    r"(auth|authorization|cookie|credentials?|headers|key|password|secret|token)$", re.IGNORECASE
)
_HASH = re.compile(r"hidden:[0-9a-f]{12}")
_AUTHORIZATION = re.compile(r"\b(Basic|Bearer) (?![a-z]+\b)[\w+/=.~\\-]{4,}")
_SHORTEST_SECRET = 4  # masking a shorter value would only garble a message


def hash_possible_secrets(name: str, value: Any, found: list[tuple[str, str]] | None = None) -> Any:
    """Put a hash in the place of each part of a value that is not known to be harmless.

    Each of those is added to `found`, with its name. All that is under a secret's name is secret.
    """
    is_secret = bool(_SECRET_NAME.search(name))
    if isinstance(value, dict):
        return {
            key: hash_possible_secrets(name if is_secret else key, each, found)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [hash_possible_secrets(name, each, found) for each in value]
    is_plain = not is_secret and (not isinstance(value, str) or _HARMLESS_TEXT.fullmatch(name))
    if is_plain or isinstance(value, bool | None) or _HASH.fullmatch(str(value)):
        return value
    if found is not None:
        found.append((name, str(value)))
    return f"hidden:{hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]}"


def possible_secret_values(arguments: dict[str, Any]) -> list[str]:
    """List the values that may be secrets, for `mask_secrets` to find in a message."""
    found: list[tuple[str, str]] = []
    hash_possible_secrets("", arguments, found)
    return [value for _, value in found if len(value) >= _SHORTEST_SECRET]


def argument_names_holding_secrets(arguments: dict[str, Any]) -> list[str]:
    """List the names, at any depth, that say that they hold a secret."""
    found: list[tuple[str, str]] = []
    hash_possible_secrets("", arguments, found)
    return [name for name, _ in found if _SECRET_NAME.search(name)]


def mask_secrets(message: str, secrets: Iterable[str]) -> str:
    """Take secrets, and any Authorization header's value, out of a message that echoes them."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for spelling in (secret, json.dumps(secret)[1:-1], secret.replace("/", r"\/")):
            message = message.replace(spelling, "[key]")
    return _AUTHORIZATION.sub(r"\1 [key]", message)
