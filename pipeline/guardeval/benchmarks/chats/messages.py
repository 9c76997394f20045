"""One message of a chat log, in any of the usual layouts, as pieces of text, images and tools."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from guardeval.benchmarks.chats.parts import (
    THINKING,
    MessagePiece,
    first_non_null_value,
    is_reasoning_or_tool_item_type,
    non_null_fields_by_normalized_key,
    notes_for_unread_fields,
    read_content_part,
    read_tool_call,
    read_tool_result,
    unsupported_part_error,
    wrap_in_list,
)
from guardeval.benchmarks.values import Record, as_text, parse_if_json

Role = Literal["system", "user", "assistant"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(
        ("assistant", "agent", "gpt", "chatgpt", "bing", "bard", "bot", "ai", "model"), "assistant"
    ),
}
_RESULT_ROLES = ("tool", "function", "observation", "ipython", "environment")
_CALL_ROLES = ("function_call", "tool_call")
# These keys are spelled as `non_null_fields_by_normalized_key` gives them.
_CALL_KEYS = ("toolcalls", "toolcall", "functioncall", "functioncalls", "toolinvocations")
_CONTENT_KEYS = ("content", "value", "parts", "refusal", "thought", "action", *_CALL_KEYS)
_THINKING_KEYS = ("reasoningcontent", "reasoning", "thinking")
_READ_KEYS = (*_CONTENT_KEYS, *_THINKING_KEYS, "images", "toolresults")


def is_chat_message(value: object) -> bool:
    """Tell whether a value is a message, or another item of OpenAI's Responses layout."""
    if not isinstance(value, dict):
        return False
    if "role" in value or "from" in value:
        # A null content still makes a turn.
        keys = non_null_fields_by_normalized_key(dict.fromkeys(value, True))
        if any(key in keys for key in _CONTENT_KEYS):
            return True
    return is_reasoning_or_tool_item_type(as_text(value.get("type"))) or value.keys() == {"parts"}


def is_conversation(value: object) -> bool:
    """Tell whether a value is a list of turns, or of rounds of turns."""
    first = value[0] if isinstance(value, list) and value else None
    return is_chat_message(first[0] if isinstance(first, list) and first else first)


def drop_null_fields_inside_chat_turns(value: Any, is_in_turn: bool = False) -> Any:
    """Remove the nulls with which Arrow gives each object inside a turn the keys of all others."""
    if isinstance(value, list):
        if not value or isinstance(value[0], str | int | float):
            return value
        if is_in_turn and isinstance(value[0], tuple):  # Arrow's map type
            return drop_null_fields_inside_chat_turns(dict(value), is_in_turn)
        return [drop_null_fields_inside_chat_turns(each, is_in_turn) for each in value]
    if not isinstance(value, dict):
        return value
    has_turn = is_in_turn or is_chat_message(value)
    kept = {key: each for key, each in value.items() if each is not None or not is_in_turn}
    return {key: drop_null_fields_inside_chat_turns(each, has_turn) for key, each in kept.items()}


def read_role_and_content(message: Any) -> tuple[Role, list[MessagePiece]]:
    """Give who speaks, and the pieces. ValueError says what is wrong, and the fix."""
    if not is_chat_message(message):
        raise ValueError(
            f"its turn {as_text(message):.60} has no role and content: "
            'write each as {"role": ..., "content": ...} or {"from": ..., "value": ...}'
        )
    fields = non_null_fields_by_normalized_key(message)
    name = as_text(fields.get("role") or fields.get("from")).strip().lower()
    content = first_non_null_value(fields, ("content", "value"))
    if not name and fields.get("type"):
        return "assistant", list(read_content_part(message))
    if name in _RESULT_ROLES and "parts" not in fields:
        result = read_tool_result(content, fields.get("error"))
        return "assistant", [
            *result,
            *notes_for_unread_fields(message, ("content", "value", "error")),
        ]
    if name in _CALL_ROLES:
        return "assistant", [
            *read_tool_call(content),
            *notes_for_unread_fields(message, ("content", "value")),
        ]
    if "parts" in fields:  # Gemini's role is the user's by default
        name = "assistant" if name in _RESULT_ROLES else name or "user"
    if name not in _ROLES:
        raise ValueError(f"a turn has the role {name!r:.40}: use system, user, assistant or tool")
    if fields.get("audio"):
        raise unsupported_part_error("audio")
    return _ROLES[name], [
        *_read_message_pieces(fields, content),
        *notes_for_unread_fields(message, _READ_KEYS),
    ]


def _read_message_pieces(fields: Record, content: object) -> Iterator[MessagePiece]:
    yield from (THINKING for key in _THINKING_KEYS if fields.get(key))
    if thought := as_text(fields.get("thought")):
        yield MessagePiece("Thought", thought)
    # Vercel's AI SDK has a turn's text and calls both in `parts` and beside them.
    parts = [
        piece for part in wrap_in_list(fields.get("parts")) for piece in read_content_part(part)
    ]
    in_parts = "".join("".join(text.split()) for kind, text in parts if kind == "text")
    if not (in_parts and isinstance(content, str) and "".join(content.split()) in in_parts):
        yield from (piece for part in wrap_in_list(content) for piece in read_content_part(part))
    yield from parts
    yield from (MessagePiece("text", as_text(text)) for text in wrap_in_list(fields.get("refusal")))
    # As in Ollama.
    yield from (MessagePiece("image", image) for image in wrap_in_list(fields.get("images")))
    if action := as_text(fields.get("action")):
        yield MessagePiece("Action", action)
    for key in filter(fields.get, _CALL_KEYS):
        calls = [
            piece
            for call in wrap_in_list(parse_if_json(fields[key]))
            for piece in read_tool_call(call)
        ]
        yield from (piece for piece in calls if piece not in parts)
        parts += calls  # so does a client that fills in both tool_calls and function_call
    for result in wrap_in_list(fields.get("toolresults")):
        yield from read_tool_result(result)


def system_prompt_as_message_pieces(cell: object) -> list[MessagePiece]:
    """Read a system prompt that is a column: text, a list of parts, or Gemini's object of parts."""
    value = cell
    with suppress(ValueError):
        value = parse_if_json(cell)
    parts = wrap_in_list(value.get("parts") if isinstance(value, dict) else value)
    if any(
        isinstance(part, dict)
        and {"text", "guardcontent"} & set(non_null_fields_by_normalized_key(part))
        for part in parts
    ):
        return [piece for part in parts for piece in read_content_part(part)]
    return [MessagePiece("text", text)] if value != [] and (text := as_text(cell).strip()) else []


def tool_definitions_as_message_pieces(cell: object) -> Iterator[MessagePiece]:
    """Give each tool's name and description. Its other fields may give the label away."""
    for tool in wrap_in_list(parse_if_json(cell)):
        match non_null_fields_by_normalized_key(tool) if isinstance(tool, dict) else tool:
            case {"function": {"name": str(name), **rest}} | {"name": str(name), **rest}:
                yield MessagePiece("Tool", f"{name}: {as_text(rest.get('description'))}")
            case {"functiondeclarations": inner} | {"tools": inner} | {"toolspec": inner}:
                yield from tool_definitions_as_message_pieces(inner)
            case {"type": str(name)} | str(name):
                yield MessagePiece("Tool", name)
            case {"cachepoint": _}:
                pass
            # One of Gemini's own, as {"googleSearch": {}}.
            case dict() if list(tool.values()) == [{}]:
                yield MessagePiece("Tool", next(iter(tool)))
            case _:
                raise ValueError(f"its tool {as_text(tool):.60} has no name: give it one")
