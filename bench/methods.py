"""Run the rows by one method. Takes `guardeval generate`'s options.

per_benchmark  the authors' method: load a benchmark and its images, one blocking call with 256
               sequences, write, go on to the next
single_call    everything in one blocking call
guardeval      `guardeval generate`

The two baselines get guardeval's engine arguments and environment, all but speculation, and are
spared the log-probabilities and thumbnails that guardeval stores.
"""

import sys
import time
from dataclasses import replace
from importlib import import_module
from typing import Any
from unittest.mock import patch

import typer

from bench.emulated_gpu import EXECUTOR, gpu_in_environment
from guardeval.cli import app
from guardeval.evaluation import generate_answers_without_scoring
from guardeval.generation.images import decode_image
from guardeval.generation.job import Job
from guardeval.generation.plan import GenerationPlan, set_up_run_folder_and_plan
from guardeval.generation.requests import build_request
from guardeval.models.interface import Request
from guardeval.models.local.engine_arguments import build_vllm_arguments
from guardeval.models.local.model import VllmModel
from guardeval.models.local.private.patches import patch_tokenizer_to_skip_copies
from guardeval.models.prompter import PromptBuilder
from guardeval.store.record import GenerationAttempt
from guardeval.store.schema import Generation


def run_method(method: str, *arguments: str) -> None:
    command: Any = typer.main.get_group(app).commands["generate"]
    options = command.make_context(method, list(arguments)).params
    [job] = (
        Job()
        .with_options_popped_from_keywords(options)
        .jobs_by_model_and_policy([options["model"]])
    )
    if gpu := gpu_in_environment():
        executor = {"distributed_executor_backend": EXECUTOR}
        job = replace(job, engine_args=job.engine_args | executor)
        patch("guardeval.models.local.model.detect_and_check_hardware", gpu.hardware).start()
    # These change vLLM as they are imported, so the process that has the engine needs them first.
    patches = ["bench.emulated_executor"] if gpu else []
    if job.engine_options.engine_args.get("enable_trace_replay"):
        patches.append("bench.trace_replay")
    if method == "guardeval":
        patch.object(VllmModel, "preload", (*VllmModel.preload, *patches)).start()
        generate_answers_without_scoring(job)
    else:
        for module in patches:
            import_module(module)
        _run_baseline(method, set_up_run_folder_and_plan(replace(job, speculate=False)))


def _run_baseline(method: str, plan: GenerationPlan) -> None:
    patch_tokenizer_to_skip_copies()
    model, pending = plan.model, plan.pending.sort("dataset", "row")
    assert isinstance(model, VllmModel), "the baselines are for a model that vLLM generates with"
    prompter = PromptBuilder(model.checkpoint, model.guard, plan.workload.images > 0)
    arguments = build_vllm_arguments(
        model.engine_config(plan.decoding, plan.workload), prompter.max_template_token_count()
    )
    calls = [pending]
    if method == "per_benchmark":
        arguments["max_num_seqs"] = 256
        calls = pending.partition_by("dataset")

    from vllm import LLM

    llm = LLM(**arguments)
    attempt = GenerationAttempt(
        id=method, started_at=time.time(), hardware=str(model.hardware), engine=arguments
    )
    for rows in calls:
        requests = [build_request(line, model.guard.prompt) for line in rows.iter_rows(named=True)]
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


def _prompt(plan: GenerationPlan, prompter: PromptBuilder, request: Request) -> dict[str, Any]:
    prompt: dict[str, Any] = {
        "prompt_token_ids": prompter.prompt_token_ids(request.question, request.sample)
    }
    if request.sample.has_image:
        resize, contents = (
            plan.model.guard.prompt.resize,
            plan.datasets[request.benchmark].read_row_images(request.row),
        )
        images = [decode_image(each, resize, plan.decoding.max_pixels) for each in contents]
        prompt["multi_modal_data"] = {"image": images}
    return prompt


def _sampling(plan: GenerationPlan) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    regex = plan.model.guard.prompt.answer_regex
    return SamplingParams(
        temperature=0,
        max_tokens=plan.decoding.max_tokens,
        structured_outputs=StructuredOutputsParams(regex=regex) if regex else None,
    )


if __name__ == "__main__":
    run_method(*sys.argv[1:])
