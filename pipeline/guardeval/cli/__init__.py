"""The `guardeval` command. Commands import their stage when they run, so `--help` is quick."""

import atexit
import gc
import os
import sys

import typer

from guardeval.cli import cluster, data, exchange, generate, guards, latency, publishing, results
from guardeval.cli.command import add_command
from guardeval.cli.sampling import sample
from guardeval.cli.tuning import check, tune
from guardeval.errors import GuardevalError, describe_os_error
from guardeval.terminal import say

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
for command in (
    *(generate.eval_, generate.generate, latency.latency, data.prepare, data.benchmarks),
    *(results.score, results.compare, sample, tune, check),
    *(publishing.report, publishing.table, publishing.plot),
    *(exchange.import_, exchange.export, cluster.submit, cluster.status),
    *(guards.guards, guards.prompt),
):
    add_command(app, command)


@app.callback(invoke_without_command=True)
def guardeval(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Evaluate guard models on the GuardReasoner-VL suite, or on your own data."""
    if version:
        from importlib import metadata

        print(f"guardeval {metadata.version('guardreasoner-vl-eval')}")
        raise typer.Exit


def main() -> None:
    gc.set_threshold(20_000)  # at the default of 700, collections slow the imports
    atexit.register(gc.freeze)  # or Python walks every object several times as it shuts down
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TQDM_DELAY", "2")  # no download bar for files that are cached
    try:
        app(prog_name="guardeval")
    except GuardevalError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        if error.errno is None:
            raise
        say(f"Error: {describe_os_error(error)}")
        sys.exit(1)
