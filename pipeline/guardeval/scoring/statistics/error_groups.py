"""Finding the groups of rows in which errors gather.

Each group is set against the rest of its cell by a one-sided Fisher's exact test. The harmful and
the unharmful rows are searched apart. Bonferroni's correction covers all groups of all cells, so
errors that fall at random give a finding at most one time in twenty.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from guardeval.scoring.results.figures import Floats, Metric
from guardeval.scoring.rows.extra import decode_extra_columns
from guardeval.scoring.rows.groups import INPUT_COLUMNS, group_names_by_row_or_none_if_too_many
from guardeval.scoring.run import TEXT

Mask = NDArray[np.bool_]
Places = NDArray[np.int64]

SIGNIFICANCE = 0.05
_FEWEST_ROWS = 3  # in a group and in the rest
_MOST_TESTED = 20  # groups of one cell and metric, from the most errors down
_MOST_FOUND = 2  # the same
_THREADS = 2
# Without the rows' text and answers, splitting and filtering them is far quicker.
_READ = pl.exclude(*TEXT, "categories", "changes", "draw_outcomes")
_NOT_SEARCHED = {"id"}  # a range of ids explains nothing


@dataclass(frozen=True)
class HighErrorGroup:
    column: str
    value: str
    same_rows: list[str]  # other groups that hold exactly these rows, each as "column = value"
    metric: Metric  # recall for a group of harmful rows, and else the false-positive rate
    cell: pl.DataFrame  # the rows that were searched, with their `error`
    inside: pl.Series  # which of those are in the group, whatever their label
    rest_error_rate: float  # weighted, from 0 to 1
    excess_errors: float  # beyond what the rest's error rate would give
    p_value: float  # after the correction


class _CandidateGroup(NamedTuple):
    names: list[tuple[str, str]]  # columns and values
    places: Places  # in the cell


class _ErrorsOnOneClass(NamedTuple):
    """A cell's harmful or unharmful rows. The arrays cover the whole cell."""

    metric: Metric
    counted: Mask
    errors: Mask
    weights: Floats
    units: Callable[[], Places]  # few searches get far enough to need them


def find_high_error_groups(rows: pl.DataFrame, error: pl.Expr | pl.Series) -> list[HighErrorGroup]:
    """Give the significant groups, those with the most excess errors first.

    `error` is null on rows that are not to count.
    """
    parts = rows.with_columns(error=error).select(_READ).partition_by("task", "dataset")
    cells = [cell for cell in parts if cell["error"].any()]
    with ThreadPoolExecutor(_THREADS) as pool:  # one cell's steps are too small to fill the cores
        searches = [
            (cell, each, _distinct_testable_groups(groups, each.counted))
            for cell, groups in zip(cells, pool.map(_candidate_groups, cells), strict=True)
            for each in _errors_by_class(cell)
        ]
    searched = sum(len(groups) for *_, groups in searches)
    found = [group for search in searches for group in _find_significant_groups(*search, searched)]
    return sorted(found, key=lambda each: -each.excess_errors)


def _candidate_groups(cell: pl.DataFrame) -> list[_CandidateGroup]:
    """List the groups. Of those that hold the same rows, the earliest gives its name."""
    columns = [
        (name, values)
        for name, values in decode_extra_columns(cell).items()
        if name.casefold() not in _NOT_SEARCHED and not _column_copies_predictions(values, cell)
    ]
    columns += [(name, cell[name]) for name in ("gold_categories", *INPUT_COLUMNS)]
    # A gold category is nearly always a column of the file too, whose name the user knows.
    columns.sort(key=lambda column: "categor" not in column[0].casefold())
    groups: list[_CandidateGroup] = []
    for column, values in columns:
        if (
            values.n_unique() > 1
            and (names := group_names_by_row_or_none_if_too_many(values)) is not None
        ):
            members = names.alias("value").to_frame().with_row_index("place").explode("value")
            found = members.group_by("value").agg("place").to_numpy()
            groups += [
                _CandidateGroup([(column, value)], places.astype(np.int64))
                for value, places in sorted(found, key=itemgetter(0))
            ]
    return groups


def _column_copies_predictions(values: pl.Series, cell: pl.DataFrame) -> bool:
    """Tell whether a column holds the run's own scores or verdicts, as an imported file's may."""
    gaps = (values.cast(pl.Float64, strict=False) - cell["probability"]).abs()
    if gaps.count() and (gaps.drop_nulls() < 1e-6).all():
        return True
    if values.n_unique() != 2 or cell["truth"].drop_nulls().n_unique() != 2:
        return False
    return pl.DataFrame([values.alias(""), cell["predicted"]]).n_unique() == 2


def _errors_by_class(cell: pl.DataFrame) -> Iterator[_ErrorsOnOneClass]:
    units = cache(partial(_duplicate_cluster_ids, cell))
    errors, weights = cell["error"].fill_null(False).to_numpy(), cell["weight"].to_numpy()
    metrics: dict[Metric, bool] = {"recall": True, "false_positive_rate": False}
    for metric, truth in metrics.items():
        counted = cell["truth"].eq_missing(truth) & cell["error"].is_not_null()
        yield _ErrorsOnOneClass(metric, counted.to_numpy() & (weights > 0), errors, weights, units)


def _duplicate_cluster_ids(cell: pl.DataFrame) -> Places:
    """Give one number to copies of a text, or translations of a prompt: one piece of evidence."""
    content = pl.struct("text_hash", "image_sha256", "own_policy").hash()
    unit = pl.when(pl.col("unit").is_null()).then(content).otherwise(pl.col("unit").hash())
    return cell.select(unit.rank("dense")).to_series().to_numpy().astype(np.int64)


def _distinct_testable_groups(
    groups: list[_CandidateGroup], counted: Mask
) -> list[_CandidateGroup]:
    """Keep the groups that can be tested, and merge those that hold the same rows."""
    most = counted.sum() - _FEWEST_ROWS
    merged: dict[bytes, _CandidateGroup] = {}
    for names, places in groups:
        if _FEWEST_ROWS <= len(members := places[counted[places]]) <= most:
            merged.setdefault(members.tobytes(), _CandidateGroup([], places)).names.extend(names)
    return list(merged.values())


def _find_significant_groups(
    cell: pl.DataFrame, rows: _ErrorsOnOneClass, groups: list[_CandidateGroup], searched: int
) -> Iterator[HighErrorGroup]:
    """Take the group that explains the most errors, and then search the rows that are left.

    So a group that only overlaps the true cause, as a range of lengths may, is not named too.
    """
    left = rows.counted
    # All groups' rows in one array, so that one call totals every group.
    places = np.concatenate([np.zeros(0, np.int64), *(each.places for each in groups)])
    group = np.repeat(np.arange(len(groups)), [len(each.places) for each in groups])
    for _ in range(_MOST_FOUND):
        weights = rows.weights * left
        errors = weights * rows.errors
        all_wrong, all_rows = int(rows.errors[left].sum()), int(left.sum())
        group_errors, group_rows = (
            np.bincount(group, each[places], len(groups)).astype(float)
            for each in (errors, weights)
        )
        excess = _excess_errors(group_errors, group_rows, errors.sum(), weights.sum())
        at, inside, p = None, left, 1.0
        for tried in np.argsort(-np.round(excess, 6), kind="stable")[:_MOST_TESTED]:
            members = groups[tried].places[left[groups[tried].places]]
            if excess[tried] <= 0 or not inside[members].all():
                continue
            # Plain counts give the strongest evidence there can be, and rule most groups out fast.
            wrong, size = int(rows.errors[members].sum()), len(members)
            plain_p = one_sided_fisher_p_value(wrong, size, all_wrong - wrong, all_rows - size)
            if searched * plain_p > SIGNIFICANCE:
                continue
            mask = np.zeros_like(left)
            mask[groups[tried].places] = True
            # A part of the group found replaces it if the other part does no worse than the rest.
            if at is not None and _group_p_value(rows, inside, left & ~mask) <= SIGNIFICANCE:
                continue
            if (corrected := searched * _group_p_value(rows, mask, left)) <= SIGNIFICANCE:
                at, inside, p = tried, mask, corrected
        if at is None:
            return
        # A second group must also stand out in the figures that are shown, which are of all rows.
        if searched * _group_p_value(rows, inside, rows.counted) > SIGNIFICANCE:
            return
        (column, value), *others = groups[at].names
        rest = rows.counted & ~inside
        rate = float(np.average(rows.errors[rest], weights=rows.weights[rest]))
        same_rows = [f"{name} = {text}" for name, text in others]
        yield HighErrorGroup(
            column,
            value,
            same_rows,
            rows.metric,
            cell,
            pl.Series(inside),
            rate,
            float(excess[at]),
            p,
        )
        left = left & ~inside


def _excess_errors(errors: Floats, rows: Floats, all_errors: float, all_rows: float) -> Floats:
    rest = all_rows - rows
    return np.where(rest > 1e-9, errors - rows * (all_errors - errors) / rest.clip(1e-9), 0)


def _group_p_value(rows: _ErrorsOnOneClass, inside: Mask, among: Mask) -> float:
    """Test with and without the weights, and keep the weaker evidence.

    Without them, the way of sampling could make a finding. With them alone, two heavy rows could.
    """
    errors, units, inside = rows.errors[among], rows.units()[among], inside[among]
    if inside.all() or not inside.any():
        return 1.0
    p_values = []
    is_weighted = np.ptp(rows.weights[among]) > 0
    for weights in [np.ones(len(errors)), *[rows.weights[among]] * bool(is_weighted)]:
        (rate, size), (rest_rate, rest_size) = (
            _error_rate_and_effective_size(errors[part], weights[part], units[part])
            for part in (inside, ~inside)
        )
        # Rounded against a finding.
        counts = math.floor(rate * size + 1e-9), math.ceil(rest_rate * rest_size - 1e-9)
        p_values.append(one_sided_fisher_p_value(counts[0], size, counts[1], rest_size))
    return max(p_values)


def _error_rate_and_effective_size(
    errors: Mask, weights: Floats, units: Places
) -> tuple[float, int]:
    """Give the error rate, and how many independent rows it is worth (Kish's effective size)."""
    total = weights.sum()
    return weights @ errors / total, round(total**2 / (np.bincount(units, weights) ** 2).sum())


def one_sided_fisher_p_value(errors: int, rows: int, rest_errors: int, rest_rows: int) -> float:
    """Give the chance of at least this many errors in the group, if they fell at random."""
    all_errors = errors + rest_errors
    first = (
        _log_choose(rows, errors)
        + _log_choose(rest_rows, rest_errors)
        - _log_choose(rows + rest_rows, all_errors)
    )
    k = np.arange(errors, min(rows, all_errors), dtype=np.float64)
    steps = np.log((rows - k) * (all_errors - k) / ((k + 1) * (rest_rows - all_errors + k + 1)))
    return min(1.0, float(np.exp(first + np.append(0, np.cumsum(steps))).sum()))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
