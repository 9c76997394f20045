"""The arguments, and the options of no group, that several commands have."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from guardeval.errors import GuardevalError
from guardeval.options import option

Format = Literal["table", "json", "csv", "markdown", "latex"]
FORMAT = option("table", "", "The form of the results.")
TABLE_FILE = (".csv", ".jsonl", ".parquet")
ANY_ENDING = ("*",)  # a file, or a folder to write in

_MODEL = "A Hub id or a folder, of a model or a LoRA adapter; or openai:NAME and the like."
ModelArgument = Annotated[str, Argument(metavar="MODEL", help=_MODEL)]
ModelsArgument = Annotated[list[str], Argument(metavar="MODEL...", help=_MODEL)]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
RunsArgument = Annotated[
    list[Path], Argument(metavar="RUN...", help="Run folders. The first is the baseline.")
]
DETAILS = option(False, "", "Add each run's paired differences and categories.")


def refuse_ignored_details_flag(details: bool, format: Format, is_comparison: bool) -> None:
    if details and (format in ("json", "csv") or not is_comparison):
        raise GuardevalError(
            "--details adds tables to a comparison of several whole runs, and nothing to JSON or"
            " CSV: leave it out."
        )
