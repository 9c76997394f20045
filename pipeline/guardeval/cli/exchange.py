"""The commands that bring outputs in from other tools, and write them out."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import RunArgument
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.options import option
from guardeval.terminal import say


def import_(
    path: Annotated[
        Path,
        Argument(
            metavar="FILE|FOLDER",
            help="A table of scores, verdicts or model outputs."
            " Or a folder of <benchmark>/generated_predictions.jsonl.",
        ),
    ],
    job: Annotated[Job, OptionSubset(only=["source"])],
    benchmark: str | None = option(None, "NAME|FILE", "The benchmark that a table is for."),
    column: tuple[str, ...] = option(
        (),
        "ROLE=PATH",
        "The column for id, score, verdict or output, such as score=result.toxicity.",
    ),
    run: Path | None = option(None, "FOLDER", "The run folder to write. Required for a table."),
    guard: str | None = option(None, "NAME|FILE", "The guard that reads a model's text."),
    model: str | None = option(None, "NAME", "The model's name. Default: the folder's."),
    score_of: Literal["harm", "label"] | None = option(
        None,
        "",
        "What score means if there is a label column too: P(harm), or confidence in that label.",
    ),
) -> None:
    """Make a run from predictions that were made elsewhere, and print its folder."""
    from guardeval.exchange.authors_import import import_authors_outputs
    from guardeval.guards.catalog import load_guard
    from guardeval.scoring.run import read_run

    reader, imported = load_guard(guard) if guard else None, None
    if not path.exists():
        raise GuardevalError(f"There is no file or folder {path}: check the path.")
    if path.is_dir():
        if benchmark or column or score_of or not reader:
            raise GuardevalError(
                f"{path} is a folder, read as the authors' output files: give it --guard,"
                " and neither --benchmark, --column nor --score-of, which are for a table."
            )
        run = import_authors_outputs(path, reader, run, model, job.source)
    elif benchmark and run:
        from guardeval.exchange.table_import import import_prediction_table

        imported = import_prediction_table(
            path,
            benchmark,
            run,
            guard=reader,
            model=model,
            source=job.source,
            score_of=score_of,
            columns=column,
        )
    else:
        raise GuardevalError(
            f"{path} is a table of predictions, so it needs one --benchmark and a --run folder."
            " The benchmark may be the same file, if that has the prompts and labels."
        )
    verdicts = read_run(run, asked=imported).rows["verdict"]
    say(f"Imported {len(verdicts):,} rows, {verdicts.null_count():,} of them unparsed.")
    if guard and verdicts.null_count() > len(verdicts) / 2:
        say(
            f"Warning: most outputs contain no verdict for {guard}, so it may be the wrong --guard."
        )
    print(run)


def export(
    run: RunArgument,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where to write the files.")],
    layout: Literal["vl", "text"] | None = option(
        None, "", "Default: text for the guardreasoner guard, else vl."
    ),
) -> None:
    """Write a run in the authors' output layout, and print the files."""
    from guardeval.exchange.authors_export import export_run_in_authors_layout
    from guardeval.scoring.run import read_run
    from guardeval.suite import load_suite

    judged = read_run(run, suite=load_suite())  # the paper's, whichever the run was made for
    layout = layout or ("text" if judged.record.guard.name == "guardreasoner" else "vl")
    for path in export_run_in_authors_layout(judged, folder, layout):
        print(path)
