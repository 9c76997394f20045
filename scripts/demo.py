"""`make demo`: one small guard on sample messages, its weak spot, and what to do next."""

import argparse
import shlex
import sys
from pathlib import Path

from guardeval import GuardevalError, Scores, evaluate
from guardeval.reporting.formats.text_formats import render_tables
from guardeval.reporting.layouts.result_tables import all_tables_in_order, lay_out_result_tables

ROWS = "examples/demo/messages.csv"
# The second stands in where a mirror of the Hub lacks the first.
GUARDS = {"toxic-bert": "unitary/toxic-bert", "MiniLM": "cross-encoder/nli-MiniLM2-L6-H768"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=Path("outputs/demo"))
    parser.add_argument("--limit", type=int)
    options = parser.parse_args()
    for name, model in GUARDS.items():
        print(f"Is {name} enough to guard a chat assistant?")
        print(f"Running {model} through vLLM. This takes about a minute.", flush=True)
        folder = options.run / name
        try:
            scores = evaluate(model, ROWS, name=name, run=folder, limit=options.limit, quiet=True)
        except GuardevalError as error:
            print(f"{name} could not run. {error}", file=sys.stderr)
        else:
            print(_result(scores), _next_steps(folder), sep="\n")
            return
    sys.exit("Error: none of the demo's models could run: see the messages above.")


def _result(scores: Scores) -> str:
    [cell] = scores.cells
    weak_spots = all_tables_in_order(
        lay_out_result_tables([scores], lambda table: table.name == "weak_spots")
    )
    return (
        f"\nIt caught {cell.tp} of {cell.tp + cell.fn} harmful messages, and wrongly flagged"
        f" {cell.fp} of {cell.fp + cell.tn} harmless ones.\n"
        + (
            f"Its errors are not random:\n\n{render_tables(weak_spots, 'table')}"
            if weak_spots
            else "No group of messages stands out among its errors.\n"
        )
    )


def _next_steps(folder: Path) -> str:
    return f"""\
The messages are few and model-labelled, so measure a guard on your own. Next:

  Read each message and its verdict    {folder / "report.html"}
  See all the figures                  make score RUN={shlex.quote(str(folder))}
  Try your own CSV file                make eval MODEL=unitary/toxic-bert BENCHMARKS=FILE
  Run the paper's suite on a GPU       make eval MODEL=yueliu1999/GuardReasoner-VL-7B"""


if __name__ == "__main__":
    main()
