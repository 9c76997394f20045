"""What a reader must know before quoting a figure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from pipeline.scoring.results import CellScore, Note
from pipeline.scoring.run import Run
from pipeline.suite import TASKS

MOSTLY_SATURATED = 80  # percent of a cell's probabilities
Detail = Callable[[CellScore], object]


def notes(run: Run, cells: Sequence[CellScore]) -> list[Note]:
    found = [Note(text, caveat=True) for text in run.record.notes]
    if run.departures:
        found.append(Note(f"Non-default rules: {'; '.join(run.departures.values())}.", caveat=True))
    warned = run.lines.drop_nulls("warning").group_by("warning")
    counts = warned.agg(pl.struct("dataset", "row").n_unique()).sort("warning")
    found += [Note(f"Warning on {rows(n)}: {text}", caveat=True) for text, n in counts.iter_rows()]
    for task in TASKS:
        for in_suite in (True, False):
            table = [cell for cell in cells if (cell.task, cell.in_suite) == (task, in_suite)]
            remark = Note("", task, in_suite)
            found += _listed(table, _CAVEATS, replace(remark, caveat=True))
            found += _listed(table, _remarks(run), remark)
            secondary = replace(remark, secondary=run.rules.threshold is None)
            found += _listed(table, _on_probabilities(run), secondary)
    return found


def rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _listed(cells: list[CellScore], topics: dict[str, Detail], kind: Note) -> Iterator[Note]:
    """A sentence for each topic that some cell has a detail on. True names the cell alone."""
    for topic, detail in topics.items():
        named = []
        for cell in cells:
            if (found := detail(cell)) is True:
                named.append(cell.benchmark)
            elif found:
                text = rows(found) if isinstance(found, int) else found
                named.append(f"{cell.benchmark} ({text})")
        if named:
            yield replace(kind, text=f"{topic}: {', '.join(named)}.", topic=topic)


_CAVEATS: dict[str, Detail] = {
    "Limited to part of the rows": lambda c: (
        c.rows < c.dataset_rows and f"{c.rows:,} of {c.dataset_rows:,}"
    ),
    "Unverified data, which differs from the reference": lambda c: c.in_suite and not c.verified,
    "* Incomplete, and in no average": lambda c: (
        not c.complete and f"{c.missing:,} missing, {c.errors:,} in error"
    ),
    "Outputs cut short by the context length, before the token limit": lambda c: c.cut_by_context,
    "Rows left out, as this model cannot take them": lambda c: c.applicable and c.not_applicable,
}


def _remarks(run: Run) -> dict[str, Detail]:
    rules = run.rules
    as_unharmful = rules.unlabelled == "unharmful"
    counted = "the result block's" if rules.verdict == "result" else "the first"
    borderline = "harmful (strict)" if rules.borderline == "strict" else "unharmful (loose)"
    return {
        "Not applicable to this model (n/a)": lambda c: not c.applicable,
        "Unlabelled, and counted as unharmful": lambda c: (
            c.in_suite and as_unharmful and c.applicable and c.unlabelled
        ),
        "Unlabelled, and not scored": lambda c: not (c.in_suite and as_unharmful) and c.unlabelled,
        f"The first verdict and the result block's differ, and {counted} counts": (
            lambda c: c.conflicts
        ),
        "A verdict, but none in a result block": lambda c: c.no_result,
        f"Borderline verdicts, counted as {borderline}": lambda c: c.borderline,
        "No harmful row, so F1 is 0 whatever the model says; read FPR": lambda c: (
            c.scored > 0 and c.tp + c.fn == 0
        ),
    }


def _on_probabilities(run: Run) -> dict[str, Detail]:
    rules = run.rules
    no_probability = (
        "Without a probability, so outside AUPRC, AUROC and ECE"
        if rules.threshold is None
        else "Without a probability, so not judged by the threshold"
    )
    return {
        no_probability: lambda c: (
            (c.with_probability or rules.threshold is not None) and c.scored - c.with_probability
        ),
        "Saturated probabilities (under 0.01 or over 0.99), which say little beyond the verdict": (
            lambda c: (c.saturated or 0) >= MOSTLY_SATURATED and f"{c.saturated:.0f}%"
        ),
    }
