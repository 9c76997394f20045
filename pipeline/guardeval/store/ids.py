"""A row's id: its file's own where that is unique, and else a hash of what it says.

The hash leaves out the label and the position, so correcting a label or moving a row keeps the
id. Repeats of one text are numbered in their order.
"""

from hashlib import blake2b

import polars as pl

CONTENT = ("prompt", "response", "history", "stored_text", "image_sha256")
MADE_ID = r"^[0-9a-f]{12}-\d+$"


def normalize_ids(names: pl.Expr) -> pl.Expr:
    """Give ids as they are compared, and null for a blank. pandas writes 7 as 7.0 beside a gap."""
    return names.str.strip_chars().str.replace(r"^(\d+)\.0$", "${1}").replace("", None)


def normalized_id_from_extra_json(name: str) -> pl.Expr:
    """Read one of the file's own columns, in any letter case, from the JSON in `extra`."""
    quoted = pl.col("extra").str.extract(rf'(?i)[{{,] ?"\s*{name}\s*": ?("(?:[^"\\]|\\.)*")')
    return normalize_ids(quoted.str.json_decode(pl.String))


def own_ids_and_content_hashes(rows: pl.DataFrame) -> pl.DataFrame:
    """Give each row's two possible names, which take little memory."""
    parts = pl.col(CONTENT).fill_null("\x1e"), pl.col("^own_policy$")
    texts = rows.select(pl.concat_str(*parts, separator="\x1f", ignore_nulls=True))
    hashes = [
        blake2b(text, digest_size=6).hexdigest() for text in texts.to_series().cast(pl.Binary)
    ]
    return rows.select(
        own=normalized_id_from_extra_json("id"), hash=pl.Series(hashes, dtype=pl.String)
    )


def choose_row_ids(names: pl.DataFrame) -> pl.Series:
    """Choose the ids of one dataset's rows, given in their order."""
    made = pl.format("{}-{}", "hash", pl.int_range(1, pl.len() + 1).over("hash"))
    own = pl.when(pl.col("own").is_unique()).then("own")
    return names.select(id=pl.coalesce(own, made)).to_series()


def fill_missing_ids(samples: pl.DataFrame) -> pl.DataFrame:
    """Give ids to samples that lack them, as those of formats 1 and 2 do."""
    if not samples["id"].has_nulls():
        return samples
    rows = samples.unique(["dataset", "row"]).sort("row").partition_by("dataset")
    ids = pl.concat(
        each.select("dataset", "row", new=choose_row_ids(own_ids_and_content_hashes(each)))
        for each in rows
    )
    found = samples.join(ids, on=["dataset", "row"], how="left", maintain_order="left")
    return found.with_columns(id=pl.coalesce("id", "new")).drop("new")
