"""Two ways to run the same rows with vLLM's blocking call. Takes `guardeval generate`'s options.

per_benchmark  the authors' method: load a benchmark and its images, one call with 256 sequences,
               write, go on to the next
single_call    everything in one call

Both get guardeval's own engine settings and environment, all but speculation, and are spared the
log-probabilities and thumbnails that guardeval stores.
"""

import time
from dataclasses import replace
from typing import Any

import typer

from pipeline.cli.job_options import with_job_options
from pipeline.generation.images import decode_image
from pipeline.generation.job import Job
from pipeline.generation.local.engine_arguments import engine_arguments
from pipeline.generation.local.hardware import find_hardware
from pipeline.generation.plan import Plan, plan_run
from pipeline.generation.prompter import Prompter
from pipeline.generation.requests import Request
from pipeline.store.record import Attempt
from pipeline.store.schema import Generation


@with_job_options
def run_baseline(method: str, model: str, job: Job) -> None:
    plan = plan_run(replace(job, model=model, speculate=False, data_parallel=1))
    plan = replace(plan, pending=plan.pending.sort("dataset", "row"))
    hardware = find_hardware()
    prompter = Prompter(plan.checkpoint, plan.guard, plan.has_images)
    arguments = engine_arguments(plan, hardware, prompter.template_tokens())
    calls = [plan.pending]
    if method == "per_benchmark":
        arguments["max_num_seqs"] = 256
        calls = plan.pending.partition_by("dataset")

    from vllm import LLM

    llm = LLM(**arguments)
    attempt = Attempt(id=method, started_at=time.time(), hardware=str(hardware), engine=arguments)
    for rows in calls:
        requests = list(replace(plan, pending=rows).requests())
        prompts = [_prompt(plan, prompter, request) for request in requests]
        outputs = llm.generate(prompts, _sampling(plan), use_tqdm=False)
        plan.folder.add_generations(
            [
                Generation(request.key, answer.text, output_tokens=len(answer.token_ids))
                for request, [answer] in zip(
                    requests, (each.outputs for each in outputs), strict=True
                )
            ]
        )
    attempt.generation_seconds = time.time() - attempt.started_at
    plan.folder.log_attempt(attempt)


def _prompt(plan: Plan, prompter: Prompter, request: Request) -> dict[str, Any]:
    prompt: dict[str, Any] = {
        "prompt_token_ids": prompter.token_ids(request.question, request.sample)
    }
    if request.sample.has_image:
        content = request.dataset.image(request.row)
        image = decode_image(content, plan.guard.prompt.resize, plan.job.max_pixels)
        prompt["multi_modal_data"] = {"image": image}
    return prompt


def _sampling(plan: Plan) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    regex = plan.guard.prompt.answer_regex
    return SamplingParams(
        temperature=0,
        max_tokens=plan.max_tokens,
        structured_outputs=StructuredOutputsParams(regex=regex) if regex else None,
    )


if __name__ == "__main__":
    typer.run(run_baseline)
