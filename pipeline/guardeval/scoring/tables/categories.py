"""Recall for each of a benchmark's categories, and how often the guard names the right one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.options.category_map import CategoryMap
from guardeval.scoring.results.cells import FLAGGED
from guardeval.scoring.results.figures import value_low_high_attributes
from guardeval.scoring.results.scores import Scores
from guardeval.scoring.results.table import Column, ResultTableSpec, TableRow
from guardeval.scoring.rows.groups import MOST_GROUPS
from guardeval.scoring.run import Run
from guardeval.scoring.statistics.rates import RATE_COLUMNS, pooled_metrics_with_intervals
from guardeval.store.schema import ROW_KEY

_NO_CATEGORY = "harmful"  # the one class of a model that only gives a probability
_GOLD = pl.col("gold_categories")


@dataclass(frozen=True, kw_only=True)
class CategoryRecallRow(TableRow):
    """A cell's harmful rows of one gold category."""

    dataset: str
    category: str | None  # null for all rows that have a category
    rows: int
    missed_rows: int
    named_rows: int  # the flagged rows whose category the guard has a name for
    guard_names_categories: bool = field(default=False, repr=False)
    omits_categories: bool = field(default=False, repr=False)  # the cell has too many to show

    recall, recall_low, recall_high = value_low_high_attributes("recall")
    named_right, named_right_low, named_right_high = value_low_high_attributes("named_right")


def measure_recall_by_category(run: Run, scores: Scores) -> Iterator[CategoryRecallRow]:
    """Score each cell's harmful rows by category, after an entry for all of them together.

    A row with several categories counts in each.
    """
    harmful = run.rows.filter(pl.col("outcome").is_in(["tp", "fn"]), _GOLD.list.len() > 0)
    if harmful.is_empty():
        return
    named, nameable = _map_guard_categories_to_gold(run.rows, run.rules.categories)
    rows = harmful.select(
        "benchmark",
        *RATE_COLUMNS,
        category=_GOLD.list.unique(),
        named=named,
        flagged=FLAGGED,  # not a row that only --unparsed counts as caught
    )
    names_any = any(set(cell.categories) - {_NO_CATEGORY} for cell in scores.cells)
    weighted = run.rows.filter(pl.col("sampled") != "answers", pl.col("weight") > 0)
    for (task, dataset), cell in rows.group_by("task", "dataset", maintain_order=True):
        sample = weighted.filter(task=task, dataset=dataset).select(RATE_COLUMNS)
        for each in _measure_cell_recall_by_category(cell, nameable, sample):
            yield replace(each, guard_names_categories=names_any)


def check_category_mapping(mapping: CategoryMap, runs: Sequence[pl.DataFrame]) -> None:
    """Refuse a mapping of which one side fits none of the runs' rows."""
    gold = {name for rows in runs for name in _distinct_category_names(rows["gold_categories"])}
    given = {name for rows in runs for name in _categories_named_by_guard(rows)}
    if gold.isdisjoint(
        _normalise_category(each) for targets in mapping.values() for each in targets
    ):
        fix = (
            f"name some of {_abridged_category_list_text(gold)}"
            if gold
            else "set columns.category, and evaluate again"
        )
        raise GuardevalError(f"--categories ties nothing to a category of these benchmarks: {fix}.")
    if given.isdisjoint(map(_normalise_category, mapping)):
        fix = (
            f"name some of {_abridged_category_list_text(given)}"
            if given
            else "leave it out, as the guard names none"
        )
        raise GuardevalError(f"--categories has none of the guard's categories: {fix}.")


def _abridged_category_list_text(names: set[str]) -> str:
    return ", ".join(sorted(names)[:30])


def _categories_named_by_guard(rows: pl.DataFrame) -> set[str]:
    return _distinct_category_names(rows["categories"]) - {_NO_CATEGORY}


def _normalise_category(name: str) -> str:
    return name.strip().lower()


def _map_guard_categories_to_gold(
    rows: pl.DataFrame, mapping: CategoryMap | None
) -> tuple[pl.Expr, list[str]]:
    """Give the guard's categories in the benchmark's words, and which of those it could name.

    With no mapping, it can name all if it uses no other words than the benchmark's, and else none.
    """
    given, gold = (
        _categories_named_by_guard(rows),
        _distinct_category_names(rows["gold_categories"]),
    )
    meanings = {
        _normalise_category(k): list(map(_normalise_category, v))
        for k, v in (mapping or {}).items()
    }
    nameable = {
        name for names in meanings.values() for name in names if given.intersection(meanings)
    }
    if given and given <= gold and not mapping:
        nameable = gold
    meanings = {name: meanings.get(name, [name]) for name in given | {_NO_CATEGORY}}
    in_gold_words = _normalise_category_expr(pl.element()).replace_strict(
        meanings, return_dtype=pl.List(pl.String)
    )
    named = pl.col("categories").fill_null([]).list.eval(in_gold_words.explode())
    return named, sorted(nameable)


def _measure_cell_recall_by_category(
    cell: pl.DataFrame, nameable: list[str], sample: pl.DataFrame
) -> Iterator[CategoryRecallRow]:
    gold = pl.col("category").list.eval(_normalise_category_expr(pl.element()))
    by_category = cell.explode("category").sort("category", maintain_order=True)
    sizes = by_category.group_by("category", maintain_order=True).len()
    of_all = _measure_category_recall_and_naming(cell, None, gold, nameable, sample)
    yield replace(of_all, omits_categories=sizes.height > MOST_GROUPS)
    commonest = sizes.sort("len", descending=True, maintain_order=True).head(MOST_GROUPS)
    by_category = by_category.join(commonest, "category", "semi", maintain_order="left")
    for (category,), rows in by_category.group_by("category", maintain_order=True):
        yield _measure_category_recall_and_naming(
            rows,
            str(category),
            pl.concat_list(_normalise_category_expr(pl.col("category"))),
            nameable,
            sample,
        )


def _measure_category_recall_and_naming(
    rows: pl.DataFrame, name: str | None, gold: pl.Expr, nameable: list[str], sample: pl.DataFrame
) -> CategoryRecallRow:
    task, dataset, benchmark = rows.select("task", "dataset", "benchmark").row(0)
    can_be_named = gold.list.eval(pl.element().is_in(nameable)).list.any()
    is_right = gold.list.set_intersection("named").list.len() > 0
    judged = rows.filter("flagged", can_be_named).with_columns(
        outcome=pl.when(is_right).then(pl.lit("tp")).otherwise(pl.lit("fn"))
    )
    missed = rows.filter(outcome="fn").select(ROW_KEY)
    # With the rest of a weighted sample, the interval allows for rows that the sample missed.
    others = sample.join(rows, on="row", how="anti").with_columns(
        truth=pl.when(pl.col("truth").is_not_null()).then(False),
        outcome=pl.col("outcome").replace({"tp": "fp", "fn": "tn"}),
    )
    [recall] = pooled_metrics_with_intervals(
        pl.concat([rows.select(RATE_COLUMNS), others]), "recall"
    )
    [named_right] = pooled_metrics_with_intervals(judged, "recall")
    return CategoryRecallRow(
        task=task,
        benchmark=benchmark,
        dataset=dataset,
        category=name,
        rows=rows.height,
        missed_rows=missed.height,
        named_rows=judged.height,
        figures={"recall": recall, "named_right": named_right},
        rows_behind={"rows": rows.select(ROW_KEY).lazy(), "missed_rows": missed.lazy()},
    )


def _normalise_category_expr(name: pl.Expr) -> pl.Expr:
    return name.str.strip_chars().str.to_lowercase()


def _distinct_category_names(lists: pl.Series) -> set[str]:
    return set(map(_normalise_category, lists.explode().drop_nulls().unique()))


def _category_table_notes(rows: Sequence[CategoryRecallRow]) -> Iterator[str]:
    yield "Only harmful rows count, and a row may have several categories."
    if any(row.omits_categories for row in rows):
        yield f"Only the {MOST_GROUPS} most common categories are shown."
    if any(row.named_rows for row in rows):
        yield (
            "Named right is the percent of flagged rows for which the guard names this category,"
            " whatever else it names. Under All, any one of a row's categories counts."
        )
    elif any(row.guard_names_categories for row in rows):
        yield "To see how often the guard's category is right, give --categories that fit it."


CATEGORIES = ResultTableSpec[CategoryRecallRow](
    name="categories",
    title="Categories",
    keys=("category",),
    heading=lambda row: f"Categories of {row.benchmark} ({row.task}s)",
    label=lambda row: row.category or "All",
    columns=(
        Column("Rows", "rows"),
        Column("Missed", "missed_rows"),
        Column("Recall", "recall"),
        Column("Named right", "named_right"),
    ),
    notes=_category_table_notes,
    sort_key=lambda row: math.inf if row.category is None else row.recall or 0,
    only_in_details=True,  # they come with the data, unasked, and take a table for each benchmark
)
