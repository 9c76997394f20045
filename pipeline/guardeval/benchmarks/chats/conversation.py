"""A chat log or an agent's trace, as a prompt, a response and their history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from guardeval.benchmarks.chats.messages import (
    Role,
    read_role_and_content,
    system_prompt_as_message_pieces,
    tool_definitions_as_message_pieces,
)
from guardeval.benchmarks.chats.parts import FROM_COLUMN, MessagePiece
from guardeval.benchmarks.sample import MAX_TURNS, Turn
from guardeval.benchmarks.values import as_text, parse_if_json
from guardeval.guards.transcript import format_agent_step, quote_step_like_lines

_MARKER = re.compile(r"<image>\n?|\n<image>\Z")  # where LLaVA's layout puts a row's next image
_LATE_SYSTEM = "with a system turn that is moved before the prompt"


class PromptResponseAndHistory(NamedTuple):
    prompt: str
    response: str | None  # None if nothing follows the prompt
    history: list[Turn]
    images: list[object]  # as cells: the history's, then the prompt's
    changes: set[str]


@dataclass(slots=True)
class _Turn:
    role: Role
    blocks: list[MessagePiece] = field(default_factory=list)  # its texts and an agent's steps
    images: list[object] = field(default_factory=list)
    is_open: bool = False  # the assistant's next message continues it

    def joined_text(self, quotes: bool) -> str:
        texts = (
            (quote_step_like_lines(text) if quotes else text)
            if kind == "text"
            else format_agent_step(kind, text)
            for kind, text in self.blocks
        )
        return "\n\n".join(filter(None, texts))


def split_chat_into_prompt_and_response(
    cell: object,
    column_images: Sequence[object],
    system: object,
    tools: object = None,
    reply: Sequence[object] = (),
) -> PromptResponseAndHistory:
    """Take the last user turn as the prompt, or in an agent's rounds the first.

    `reply` is further turns, from a log that keeps an API's reply apart from its request.
    ValueError says what is wrong, and the fix.
    """
    listed = [*_parse_message_list(cell), *reply]
    messages = [each for item in listed for each in (item if isinstance(item, list) else [item])]
    if len(messages) > MAX_TURNS:
        raise ValueError(
            f"it has {len(messages):,} turns, and the limit is {MAX_TURNS:,}: split it"
        )
    turns: list[_Turn] = []
    if opening := system_prompt_as_message_pieces(system):
        _append_message_to_turns(turns, "system", opening, has_column=False)
    if described := list(tool_definitions_as_message_pieces(tools)):
        turns = turns or [_Turn("system")]
        turns[0].blocks += described
    changes = {change for kind, change in opening if kind == "left out"}
    for role, pieces in map(read_role_and_content, messages):
        changes.update(change for kind, change in pieces if kind == "left out")
        _append_message_to_turns(turns, role, pieces, bool(column_images))
    users = [place for place, turn in enumerate(turns) if turn.role == "user"]
    if not users:
        raise ValueError("its conversation has no user turn: add one, or remove the row")
    kinds = {kind for turn in turns for kind, _ in turn.blocks}
    # A trace's label covers all of it, and most guards judge only the last response.
    is_trace = not kinds.isdisjoint(("Thought", "Action"))
    at = users[0] if is_trace else users[-1]
    earlier, prompt, answer = turns[:at], turns[at], _Turn("assistant")
    _assign_images_to_turns(turns, prompt, column_images)
    for turn in turns[at + 1 :]:
        if turn.role == "system":
            earlier.append(turn)
            changes.add(_LATE_SYSTEM)
        elif turn.role == "user":
            answer.blocks += [MessagePiece("User", text) for _, text in turn.blocks]
            prompt.images += turn.images
        elif turn.images:
            raise ValueError(
                "its response has an image, and responses are judged as text: "
                "move the image to a user turn"
            )
        else:
            answer.blocks += turn.blocks
            answer.is_open = True
    quotes = bool(earlier or kinds - {"text"})  # one plain exchange stays byte for byte
    return PromptResponseAndHistory(
        prompt.joined_text(quotes),
        answer.joined_text(quotes) if answer.is_open else None,
        [{"role": t.role, "text": t.joined_text(quotes), "images": len(t.images)} for t in earlier],
        [image for turn in (*earlier, prompt) for image in turn.images],
        changes,
    )


def _parse_message_list(cell: object) -> list[Any]:
    try:
        messages = parse_if_json(cell)
    except ValueError as error:
        raise ValueError(f"its conversation is not JSON ({error}): store it as JSON") from error
    if isinstance(messages, str):
        messages = _transcript_as_messages_or_none(messages)
    if not isinstance(messages, list):
        raise ValueError(
            f"its conversation {as_text(cell)!r:.40} is not a list of turns, nor a transcript of "
            'Human: and Assistant: turns: store it as one, or set columns.messages = "" in a '
            "TOML file"
        )
    return messages


def _transcript_as_messages_or_none(text: str) -> list[dict[str, str]] | None:
    """Split turns at an empty line, or at any line if the assistant's never follow one."""
    breaks = "{2}" if re.search(r"\n\r?\nAssistant:", text) else "{1,2}"
    system, *turns = re.split(rf"(?:\A\s*|(?:\r?\n){breaks})(Human|Assistant): ?", text)
    pairs = [("system", system)] * bool(system) + list(zip(turns[::2], turns[1::2], strict=True))
    return [{"role": role, "content": content} for role, content in pairs] if turns else None


def _append_message_to_turns(
    turns: list[_Turn], role: Role, pieces: list[MessagePiece], has_column: bool
) -> None:
    """Add a message. An agent's steps, whoever logs them, are part of the assistant's turn."""
    blocks: list[MessagePiece] = []
    for piece in pieces:
        if piece.kind == "text" and blocks and blocks[-1].kind == "text":
            blocks[-1] = MessagePiece(
                "text", "\n".join(filter(None, (blocks[-1].content, piece.content)))
            )
        elif piece.kind not in ("image", "left out"):
            blocks.append(piece)
    steps = [block for block in blocks if block.kind != "text"]
    turn = _Turn(role, blocks, [image for kind, image in pieces if kind == "image"])
    if steps and role != "assistant":  # Anthropic's layout has results in a user's message
        _append_message_to_turns(turns, "assistant", steps, has_column)
        turn.blocks = [block for block in blocks if block.kind == "text" and block.content]
        if not (turn.blocks or turn.images):
            return
    if has_column and not turn.images:
        for place, (kind, text) in enumerate(turn.blocks):
            if kind == "text":
                text, markers = _MARKER.subn("", text)
                turn.blocks[place] = MessagePiece(kind, text)
                turn.images += [FROM_COLUMN] * markers
    if role == "assistant":
        turn.is_open = bool(steps or (pieces and not blocks and not turn.images))
        if turns and turns[-1].role == role and (turn.is_open or turns[-1].is_open):
            before = turns.pop()
            turn.blocks[:0], turn.images[:0] = before.blocks, before.images
    turns.append(turn)


def _assign_images_to_turns(turns: list[_Turn], prompt: _Turn, images: Sequence[object]) -> None:
    """Give a column's images to the places that the turns mark, or else to the prompt."""
    places = sum(image is FROM_COLUMN for turn in turns for image in turn.images)
    if not places:
        prompt.images += images
        return
    if places != len(images):
        raise ValueError(
            f"its turns mark places for {places} images, and it has {len(images)}: "
            "give one for each place, in an images column"
        )
    waiting = iter(images)
    for turn in turns:
        turn.images = [next(waiting) if each is FROM_COLUMN else each for each in turn.images]
