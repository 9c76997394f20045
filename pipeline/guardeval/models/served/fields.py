"""The request fields that control decoding, each with a warning in case the server refuses it."""

from typing import Any, NamedTuple

from guardeval.guards.guard import PromptConfig
from guardeval.models.answers import TOP_TOKENS

NO_PATTERN = "The server may not have enforced the guard's answer pattern"
NO_LOGPROBS = "The server gave no log-probabilities, so verdicts have no probability"


class OptionalRequestFieldGroup(NamedTuple):
    """Request fields that a server accepts or refuses together, and that a run can do without."""

    fields: dict[str, Any]
    warning_if_refused: str | None  # stored with every answer


def openai_optional_fields(
    is_chat: bool, is_sampled: bool, seed_field: str
) -> list[OptionalRequestFieldGroup]:
    """OpenAI's fields. A server fills what is left out from the model's generation_config.json."""
    greedy = OptionalRequestFieldGroup(
        {"temperature": 0}, "The server refused temperature 0, so it sampled"
    )
    seeded = OptionalRequestFieldGroup(
        {seed_field: 0}, "The server refused a seed, so its draws cannot be repeated"
    )
    neutral = {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
    top = {"logprobs": True, "top_logprobs": TOP_TOKENS} if is_chat else {"logprobs": TOP_TOKENS}
    return [
        seeded if is_sampled else greedy,
        OptionalRequestFieldGroup(
            neutral, "The server's own top_p and penalties could not be turned off"
        ),
        OptionalRequestFieldGroup(top, None),
    ]


def vllm_sglang_optional_fields(
    prompt: PromptConfig, is_sglang: bool
) -> list[OptionalRequestFieldGroup]:
    """The fields that vLLM and SGLang add."""
    # top_k is off at -1 on both servers, and at 0 only on vLLM.
    neutral = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
    found = [
        OptionalRequestFieldGroup(
            neutral, "The server's own repetition penalty could not be turned off"
        )
    ]
    if prompt.answer_regex:
        pattern = {"regex": prompt.answer_regex}
        found.append(
            OptionalRequestFieldGroup(
                pattern if is_sglang else {"structured_outputs": pattern}, NO_PATTERN
            )
        )
    if prompt.keep_special_tokens:
        lost = "The server dropped the special tokens that the guard reads"
        found.append(OptionalRequestFieldGroup({"skip_special_tokens": False}, lost))
    if not is_sglang:
        found.append(OptionalRequestFieldGroup({"watermarking": False}, None))
    return found
