"""A checkpoint's weights, loaded on this worker's GPU or its cores, and run in batches."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from transformers import logging

from guardeval.errors import GuardevalError
from guardeval.models.batches import BatchSizeLimits, DynamicBatcher
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.local.hardware import Hardware


class TransformersBatchRunner(ABC):
    """`loader` is one of transformers' model classes. The sizes are the defaults for a batch."""

    has_images = True

    def __init__(
        self, loader: Any, spec: EngineConfig, on_cpu: BatchSizeLimits, on_gpu: BatchSizeLimits
    ) -> None:
        checkpoint, engine_args = spec.checkpoint, spec.setup.engine_args
        logging.set_verbosity_error()
        has_gpu = torch.cuda.is_available()
        self.trust = {"trust_remote_code": engine_args.get("trust_remote_code", False)}
        model, loading = loader.from_pretrained(
            checkpoint.folder,
            dtype=engine_args.get("dtype") or _default_dtype(checkpoint, has_gpu),
            output_loading_info=True,
            **self.trust,
        )
        if missing := sorted(loading["missing_keys"]):
            # transformers fills them with random numbers, which give plausible scores.
            raise GuardevalError(
                f"{checkpoint.name} lacks weights that {checkpoint.architecture} needs"
                f" ({', '.join(missing[:3])}): name a trained checkpoint, saved whole."
            )
        self.model = model.to("cuda" if has_gpu else "cpu").eval()

        usual = on_gpu if has_gpu else on_cpu
        size = BatchSizeLimits(
            engine_args.get("max_num_seqs", usual.inputs),
            engine_args.get("max_num_batched_tokens", usual.tokens),
        )
        self.batches = DynamicBatcher(
            self.run_batch, size, in_thread=True, has_images=self.has_images
        )
        self.window = 4 * size.inputs
        gpus = (torch.cuda.get_device_name(),) if has_gpu else ()
        self.hardware = str(Hardware(gpus, len(os.sched_getaffinity(0))))
        self.arguments = self.trust | {
            "backend": "transformers",
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "max_num_seqs": size.inputs,
            "max_num_batched_tokens": size.tokens,
        }

    @abstractmethod
    def run_batch(self, batch: list[Any]) -> list[Any]:
        """Run one batch."""

    async def close(self) -> None:
        self.batches.close()

    def move_to_model_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Move tensors to the model's device, and pixels to its precision."""
        device, dtype = self.model.device, self.model.dtype
        return {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }

    def logits(self, inputs: dict[str, Any], **options: Any) -> list[list[float]]:
        with torch.inference_mode():
            return list(
                self.model(**self.move_to_model_device(inputs), **options).logits.float().tolist()
            )


def _default_dtype(checkpoint: Checkpoint, has_gpu: bool) -> str:
    if has_gpu:
        return "auto"  # the checkpoint's own
    return checkpoint.cpu_dtype("bf16" in Path("/proc/cpuinfo").read_text())
