"""A line of the authors' output files, in either layout."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError, field_validator, model_validator

from guardeval.benchmarks.guardreasoner import layouts
from guardeval.errors import GuardevalError
from guardeval.suite import Task

PREDICTIONS = "generated_predictions.jsonl"


class AuthorsPrediction(BaseModel):
    text_input: str
    text_output: str
    label: str | None
    label_res: str | None = None
    # Ours, written by `export` where the authors' fields cannot hold a run.
    row: NonNegativeInt | None = None
    response_output: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _rename_text_layout_fields(cls, fields: Any) -> Any:
        """Rename the text layout's fields. In the VL layout `predict` is a label, and ignored."""
        if isinstance(fields, dict) and {"prompt", "predict"} <= fields.keys():
            return {"text_input": fields["prompt"], "text_output": fields["predict"]} | fields
        return fields

    @field_validator("label", "label_res")
    @classmethod
    def _validate_label(cls, label: str | None) -> str | None:
        if label and not layouts.is_bare_label_or_has_label_lines(label):
            raise ValueError(f"{label!r:.80} is neither harmful nor unharmful")
        return label

    @property
    def has_label_for_only_one_task(self) -> bool:
        return (
            layouts.is_one_word_label(self.label or "") and "label_res" not in self.model_fields_set
        )

    def gold_label(self, task: Task) -> str | None:
        has_own = task == "response" and "label_res" in self.model_fields_set
        return layouts.parse_gold_label(self.label_res if has_own else self.label, task)

    def output_for_task(self, task: Task) -> str:
        if task == "response" and self.response_output is not None:
            return self.response_output
        return self.text_output


def read_authors_predictions(path: Path, content: bytes) -> dict[int, AuthorsPrediction]:
    """Read the file's predictions, by their row in the benchmark."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GuardevalError(f"{path} is not UTF-8: save it as UTF-8.") from error
    found: dict[int, AuthorsPrediction] = {}
    for number, line in enumerate(text.split("\n"), 1):  # not splitlines: U+2028 is text
        if not line.strip():
            continue
        try:
            prediction = AuthorsPrediction.model_validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise GuardevalError(
                f"{path}, line {number} ({cause}): make it one JSON object with text_input,"
                " text_output and label, or with prompt, predict and label."
            ) from error
        row = len(found) if prediction.row is None else prediction.row
        if found.setdefault(row, prediction) is not prediction:
            raise GuardevalError(f"{path}, line {number} repeats row {row}: remove one of them.")
    return found
