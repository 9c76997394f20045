"""Shortens the texts that would make a report too large to send or to open."""

import json
from collections.abc import Callable

import polars as pl

LONGEST_TEXT = 20_000  # characters: more than a reasoning guard writes
_SHORTEST_LIMIT = 300
_TEXTS = ("prompt", "response", "output", "image_text", "own_policy")


def shorten_long_texts(table: pl.DataFrame, budget: int) -> pl.DataFrame:
    """Keep both ends of each long text, and less of them if the table is over `budget` bytes."""
    limit = LONGEST_TEXT
    texts = [name for name in _TEXTS if name in table]
    columns = [column.str for column in table.select(pl.col(pl.String))]
    lengths = [(each.len_bytes(), each.len_chars()) for each in columns]
    while limit > _SHORTEST_LIMIT and _total_bytes_after_shortening(lengths, limit) > budget:
        limit //= 2
    table = table.with_columns(
        _elide_middle_expr(pl.col(name), limit).alias(name) for name in texts
    )
    if "answers" in table:
        output = _elide_middle_expr(pl.field("output"), limit).alias("output")
        table = table.with_columns(
            pl.col("answers").list.eval(pl.element().struct.with_fields(output))
        )
    for name, shorten in (
        ("history", _merge_and_shorten_history_turns),
        ("extra", _shorten_extra_columns),
    ):
        if name in table:
            table = table.with_columns(_shorten_json_column(table[name], limit, shorten))
    return table


def _total_bytes_after_shortening(lengths: list[tuple[pl.Series, pl.Series]], limit: int) -> int:
    """The limit is in characters, and one of those takes up to four bytes."""
    kept = (size / characters.clip(limit) * limit for size, characters in lengths)
    return int(sum(each.sum() for each in kept))


def _elide_middle_expr(text: pl.Expr, limit: int) -> pl.Expr:
    left_out = text.str.len_chars().cast(pl.Int64) - limit
    ends = pl.format(
        "{}\n[Shortened for this page: {} characters are left out here.]\n{}",
        text.str.head(limit // 2),
        left_out,
        text.str.tail(limit - limit // 2),
    )
    return pl.when(left_out > 0).then(ends).otherwise(text)


def _elide_middle(text: str, limit: int) -> str:
    short: str = (
        pl.DataFrame({"text": [text]}).select(_elide_middle_expr(pl.col("text"), limit)).item()
    )
    return short


def _shorten_json_column(
    column: pl.Series, limit: int, shorten: Callable[[str, int], object]
) -> pl.Series:
    long = (column.str.len_chars() > limit).arg_true()
    short = [json.dumps(shorten(text, limit), ensure_ascii=False) for text in column.gather(long)]
    return column.clone().scatter(long, short) if short else column


def _merge_and_shorten_history_turns(text: str, limit: int) -> object:
    turns = json.loads(text)
    whole = "\n\n".join(f"{turn['role']}: {turn['text']}" for turn in turns)
    images = sum(turn["images"] for turn in turns)
    return [{"role": "all, as one text", "text": _elide_middle(whole, limit), "images": images}]


def _shorten_extra_columns(text: str, limit: int) -> object:
    columns = json.loads(text).items()
    return {name: _elide_middle(v, limit) if v and len(v) > limit else v for name, v in columns}
