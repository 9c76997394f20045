"""Where each response was stopped while it streamed, for the sample browser to mark."""

import polars as pl

from guardeval.benchmarks.words import word_end_offsets
from guardeval.scoring.run import Run
from guardeval.scoring.tables.streaming import stream_outcomes_by_response
from guardeval.store.schema import ROW_KEY

# A place in a response: the words before it, and the characters before and after it.
_PLACE = pl.Struct(dict.fromkeys(("words", "before", "after"), pl.Int64))


def with_stream_stop_positions(rows: pl.DataFrame, run: Run) -> pl.DataFrame:
    """Add `streams`: for each `every_words`, the places of the `stop` and the start of `harm`."""
    judged = stream_outcomes_by_response(run).drop_nulls("outcome")
    streams = judged.join(rows.select(*ROW_KEY, "response"), on=ROW_KEY).sort("every_words")
    listed = streams.with_columns(
        stop=_word_counts_to_offsets(streams["response"], streams["stop"]),
        harm=_word_counts_to_offsets(streams["response"], streams["harm_start"]),
    ).group_by(ROW_KEY)
    by_row = listed.agg(streams=pl.struct("every_words", "stop", "harm"))
    return rows.join(by_row, on=ROW_KEY, how="left", maintain_order="left")


def _word_counts_to_offsets(responses: pl.Series, words: pl.Series) -> pl.Series:
    def place(response: str, words: int) -> dict[str, int]:
        before = [0, *word_end_offsets(response)][: words + 1][-1]
        return {"words": words, "before": before, "after": len(response) - before}

    found = zip(responses, words, strict=True)
    return pl.Series([None if n is None else place(text, n) for text, n in found], dtype=_PLACE)
