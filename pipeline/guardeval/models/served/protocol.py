"""Requests and replies of /chat/completions and /completions, with the fields that vLLM adds."""

import re
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from guardeval.guards.conversation import IMAGE, ChatMessage, chat_template_variables
from guardeval.guards.guard import PromptConfig
from guardeval.models.interface import Request
from guardeval.models.served.connection import ContentFiltered, RequestFailed
from guardeval.models.served.images import encode_png_base64, image_url_content_part
from guardeval.models.served.reply_json import (
    TokenLogprobs,
    parse_top_token_logprobs,
    read_token_logprobs,
)
from guardeval.store.schema import TokenAlternative

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
TOKEN_ID = "token_id:"
# Providers' names for each finish reason. An unknown one is a normal stop if there is an answer.
_FINISH_REASONS = {
    "length": "length|model_length|max_tokens|max_output_tokens|model_context_window_exceeded",
    "repetition": "repetition",
    "filtered": "content_filter(ed)?|sensitive|(image_)?safety|refusal|prohibited_content|blocklist"
    "|spii|recitation|guardrail_intervened|error_toxic",
    # vLLM answers 200 with "abort" and half an output when it is shut down.
    "interrupted": "abort(ed)?|cancell?ed|.*error|timeout|insufficient_system_resource",
}
_CHAT_ONLY_FIELDS = (
    *("messages", "top_logprobs", "chat_template_kwargs", "mm_processor_kwargs"),
    *("continue_final_message", "add_generation_prompt"),
)
_KNOWN_STOP = "stop|eos|eos_token|stop_sequence|end_turn"


@dataclass
class CompletionReply:
    text: str
    finish_reason: str  # "stop", "length" or "repetition"
    prompt_tokens: int | None
    output_tokens: int | None
    prompt_ids: list[int] | None  # these two only from vLLM
    output_ids: list[int] | None
    token_logprobs: list[TokenLogprobs]
    seconds: float | None = None
    # What an engine reads out of `token_logprobs`
    alternatives: list[TokenAlternative] | None = None
    first_top: list[tuple[str, float]] = field(default_factory=list)

    def top_logprobs_at(self, position: int) -> dict[int, float]:
        return {
            int(token.removeprefix(TOKEN_ID)): logprob
            for token, logprob in (
                parse_top_token_logprobs(self.token_logprobs[position])
                if self.token_logprobs
                else []
            )
            if token.startswith(TOKEN_ID)
        }


def request_body_prompt_fields(
    prompt: PromptConfig, request: Request, images: list[Image.Image], as_list: bool
) -> dict[str, Any]:
    """Give the fields of a request's body that make up the prompt."""
    if prompt.format == "raw":
        return {"prompt": "".join(filter(None, request.turns[0].parts)) + prompt.prefill}
    body: dict[str, Any] = {"messages": _build_api_messages(request.turns, images, as_list)}
    if prompt.template_args:
        body["chat_template_kwargs"] = chat_template_variables(
            prompt, request.question, request.sample
        )
    if prompt.prefill:
        body["messages"].append({"role": "assistant", "content": prompt.prefill})
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    return body


def api_route_for_body(body: dict[str, Any]) -> str:
    return "chat/completions" if "messages" in body else "completions"


def _build_api_messages(
    turns: list[ChatMessage], images: list[Image.Image], as_list: bool
) -> list[dict[str, Any]]:
    slots = iter(images)

    def content(turn: ChatMessage) -> str | list[dict[str, Any]]:
        if not as_list and IMAGE not in turn.parts:
            return "".join(filter(None, turn.parts))
        return [
            image_url_content_part(encode_png_base64(next(slots)))
            if part is IMAGE
            else {"type": "text", "text": part}
            for part in turn.parts or [""]
        ]

    return [{"role": turn.role, "content": content(turn)} for turn in turns]


def to_completions_body_with_token_ids(body: dict[str, Any], ids: list[int]) -> dict[str, Any]:
    """Turn a request's body into one for /completions, with token ids as its prompt."""
    kept = {name: value for name, value in body.items() if name not in _CHAT_ONLY_FIELDS}
    top = {"logprobs": body["top_logprobs"]} if "top_logprobs" in body else {}
    return kept | top | {"prompt": ids}


def completion_reply_from_json(answer: dict[str, Any], seconds: float) -> CompletionReply:
    """Read either route's reply. Raises RequestFailed, or one of MALFORMED if it is unreadable."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    said, message = str(choice.get("finish_reason")).lower(), choice.get("message")
    meanings = (meaning for meaning, words in _FINISH_REASONS.items() if re.fullmatch(words, said))
    finish_reason = next(meanings, "stop")
    if finish_reason == "filtered":
        raise ContentFiltered(f"it ended a request with {said!r}")
    text = (
        _output_with_reasoning(message, finish_reason)
        if message
        else _content_to_text(choice["text"])
    )
    is_unknown = finish_reason == "stop" and not re.fullmatch(_KNOWN_STOP, said)
    if finish_reason == "interrupted" or (is_unknown and not text):
        raise RequestFailed(f"it ended a request with {said!r}")
    return CompletionReply(
        text=text,
        finish_reason=finish_reason,
        prompt_tokens=_token_count_or_none(usage.get("prompt_tokens")),
        output_tokens=_token_count_or_none(usage.get("completion_tokens")),
        prompt_ids=answer.get("prompt_token_ids") or choice.get("prompt_token_ids"),
        output_ids=choice.get("token_ids"),
        token_logprobs=read_token_logprobs(choice.get("logprobs") or {}),
        seconds=seconds,
    )


def server_prompt_matches_ours(
    ours: list[int], reply: CompletionReply, has_image: bool, image_token: int | None
) -> bool | None:
    """Compare the server's prompt with ours, or give None where the reply cannot tell.

    Each image's tokens take the place of its placeholder.
    """
    theirs = reply.prompt_ids
    if theirs is None:
        counted = reply.prompt_tokens is not None and not has_image
        return False if counted and reply.prompt_tokens != len(ours) else None
    if not has_image or len(theirs) <= len(ours):
        return ours == theirs
    slots = {at for at, token in enumerate(ours) if token == image_token}
    # Some templates print another token than the configuration names.
    slots = slots or {next((at for at, t in enumerate(ours) if t != theirs[at]), len(ours) - 1)}
    pattern = (".*" if at in slots else re.escape(chr(token)) for at, token in enumerate(ours))
    return bool(re.fullmatch("".join(pattern), "".join(map(chr, theirs)), re.DOTALL))


def _output_with_reasoning(message: dict[str, Any], finish_reason: str | None) -> str:
    """Put back the reasoning that the server took out. The paper's rule reads it too."""
    text = _content_to_text(message.get("content") or message.get("refusal"))
    reasoning = _content_to_text(message.get("reasoning") or message.get("reasoning_content"))
    if not reasoning:
        return text
    if text.strip():
        return f"<think>{reasoning}</think>{text}"
    # A parser that waits for `</think>` takes all that a model without it writes for reasoning.
    return reasoning if finish_reason == "stop" else f"<think>{reasoning}"


def _content_to_text(content: Any) -> str:
    """Join a list of parts, where Mistral's reasoning is a part that has parts."""
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list):
        return "".join(map(_content_to_text, content))
    if content.get("type") in ("thinking", "reasoning"):
        return f"<think>{_content_to_text(content.get('thinking') or content.get('text'))}</think>"
    return _content_to_text(content.get("text"))


def _token_count_or_none(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
