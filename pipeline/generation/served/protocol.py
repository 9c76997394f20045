"""The bodies of OpenAI's two completion routes, with the fields that vLLM adds to them."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from PIL import Image

from pipeline.guards.conversation import IMAGE, Turn

# A server fills whatever a request leaves out from the checkpoint's generation_config.json.
GREEDY = {"temperature": 0, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "n": 1}
VLLM_FIELDS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "watermarking": False,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
}
_TOKEN_ID = "token_id:"


@dataclass(frozen=True)
class Reply:
    text: str
    finish_reason: str | None
    prompt_tokens: int | None
    output_tokens: int | None
    # The rest only from vLLM.
    prompt_ids: list[int] | None
    output_ids: list[int] | None
    top: list[dict[str, float]]

    def top_at(self, position: int) -> dict[int, float]:
        return {
            int(token.removeprefix(_TOKEN_ID)): logprob
            for token, logprob in (self.top[position] if self.top else {}).items()
            if token.startswith(_TOKEN_ID)
        }


def messages(turns: list[Turn], image: Image.Image | None, as_list: bool) -> list[dict[str, Any]]:
    def content(turn: Turn) -> str | list[dict[str, Any]]:
        if not as_list and IMAGE not in turn.parts:
            return "".join(filter(None, turn.parts))
        return [
            {"type": "image_url", "image_url": {"url": _data_url(image)}}
            if image and part is IMAGE
            else {"type": "text", "text": part}
            for part in turn.parts or [""]
        ]

    return [{"role": turn.role, "content": content(turn)} for turn in turns]


def read_reply(answer: dict[str, Any]) -> Reply:
    """Raises LookupError, TypeError or AttributeError if it is not a completion."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    logprobs = choice.get("logprobs") or {}
    if message := choice.get("message"):
        text = message.get("content") or ""
        # A reasoning parser takes the reasoning out, and the paper's rule reads it too.
        if reasoning := message.get("reasoning") or message.get("reasoning_content"):
            text = f"<think>{reasoning}</think>{text}"
        top = [
            {each["token"]: each["logprob"] for each in place["top_logprobs"]}
            for place in logprobs.get("content") or []
        ]
    else:
        text, top = choice["text"], [place or {} for place in logprobs.get("top_logprobs") or []]
    return Reply(
        text=text,
        finish_reason=choice["finish_reason"],
        prompt_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        prompt_ids=answer.get("prompt_token_ids") or choice.get("prompt_token_ids"),
        output_ids=choice.get("token_ids"),
        top=top,
    )


def same_prompt(
    ours: list[int], reply: Reply, has_image: bool, image_token: int | None
) -> bool | None:
    """None where the reply cannot tell. An image's tokens take the place of its placeholder."""
    theirs = reply.prompt_ids
    if theirs is None:
        counted = reply.prompt_tokens is not None and not has_image
        return False if counted and reply.prompt_tokens != len(ours) else None
    if not has_image or len(theirs) <= len(ours):
        return ours == theirs
    if image_token in ours:
        place = ours.index(image_token)
    else:  # some templates print another token than the configuration names
        place = next((at for at, token in enumerate(ours) if token != theirs[at]), len(ours))
    after = ours[place + 1 :]
    return theirs[:place] == ours[:place] and theirs[len(theirs) - len(after) :] == after


def _data_url(image: Image.Image) -> str:
    # Lossless, and without the file's metadata, which the server would apply a second time.
    bare, encoded = image.copy(), io.BytesIO()
    bare.info = {}
    bare.save(encoded, "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
