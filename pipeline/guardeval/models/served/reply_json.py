"""Parsing a server's JSON replies.

A completion's log-probabilities stay unparsed until they are read. They make up nearly all of a
reply, and a verdict needs them at only a few positions.
"""

import json
from contextlib import suppress
from typing import Any, TypedDict

import msgspec


class TokenLogprobs(msgspec.Struct, gc=False):
    """One output token and the likeliest tokens at its position, as /chat/completions has them."""

    token: str = ""
    top_logprobs: msgspec.Raw = msgspec.Raw(b"null")


class _Logprobs(TypedDict, total=False):
    content: list[TokenLogprobs] | None
    tokens: list[str] | None  # these two are the form that /completions uses
    top_logprobs: list[msgspec.Raw] | None


class _Choice(TypedDict, total=False):
    message: Any
    text: Any
    finish_reason: Any
    error: Any
    prompt_token_ids: Any
    token_ids: Any
    logprobs: _Logprobs | None


class _Completion(TypedDict, total=False):
    choices: list[_Choice] | None
    model: Any
    usage: Any
    prompt_token_ids: Any
    error: Any
    object: Any  # these three are set where the whole reply is an error
    message: Any
    code: Any


ANY_OBJECT = msgspec.json.Decoder(dict[str, Any])
COMPLETION = msgspec.json.Decoder(_Completion)


def parse_json_object_or_empty(
    content: bytes, decoder: msgspec.json.Decoder[Any]
) -> dict[str, Any]:
    """Give the fields of a JSON object, and none for anything else."""
    with suppress(ValueError):
        return dict(decoder.decode(content))
    with suppress(ValueError):
        # Servers write what msgspec refuses: lone surrogates, and NaN or -Infinity.
        loose = json.loads(content, parse_constant={"-Infinity": -9999.0}.get)
        text = json.dumps(loose, ensure_ascii=False).encode("utf-16", "surrogatepass")
        return dict(decoder.decode(text.decode("utf-16", "replace")))
    return {}


def find_error_in_reply(answer: dict[str, Any]) -> dict[str, Any]:
    """Find the error that a reply reports: at its top level, in `error`, or in its choice."""
    match answer:
        case {"error": error} if error:
            return error if isinstance(error, dict) else {"message": error}
        case {"object": "error"}:
            return answer
        case {"choices": [dict(choice), *_]}:
            return find_error_in_reply(choice)
    return {}


def read_token_logprobs(logprobs: dict[str, Any]) -> list[TokenLogprobs]:
    """Read a choice's `logprobs`, from either /chat/completions or /completions."""
    tops = logprobs.get("top_logprobs") or []
    older = map(TokenLogprobs, logprobs.get("tokens") or [""] * len(tops), tops)
    return list(logprobs.get("content") or older)


def parse_top_token_logprobs(position: TokenLogprobs) -> list[tuple[str, float]]:
    """Finish parsing the likeliest tokens at one position, with their log-probabilities."""
    top = msgspec.json.decode(position.top_logprobs) or {}
    pairs = top.items() if isinstance(top, dict) else ((t["token"], t["logprob"]) for t in top)
    return [(token, float(logprob)) for token, logprob in pairs if logprob is not None]
