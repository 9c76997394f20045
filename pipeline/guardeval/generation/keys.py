"""The hashes that stored answers are found by.

The bytes are spelled out here, so that no library's field order can change them. A feature that
is not in use must add no byte, or every stored run would be generated again.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from guardeval.guards.conversation import ChatMessage
from guardeval.guards.guard import MessageTemplate, PromptConfig


def request_key(
    settings_hash: str,
    turns: Sequence[ChatMessage],
    image: object,
    more: Mapping[str, object] | None = None,
) -> str:
    """Hash a request. The settings cover the chat template, so equal messages give equal prompts.

    `more` is whatever else tells the requests of one run apart. Its empty values are left out.
    """
    fields = [settings_hash, [[turn.role, turn.parts] for turn in turns], image]
    if more and any(more.values()):
        fields.append({name: value for name, value in more.items() if value})
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:32]


def prompt_config_hash(prompt: PromptConfig) -> str:
    """Hash a guard's [prompt], apart from max_tokens, which is a setting of its own.

    `history` and `images` are left out too: they show in the keys of the rows that they change.
    """
    resize = prompt.resize
    fields = _non_default_fields(
        format=(prompt.format, "chat"),
        content=(prompt.content, "auto"),
        template_args=(prompt.template_args, {}),
        missing_response=(prompt.missing_response, ""),
        answer_regex=(prompt.answer_regex, None),
        prefill=(prompt.prefill, ""),
        first_token=(prompt.first_token, ()),
        keep_special_tokens=(prompt.keep_special_tokens, False),
        policies=(list(prompt.policies.values()), []),  # the model never sees their names
    )
    if resize:
        fields["resize"] = {
            "multiple": resize.multiple,
            "min_pixels": resize.min_pixels,
            "max_pixels": resize.max_pixels,
        }
    fields["requests"] = [
        {
            "tasks": question.tasks,
            "messages": [_message_fields_to_hash(each) for each in question.messages],
        }
        for question in prompt.requests
    ]
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _message_fields_to_hash(message: MessageTemplate) -> dict[str, Any]:
    return _non_default_fields(
        role=(message.role, "user"),
        text=(message.text, None),
        image_text=(message.image_text, None),
        image_only_text=(message.image_only_text, None),
        stored_text=(message.stored_text, None),
    )


def _non_default_fields(**fields: tuple[object, object]) -> dict[str, Any]:
    """Keep the values that differ from their defaults, in the order given."""
    return {name: value for name, (value, default) in fields.items() if value != default}
