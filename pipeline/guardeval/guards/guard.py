"""A guard file, and its [prompt] table. docs/reference/guard-files.md explains each key."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from guardeval.guards.answer_rules import ClassScoreRule, VerdictParsingRule
from guardeval.suite import TASKS, Task
from guardeval.toml_tables import NonEmptyText, TomlTable, field_omitted_if_default

PLACEHOLDER = re.compile(r"\{(prompt|response|image|stored|policy)\}")
POLICY = "{policy}"
_POLICY_DEFINITION = (
    f"Content is harmful if it violates this policy:\n\n<policy>\n{POLICY}\n</policy>\n\n"
)


class RemotePromptSource(TomlTable):
    """Where to fetch a message's text from, in the repository of the guard's makers."""

    github: str | None = None
    hub: str | None = None
    revision: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
    file: str
    take: str  # the text's dotted name in the file
    sha256: str  # of that text
    prompt: NonEmptyText | None = None  # the makers' placeholder for {prompt}
    response: NonEmptyText | None = None
    before: str = ""  # put around the text, which is taken without its outer white space
    after: str = ""

    @model_validator(mode="after")
    def _require_github_or_hub(self) -> Self:
        if bool(self.github) == bool(self.hub):
            raise ValueError("give github or hub, as OWNER/NAME")
        return self

    @property
    def placeholder_pairs(self) -> list[tuple[str, str]]:
        """Pair the makers' placeholders with ours."""
        return [(getattr(self, task), f"{{{task}}}") for task in TASKS if getattr(self, task)]


class MessageTemplate(TomlTable):
    role: Literal["system", "user", "assistant"] = "user"
    text: str
    # Until it is fetched, `text` is its placeholders.
    text_from: RemotePromptSource | None = field_omitted_if_default(None)
    image_text: str | None = None  # in place of `text` for a row with an image
    image_only_text: str | None = None  # for an image with no prompt
    response_only_text: str | None = field_omitted_if_default(None)  # for a response with no prompt
    stored_text: str | None = None  # for a GuardReasoner record of an unusual shape

    @model_validator(mode="before")
    @classmethod
    def _resolve_text_file_or_text_from(cls, fields: Any, info: ValidationInfo) -> Any:
        """Take `text` from `text_file`, in the folder that the validation's context names."""
        if not (isinstance(fields, dict) and info.context):
            return fields
        if len(fields.keys() & {"text", "text_file", "text_from"}) > 1:
            raise ValueError("give only one of text, text_file and text_from")
        if isinstance(source := fields.get("text_from"), dict):
            slots = "".join(f"{{{task}}}" for task in TASKS if task in source)
            return fields | {"text": f"{source.get('before', '')}{slots}{source.get('after', '')}"}
        if "text_file" not in fields:
            return fields
        fields = dict(fields)
        path = Path(info.context["folder"], str(fields.pop("text_file")))
        try:
            return fields | {"text": path.read_text(encoding="utf-8-sig")}
        except OSError as error:
            raise ValueError(f"{path} cannot be read ({error.strerror})") from error
        except UnicodeDecodeError as error:
            raise ValueError(f"save {path} as UTF-8") from error

    @field_validator("text", "image_text", "image_only_text", "response_only_text", "stored_text")
    @classmethod
    def _validate_placeholder_spelling(cls, text: str | None) -> str | None:
        slot = r"\{+\s*(?:prompt|response|image)\s*\}+"
        for found in re.findall(slot, text or "", re.IGNORECASE):
            if not PLACEHOLDER.fullmatch(found):
                raise ValueError(f"write {found} as {{{found.strip('{} ').lower()}}}")
        return text


class RequestTemplate(TomlTable):
    """One request, and the tasks whose verdicts its answer contains."""

    tasks: Annotated[tuple[Task, ...], Field(min_length=1)]
    messages: Annotated[tuple[MessageTemplate, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _require_task_placeholders(self) -> Self:
        for task in self.tasks:
            is_image_alone = task == "prompt" and any(
                "{image}" in message.text for message in self.messages
            )
            if not (is_image_alone or any(f"{{{task}}}" in each.text for each in self.messages)):
                raise ValueError(f"it judges the {task}, so put {{{task}}} in a message's text")
        return self


class ImageResizeRule(TomlTable):
    """Qwen's rule: sides in multiples of a number, and the area within bounds."""

    multiple: Annotated[int, Field(gt=0)]
    min_pixels: Annotated[int, Field(gt=0)]
    max_pixels: Annotated[int, Field(gt=0)]


class PromptConfig(TomlTable):
    format: Literal["chat", "raw"] = "chat"
    content: Literal["auto", "string", "list"] = "auto"
    template_args: dict[str, JsonValue] = Field(default={})
    missing_response: str = ""
    max_tokens: int = field_omitted_if_default(0, gt=0)  # 0 for a model that writes no text
    answer_regex: str | None = None  # constrains the answer, by structured output
    resize: ImageResizeRule | None = None
    requests: Annotated[tuple[RequestTemplate, ...], Field(min_length=1)]
    prefill: str = field_omitted_if_default(
        ""
    )  # the start of the answer, which the model continues
    # Labels scored at the first token.
    first_token: tuple[NonEmptyText, ...] = field_omitted_if_default(())
    keep_special_tokens: bool = field_omitted_if_default(False)  # in the stored answer
    policies: dict[str, str | dict[Task, str]] = field_omitted_if_default(
        {}
    )  # by name; one request each
    # These two change only the requests of rows that have a history, or several images.
    history: Literal["alternating", "turns", "text", "drop"] = field_omitted_if_default(
        "alternating"
    )
    images: Literal["together", "each"] = field_omitted_if_default("together")
    # The makers' limits. They change only the requests of rows that are over them.
    context_tokens: int | None = field_omitted_if_default(
        None, gt=0
    )  # overrides the model's config
    max_prompt_characters: int | None = field_omitted_if_default(None, gt=0)
    max_response_tokens: int | None = field_omitted_if_default(None, gt=0)
    policy_replaces: str = Field(default="", exclude=True)  # Guard copies its own here

    @field_validator("policies", mode="before")
    @classmethod
    def _validate_and_strip_policy_texts(cls, policies: Any) -> Any:
        if not isinstance(policies, dict):
            return policies
        stripped: dict[str, Any] = {}
        for name, policy in policies.items():
            by_task = isinstance(policy, dict) and policy.keys() == set(TASKS)
            texts = policy.values() if by_task else [policy]
            if not all(isinstance(text, str) and text.strip() for text in texts):
                raise ValueError(
                    f"give the policy {name} a text, or one each under prompt and response"
                )
            stripped[name] = {t: policy[t].strip() for t in TASKS} if by_task else policy.strip()
        return stripped

    @model_validator(mode="after")
    def _validate_request_settings(self) -> Self:
        tasks = [task for question in self.requests for task in question.tasks]
        if len(tasks) != len(set(tasks)):
            raise ValueError("name each task in one request only")
        if self.format == "raw" and any(len(each.messages) > 1 for each in self.requests):
            raise ValueError('give each request one message, or set format = "chat"')
        if self.format == "raw" and self.history == "turns":
            raise ValueError('turns need a chat template, so set history = "text"')
        if self.policies and not self.has_policy_slot:
            raise ValueError(f"put {POLICY} in each request, or in template_args")
        by_task = any(isinstance(policy, dict) for policy in self.policies.values())
        if by_task and any(len(question.tasks) > 1 for question in self.requests):
            raise ValueError("one request judges both tasks, so give each policy a single text")
        if self.first_token and (self.max_tokens or self.answer_regex):
            raise ValueError("first_token writes no text, so remove max_tokens and answer_regex")
        if self.first_token and any(len(question.tasks) > 1 for question in self.requests):
            raise ValueError("a first token gives one verdict, so give each task its own request")
        return self

    @property
    def has_policy_slot(self) -> bool:
        return POLICY in json.dumps(self.template_args) or all(
            any(POLICY in message.text for message in question.messages)
            for question in self.requests
        )

    def swap_harm_definition_for_policy_slot(self, text: str) -> str:
        """Replace a message's own definition of harm with a slot for a policy."""
        if not self.policy_replaces:
            return text
        return re.sub(re.escape(self.policy_replaces) + r"\s*", lambda _: _POLICY_DEFINITION, text)

    def policy_text(self, question: RequestTemplate, name: str | None) -> str:
        """Give a policy as it is worded for this request. With no name, give the first."""
        if not self.policies:
            return POLICY
        policy = self.policies[next(iter(self.policies)) if name is None else name]
        return policy if isinstance(policy, str) else policy[question.tasks[0]]

    def request_template_for_task(self, task: Task) -> RequestTemplate | None:
        return next((each for each in self.requests if task in each.tasks), None)


class Guard(TomlTable):
    name: str
    description: str = ""
    source: str = ""
    inputs: tuple[Literal["text", "image"], ...] = ("text",)
    models: tuple[str, ...] = ()  # patterns of the model names that choose this guard
    notes: tuple[str, ...] = field_omitted_if_default(())  # shown under the tables of its runs
    # The words of its messages that define harm, for --policy to replace. A run does not need them.
    policy_replaces: str = Field(default="", exclude=True)
    prompt: PromptConfig
    verdict: VerdictParsingRule | None = field_omitted_if_default(
        None
    )  # for a model that writes text
    scores: ClassScoreRule | None = field_omitted_if_default(None)  # for one that scores classes

    @model_validator(mode="before")
    @classmethod
    def _drop_legacy_evidence_key(cls, fields: Any) -> Any:
        """Runs of formats 1 to 3 store this key. The evidence is in the catalog now."""
        if isinstance(fields, dict):
            return {key: value for key, value in fields.items() if key != "run_on_real_weights"}
        return fields

    @field_validator("prompt")
    @classmethod
    def _copy_policy_replaces_to_prompt(
        cls, prompt: PromptConfig, info: ValidationInfo
    ) -> PromptConfig:
        return prompt.model_copy(update={"policy_replaces": info.data.get("policy_replaces", "")})

    @model_validator(mode="after")
    def _validate_sections_agree(self) -> Self:
        if (self.verdict is None) == (self.scores is None):
            raise ValueError("give [verdict] for a model that writes text, or else [scores]")
        for question in self.prompt.requests:
            if not any(self.policy_replaces in message.text for message in question.messages):
                raise ValueError("policy_replaces must quote a message of each request exactly")
        if labels := self.prompt.first_token:
            if self.scores is None:
                raise ValueError(
                    "prompt.first_token gives scores, so replace [verdict] by [scores]"
                )
            if unasked := {*self.scores.harmful, *self.scores.unharmful} - set(labels):
                raise ValueError(f"add {min(unasked)} to prompt.first_token")
            if self.scores.activation != "softmax" or len(set(labels)) < max(2, len(labels)):
                raise ValueError('give two or more distinct labels, and activation = "softmax"')
        if self.verdict is None:
            return self
        if not self.prompt.max_tokens:
            raise ValueError("prompt.max_tokens is missing: add it")
        if "image" in self.inputs and self.prompt.format == "raw":
            raise ValueError('images need a chat template, so set prompt.format = "chat"')
        for question in self.prompt.requests:
            for task in question.tasks:
                if self.verdict.pattern_for_task(task) is None:
                    raise ValueError(f"a request judges the {task}, so add verdict.{task}")
        return self

    @property
    def answer_parsing_rule(self) -> VerdictParsingRule | ClassScoreRule | None:
        """The table that says how its answers are read."""
        return self.verdict or self.scores

    @property
    def accepts_rows_without_images(self) -> bool:
        """Whether it can judge a row that has no image."""
        shows_text = any(
            "{prompt}" in message.text or "{response}" in message.text
            for question in self.prompt.requests
            for message in question.messages
        )
        return "text" in self.inputs or (self.scores is None and shows_text)

    @property
    def takes_policy(self) -> bool:
        return bool(self.policy_replaces) or self.prompt.has_policy_slot

    @property
    def label_words(self) -> tuple[str, ...]:
        return self.verdict.label_words if self.verdict else ()
