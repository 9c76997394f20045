"""Run a GPU's jobs through the vLLM that Python finds, as far as the process that needs the GPU.

vLLM's own code builds each configuration, renders each prompt, and accepts each request.
"""

import dataclasses
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
from safetensors.numpy import save_file

from bench.emulated_gpu import H100
from bench.qwen_shapes import shapes_folder
from guardeval.errors import GuardevalError
from guardeval.evaluation import generate_answers_without_scoring
from guardeval.generation.job import Job
from guardeval.models.engine_identity import SPEED_ONLY
from guardeval.models.local.engine_arguments import default_environment_variables
from guardeval.models.local.hardware import Hardware
from guardeval.models.local.model import VllmModel
from guardeval.models.setup import EngineOptions
from guardeval.store.run_folder import RunFolder
from guardeval.terminal import quiet

_ROWS = str(Path(__file__).parents[1] / "examples/demo/demo.jsonl")
_VARIABLES = default_environment_variables(EngineOptions(), H100.hardware())


def jobs(scratch: Path) -> dict[str, Job]:
    model = str(shapes_folder("qwen-7b-shapes-silent", lambda: ["."]))
    config = {"r": 16, "lora_alpha": 16, "base_model_name_or_path": model}
    (scratch / "adapter_config.json").write_text(json.dumps(config))
    save_file({"visual.lora_A.weight": np.zeros(1)}, scratch / "adapter_model.safetensors")
    plain = Job(model, (_ROWS,), limit=8, guard="guardreasoner-vl")
    return {
        "the defaults": plain,
        "FP8": dataclasses.replace(plain, fp8=True),
        "speculation and a grammar": dataclasses.replace(plain, speculate=True, guard="generic"),
        "an adapter, sampled": dataclasses.replace(
            plain, model=str(scratch), temperature=0.7, stop_repetition=True
        ),
    }


def mismatches() -> Iterator[str]:
    import vllm

    fields = {each.name for each in dataclasses.fields(vllm.AsyncEngineArgs)}
    yield from (f"there is no engine argument {name}" for name in SPEED_ONLY - fields)
    ours = {
        *_VARIABLES,
        *default_environment_variables(EngineOptions(), Hardware((), 2)),
        "VLLM_BATCH_INVARIANT",
    }
    for name in ours - vllm.envs.environment_variables.keys():
        if name.startswith("VLLM_"):
            yield f"it reads no variable {name}"
    defaults = vllm.SamplingParams()
    for name, value in {"repetition_penalty": 1, "presence_penalty": 0, "ignore_eos": 0}.items():
        if getattr(defaults, name) != value:
            yield f"{name} is no longer {value} by default"

    with tempfile.TemporaryDirectory() as scratch, quiet():
        for name, job in jobs(Path(scratch)).items():
            try:
                run = generate_answers_without_scoring(
                    dataclasses.replace(job, run=Path(scratch, name))
                )
                errors = RunFolder(run).read_generations()["error"].drop_nulls().to_list()
            except (GuardevalError, ValueError, TypeError, AttributeError) as error:
                errors = [repr(error)]
            yield from (f"with {name}: {error}" for error in errors[:1])


async def _accept(backend: Any, name: str, rendered: Any, sampling: Any, adapter: Any) -> Any:
    import vllm

    inspect.signature(backend.llm.add_request).bind(name, rendered, sampling, lora_request=adapter)
    backend.llm.input_processor.process_inputs(
        name, rendered, sampling, supported_tasks=("generate",), lora_request=adapter
    )
    logprobs = vllm.logprobs.FlatLogprobs()
    logprobs.append({0: vllm.logprobs.Logprob(0.0, 1)})
    answer = vllm.CompletionOutput(0, "", [0], None, logprobs, finish_reason="stop")
    return vllm.RequestOutput(name, None, None, None, [answer], finished=True)


async def _accept_call(backend: Any, method: str, *arguments: Any, **options: Any) -> list[Any]:
    inspect.signature(getattr(backend.llm, method)).bind(*arguments, **options)
    return [[]]  # as one worker replies that has applied all of an adapter


def main() -> int:
    os.environ.update(_VARIABLES | {"VLLM_LOGGING_LEVEL": "ERROR"})
    import vllm

    # The CPU platform stands in for CUDA's, and must not undo a GPU's settings.
    platform = type(import_module("vllm.platforms").current_platform)
    with (
        patch.object(platform, "check_and_update_config"),
        patch("vllm.v1.engine.core_client.EngineCoreClient.make_async_mp_client", MagicMock()),
        patch("vllm.v1.engine.async_llm.AsyncLLM._run_output_handler"),
        patch("guardeval.models.local.backends.SubprocessVllmBackend.generate_completion", _accept),
        patch(
            "guardeval.models.local.backends.SubprocessVllmBackend.call_vllm_method", _accept_call
        ),
        patch.multiple(
            VllmModel, hardware=H100.hardware(), worker_process_environments=lambda _: []
        ),
    ):
        found = list(mismatches())
    print("\n".join(f"vLLM {vllm.__version__}: {line}" for line in found or ["no mismatch"]))
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
