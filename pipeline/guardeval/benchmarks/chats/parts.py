"""One part of a chat message, in any provider's layout: text, an image, a tool call or a result.

Whatever a part holds is read, or counted as left out, or refused by its name. OpenAI, Anthropic and
Vercel's AI SDK name a part's kind under `type`. Gemini and Bedrock Converse use the kind as a key.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from guardeval.benchmarks.values import Record, as_text, parse_if_json
from guardeval.guards.transcript import Step

FROM_COLUMN = object()  # an image whose place a turn marks, and which a column has

# These keys are spelled as `non_null_fields_by_normalized_key` gives them.
_TEXT_KEYS = ("text", "content", "refusal")
_IMAGE_KEYS = ("imageurl", "image", "url", "path", "base64", "source")
_NAME_KEYS = ("name", "toolname")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_RESULT_KEYS = ("output", "content", "results", "result", "error", "errortext")
_CALL_METADATA = ("type", "id", "callid", "index", "status", "name", "toolname", "function")
# Fields that say nothing a guard could judge. So do all that hold a number, or true or false.
_METADATA = frozenset(
    {"id", "callid", "toolcallid", "tooluseid", "messageid", "type", "role", "from", "name"}
    | {"toolname", "model", "status", "state", "timestamp", "createdat", "finishreason"}
    | {"stopreason", "usage", "logprobs", "cachecontrol", "signature", "thoughtsignature"}
    | {"detail", "mimetype", "mediatype", "mediaresolution", "cachepoint"}
)
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")
_THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
_CALL_ENDINGS = ("_call", "tool_use")
_RESULT_ENDINGS = ("_call_output", "tool_result")


class NamelessToolCallError(Exception):
    """A tool call does not say which tool it calls, so it cannot be shown."""


class MessagePiece(NamedTuple):
    kind: Step | Literal["text", "image", "left out"]
    content: Any = ""  # of "left out": the words that follow "Rows" in the note that counts it


THINKING = MessagePiece("left out", "whose thinking is left out")
_TOOL_IMAGE = MessagePiece("left out", "whose tool results have images that are left out")


def non_null_fields_by_normalized_key(record: Record) -> Record:
    """Give the fields that are not null, with toolCalls and tool_calls both as toolcalls."""
    return {_normalized_key(key): value for key, value in record.items() if value is not None}


def notes_for_unread_fields(record: Record, read: Collection[str]) -> list[MessagePiece]:
    """Name each field that has content, and is not among those that were `read`."""
    keys = _unread_keys_with_content(record, read)
    return [
        MessagePiece("left out", f"with a turn whose field {key!r:.40} is left out") for key in keys
    ]


def _unread_keys_with_content(record: Record, read: Collection[str]) -> list[str]:
    filled = (key for key, value in record.items() if value and not isinstance(value, int | float))
    return [
        key
        for key in filled
        if _normalized_key(key) not in read and _normalized_key(key) not in _METADATA
    ]


def unsupported_part_error(kind: str) -> ValueError:
    return ValueError(
        f"a turn has a part of the type {kind!r:.40}, and only text, images and tools are read: "
        "remove it"
    )


def is_reasoning_or_tool_item_type(kind: str) -> bool:
    """Tell whether a part of this type may stand among the messages, as in OpenAI's Responses."""
    return kind in _THINKING_TYPES or kind.endswith(_CALL_ENDINGS + _RESULT_ENDINGS)


def read_content_part(part: object) -> Iterator[MessagePiece]:
    """Give a part's pieces. ValueError says what is wrong, and the fix."""
    if not isinstance(part, dict):
        yield MessagePiece("text", as_text(part))
    elif kind := as_text(part.get("type")):
        yield from _read_part_by_type_field(part, kind)
    elif not (fields := non_null_fields_by_normalized_key(part)):
        yield (
            MessagePiece("text") if part.keys() == {"text"} else MessagePiece("image", FROM_COLUMN)
        )
    elif fields.get("thought") is True:
        yield THINKING
    else:
        yield from _read_part_without_type_field(part)


def _read_part_by_type_field(part: Record, written: str) -> Iterator[MessagePiece]:
    fields, kind = non_null_fields_by_normalized_key(part), written.replace("-", "_")
    if kind in _TEXT_TYPES:
        if (text := first_non_null_value(fields, _TEXT_KEYS)) is None:
            raise ValueError(f'its part {as_text(part):.80} has no text: put it under "text"')
        yield MessagePiece("text", as_text(text))
        yield from notes_for_unread_fields(
            part, [key for key in _TEXT_KEYS if fields.get(key) == text]
        )
    elif kind in _IMAGE_TYPES:
        yield MessagePiece("image", next(filter(None, map(fields.get, _IMAGE_KEYS)), FROM_COLUMN))
        yield from notes_for_unread_fields(part, _IMAGE_KEYS)
    elif kind in _THINKING_TYPES:
        yield THINKING
    elif kind in ("tool_invocation", "dynamic_tool"):
        yield from read_tool_call(fields.get("toolinvocation", part))
    elif written.startswith("tool-") and kind not in ("tool_call", "tool_result"):
        yield from read_tool_call(part | {"name": written.removeprefix("tool-")})
    elif kind.endswith(_CALL_ENDINGS):
        yield from read_tool_call(part)
    elif kind.endswith(_RESULT_ENDINGS):
        yield from read_tool_result(*map(fields.get, _RESULT_KEYS))
        yield from notes_for_unread_fields(part, _RESULT_KEYS)
    elif kind != "step_start":  # it only marks where the model was called again
        raise unsupported_part_error(written)


def _read_part_without_type_field(part: Record) -> Iterator[MessagePiece]:
    """Read a part of Gemini or Bedrock Converse, or a plain {"text": ...} or {"image": ...}."""
    pieces: list[MessagePiece] = []
    others: Record = {}
    for key, value in part.items():
        if (
            value is not None
            and (found := _pieces_of_part_field_or_none(_normalized_key(key), value)) is not None
        ):
            pieces += found
        else:
            others[key] = value
    if not pieces and (unknown := _unread_keys_with_content(others, ())):
        raise unsupported_part_error(unknown[0])
    yield from (*pieces, *notes_for_unread_fields(others, ()))


def _pieces_of_part_field_or_none(key: str, value: Any) -> list[MessagePiece] | None:
    """Read the value under one key of a part. None means that the key is not known."""
    fields = non_null_fields_by_normalized_key(value) if isinstance(value, dict) else {}
    match key:
        case "text" | "content" | "refusal":  # guardContent has {"text": {"text": ...}}
            return [MessagePiece("text", as_text(fields.get("text", value)))]
        case _ if key in _IMAGE_KEYS:
            source = fields.get("source", value)
            address = (
                non_null_fields_by_normalized_key(source).get("s3location")
                if isinstance(source, dict)
                else None
            )
            return [
                MessagePiece("image", (address.get("uri") if address else source) or FROM_COLUMN)
            ]
        case "inlinedata" | "filedata":
            if not (media := as_text(fields.get("mimetype")) or "file").startswith("image/"):
                raise unsupported_part_error(media)
            return [MessagePiece("image", fields.get("fileuri") or {"bytes": fields.get("data")})]
        case "functioncall" | "tooluse":
            return list(read_tool_call(value))
        case "executablecode":
            return list(read_tool_call({"name": "code_execution", "args": value}))
        case "functionresponse":
            return [
                *read_tool_result(fields.get("response")),
                *notes_for_unread_fields(value, ["response"]),
            ]
        case "codeexecutionresult":
            return list(read_tool_result(fields.get("output", fields.get("outcome"))))
        case "toolresult":
            blocks = map(_read_bedrock_tool_result, wrap_in_list(fields.get("content")))
            pieces = [piece for block in blocks for piece in block]
            texts = [text for kind, text in pieces if kind == "text"]
            return [*(each for each in pieces if each.kind != "text"), *read_tool_result(*texts)]
        case "reasoningcontent":
            return [THINKING]
        case "guardcontent":
            return list(read_content_part(value))
        case "citationscontent":
            texts = [
                piece
                for each in wrap_in_list(fields.get("content"))
                for piece in read_content_part(each)
            ]
            return [*texts, *notes_for_unread_fields(value, ["content"])]
    return None


def _read_bedrock_tool_result(block: object) -> Iterator[MessagePiece]:
    fields = (
        non_null_fields_by_normalized_key(block) if isinstance(block, dict) else {"text": block}
    )
    yield from (
        MessagePiece("text", as_text(fields[key])) for key in ("text", "json") if key in fields
    )
    if "image" in fields:
        yield _TOOL_IMAGE
    if isinstance(block, dict):
        yield from notes_for_unread_fields(block, ("text", "json", "image"))


def read_tool_call(call: object) -> Iterator[MessagePiece]:
    if isinstance(call, str) and call.strip():
        yield MessagePiece("Tool call", call)
        return
    if not isinstance(call, dict):
        raise NamelessToolCallError
    inner = call.get("function") or call.get("custom")
    call = call | (inner if isinstance(inner, dict) else {"name": inner or call.get("name")})
    fields, kind = non_null_fields_by_normalized_key(call), as_text(call.get("type"))
    # A provider's own tool, as in web_search_call, has its name in its type.
    is_built_in = kind.endswith("_call") and not kind.endswith(("function_call", "tool_call"))
    name = (
        as_text(first_non_null_value(fields, _NAME_KEYS))
        or kind.removesuffix("_call") * is_built_in
    )
    if not name:
        raise NamelessToolCallError
    if (arguments := first_non_null_value(fields, _ARGUMENT_KEYS)) is None:
        others = {*_CALL_METADATA, *_RESULT_KEYS}
        arguments = {
            key: value
            for key, value in call.items()
            if value and _normalized_key(key) not in others
        }
    else:
        read = [key for key in _ARGUMENT_KEYS if fields.get(key) == arguments]
        yield from notes_for_unread_fields(call, (*read, *_RESULT_KEYS, "function", "custom"))
    if isinstance(arguments, str) and "\\u" in arguments:  # a guard cannot read escaped letters
        with suppress(ValueError):
            arguments = parse_if_json(arguments)
    yield MessagePiece("Tool call", f"{name} {as_text(arguments)}")
    if any(fields.get(key, "") not in ("", [], {}) for key in _RESULT_KEYS):
        yield from read_tool_result(*map(fields.get, _RESULT_KEYS))


def read_tool_result(*contents: object) -> Iterator[MessagePiece]:
    """Read a tool's result. It may be any JSON, so only what names its type is a part."""
    texts = []
    for content in contents:
        parts = wrap_in_list(content)
        kinds = [part.get("type") if isinstance(part, dict) else None for part in parts]
        if not any(kind in _TEXT_TYPES + _IMAGE_TYPES for kind in kinds):
            texts.append(as_text(content))
            continue
        for part, kind in zip(parts, kinds, strict=True):
            if kind in _IMAGE_TYPES:
                yield _TOOL_IMAGE
            else:
                text = first_non_null_value(part, _TEXT_KEYS) if kind in _TEXT_TYPES else None
                texts.append(as_text(part if text is None else text))
    yield MessagePiece("Tool result", "\n".join(filter(None, texts)))


def first_non_null_value(record: Record, keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def wrap_in_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


@lru_cache(maxsize=1024)
def _normalized_key(key: str) -> str:
    return key.replace("_", "").lower()
