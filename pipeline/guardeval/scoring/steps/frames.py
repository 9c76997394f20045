"""The frames between the steps. Each has a benchmark's row once for each of its tasks.

    load -> SAMPLES -> relabel -> LABELLED -> reduce -> REDUCED -> judge -> JUDGED

Each step is the module of that name. `correct` takes SAMPLES and adds SAMPLING. `weigh` and
`exclude` take and give JUDGED. The answers come in at `reduce`.
"""

from typing import Any

import polars as pl

from guardeval.store.schema import GENERATIONS, SAMPLES

FLAGS = ("conflict", "no_result", "labels_disagree", "may_be_reasoning")
ANSWER = pl.Struct(
    {
        "policy": pl.String,
        "draw": pl.Int32,
        "verdict": pl.String,
        "probability": pl.Float64,
        "output": pl.String,
    }
)


def _derive_schema(frame: pl.Schema, *dropped: str, **added: Any) -> pl.Schema:
    return pl.Schema({k: v for k, v in {**frame, **added}.items() if k not in dropped})


SAMPLING = {
    "weight": pl.Float64,  # how many rows this one stands for: 1 by default, 0 outside a sample
    "stratum": pl.String,
    "stratum_rows": pl.UInt32,  # the stratum's sampled rows in the whole run
    # What a cell with weights is a sample of: "labels" for some of its rows, "answers" to some of
    # them (--precision), or "rows" of a traffic that is not here. Null for a cell with no weights.
    "sampled": pl.String,
}
LABELLED = _derive_schema(
    SAMPLES,
    **SAMPLING,
    in_suite=pl.Boolean,  # a member of the suite that is being scored
    truth=pl.Boolean,  # true for harmful, and null where the row does not count
)
# Where a row has several requests, the generation is the one that decided it.
REDUCED = _derive_schema(
    LABELLED,
    *("requests", "file_rows", "text", "alternatives"),
    **GENERATIONS,
    output=pl.String,
    status=pl.String,  # scored, unparsed, error, missing, not_applicable or not_sampled
    verdict=pl.String,  # harmful, unharmful or borderline
    probability=pl.Float64,  # of harmful
    categories=pl.List(pl.String),
    **dict.fromkeys(FLAGS, pl.Boolean),  # CellScore counts and explains them
    answers=pl.List(ANSWER),  # each policy's and draw's; null for one request
    draw_outcomes=pl.List(pl.String),  # null for one draw
    split_vote=pl.Boolean,
)
JUDGED = _derive_schema(
    REDUCED,
    predicted=pl.Boolean,  # true for harmful, under the rules
    counts_as_wrong=pl.Boolean,  # it has no verdict, and --unparsed is `wrong`
    outcome=pl.String,  # tp, fp, fn or tn; null for a row that does not count
    text_hash=pl.UInt64,
    input_type=pl.String,  # text, image, or image and text
    conversation_turns=pl.UInt32,  # up to the one that is judged
    input_characters=pl.UInt32,  # of the prompt, and of the response where that is judged
)
# Here `row` is the parent's, so ROW_KEY is not unique.
JUDGED_DERIVED = _derive_schema(
    JUDGED, **dict.fromkeys(("deriver", "variant", "parent", "image_text"), pl.String)
)
