"""The command that times a model."""

import sys
from typing import Annotated

from guardeval.cli.command import OptionSubset
from guardeval.cli.options import FORMAT, Format, ModelArgument
from guardeval.generation.job import Job
from guardeval.timing.options import NOT_TIMED, LatencyOptions


def latency(
    model: ModelArgument,
    timing: LatencyOptions,
    job: Annotated[Job, OptionSubset(without=NOT_TIMED)],
    format: Format = FORMAT,
) -> None:
    """Measure the time to a verdict, and its cost, at a fixed number of requests in flight."""
    from guardeval.timing.latency import measure_job_latency
    from guardeval.timing.output import render_latency

    sys.stdout.write(
        render_latency(measure_job_latency(job.single_run_job_for_model(model), timing), format)
    )
