"""The engines of image classifiers: an image in, each class's logit out."""

import asyncio
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from guardeval.guards.conversation import policy_text_for_sample
from guardeval.guards.scores import check_rule_fits_model_classes
from guardeval.models.batches import BatchSizeLimits
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.interface import Engine, Request
from guardeval.models.transformers_backend.network import TransformersBatchRunner
from guardeval.store.schema import Generation

Tensors = dict[str, Any]  # one input of the model, as a batch of one


class ImageClassifierEngine(TransformersBatchRunner, Engine):
    bytes_a_pixel = 12
    _ON_CPU, _ON_GPU = (
        BatchSizeLimits(inputs=8, tokens=1024),
        BatchSizeLimits(inputs=64, tokens=8192),
    )

    def __init__(self, spec: EngineConfig, classes: tuple[str, ...]) -> None:
        self._spec, self._classes = spec, classes
        super().__init__(AutoModelForImageClassification, spec, self._ON_CPU, self._ON_GPU)
        self._processor = self._load_processor()

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        [image] = images
        scores = await self._class_logits_for_image(request, image)
        return Generation(
            request.key, scores=[{"label": name, "score": score} for name, score in scores.items()]
        )

    def _load_processor(self) -> Any:
        folder = self._spec.checkpoint.folder
        return AutoImageProcessor.from_pretrained(folder, **self.trust)

    async def _class_logits_for_image(
        self, request: Request, image: Image.Image
    ) -> dict[str, float]:
        inputs = await asyncio.to_thread(self._processor, images=image, return_tensors="pt")
        logits = await self.batches.enqueue(dict(inputs), shape=tuple(inputs["pixel_values"].shape))
        return dict(zip(self._classes, logits, strict=True))

    def run_batch(self, batch: list[Tensors]) -> list[list[float]]:
        return self.logits(_concatenate_batch_tensors(batch))


class ShieldGemma2Engine(ImageClassifierEngine):
    """ShieldGemma 2: a class for each policy, whose logit is the log-odds of a violation."""

    _ON_CPU, _ON_GPU = (
        BatchSizeLimits(inputs=2, tokens=1024),
        BatchSizeLimits(inputs=8, tokens=8192),
    )

    def _load_processor(self) -> Any:
        from transformers import ShieldGemma2Processor

        processor = ShieldGemma2Processor.from_pretrained(self._spec.checkpoint.folder)
        guard = self._spec.guard
        assert guard.scores
        check_rule_fits_model_classes(
            guard.scores, list(guard.prompt.policies or processor.policy_definitions)
        )
        return processor

    async def _class_logits_for_image(
        self, request: Request, image: Image.Image
    ) -> dict[str, float]:
        policies = self._processor.policy_definitions
        if name := request.policy:
            policies = {
                name: policy_text_for_sample(
                    self._spec.guard.prompt, request.question, request.sample
                )
            }
        asked = []
        for name in policies:
            inputs = self._processor(
                images=[image], policies=[name], custom_policies=policies, return_tensors="pt"
            )
            # Equal lengths only, since the model reads the last position, which padding would take.
            length = inputs["input_ids"].shape[1]
            asked.append(self.batches.enqueue(dict(inputs), length, shape=(length,)))
        logits = await asyncio.gather(*asked)
        return {name: yes - no for name, (yes, no) in zip(policies, logits, strict=True)}

    def run_batch(self, batch: list[Tensors]) -> list[list[float]]:
        return self.logits(_concatenate_batch_tensors(batch), logits_to_keep=1, use_cache=False)


def _concatenate_batch_tensors(batch: list[Tensors]) -> Tensors:
    return {name: torch.cat([each[name] for each in batch]) for name in batch[0]}
