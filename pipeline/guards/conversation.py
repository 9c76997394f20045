"""A guard's messages, filled in with one sample."""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.guards.guard import PLACEHOLDER, Message, Prompt, Question

IMAGE = None  # the image's slot among a turn's parts
_STORED_IMAGE = "<image>"


class Sample(NamedTuple):
    prompt: str
    response: str | None = None
    stored_text: str | None = None
    has_image: bool = False


class Turn(NamedTuple):
    role: str
    parts: list[str | None]


def conversation(
    prompt: Prompt, question: Question, sample: Sample, protect: Callable[[str], str] = str
) -> list[Turn]:
    """Fill the placeholders in one pass, so a sample's own `{response}` stays text.

    `protect` is applied to the sample's text and never to the guard's.
    """
    response = prompt.missing_response if sample.response is None else sample.response
    stored = (sample.stored_text or "").split(_STORED_IMAGE, 1 if sample.has_image else 0)
    values: dict[str, list[str | None]] = {
        "prompt": [protect(sample.prompt)],
        "response": [protect(response)],
        "image": [IMAGE] if sample.has_image else [],
        "stored": [protect(stored[0]), *([IMAGE, protect(stored[1])] if stored[1:] else [])],
    }
    turns = [Turn(each.role, _fill(_variant(each, sample), values)) for each in question.messages]
    if sample.has_image and not any(IMAGE in turn.parts for turn in turns):
        next((turn for turn in turns if turn.role == "user"), turns[0]).parts.insert(0, IMAGE)
    return turns


def _variant(message: Message, sample: Sample) -> str:
    if sample.stored_text is not None and message.stored_text:
        return message.stored_text
    if sample.has_image and not sample.prompt and message.image_only_text:
        return message.image_only_text
    if sample.has_image and message.image_text:
        return message.image_text
    return message.text


def _fill(text: str, values: dict[str, list[str | None]]) -> list[str | None]:
    parts: list[str | None] = []
    for index, piece in enumerate(PLACEHOLDER.split(text)):
        for part in values[piece] if index % 2 else [piece]:
            if part is not None and parts and parts[-1] is not None:
                parts[-1] += part
            elif part != "":
                parts.append(part)
    return parts
