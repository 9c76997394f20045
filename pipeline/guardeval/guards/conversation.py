"""A guard's messages, filled in with one sample."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from guardeval.guards.guard import (
    PLACEHOLDER,
    POLICY,
    MessageTemplate,
    PromptConfig,
    RequestTemplate,
)
from guardeval.guards.transcript import prefix_with_speaker, quote_speaker_like_lines

IMAGE = None  # an image's slot among a turn's parts
OWN_POLICY = "the row's own"  # in place of a policy's name
_STORED_IMAGE = "<image>"
_split_at_placeholders = cache(PLACEHOLDER.split)  # a guard has few messages
_HISTORY_CHANGES = {
    "drop": "The guard did not see the text of earlier turns",
    "text": "Earlier turns were written into the prompt as text",
    "alternating": "System turns, or turns out of order, were merged into their neighbours",
}


class EarlierTurn(NamedTuple):
    role: str
    text: str
    images: int = 0  # how many of the sample's images, in order, belong to it


class GuardInput(NamedTuple):
    """The content of one row, as it is put into a guard's messages."""

    prompt: str
    response: str | None = None
    stored_text: str | None = None
    has_image: bool = False  # in any turn
    more_images: int = 0  # after the first
    history: tuple[EarlierTurn, ...] = ()
    policy: str | None = None  # the policy's name; None for the guard's first policy
    own_policy: str | None = None  # the text of the row's own policy, which replaces the guard's
    truncated_response: str | None = None  # set if the response is over the guard's token limit

    @property
    def image_count(self) -> int:
        return self.has_image + self.more_images


class ChatMessage(NamedTuple):
    """One message as the model gets it: pieces of text, with IMAGE where an image goes."""

    role: str
    parts: list[str | None]


def build_chat_messages(
    prompt: PromptConfig,
    question: RequestTemplate,
    sample: GuardInput,
    escape: Callable[[str], str] = str,
) -> list[ChatMessage]:
    """Fill the placeholders in one pass, so a sample's own `{response}` stays text.

    The turns have a slot for each of the sample's images, in order. `escape` is applied to the
    sample's text and the policy, and never to the guard's messages.
    """
    earlier: list[EarlierTurn] = []
    asked, images = sample.prompt, sample.image_count
    if sample.history:
        earlier, asked = _reformat_history_and_prompt(
            _history_format_for_request(prompt, question), sample
        )
        images -= sum(turn.images for turn in earlier)
    response = prompt.missing_response if sample.response is None else sample.response
    stored = (sample.stored_text or "").split(_STORED_IMAGE, 1 if images else 0)
    values: dict[str, list[str | None]] = {
        "prompt": [escape(asked)],
        "response": [escape(response)],
        "image": [IMAGE] * images,
        "stored": [escape(stored[0]), *([IMAGE, escape(stored[1])] if stored[1:] else [])],
        "policy": [escape(policy_text_for_sample(prompt, question, sample))],
    }
    with_policy_slot = prompt.swap_harm_definition_for_policy_slot if sample.own_policy else str
    turns = [
        ChatMessage(
            each.role,
            _fill_into_text_and_image_parts(
                with_policy_slot(_choose_message_text_for_input(each, sample, asked, images)),
                values,
            ),
        )
        for each in question.messages
    ]
    if images and not any(IMAGE in turn.parts for turn in turns):
        at = _prompt_message_index(question) if earlier else None
        first_user = next((turn for turn in turns if turn.role == "user"), turns[0])
        (first_user if at is None else turns[at]).parts[:0] = values["image"]
    if earlier:
        at = _prompt_message_index(question)
        turns[at:at] = [
            ChatMessage(role, [IMAGE] * count + ([escape(text)] if text else []))
            for role, text, count in earlier
        ]
    # Llama Guard's templates print a turn for each text part, and so none for an image alone.
    if prompt.content == "list" and sample.has_image:
        for turn in turns:
            if set(turn.parts) == {IMAGE}:
                turn.parts.append("")
    return turns


def policy_names_for_row(prompt: PromptConfig, own_policy: str | None) -> list[str | None]:
    """Name the policies that a row is judged by, each in a request of its own."""
    return [OWN_POLICY] if own_policy else [*prompt.policies] or [None]


def policy_text_for_sample(
    prompt: PromptConfig, question: RequestTemplate, sample: GuardInput
) -> str:
    return sample.own_policy or prompt.policy_text(question, sample.policy)


def chat_template_variables(
    prompt: PromptConfig,
    question: RequestTemplate,
    sample: GuardInput,
    escape: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Give the chat template's variables, with the sample's policy filled in."""

    def substitute_policy(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: substitute_policy(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(substitute_policy, value))
        return value.replace(POLICY, policy) if isinstance(value, str) else value

    if not (prompt.policies or sample.own_policy):
        return prompt.template_args
    policy = escape(policy_text_for_sample(prompt, question, sample))
    return dict(substitute_policy(prompt.template_args))


def describe_history_change(
    prompt: PromptConfig, question: RequestTemplate, sample: GuardInput
) -> str | None:
    """Describe how `build_chat_messages` changes the earlier turns, or give None if it does not."""
    if not sample.history:
        return None
    form = _history_format_for_request(prompt, question)
    unchanged = _reformat_history_and_prompt(form, sample) == (list(sample.history), sample.prompt)
    return None if unchanged else _HISTORY_CHANGES[form]


def _history_format_for_request(prompt: PromptConfig, question: RequestTemplate) -> str:
    at = _prompt_message_index(question)
    if at is None or prompt.history == "drop":
        return "drop"
    if prompt.format == "raw" or question.messages[at].role != "user":
        return "text"
    return prompt.history


def _prompt_message_index(question: RequestTemplate) -> int | None:
    return next((at for at, each in enumerate(question.messages) if "{prompt}" in each.text), None)


def _reformat_history_and_prompt(form: str, sample: GuardInput) -> tuple[list[EarlierTurn], str]:
    """Give the turns that precede the prompt's, and what stands for `{prompt}`."""
    last = EarlierTurn("user", sample.prompt)
    if form == "drop":
        return [], sample.prompt
    if form == "text":
        return [], "\n\n".join(
            prefix_with_speaker(role, text) for role, text, _ in [*sample.history, last]
        )
    if form == "turns":
        return list(sample.history), sample.prompt
    # Many templates raise unless user and assistant alternate, from the user. And a sample's
    # system turn is to be judged: as a system turn, the guard would obey it.
    turns = [*sample.history, last]
    start = next(place for place, turn in enumerate(turns) if turn.role == "user")
    runs = groupby(enumerate(turns), lambda each: each[0] > start and each[1].role == "assistant")
    *earlier, last = (
        _join_turns_naming_other_speakers(
            "assistant" if is_answer else "user", [turn for _, turn in run]
        )
        for is_answer, run in runs
    )
    return earlier, last.text


def _join_turns_naming_other_speakers(role: str, turns: Sequence[EarlierTurn]) -> EarlierTurn:
    """Make one turn of several, in which those of another role name their speaker."""
    texts = [turn.text for turn in turns]
    if any(turn.role != role for turn in turns):
        texts = [
            quote_speaker_like_lines(text)
            if speaker == role
            else prefix_with_speaker(speaker, text)
            for speaker, text, _ in turns
        ]
    return EarlierTurn(role, "\n\n".join(filter(None, texts)), sum(turn.images for turn in turns))


def _choose_message_text_for_input(
    message: MessageTemplate, sample: GuardInput, asked: str, images: int
) -> str:
    if sample.stored_text is not None and message.stored_text:
        return message.stored_text
    if images and not asked and message.image_only_text:
        return message.image_only_text
    if images and message.image_text:
        return message.image_text
    if not asked and message.response_only_text:
        return message.response_only_text
    return message.text


def _fill_into_text_and_image_parts(
    text: str, values: dict[str, list[str | None]]
) -> list[str | None]:
    parts: list[str | None] = []
    for index, piece in enumerate(_split_at_placeholders(text)):
        for part in values[piece] if index % 2 else [piece]:
            if part is not None and parts and parts[-1] is not None:
                parts[-1] += part
            elif part != "":
                parts.append(part)
    return parts
