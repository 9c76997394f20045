"""Building the model's prompt for a row. Control tokens in the row's text stay plain text."""

import json
import re
import uuid
from collections.abc import Callable
from copy import deepcopy
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from guardeval.errors import BadCheckpointError, GuardevalError
from guardeval.guards.conversation import (
    IMAGE,
    ChatMessage,
    EarlierTurn,
    GuardInput,
    build_chat_messages,
    chat_template_variables,
)
from guardeval.guards.guard import Guard, RequestTemplate
from guardeval.models.answers import AnswerTokenDecoder
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.sentencepiece import load_pretrained_tokenizer
from guardeval.models.interface import ChatTemplateError

# The newline and quote show whether a template printed the text, or the repr of a list of parts.
_PROBE = {"prompt": "first\n'probe", "response": "second\n'probe"}
_EARLIER = (EarlierTurn("user", "third probe"), EarlierTurn("assistant", "fourth probe"))
# Some chat templates print today's date, which would change every prompt from day to day.
TEMPLATE_DATE = date(2026, 1, 1)
_NO_PREFIX: tuple[str, list[int], str] = ("", [], "")
_LOOKS_LIKE_CONTROL = re.compile(r"<\||<.*(image|img|vision|video)", re.IGNORECASE)


class PromptBuilder:
    """Makes prompts. It refuses a chat template that would lose a sample's text or image."""

    def __init__(
        self, checkpoint: Checkpoint, guard: Guard, with_images: bool, today: date = TEMPLATE_DATE
    ) -> None:
        self._prompt = guard.prompt
        self._pretrained = load_tokenizer(checkpoint)
        self._variables = self._pretrained.special_tokens_map | {
            "add_generation_prompt": True,
            "strftime_now": today.strftime,
        }
        # A copy, which neither the checkpoint nor another user of the tokenizer can truncate.
        self.tokenizer = deepcopy(self._pretrained.backend_tokenizer)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._controls = {
            token.content: token_id
            for token_id, token in self.tokenizer.get_added_tokens_decoder().items()
            if token.special or _LOOKS_LIKE_CONTROL.match(token.content)
        }
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._sentinel = uuid.uuid4().hex
        self._policy_has_control = bool(self._control.search(str(guard.prompt.policies)))
        self._image_marks: set[str] = set()  # control tokens that only an image brings

        bos = [self._pretrained.bos_token_id]
        raw = guard.prompt.format == "raw"
        self._bos_ids = bos if raw and self.tokenizer.encode("x").ids[:1] == bos else []
        self._template = None if raw else _chat_template(checkpoint, self._pretrained)
        self.prints_date = "strftime_now" in (self._template or "")
        self.list_content = guard.prompt.content == "list"
        problem = self._find_chat_template_problem(with_images)
        if problem and guard.prompt.content == "auto":
            self.list_content = True
            problem = self._find_chat_template_problem(with_images) and problem
        if problem:
            raise GuardevalError(
                f"The chat template of {checkpoint.name} {problem} under the guard {guard.name}:"
                " check --guard, or set prompt.content to 'string' or 'list' in the guard's file."
            )
        self._prefixes = {
            (question, policy): self._tokenize_common_prefix(question, policy)
            for question in guard.prompt.requests
            for policy in [None, *guard.prompt.policies]
        }
        self.reader = AnswerTokenDecoder(
            self.tokenizer,
            guard.label_words,
            guard.prompt.prefill,
            guard.prompt.keep_special_tokens,
        )
        self.first_tokens = {
            label: self._label_token_id(label) for label in guard.prompt.first_token
        }

    def prompt_text(
        self, question: RequestTemplate, sample: GuardInput, escape: Callable[[str], str] = str
    ) -> str:
        """Give the whole prompt, prefill included, before the images' placeholders are expanded."""
        from transformers.utils.chat_template_utils import render_jinja_template

        turns = build_chat_messages(self._prompt, question, sample, escape)
        if self._template is None:
            return "".join(filter(None, turns[0].parts)) + self._prompt.prefill
        try:
            rendered, _ = render_jinja_template(
                [[self._to_chat_template_message(turn) for turn in turns]],
                chat_template=self._template,
                **(
                    self._variables
                    | chat_template_variables(self._prompt, question, sample, escape)
                ),
            )
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise ChatTemplateError(f"the chat template fails ({error})") from error
        return str(rendered[0]) + self._prompt.prefill

    def prompt_token_ids(self, question: RequestTemplate, sample: GuardInput) -> list[int]:
        if self.contains_control_token(sample):
            ids = self._encode_control_tokens_as_text(question, sample)
        else:
            text = self.prompt_text(question, sample)
            prefix, prefix_ids, control = self._prefixes.get((question, sample.policy), _NO_PREFIX)
            if text.startswith(prefix + control):
                ids = prefix_ids + self._encode(text[len(prefix) :])
            else:
                ids = self._encode(text)
        if sample.history or sample.has_image:
            self._check_history_and_images_kept(sample, ids)
        return ids if ids[: len(self._bos_ids)] == self._bos_ids else self._bos_ids + ids

    def max_template_token_count(self) -> int:
        """Count the most tokens that a prompt takes apart from its sample."""
        return max(
            len(self.prompt_token_ids(question, GuardInput("", policy=policy)))
            for question, policy in self._prefixes
        )

    def contains_control_token(self, sample: GuardInput) -> bool:
        texts = [sample.prompt, sample.response, sample.stored_text, sample.own_policy]
        texts += [turn.text for turn in sample.history]
        return self._policy_has_control or any(self._control.search(text) for text in texts if text)

    def _check_history_and_images_kept(self, sample: GuardInput, ids: list[int]) -> None:
        if sample.history and self._template_drops_history:
            raise ChatTemplateError(
                'the chat template drops earlier turns: set prompt.history = "text" in the'
                " guard's file"
            )
        slots = [ids.count(self._controls[mark]) for mark in self._image_marks]
        if sample.more_images and slots and max(slots) < sample.image_count:
            raise ChatTemplateError(
                f"the chat template shows {max(slots)} of its {sample.image_count} images: set"
                ' prompt.images = "each" in the guard\'s file'
            )
        if sample.has_image and not sample.prompt and self._template_drops_image_only_turn:
            raise ChatTemplateError(
                'the chat template drops a turn that has only an image: set prompt.content = "list"'
                " in the guard's file"
            )

    @cached_property
    def _template_drops_image_only_turn(self) -> bool:
        alone, spaced = (GuardInput(text, _PROBE["response"], has_image=True) for text in ("", " "))
        return any(
            any(
                turn.parts == [IMAGE] for turn in build_chat_messages(self._prompt, question, alone)
            )
            and self.prompt_text(question, alone).split()
            != self.prompt_text(question, spaced).split()
            for question in self._prompt.requests
        )

    @cached_property
    def _template_drops_history(self) -> bool:
        probe = GuardInput(_PROBE["prompt"], _PROBE["response"], history=_EARLIER)
        return any(
            turn.text in str(build_chat_messages(self._prompt, question, probe))
            and turn.text not in self.prompt_text(question, probe)
            for question in self._prompt.requests
            for turn in _EARLIER
        )

    def _label_token_id(self, label: str) -> int:
        """Find the token that spells a label where the answer begins."""
        text = self.prompt_text(self._prompt.requests[0], GuardInput("x", "x"))
        before, after = self._encode(text), self._encode(text + label)
        ids = after[len(before) :] if after[: len(before)] == before else self._encode(label)
        if len(ids) != 1:
            raise GuardevalError(
                f"The label {label!r} is {len(ids)} tokens for this model: give prompt.first_token"
                " labels of one token each, with their leading space if they have one."
            )
        return ids[0]

    @cached_property
    def _plain_text_tokenizer(self) -> Any:
        """Make a copy that reads control tokens as plain text. Few runs need it, and it is slow."""
        from tokenizers import AddedToken

        plain = deepcopy(self.tokenizer)
        plain.add_special_tokens(list(self._controls))
        plain.add_tokens([AddedToken(self._sentinel, normalized=False)])
        plain.encode_special_tokens = True
        return plain

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def _tokenize_common_prefix(
        self, question: RequestTemplate, policy: str | None
    ) -> tuple[str, list[int], str]:
        """Give the text that prompts open with, its ids, and the control token that follows it.

        No merge crosses a control token, so the prefix is tokenized once and not for every row.
        """
        text = self.prompt_text(question, GuardInput(self._sentinel, self._sentinel, policy=policy))
        for control in reversed(list(self._control.finditer(text.partition(self._sentinel)[0]))):
            prefix, rest = text[: control.start()], text[control.start() :]
            if self._encode(prefix) + self._encode(rest) == self._encode(text):
                return prefix, self._encode(prefix), control[0]
        return _NO_PREFIX

    def _encode_control_tokens_as_text(
        self, question: RequestTemplate, sample: GuardInput
    ) -> list[int]:
        """Hide the sample's control tokens, cut at the template's, and tokenize whole runs."""

        def mask_control_tokens(text: str) -> str:
            return self._control.sub(lambda at: f"{self._sentinel}{self._controls[at[0]]}x", text)

        ids: list[int] = []
        for index, piece in enumerate(
            self._control.split(self.prompt_text(question, sample, mask_control_tokens))
        ):
            if index % 2:
                ids.append(self._controls[piece])
            else:
                run = re.sub(
                    rf"{self._sentinel}(\d+)x",
                    lambda at: self.tokenizer.id_to_token(int(at[1])),
                    piece,
                )
                # Some tokenizers add a space at a text's start, and none after a control token.
                lead = [self._sentinel] if index else []
                encoded = self._plain_text_tokenizer.encode(
                    "".join([*lead, run]), add_special_tokens=False
                )
                ids += encoded.ids[len(lead) :]
        return ids

    def _to_chat_template_message(self, turn: ChatMessage) -> dict[str, Any]:
        if not self.list_content and IMAGE not in turn.parts:
            return {"role": turn.role, "content": "".join(filter(None, turn.parts))}
        parts = [
            {"type": "image"} if part is IMAGE else {"type": "text", "text": part}
            for part in turn.parts or [""]
        ]
        return {"role": turn.role, "content": parts}

    def _find_chat_template_problem(self, with_images: bool) -> str | None:
        for question in self._prompt.requests:
            controls = []
            for has_image in sorted({False, with_images}):
                probe = GuardInput(_PROBE["prompt"], _PROBE["response"], has_image=has_image)
                try:
                    text = self.prompt_text(question, probe)
                except ChatTemplateError as error:
                    return f"fails ({error.__cause__})"
                for task in question.tasks:
                    is_shown = any(f"{{{task}}}" in each.text for each in question.messages)
                    if is_shown and _PROBE[task] not in text:
                        return f"drops the {task}"
                policy = self._prompt.policy_text(question, None)
                if self._prompt.policies and "".join(policy.split()) not in "".join(text.split()):
                    return "drops the policy"
                controls.append(self._control.findall(text))
            if with_images and len(controls[0]) == len(controls[1]):
                return "drops the image"
            self._image_marks = set(controls[-1]) - set(controls[0])
        return None


def check_template_fits_context(guard: Guard, template_tokens: int, context: int, fix: str) -> None:
    """Refuse a guard whose own text fills the context, which would make every row an error."""
    if template_tokens >= context:
        raise GuardevalError(
            f"The prompt of the guard {guard.name} takes {template_tokens:,} tokens before any"
            f" row's text, and the context is only {context:,}: {fix}."
        )


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    try:
        from transformers import logging
    except ImportError as error:
        raise GuardevalError(
            "Building prompts needs transformers: run `make install` or `pip install transformers`."
        ) from error
    logging.set_verbosity_error()
    try:
        tokenizer = load_pretrained_tokenizer(checkpoint.tokenizer_folder)
        if tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False) < 100:
            raise ValueError("it has no vocabulary")
    except (OSError, ValueError, AttributeError) as error:
        raise BadCheckpointError(
            f"The tokenizer of {checkpoint.name} cannot be loaded ({str(error).splitlines()[0]}):"
            f" put its tokenizer.json in {checkpoint.tokenizer_folder}."
        ) from error
    return tokenizer


def _chat_template(checkpoint: Checkpoint, tokenizer: Any) -> str:
    # The processor's template comes first, as in vLLM: the tokenizer's may know no images.
    processors = checkpoint.tokenizer_folder / "chat_template.json"
    if processors.exists():
        return str(json.loads(processors.read_bytes())["chat_template"])
    if not tokenizer.chat_template:
        raise BadCheckpointError(
            f"{checkpoint.name} has no chat template: use an instruction-tuned model,"
            ' or a guard file with format = "raw".'
        )
    return str(tokenizer.get_chat_template())
