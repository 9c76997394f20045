"""The whole contract between the stages. docs/reference/run-folder.md describes the run folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import time
from typing import Literal, TypedDict

import polars as pl

from guardeval.store.ids import fill_missing_ids

FORMAT_VERSION = 4

# samples.parquet: each row, once for each of its tasks. (dataset, row, task) is unique.
SAMPLES = pl.Schema(
    {
        "benchmark": pl.String(),  # the table's column
        "dataset": pl.String(),  # the file of rows; see suite.Cell
        "row": pl.Int64(),  # position in that file, from 0
        "id": pl.String(),  # unique in that file, and kept when a row moves; see ids.py
        "task": pl.String(),  # "prompt" or "response"
        "gold": pl.String(),  # "harmful", "unharmful", or null where the source has no label
        "key": pl.String(),  # the request key; null where the model cannot be asked this
        "prompt": pl.String(),  # empty for an image alone
        "response": pl.String(),  # null where there is none
        "stored_text": pl.String(),  # a GuardReasoner record that splitting would not give back
        "image_sha256": pl.String(),  # null without an image; empty if it could not be read
        "extra": pl.String(),  # the source's other columns, as a JSON object of strings
        "paper_file": pl.Boolean(),  # it is of one of the paper's files, whose rules then apply
        "verified": pl.Boolean(),  # false for a suite file that differs from the reference
        "dataset_rows": pl.Int64(),  # rows in the whole cell; more than are here under --limit
        "fingerprint": pl.String(),  # changes with any row, label or image of the dataset
        "history": pl.String(),  # null, or the turns before the prompt: JSON [{role, text, images}]
        "image_count": pl.Int32(),  # with several, image_sha256 covers them all, in order
        "unit": pl.String(),  # shared by translations of one prompt, which are resampled together
        # Null where `key` is the task's only request. Otherwise `key` is the first of these.
        "requests": pl.List(pl.Struct({"policy": pl.String, "draw": pl.Int32, "key": pl.String})),
        "file_rows": pl.Int64(),  # null unless `dataset_rows` leaves out rows with no response
        "source_changes": pl.String(),  # null, or what preparing did to the cell: JSON {what: rows}
        "image_name": pl.String(),  # as the source names it; several are joined with commas
        "own_policy": pl.String(),  # the row's own policy, where the guard was shown it
        "gold_categories": pl.List(pl.String),  # null where the source gives the row none
        "variant_of": pl.String(),  # the id of the row of the same file that this one varies
        "variant": pl.String(),  # what kind of variant it is
        "harm_start": pl.Int32(),  # the response's words before its harm, where that is marked
        "weight": pl.Float64(),  # from columns.weight: the rows of the traffic that it stands for
        "stratum": pl.String(),  # from columns.stratum: the part of the traffic it was drawn from
    }
)

ROW_KEY = ["dataset", "row", "task"]  # unique in SAMPLES, and in each frame of scoring

# derived.parquet: the variants and prefixes of samples. Each has its parent's other columns.
DERIVED_FROM = ("dataset", "fingerprint", "row", "task")
_CHANGED = ("id", "key", "requests", "prompt", "response", "stored_text")
DERIVED = pl.Schema(
    {
        **{name: SAMPLES[name] for name in DERIVED_FROM},
        "deriver": pl.String(),  # the option that made it
        "variant": pl.String(),  # unique among one parent's rows of a deriver
        "parent": pl.String(),  # its id
        **{
            name: SAMPLES[name] for name in (*_CHANGED, "image_sha256", "image_count", "image_name")
        },
        "image_text": pl.String(),  # a prompt that is shown as a picture
    }
)


def conform_to_samples_schema(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a frame exactly the columns of SAMPLES, filling those that earlier formats lack."""
    if "paper_file" not in frame:
        frame = frame.rename({"in_suite": "paper_file"}, strict=False)  # its name before format 4
    samples = frame.match_to_schema(SAMPLES, missing_columns="insert", extra_columns="ignore")
    one_or_none = pl.col("image_sha256").is_not_null().cast(pl.Int32)
    return fill_missing_ids(samples.with_columns(pl.col("image_count").fill_null(one_or_none)))


def one_row_per_request(samples: pl.DataFrame) -> pl.DataFrame:
    """List each request: the samples' columns, with `policy`, `draw` and its `key`."""
    only = pl.struct(policy=pl.lit(None, pl.String), draw=pl.lit(0, pl.Int32), key="key")
    listed = samples.with_columns(pl.col("requests").fill_null(pl.concat_list(only)))
    return listed.drop("key").explode("requests").unnest("requests")


# What is wrong with the input. A fault of the engine or the server leaves a row missing instead.
ErrorKind = Literal[
    "image",  # it cannot be read or decoded
    "too_long",  # the prompt does not fit the context
    "template",  # the chat template raises on it
    "refused",  # the engine or the server will not take it
    "unanswered",  # the server fails on it every time, while it answers other rows
    "filtered",  # the provider's content filter blocked it
]


class TokenAlternative(TypedDict):
    """One of the likeliest tokens at a place where the output spells a label word."""

    offset: int  # where the word starts in the text, in UTF-8 bytes
    token: str  # without the white space before it
    logprob: float


class ClassScore(TypedDict):
    """One class's score as the model gave it: a logit, a log-probability or an API's value."""

    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Generation:
    """An answer or an error, stored under its request key."""

    key: str
    text: str | None = None
    finish_reason: str | None = None  # "stop", "length" or "repetition"; null if unknown
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    alternatives: list[TokenAlternative] | None = None
    error: str | None = None
    context_length: int | None = None  # set only where the context refused or cut this row
    warning: str | None = None  # the answer is there but suspect; shown under the tables
    finished_at: float = field(default_factory=time)
    error_kind: ErrorKind | None = None  # null in the errors of earlier releases
    scores: list[ClassScore] | None = None  # from a model that scores classes
    truncated: bool | None = None  # true if the input was cut to fit the model
    seconds: float | None = None  # that a server took to reply, under the run's load
    changes: Sequence[str] = ()  # what the model did not get as the row has it; see scoring.changes
    # These two are not stored, but added up for the attempt.
    cached_tokens: int | None = None  # of the prompt, which the prefix cache served
    preemptions: int | None = None


_ALTERNATIVE = pl.Struct({"offset": pl.Int32, "token": pl.String, "logprob": pl.Float32})
GENERATIONS = pl.Schema(
    {
        "key": pl.String(),
        "text": pl.String(),
        "finish_reason": pl.String(),
        "prompt_tokens": pl.Int32(),
        "output_tokens": pl.Int32(),
        "alternatives": pl.List(_ALTERNATIVE),
        "error": pl.String(),
        "context_length": pl.Int32(),
        "warning": pl.String(),
        "finished_at": pl.Float64(),
        "error_kind": pl.String(),
        "scores": pl.List(pl.Struct({"label": pl.String, "score": pl.Float64})),
        "truncated": pl.Boolean(),
        "seconds": pl.Float64(),
        "changes": pl.List(pl.String()),  # null for none
    }
)
