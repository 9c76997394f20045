"""The HTTP requests that a hosted model would get for one row, for `guardeval prompt`."""

from PIL import Image

from guardeval.guards.conversation import GuardInput, build_chat_messages
from guardeval.guards.guard import Guard, RequestTemplate
from guardeval.models.checkpoints.guard_choice import choose_guard_from_model_name
from guardeval.models.interface import Request
from guardeval.models.served.choice import HostedModelName
from guardeval.models.served.images import encode_png_base64
from guardeval.models.served.moderation import (
    build_moderation_calls,
    load_and_check_moderation_guard,
    template_can_carry_images,
)
from guardeval.models.served.moderation_apis import Call
from guardeval.models.served.protocol import api_route_for_body, request_body_prompt_fields


def choose_guard_for_hosted_model(name: HostedModelName, requested: str | None) -> Guard:
    if name.moderation:
        return load_and_check_moderation_guard(name.model, name.moderation, requested)
    return choose_guard_from_model_name(name.model, requested)


def preview_http_calls(
    name: HostedModelName, guard: Guard, question: RequestTemplate, sample: GuardInput
) -> list[Call]:
    """Give the calls without their decoding fields. Each image is replaced by a single pixel."""
    turns = build_chat_messages(guard.prompt, question, sample)
    images = [Image.new("RGB", (1, 1))] * sample.image_count
    if name.moderation:
        contents = (
            list(map(encode_png_base64, images)) if template_can_carry_images(question) else []
        )
        return build_moderation_calls(name.moderation, name.model, turns, contents)
    request = Request("", turns, sample, question, benchmark="", row=0)
    body = request_body_prompt_fields(guard.prompt, request, images, guard.prompt.content == "list")
    return [(api_route_for_body(body), {"model": name.model} | body)]
