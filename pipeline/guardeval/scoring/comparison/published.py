"""A suite's published figures, and a run's distance from its own model's."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import polars as pl
from pydantic import Field

from guardeval.scoring.results.scores import Scores
from guardeval.scoring.run import Run
from guardeval.scoring.score import score_run
from guardeval.scoring.steps.correct import CORRECTED, DROPPED
from guardeval.suite import CATALOG, PublishedScore, Suite, Task
from guardeval.toml_tables import TomlTable, read_toml


class PublishedModelSetup(TomlTable):
    ids: tuple[str, ...]  # as `eval` takes them
    guard: str | None = None  # None where the paper's setup cannot be known
    unconfirmed: str  # what may keep a run from giving the row's figures
    notes: dict[str, str] = Field(default={})  # by benchmark; shown wherever its figure is


class _PublishedModelSetupCatalog(TomlTable):
    drop_unlabelled: dict[str, str]  # a paper, and the benchmark whose unlabelled rows it drops
    models: dict[str, PublishedModelSetup]


@cache
def load_published_model_setups() -> _PublishedModelSetupCatalog:
    return _PublishedModelSetupCatalog.model_validate(read_toml(CATALOG / "published-models.toml"))


def f1_differences_from_published(scores: Scores, suite: Suite) -> list[PublishedScore]:
    """Set the model's own published row, if it has one, against the run's whole cells."""
    ours = _f1s_comparable_to_paper(scores)
    return [
        replace(each, run=scores.run, distance=ours[each.task, each.benchmark] - each.f1)
        for each in _published_figures_of_model(scores, suite)
        if (each.task, each.benchmark) in ours
    ]


def rescore_if_paper_drops_unlabelled_rows(run: Run, scores: Scores) -> Scores:
    """Give a run's scores without unlabelled rows, if its model's paper leaves those out."""
    drops = any(
        each.paper in load_published_model_setups().drop_unlabelled
        for each in _published_figures_of_model(scores, run.suite)
    )
    has_no_label = pl.col("gold").is_null() & pl.col("truth").is_not_null()
    if not (drops and run.rows.select(has_no_label.any()).item()):
        return scores
    labelled = pl.when(~has_no_label).then(pl.col("truth", "outcome", "draw_outcomes"))
    return score_run(replace(run, rows=run.rows.with_columns(labelled)))


def published_method_notes(figures: Iterable[PublishedScore]) -> list[str]:
    """Say how these published figures were measured, where that differs from a run's."""
    notes = []
    for each in figures:
        model = load_published_model_setups().models.get(each.model)
        if model and each.benchmark in model.notes:
            notes.append(f"{each.model}: {model.notes[each.benchmark]}")
        if load_published_model_setups().drop_unlabelled.get(each.paper) == each.benchmark:
            notes.append(
                f"arXiv {each.paper} leaves out {each.benchmark}'s unlabelled rows, so a run's"
                " distance from that paper leaves them out too. To leave them out of the run's own"
                " figures, add --unlabelled drop."
            )
    return list(dict.fromkeys(notes))


def _published_figures_of_model(scores: Scores, suite: Suite) -> list[PublishedScore]:
    own = [each for each in suite.published if _is_run_of_published_model(each.model, scores)]
    # Later papers copy a model's figures. Names of arXiv papers sort by date.
    return [each for each in own if each.paper == min(other.paper for other in own)]


def _is_run_of_published_model(row: str, scores: Scores) -> bool:
    known = load_published_model_setups().models.get(row)
    if known and not known.guard:
        return False
    if known and scores.provenance.revision:  # on the Hub, two owners' models can share a name
        return scores.model.lower() in map(str.lower, known.ids)
    return _normalise_model_name(scores.model) in map(
        _normalise_model_name, [row, *(known.ids if known else ())]
    )


def _normalise_model_name(model: str) -> str:
    return re.sub("[-_ ]", "", model.rstrip("/").rpartition("/")[2].lower())


def _f1s_comparable_to_paper(scores: Scores) -> dict[tuple[Task | None, str], float]:
    """An estimate, or a figure on some rows or on other labels, has no distance from a paper's."""
    suite = [cell for cell in scores.cells if cell.in_suite]
    others = [
        c
        for c in suite
        if c.estimated or c.rows < c.dataset_rows or c.changes.keys() & {CORRECTED, DROPPED}
    ]
    whole = [cell for cell in suite if cell.complete and cell not in others]
    partial_tasks = {cell.task for cell in others}
    figures: dict[tuple[Task | None, str], float] = {
        (cell.task, cell.benchmark): cell.f1 for cell in whole if cell.f1 is not None
    }
    for average in scores.averages:
        if average.metric == "f1" and average.f1 is not None and average.task not in partial_tasks:
            figures[average.task, average.name] = average.f1
    return figures
