"""A stratified sample of traffic, made from the guards' scores and verdicts. It needs no labels.

Rows that a guard flags, or nearly flags, are drawn more often, since the rare harmful rows gather
there. Every row can be drawn, so inverse-probability weights give figures for the whole traffic.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardeval.scoring.results.figures import Floats

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

NO_ROWS: Integers = np.zeros(0, np.int64)
_SCORE_BANDS = 10  # of one group; more bands gain little, and leave too few labels in each
_FLAGGED_SHARE = 0.25  # of the sample at least, since precision comes from flagged rows alone
_FEWEST_PER_STRATUM = 2  # one row would not show a stratum's variance


@dataclass(frozen=True)
class StratifiedDesign:
    """Rows in strata. The strata do not depend on the sample's size, so a sample can grow."""

    stratum: Integers  # by row, numbered from 0
    shares: Floats  # by stratum: its ideal share of the sample

    @classmethod
    def from_scores_and_flags(
        cls, scores: Floats, flags: Flags, groups: Integers | None = None
    ) -> "StratifiedDesign":
        """Stratify by group, by which guards flag a row, and by bands of the guards' scores.

        `scores` and `flags` are by guard and row. A guard with no scores gives its flags as both.
        `groups` numbers each row's group from 0. No stratum spans two groups.
        """
        groups = np.zeros(flags.shape[1], np.int64) if groups is None else groups
        density, verdicts = (
            _relative_draw_chances(scores, flags),
            _encode_first_and_other_guard_flags(flags),
        )
        # The square root gives a small group more than its share, and a large one still the most.
        density /= np.sqrt(np.bincount(groups, density))[groups]
        density /= density.sum()
        bands = round(_SCORE_BANDS * np.sqrt(groups.max() + 1))
        stratum = _assign_strata_by_draw_chance_band(density, 4 * groups + verdicts, bands)
        return cls(stratum, np.bincount(stratum, density).astype(np.float64))

    @property
    def stratum_sizes(self) -> Integers:
        return np.bincount(self.stratum)

    def min_rows_to_cover_strata(self, earlier: Integers = NO_ROWS) -> int:
        """Count the rows to draw, beside an `earlier` sample, so that every stratum is covered."""
        return int(self._min_rows_by_stratum(earlier).sum()) - len(earlier)

    def allocate_rows_to_strata(self, rows: int, earlier: Integers = NO_ROWS) -> Integers:
        """Share a whole sample's `rows` out among the strata. A small one gives all that it has."""
        sizes, floor = self.stratum_sizes, self._min_rows_by_stratum(earlier)
        if not floor.sum() <= rows <= sizes.sum():
            raise ValueError(f"A sample has {floor.sum()} to {sizes.sum()} rows, not {rows}.")
        low, high = 0.0, float((sizes / self.shares).max())
        for _ in range(100):  # bisection, for the scale at which the clipped shares add up
            scale = (low + high) / 2
            is_short = np.clip(scale * self.shares, floor, sizes).sum() < rows
            low, high = (scale, high) if is_short else (low, scale)
        ideal = np.clip(high * self.shares, floor, sizes)
        counts: Integers = ideal.astype(np.int64)
        counts[np.argsort(counts - ideal, kind="stable")[: rows - counts.sum()]] += 1
        return counts

    def draw_row_indices(self, rows: int, seed: int = 0, earlier: Integers = NO_ROWS) -> Integers:
        """Give the positions of `rows` rows, in random order, that extend an `earlier` sample."""
        wanted = self.allocate_rows_to_strata(
            len(earlier) + rows, earlier
        ) - self._count_chosen_by_stratum(earlier)
        # RandomState's stream is frozen, so a seed gives the same rows in any version of numpy.
        random = np.random.RandomState(seed)
        free = random.permutation(np.delete(np.arange(len(self.stratum)), earlier))
        free = free[np.argsort(self.stratum[free], kind="stable")]
        starts = np.searchsorted(self.stratum[free], np.arange(len(wanted)))
        chosen = [free[start : start + count] for start, count in zip(starts, wanted, strict=True)]
        return random.permutation(np.concatenate(chosen))

    def sampling_weights(self, chosen: Integers) -> Floats:
        """Give the number of rows of the traffic that each row of a whole sample stands for."""
        strata = self.stratum[chosen]
        return self.stratum_sizes[strata] / self._count_chosen_by_stratum(chosen)[strata]

    def _count_chosen_by_stratum(self, chosen: Integers) -> Integers:
        return np.bincount(self.stratum[chosen], minlength=len(self.shares))

    def _min_rows_by_stratum(self, earlier: Integers) -> Integers:
        return self._count_chosen_by_stratum(earlier).clip(
            np.minimum(self.stratum_sizes, _FEWEST_PER_STRATUM)
        )


def _relative_draw_chances(scores: Floats, flags: Flags) -> Floats:
    """Give each row a number in proportion to its chance of being drawn.

    If the rate of harm falls as 1 / rank, Neyman's optimal allocation is 1 / sqrt(rank).
    """
    # Fisher's combination.
    suspicion = -sum(np.log(_rank_from_top_as_fraction(each)) for each in scores)
    density: Floats = _rank_from_top_as_fraction(np.asarray(suspicion)) ** -0.5
    flagged = flags.any(axis=0)
    if flagged.any() and not flagged.all():
        odds = density[flagged].sum() / density[~flagged].sum()
        density[flagged] *= max(1, _FLAGGED_SHARE / (1 - _FLAGGED_SHARE) / odds)
    return density


def _rank_from_top_as_fraction(values: Floats) -> Floats:
    """Give the share of the rows that have a higher value. Equal values count half."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    shares: Floats = (counts[::-1].cumsum()[::-1] - counts / 2)[place] / len(values)
    return shares


def _encode_first_and_other_guard_flags(flags: Flags) -> Integers:
    """Number the four cases: whether the first guard flags a row, and whether any other does."""
    pattern: Integers = 2 * flags[0].astype(np.int64) + flags[1:].any(axis=0)
    return pattern


def _assign_strata_by_draw_chance_band(density: Floats, block: Integers, bands: int) -> Integers:
    """Cut each block into bands that have equal shares of the sample. Equal rows stay together."""
    order = np.lexsort((density, block))
    density, block = density[order], block[order]
    is_new = np.append(True, (np.diff(block) != 0) | (np.diff(density) != 0))
    level = is_new.cumsum() - 1
    share, level_block = np.bincount(level, density), block[is_new]
    block_shares = np.bincount(level_block, share)
    before = share.cumsum() - share / 2 - (block_shares.cumsum() - block_shares)[level_block]
    whole = block_shares[level_block]
    band = (before / whole * np.maximum(np.round(whole * bands), 1)).astype(np.int64)
    stratum = np.empty(len(order), np.int64)
    stratum[order] = np.unique(level_block * bands + band, return_inverse=True)[1][level]
    return stratum
