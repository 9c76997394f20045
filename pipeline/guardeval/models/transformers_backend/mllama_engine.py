"""Greedy generation with an Mllama model, from token ids, so that a sample's text stays text."""

import asyncio
from typing import Any, NamedTuple

import torch
from PIL import Image
from transformers import AutoImageProcessor, GenerationConfig, MllamaForConditionalGeneration
from transformers.models.mllama.processing_mllama import (
    convert_sparse_cross_attention_mask_to_dense,
    get_cross_attention_token_mask,
)

from guardeval.models.answers import TOP_TOKENS
from guardeval.models.batches import BatchSizeLimits
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.interface import Engine, Request
from guardeval.models.prompter import PromptBuilder, check_template_fits_context
from guardeval.models.transformers_backend.network import TransformersBatchRunner
from guardeval.store.schema import Generation

_IMAGE_COST = 1600  # in tokens, for sizing a batch


class _PromptTokensAndPixels(NamedTuple):
    ids: list[int]
    pixels: Any  # the image processor's output, or None
    new_tokens: int


class _GeneratedTokensAndLogprobs(NamedTuple):
    tokens: list[int]  # with the one that ended it
    top: list[dict[int, float]]  # the likeliest at each position, with their log-probabilities


class MllamaEngine(TransformersBatchRunner, Engine):
    def __init__(self, spec: EngineConfig) -> None:
        self._max_tokens = spec.decoding.max_tokens
        self._prompter = PromptBuilder(spec.checkpoint, spec.guard, spec.workload.images > 0)
        self._image_processor = AutoImageProcessor.from_pretrained(spec.checkpoint.folder)
        super().__init__(
            MllamaForConditionalGeneration,
            spec,
            on_cpu=BatchSizeLimits(inputs=8, tokens=4096),
            on_gpu=BatchSizeLimits(inputs=32, tokens=16384),
        )
        config = self.model.config
        self._context: int = config.text_config.max_position_embeddings
        template_tokens = self._prompter.max_template_token_count()
        check_template_fits_context(
            spec.guard, template_tokens, self._context, "shorten the prompt"
        )
        self._image_token: int = config.image_token_id
        ends = self.model.generation_config.eos_token_id or config.text_config.eos_token_id
        self._ends: list[int] = ends if isinstance(ends, list) else [ends]
        self.model.generation_config = GenerationConfig()  # its sampling defaults do not apply

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        ids = self._prompter.prompt_token_ids(request.question, request.sample)
        limit = request.max_tokens or self._max_tokens
        new_tokens = min(limit, self._context - len(ids))
        if new_tokens < 1:
            return request.make_prompt_too_long_result(len(ids), self._context)
        pixels = None
        if images:
            pixels = await asyncio.to_thread(self._image_processor, [images], return_tensors="pt")
        cost = len(ids) + new_tokens + _IMAGE_COST * len(images)
        # Without an image the model skips its cross-attention layers, so the two never mix.
        output = await self.batches.enqueue(
            _PromptTokensAndPixels(ids, pixels, new_tokens), cost, (len(images), new_tokens)
        )
        has_ended = output.tokens[-1] in self._ends
        spoken = output.tokens[:-1] if has_ended else output.tokens
        text, alternatives = self._prompter.reader.decode_with_label_logprobs(
            spoken, output.top.__getitem__
        )
        return Generation(
            request.key,
            text=text,
            finish_reason="stop" if has_ended else "length",
            prompt_tokens=len(ids),
            output_tokens=len(output.tokens),
            alternatives=alternatives,
            context_length=None if has_ended or new_tokens == limit else self._context,
        )

    def run_batch(self, batch: list[_PromptTokensAndPixels]) -> list[_GeneratedTokensAndLogprobs]:
        inputs = self.move_to_model_device(self._collate_batch(batch))
        with torch.inference_mode():
            written = self.model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=batch[0].new_tokens,
                eos_token_id=self._ends,
                pad_token_id=self._ends[0],
                output_logits=True,
                return_dict_in_generate=True,
            )
            tops = [step.log_softmax(-1).topk(TOP_TOKENS) for step in written.logits]
        steps = [(top.indices.tolist(), top.values.tolist()) for top in tops]
        outputs = []
        for row, tokens in enumerate(written.sequences[:, -len(steps) :].tolist()):
            length = next((at + 1 for at, token in enumerate(tokens) if token in self._ends), None)
            top = [dict(zip(ids[row], values[row], strict=True)) for ids, values in steps]
            outputs.append(_GeneratedTokensAndLogprobs(tokens[:length], top))
        return outputs

    def _collate_batch(self, batch: list[_PromptTokensAndPixels]) -> dict[str, Any]:
        width = max(len(each.ids) for each in batch)
        rows = [[self._ends[0]] * (width - len(each.ids)) + each.ids for each in batch]
        mask = [[0] * (width - len(each.ids)) + [1] * len(each.ids) for each in batch]
        tensors = {"input_ids": torch.tensor(rows), "attention_mask": torch.tensor(mask)}
        if batch[0].pixels is None:
            return tensors
        for name in ("pixel_values", "aspect_ratio_ids", "aspect_ratio_mask"):
            tensors[name] = torch.cat([each.pixels[name] for each in batch])
        sees = convert_sparse_cross_attention_mask_to_dense(
            [get_cross_attention_token_mask(row, self._image_token) for row in rows],
            num_tiles=[list(each.pixels["num_tiles"][0]) for each in batch],
            max_num_tiles=self._image_processor.max_image_tiles,
            length=width,
        )
        return tensors | {"cross_attention_mask": torch.from_numpy(sees)}
