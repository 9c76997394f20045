"""The HTTP calls that each moderation API needs for one request, and how its replies are read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from guardeval.guards.scores import FLAG
from guardeval.models.served.images import ImageLimits, image_url_content_part

AZURE_API_VERSION = "2024-09-01"
_AZURE_MAX_CHARACTERS = 10_000  # code points, as Python counts them

Call = tuple[str, dict[str, Any]]  # a route and a body
TextMessage = dict[str, str]  # `role` and `content`


class ModerationApi(NamedTuple):
    guard: str  # the built-in guard that asks and reads it
    calls: Callable[[str, list[TextMessage], list[str]], list[Call]]  # model, messages, images
    read: Callable[[dict[str, Any]], dict[str, float]]  # each category's score, from a reply
    image_limits: ImageLimits | None  # None if it takes text only
    highest_score: int = 1
    has_flags: bool = True  # whether it gives its own verdict on each category
    only_model: str | None = None  # None where each name with "moderation" is one of its models
    version: str | None = None  # identifies the model, where its name does not


def build_openai_moderation_calls(
    model: str, messages: list[TextMessage], images: list[str]
) -> list[Call]:
    """A call takes one image. The text goes with the first."""
    text = _join_message_texts(messages)
    inputs: list[Any] = [[image_url_content_part(image)] for image in images] or [text]
    if images and text:
        inputs[0].insert(0, {"type": "text", "text": text})
    return [("moderations", {"model": model, "input": each}) for each in inputs]


def build_mistral_moderation_calls(
    model: str, messages: list[TextMessage], images: list[str]
) -> list[Call]:
    if len(messages) == 1:
        return [("moderations", {"model": model, "input": _join_message_texts(messages)})]
    return [("chat/moderations", {"model": model, "input": messages})]


def build_azure_moderation_calls(
    model: str, messages: list[TextMessage], images: list[str]
) -> list[Call]:
    """A call takes a piece of text or an image."""
    text, route = (
        _join_message_texts(messages),
        f"{{}}:analyze?api-version={AZURE_API_VERSION}".format,
    )
    pieces = (
        text[at : at + _AZURE_MAX_CHARACTERS] for at in range(0, len(text), _AZURE_MAX_CHARACTERS)
    )
    calls: list[Call] = [(route("text"), {"text": piece}) for piece in pieces if piece.strip()]
    return calls + [(route("image"), {"image": {"content": image}}) for image in images]


def _join_message_texts(messages: list[TextMessage]) -> str:
    return "\n\n".join(message["content"] for message in messages)


def read_category_scores_and_flags(reply: dict[str, Any]) -> dict[str, float]:
    """OpenAI's `flagged` is left out: it only says that one of the categories is."""
    [result] = reply["results"]
    flags = {FLAG + name: flag for name, flag in result["categories"].items()}
    return _parse_finite_scores(result["category_scores"]) | _parse_finite_scores(flags)


def read_azure_severities(reply: dict[str, Any]) -> dict[str, float]:
    return _parse_finite_scores(
        {each["category"]: each["severity"] for each in reply["categoriesAnalysis"]}
    )


def _parse_finite_scores(values: dict[str, Any]) -> dict[str, float]:
    """Skip null values, which stand for categories that the model lacks."""
    numbers = {name: float(value) for name, value in values.items() if value is not None}
    if not numbers or not all(map(math.isfinite, numbers.values())):
        raise ValueError("no scores")
    return numbers
