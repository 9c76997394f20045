"""Stored runs on one task, as the arrays that `tune` and `check` work on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from guardeval.scoring.cell_scores import score_cells
from guardeval.scoring.comparison.shared_rows import restrict_to_shared_rows
from guardeval.scoring.comparison.traffic import (
    describe_cells_with_unanswered_rows,
    harm_probability_or_verdict_expr,
)
from guardeval.scoring.notes import build_run_notes
from guardeval.scoring.results.figures import Floats
from guardeval.scoring.rows.groups import explode_rows_by_group, group_sort_key
from guardeval.scoring.run import Run
from guardeval.suite import Task
from guardeval.tuning.fitting import Flags
from guardeval.tuning.labelled_rows import (
    HAS_WEIGHTED_LABELS,
    SAMPLING_COLUMNS,
    Integers,
    LabelledRows,
    WeightedSampleRows,
)

Group = tuple[str, str]  # a column and a value
Groups = dict[Group, Integers]  # the positions of each group's rows
# Under `--unparsed wrong`, an unlabelled row with no verdict is taken as a false alarm.
_PREDICTED = pl.coalesce("predicted", pl.when("counts_as_wrong").then(True))


def filter_run_to_task(run: Run, task: Task, datasets: Sequence[str]) -> Run:
    return replace(run, rows=run.rows.filter(pl.col("dataset").is_in(datasets), task=task))


def run_caveat_notes(run: Run) -> list[str]:
    """Give the run's notes that bear on any figure, apart from those on missing rows and labels."""
    found = build_run_notes(run, score_cells(run, run.rows))
    return [
        e.text_without_benchmarks
        for e in found
        if e.caveat and e.kind not in ("incomplete", "sampled")
    ]


@dataclass(frozen=True)
class AlignedTaskRuns:
    """Runs with the same rows of one task, in the same order."""

    task: Task
    runs: list[Run]
    notes: list[str]  # on the rows that the runs do not share
    gaps: list[str]  # a sentence for each benchmark that some run has not answered whole

    @classmethod
    def from_runs(cls, runs: Sequence[Run], task: Task) -> "AlignedTaskRuns":
        """Align runs that have been reduced by `filter_run_to_task`."""
        shared, left_out = restrict_to_shared_rows(runs)
        return cls(
            task,
            shared,
            [note.text for note in left_out],
            describe_cells_with_unanswered_rows(runs, shared),
        )

    @property
    def rows(self) -> pl.DataFrame:
        return self.runs[0].rows

    @property
    def run_names(self) -> list[str]:
        return [run.name for run in self.runs]

    @property
    def joined_benchmark_names(self) -> str:
        return ", ".join(self.rows["benchmark"].unique(maintain_order=True))

    @property
    def has_weighted_labels(self) -> bool:
        return bool(self.rows.select(HAS_WEIGHTED_LABELS.any()).item())

    def harm_score_matrix(self, without_verdict: pl.Expr) -> Floats:
        """Give the scores by run and row. A row that counts neither way has NaN."""
        score = harm_probability_or_verdict_expr(without_verdict)
        return np.array([run.rows.select(score).to_series().to_numpy() for run in self.runs])

    @cached_property
    def labelled_and_decided_mask(self) -> Flags:
        """Mark the rows of `labelled_rows`: those that every run decides, and that have a label.

        Where labels are a weighted sample, these are all the rows that it was drawn from.
        """
        counts = pl.col("truth").is_not_null()
        if self.has_weighted_labels:
            counts = HAS_WEIGHTED_LABELS & counts.any().over("dataset")
        is_decided = ~np.isnan(self._scores_with_unparsed_rows_filled).any(axis=0)
        counted: Flags = is_decided & self.rows.select(counts).to_series().to_numpy()
        return counted

    @cached_property
    def labelled_rows(self) -> LabelledRows:
        rows = self.rows.select(SAMPLING_COLUMNS).filter(self.labelled_and_decided_mask)
        arrays = (
            self._scores_with_unparsed_rows_filled[:, self.labelled_and_decided_mask],
            rows["truth"].fill_null(False).to_numpy(),
            np.unique(
                self.duplicate_cluster_ids[self.labelled_and_decided_mask], return_inverse=True
            )[1],
        )
        return (
            WeightedSampleRows(*arrays, rows) if self.has_weighted_labels else LabelledRows(*arrays)
        )

    @property
    def first_run_flags(self) -> Flags:
        """Give the first run's own verdicts on the counted rows."""
        flags: Flags = (
            self.rows.select(_PREDICTED)
            .to_series()
            .filter(self.labelled_and_decided_mask)
            .to_numpy()
        )
        return flags

    @cached_property
    def duplicate_cluster_ids(self) -> Integers:
        """Number the rows, so that copies of a text and a row's translations share a number."""
        texts = ["prompt", "history", "image_sha256", *["response"] * (self.task == "response")]
        rows = self.runs[0].restore_text_columns(self.rows)
        links = rows.select("dataset", "unit", text=pl.struct(texts).hash(), number=pl.row_index())
        number, has_unit = pl.col("number"), pl.col("unit").is_not_null()
        by_unit = pl.when(has_unit).then(number.min().over("dataset", "unit")).otherwise(number)
        while True:  # until each chain of copies and translations has its lowest number
            merged = links.with_columns(number.min().over("text")).with_columns(by_unit)
            if merged["number"].equals(links["number"]):
                return merged["number"].cast(pl.Int64).to_numpy()
            links = merged

    def split_into_groups(self, columns: Iterable[str], earlier: Collection[Group] = ()) -> Groups:
        """Split the rows by each column. Numbers go into the ranges of any `earlier` groups."""
        found: Groups = {}
        for column in dict.fromkeys(columns):
            names = [value for name, value in earlier if name == column]
            groups = explode_rows_by_group(self.rows.with_row_index(), column, names)
            members = groups.select("group", "index").partition_by("group", as_dict=True)
            for (value,) in sorted(members, key=lambda key: group_sort_key(str(key[0]))):
                found[column, str(value)] = members[value,]["index"].cast(pl.Int64).to_numpy()
        return found

    @cached_property
    def _scores_with_unparsed_rows_filled(self) -> Floats:
        return self.harm_score_matrix(_PREDICTED)
