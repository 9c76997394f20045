"""What all checkpoints that transformers runs have in common: options, identity and workers."""

import os
import shutil

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.model import CheckpointModel
from guardeval.models.interface import CannotRunOnThisMachineError
from guardeval.models.local.engine_arguments import worker_environments
from guardeval.models.local.hardware import Hardware, installed_package_version
from guardeval.models.setup import EngineOptions

# The engine arguments that apply, under vLLM's names, with a test of each one's value.
_ARGUMENTS = {
    "dtype": ("float32, float16 or bfloat16", ("float32", "float16", "bfloat16").__contains__),
    "max_num_batched_tokens": ("a number of tokens", lambda n: type(n) is int and n > 0),
    "max_num_seqs": ("a number of inputs", lambda n: type(n) is int and n > 0),
    "trust_remote_code": ("true or false", lambda value: isinstance(value, bool)),
}


class TransformersModel(CheckpointModel):
    preload: tuple[str, ...] = ("transformers.modeling_utils",)

    def __init__(
        self, given: str, checkpoint: Checkpoint, guard: Guard, setup: EngineOptions
    ) -> None:
        super().__init__(given, checkpoint, guard, setup)
        if checkpoint.adapter:
            raise GuardevalError(
                f"{self.name} is a LoRA adapter, which runs only on a model that generates in"
                " vLLM: merge it into its base model with PEFT's merge_and_unload."
            )
        self._check_options()

    def worker_process_environments(self) -> list[dict[str, str]]:
        if not (installed_package_version("torch") and installed_package_version("transformers")):
            raise CannotRunOnThisMachineError(
                f"{self.name} needs torch and transformers: run `make install`."
            )
        hardware = Hardware(("GPU",) * _count_gpus(), len(os.sched_getaffinity(0)))
        hidden = {} if hardware.gpus else {"CUDA_VISIBLE_DEVICES": ""}
        return [each | hidden for each in worker_environments(self.setup, hardware)]

    def _check_options(self) -> None:
        if self.setup.backend == "vllm":
            raise GuardevalError(
                f"vLLM does not run {self.checkpoint.architecture}: leave --backend out,"
                f" and transformers runs {self.name}."
            )
        kind = "a model that transformers runs"
        self.setup.refuse_options_except(
            "revision", "backend", "engine_args", "data_parallel", kind=kind
        )
        for name, value in self.setup.engine_args.items():
            if name not in _ARGUMENTS:
                raise GuardevalError(
                    f"--engine-arg {name} has no effect on {kind}, such as {self.name}:"
                    f" it takes only {', '.join(_ARGUMENTS)}."
                )
            wanted, is_valid = _ARGUMENTS[name]
            if not is_valid(value):
                raise GuardevalError(f"--engine-arg {name} is {value}: give {wanted}.")


def _count_gpus() -> int:
    if os.environ.get("GUARDEVAL_ENGINE") == "cpu" or not shutil.which("nvidia-smi"):
        return 0
    import torch

    return int(torch.cuda.device_count())  # asks NVML, so no GPU memory is taken here
