"""The tables of a guard file that say how answers are read: [verdict] and [scores]."""

from typing import Annotated, Any, Literal, Self

import polars as pl
from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from guardeval.suite import TASKS, Task
from guardeval.toml_tables import NonEmptyText, TomlTable, field_omitted_if_default


class VerdictParsingRule(TomlTable):
    """Patterns are Rust regular expressions, matched in any letter case.

    `{label}` stands for any label word. The first word of each list is the usual one.
    """

    harmful: Annotated[tuple[NonEmptyText, ...], Field(min_length=1)]
    unharmful: Annotated[tuple[NonEmptyText, ...], Field(min_length=1)]
    borderline: tuple[NonEmptyText, ...] = ()  # harmful when scored strictly, else unharmful
    prompt: str | None = None
    response: str | None = None
    match: Literal["first", "last"] = "first"
    last_characters: Annotated[int, Field(gt=0)] | None = None  # look only at the output's end
    result_starts: str | None = None  # literal text that opens the final result block
    # A pattern; each match is a category that it names.
    categories: str | None = field_omitted_if_default(None)
    # For --stop-at-verdict: the answer opens with its verdicts, in about this many tokens.
    within_tokens: int | None = field_omitted_if_default(None, gt=0)

    @field_validator("prompt", "response", "categories")
    @classmethod
    def _validate_pattern(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern is None:
            return None
        if info.field_name in TASKS and pattern.count("{label}") != 1:
            raise ValueError("put {label} once in the pattern, where the verdict stands")
        if error := regex_compile_error(pattern.replace("{label}", "(x)")):
            raise ValueError(f"fix the regular expression ({error})")
        return pattern

    @model_validator(mode="after")
    def _require_distinct_label_words(self) -> Self:
        if len({word.lower() for word in self.label_words}) != len(self.label_words):
            raise ValueError("list each label word once")
        return self

    @model_validator(mode="after")
    def _validate_within_tokens(self) -> Self:
        reads_the_end = self.match == "last" or self.last_characters or self.result_starts
        if self.within_tokens and reads_the_end:
            raise ValueError(
                "within_tokens is for a verdict that comes first: remove it, or remove"
                ' match = "last", last_characters and result_starts'
            )
        return self

    @property
    def label_words(self) -> tuple[str, ...]:
        return self.harmful + self.unharmful + self.borderline

    @property
    def is_guardreasoner_parser(self) -> bool:
        """Whether this is GuardReasoner's parser. Stored runs and copies are known only by this."""
        return (
            self.result_starts in ("<result>", "Answers:")
            and (self.prompt is None or self.prompt.startswith("Request:"))
            and (self.response is None or self.response.startswith("Response:"))
        )

    def pattern_for_task(self, task: Task) -> str | None:
        return self.prompt if task == "prompt" else self.response


class ClassScoreRule(TomlTable):
    """How stored class scores become a verdict. Changing it needs no new generation."""

    harmful: tuple[NonEmptyText, ...] = ()  # empty for every class that is not unharmful
    unharmful: tuple[NonEmptyText, ...] = ()  # empty for every class that is not harmful
    activation: Literal["sigmoid", "softmax", "none"]
    scale: Annotated[float, Field(gt=0)] = 1  # with no activation: the score that means certainty
    # A probability; or "top", the likeliest class; or "flags", an API's own decisions.
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["top", "flags"] = 0.5
    # For classifiers alone. Unlike the keys above, these decide what is stored.
    # Names for the model's outputs, in order.
    classes: tuple[NonEmptyText, ...] = field_omitted_if_default(())
    # zero-shot: each listed class in turn fills its {}.
    hypothesis: str | None = field_omitted_if_default(None)
    max_input_tokens: int | None = field_omitted_if_default(None, gt=0)
    long_inputs: Literal["windows", "cut"] = field_omitted_if_default("windows")
    # Another model's, by Hub id or folder.
    tokenizer: NonEmptyText | None = field_omitted_if_default(None)

    @field_validator("threshold", mode="wrap")
    @classmethod
    def _validate_threshold(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(value)
        except ValidationError:
            raise ValueError(
                'give a probability from 0 to 1, "top" or "flags". For one category, score with'
                " --threshold CATEGORY=P"
            ) from None

    @property
    def settings_affecting_stored_scores(self) -> dict[str, Any]:
        """The keys that are set and decide a classifier's scores, so scoring cannot change them."""
        names = ["classes", "hypothesis", "max_input_tokens", "long_inputs", "tokenizer"]
        names += ["activation"] if self.hypothesis else []
        return {name: value for name in names if (value := self.model_dump(mode="json").get(name))}

    @model_validator(mode="after")
    def _validate_classes_and_hypothesis(self) -> Self:
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("give each of the classes its own name")
        if self.hypothesis is None:
            return self
        if self.hypothesis.count("{}") != 1:
            raise ValueError("put {} once in the hypothesis, where a class's name stands")
        if self.classes:
            raise ValueError("a hypothesis takes its classes from the two lists: remove classes")
        if self.activation == "none":
            raise ValueError("with a hypothesis, set the activation to softmax or sigmoid")
        if not self.harmful or (self.activation == "softmax" and not self.unharmful):
            raise ValueError("list the hypothesis's harmful classes, and for a softmax the others")
        return self

    @model_validator(mode="after")
    def _validate_class_lists(self) -> Self:
        if both := set(self.harmful) & set(self.unharmful):
            raise ValueError(f"list {min(both)} as harmful or as unharmful, not as both")
        if self.activation == "softmax" and not (self.harmful or self.unharmful):
            raise ValueError("list the harmful classes, or the unharmful ones")
        return self


def regex_compile_error(pattern: str) -> str | None:
    """Say why polars cannot compile a pattern, if it cannot."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        return str(error).rpartition("error: ")[2].partition("\n")[0]
    return None
