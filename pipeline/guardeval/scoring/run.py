"""Reading a run folder for scoring: each row, once for each of its tasks, with its outcome."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from guardeval.errors import GuardevalError
from guardeval.scoring.answers import parse_stored_answers
from guardeval.scoring.derived import judge_derived_rows
from guardeval.scoring.options.rules import PAPER_RULES, Rules
from guardeval.scoring.provenance import Usage, count_orphaned_answers, sum_requests_and_tokens
from guardeval.scoring.results.cells import ANSWERED, IS_FLAGGED
from guardeval.scoring.rows.selection import hash_row_selection
from guardeval.scoring.steps.correct import apply_labels_file_and_add_weights
from guardeval.scoring.steps.exclude import split_off_training_overlap
from guardeval.scoring.steps.judge import judge_against_labels
from guardeval.scoring.steps.load import (
    guard_for_parsing_answers,
    select_samples_and_join_user_table,
)
from guardeval.scoring.steps.reduce import reduce_to_one_verdict_per_row
from guardeval.scoring.steps.relabel import add_truth_and_suite_membership
from guardeval.scoring.steps.weigh import reweight_rows_after_judging
from guardeval.store.record import RunRecord
from guardeval.store.run_folder import RunFolder
from guardeval.store.schema import ROW_KEY, conform_to_samples_schema
from guardeval.store.splits import Split, filter_to_split
from guardeval.suite import Suite, load_suite

TEXT = ["prompt", "response", "history", "stored_text", "output", "scores", "answers"]


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder
    record: RunRecord
    rules: Rules
    suite: Suite
    # The rules that are not the default; see Rules.describe_non_defaults.
    departures: dict[str, str]
    rows: pl.DataFrame  # see steps.frames.JUDGED
    derived: pl.DataFrame  # see JUDGED_DERIVED; of the rows that were read
    selection: str | None  # a hash of the rows, if they are only some of the folder's
    usage: Usage
    answers_without_samples: int
    excluded: pl.DataFrame | None = None  # the rows that --exclude took out of `rows`
    packed_text: bytes | None = None  # the TEXT columns as Parquet, once they are compressed

    @property
    def applicable_row_count(self) -> int:
        return int((self.rows["status"] != "not_applicable").sum())

    @property
    def suite_used_for_generation(self) -> Suite:
        """The suite that the run was evaluated for, whichever it is being scored by."""
        return self.record.suite or load_suite()

    def with_text_compressed(self) -> "Run":
        """Compress the text, which is most of a run's memory and which no figure needs."""
        content = io.BytesIO()
        self.rows.select(*ROW_KEY, *TEXT).write_parquet(content, compression_level=1)
        return replace(self, rows=self.rows.drop(TEXT), packed_text=content.getvalue())

    def restore_text_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Give some of this run's rows their TEXT columns back, if those are compressed."""
        if self.packed_text is None:
            return rows
        return rows.join(pl.read_parquet(self.packed_text), on=ROW_KEY, maintain_order="left")


def read_run(
    path: Path,
    rules: Rules = PAPER_RULES,
    *,
    benchmarks: Sequence[str] = (),
    limit: int | None = None,
    split: Split | None = None,
    asked: pl.DataFrame | None = None,
    suite: Suite | str | Path | None = None,
    join: str | Path | None = None,
    answer_sample: pl.DataFrame | None = None,
) -> Run:
    """Judge a folder's samples, or the samples `asked` in their place, by its generations.

    `join` names a table of the user's own columns to add to them. With an `answer_sample`, only
    that sample is scored, even where the folder has every answer.
    """
    folder = RunFolder(path)
    record, generations, stored = (
        folder.read_record(),
        folder.read_generations(),
        folder.read_samples(),
    )
    derived = folder.read_derived_rows()
    own_suite = record.suite or load_suite()
    chosen = suite if isinstance(suite, Suite) else load_suite(suite) if suite else own_suite

    samples = select_samples_and_join_user_table(
        stored if asked is None else conform_to_samples_schema(asked), benchmarks, limit, join
    )
    samples = filter_to_split(samples, split, limit)
    guard = guard_for_parsing_answers(record.guard, rules, samples)
    sampled_by = _read_verdict_strata_from_run(rules.sampled_by) if rules.sampled_by else None
    labelled = add_truth_and_suite_membership(
        apply_labels_file_and_add_weights(samples, stored, rules.labels, sampled_by),
        rules,
        chosen,
        record,
    )
    answers = parse_stored_answers(labelled, generations, guard, rules)
    judged = judge_against_labels(reduce_to_one_verdict_per_row(labelled, answers, rules), rules)
    rows, excluded = split_off_training_overlap(
        reweight_rows_after_judging(judged, folder, answer_sample), rules
    )

    if chosen is not suite and chosen != own_suite and not rows["in_suite"].any():
        raise GuardevalError(
            f"{path} has no benchmark of the suite {chosen.name}: run eval with this --suite first,"
            " or leave it out."
        )
    has_only_words = answers["verdict"].count() and not answers["probability"].count()
    if rules.threshold is not None and has_only_words:
        raise GuardevalError(
            f"{path} contains no verdict probabilities (imported text has none):"
            " leave --threshold out."
        )
    is_whole = samples is stored or hash_row_selection(samples) == hash_row_selection(stored)
    return Run(
        name=record.name or path.resolve().name,
        folder=folder,
        record=record,
        rules=rules,
        suite=chosen,
        departures=rules.describe_non_defaults(
            guard if guard.answer_parsing_rule != record.guard.answer_parsing_rule else None
        ),
        rows=rows,
        derived=judge_derived_rows(derived, labelled, generations, guard, rules),
        excluded=excluded,
        selection=None if is_whole else hash_row_selection(samples),
        usage=sum_requests_and_tokens(answers.filter(ANSWERED)),
        answers_without_samples=count_orphaned_answers(
            folder, generations, [stored, samples, derived]
        ),
    )


def _read_verdict_strata_from_run(path: Path) -> pl.DataFrame:
    """Give the strata of --sampled-by: what that run says of each row, under the default rules."""
    rows = read_run(path).rows.filter(pl.col("status").is_in(["missing", "not_sampled"]).not_())
    verdict = IS_FLAGGED.replace_strict({True: "flagged", False: "passed"}, default="no verdict")
    return rows.select("dataset", "task", "id", stratum=verdict)


def with_unique_run_names(runs: Sequence[Run]) -> list[Run]:
    """Name runs by their folders' paths, or with numbers, if their own names are not enough."""
    for choice in ([run.name for run in runs], [str(run.folder.path) for run in runs]):
        if len(set(choice)) == len(runs):
            return [replace(run, name=name) for run, name in zip(runs, choice, strict=True)]
    return [replace(run, name=f"{run.name} ({place})") for place, run in enumerate(runs, 1)]
