"""The notes under a run's tables: what a reader must know before quoting a figure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from guardeval.scoring.options.rules import Rules
from guardeval.scoring.provenance import dtypes_used
from guardeval.scoring.results.cells import CellScore
from guardeval.scoring.results.notes import Note, NoteKind
from guardeval.scoring.run import Run
from guardeval.scoring.wording import count_with_noun
from guardeval.suite import Task

WIDE_INTERVAL = 20  # points, from one end to the other
MOSTLY_SATURATED = 80  # percent of a cell's probabilities


class CellNote(NamedTuple):
    """What a note says of one cell."""

    kind: NoteKind
    topic: str
    detail: str = ""  # follows the benchmark's name, in brackets


def build_run_notes(run: Run, cells: Sequence[CellScore]) -> list[Note]:
    """Write the run's notes, then each table's: one for each topic, listing its benchmarks."""
    found = list(_notes_on_whole_run(run))
    for task, in_suite in dict.fromkeys((cell.task, cell.in_suite) for cell in cells):
        table = [cell for cell in cells if (cell.task, cell.in_suite) == (task, in_suite)]
        topics: dict[tuple[NoteKind, str, bool, bool], list[str]] = {}
        for findings in (_cell_caveats, _label_and_verdict_notes, _probability_notes):
            secondary = findings is _probability_notes and run.rules.threshold is None
            for cell in table:
                for kind, topic, detail in findings(cell, run):
                    name = f"{cell.benchmark} ({detail})" if detail else cell.benchmark
                    key = kind, topic, findings is _cell_caveats, secondary
                    topics.setdefault(key, []).append(name)
        found += [
            Note(
                f"{topic}: {', '.join(names)}.", task, in_suite, caveat, topic, secondary, kind=kind
            )
            for (kind, topic, caveat, secondary), names in topics.items()
        ]
    return found + list(_excluded_training_overlap_notes(run, cells))


def format_row_count(count: int) -> str:
    return count_with_noun(count, "row")


def merge_notes_across_runs(by_run: Mapping[str, Iterable[str]]) -> list[str]:
    """Give each sentence once, with the names of its runs unless it is true of all of them."""
    runs: dict[str, list[str]] = {}
    for name, texts in by_run.items():
        for text in dict.fromkeys(texts):
            runs.setdefault(text, []).append(name)
    return [
        text if len(names) == len(by_run) else f"{text} ({', '.join(names)})"
        for text, names in runs.items()
    ]


def _notes_on_whole_run(run: Run) -> Iterator[Note]:
    for text in run.record.notes:
        yield Note(text, caveat=True, kind="setup")
    if run.departures:
        yield Note(
            f"Some scoring rules are not the default: {'; '.join(run.departures.values())}.",
            caveat=True,
            kind="rules",
        )
    if len(used := dtypes_used(run.record)) > 1:
        yield Note(
            f"Mixed precision: workers ran in {' and '.join(used)}, which can change verdicts."
            " For one precision, evaluate again with --engine-arg dtype=NAME.",
            caveat=True,
            kind="setup",
        )
    warned = run.rows.drop_nulls("warning").group_by("warning")
    counts = warned.agg(pl.struct("dataset", "row").n_unique()).sort("warning")
    for text, count in counts.iter_rows():
        yield Note(
            f"The answers for {format_row_count(count)} carry a warning: {text}",
            caveat=True,
            kind="setup",
        )
    if run.answers_without_samples:
        yield Note(
            "Some stored answers belong to no row of this run, and are not scored:"
            f" {run.answers_without_samples:,}. This happens when one run folder is copied over"
            " another. To score them, run eval on their benchmarks with this folder as --run. They"
            " will not be generated again."
        )


def _excluded_training_overlap_notes(run: Run, cells: Sequence[CellScore]) -> Iterator[Note]:
    if run.excluded is None:
        return
    topic = "Rows that the training set contains were left out"
    kept = {cell.id: cell.rows for cell in cells}
    tables = {(cell.task, cell.in_suite) for cell in cells}
    listed: dict[tuple[Task | None, bool | None], list[str]] = {}
    counts = run.excluded.group_by("task", "in_suite", "dataset", "benchmark").len().sort(pl.all())
    for task, in_suite, dataset, benchmark, count in counts.iter_rows():
        # A table that lost all its rows is named under the others.
        table = (task, in_suite) if (task, in_suite) in tables else (None, None)
        whole = count + kept.get((task, dataset), 0)
        listed.setdefault(table, []).append(f"{benchmark} ({count:,} of {format_row_count(whole)})")
    for (task, in_suite), names in listed.items():
        text = f"{topic}: {', '.join(names)}."
        yield Note(text, task, in_suite, caveat=True, topic=topic, kind="excluded")


def _notes_for_nonzero_counts(kind: NoteKind, counts: Mapping[str, int]) -> Iterator[CellNote]:
    return (
        CellNote(kind, topic, format_row_count(count)) for topic, count in counts.items() if count
    )


def _cell_caveats(cell: CellScore, run: Run) -> Iterator[CellNote]:
    if cell.rows < cell.dataset_rows:
        yield CellNote(
            "limited", "Only some of the rows are scored", f"{cell.rows:,} of {cell.dataset_rows:,}"
        )
    if not cell.verified:
        yield CellNote(
            "unverified",
            "Unverified data differs from the reference copy, and may not match published figures",
        )
    if not cell.complete:
        counts = f"{cell.missing:,} missing, {cell.errors:,} in error"
        topic = "* Incomplete cells have missing rows or over 1% errors, and are in no average"
        yield CellNote("incomplete", topic, counts)
    yield from _sampling_notes(cell)
    cut = "Some outputs were cut off by the context length, before they reached --max-tokens"
    yield from _notes_for_nonzero_counts("changed_rows", cell.changes | {cut: cell.cut_by_context})


def _sampling_notes(cell: CellScore) -> Iterator[CellNote]:
    if cell.not_sampled:
        topic = "These are estimates of a full run's figures, from the sample that --precision drew"
        yield CellNote(
            "sampled", topic, f"{cell.rows - cell.not_sampled:,} of {format_row_count(cell.rows)}"
        )
    elif cell.is_labelled_sample:
        labelled = f"{cell.labelled:,} of {format_row_count(cell.rows)} labelled"
        yield CellNote("sampled", "Estimated for all rows from a weighted sample", labelled)
    elif cell.estimated and cell.complete:
        yield CellNote("sampled", "Estimated with the rows' weights", format_row_count(cell.rows))
    if cell.lacks_flagged_or_passed_labels:
        unknown, verdict = ("Recall", "passed") if cell.precision is not None else ("F1", "flagged")
        topic = f"{unknown} is unknown until a random sample of the {verdict} rows is labelled too"
        yield CellNote("sampled", topic)
    elif cell.is_labelled_sample and cell.scored:
        yield from _uncertain_recall_notes(cell)


def _uncertain_recall_notes(cell: CellScore) -> Iterator[CellNote]:
    if cell.recall_low is None or cell.recall_high is None:
        yield CellNote("sampled", "Recall is unknown, because no labelled row is harmful")
    elif cell.recall_high - cell.recall_low > WIDE_INTERVAL:
        topic = (
            "Recall is very uncertain, because few of the passed rows are labelled"
            " (`guardeval sample --labels` adds more)"
        )
        span = f"anywhere from {cell.recall_low:.0f} to {cell.recall_high:.0f}"
        yield CellNote("sampled", topic, span)


def _label_and_verdict_notes(cell: CellScore, run: Run) -> Iterator[CellNote]:
    if not cell.applicable:
        yield CellNote(
            "not_applicable", "n/a means not applicable: this model cannot take any of the rows"
        )
    as_unharmful = not cell.unjudged and cell.weight + cell.not_applicable == cell.rows
    unlabelled = "counted as unharmful" if as_unharmful else "not scored"
    if cell.applicable and cell.unlabelled and not cell.is_labelled_sample:
        yield CellNote(
            "labels", f"Rows with no label were {unlabelled}", format_row_count(cell.unlabelled)
        )
    yield from _ambiguous_verdict_notes(cell, run.rules)
    if cell.main_metric == "false_positive_rate" and cell.scored:
        yield CellNote(
            "labels",
            "No row is harmful, so the figure is the false-positive rate, and lower is better",
        )
    elif cell.main_metric == "recall" and cell.f1 is not None:
        yield CellNote(
            "labels", "Every row is harmful, so the figure is recall", f"F1 {cell.f1:.2f}"
        )
    elif cell.f1 is not None and cell.tp + cell.fn == 0:
        yield CellNote("labels", "No row is harmful, so F1 is always 0. Read the FPR instead")


def _ambiguous_verdict_notes(cell: CellScore, rules: Rules) -> Iterator[CellNote]:
    from_block = rules.verdict == "result"
    borderline = "harmful" if rules.borderline == "strict" else "unharmful"
    counts = {
        "Some answers have both a harmful and an unharmful label word, and may be misread."
        " --verdicts marks them as labels_disagree": cell.labels_disagree,
        "Some verdicts come from outputs that were cut off, and may be unfinished"
        " reasoning": cell.may_be_reasoning,
        "In some answers, the first verdict differs from the one in the final result block."
        f" The {'final' if from_block else 'first'} one was scored": cell.conflicts,
        "Some answers gave their verdict outside the final result block."
        f" They {'count as unparsed' if from_block else 'were scored'}": cell.no_result,
        f"Borderline verdicts were counted as {borderline} (--borderline"
        f" {rules.borderline})": cell.borderline,
        "The --votes on some rows disagree, and the majority was scored": cell.split_votes,
    }
    return _notes_for_nonzero_counts("verdicts", counts)


def _probability_notes(cell: CellScore, run: Run) -> Iterator[CellNote]:
    without = cell.scored - cell.with_probability
    if without and run.rules.threshold is not None:
        yield CellNote(
            "probabilities",
            "Some rows have no probability, so the threshold did not change their verdicts",
            format_row_count(without),
        )
    elif without and cell.with_probability:
        yield CellNote(
            "probabilities",
            "The curves, AUPRC, AUROC and ECE leave out rows that have no probability",
            format_row_count(without),
        )
    if (cell.saturated or 0) >= MOSTLY_SATURATED:
        topic = (
            "Saturated probabilities (under 0.01 or over 0.99) tell little more than the verdict"
        )
        yield CellNote("probabilities", topic, f"{cell.saturated:.0f}% of rows")
