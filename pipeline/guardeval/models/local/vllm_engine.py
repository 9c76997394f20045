"""The local engine: one copy of the model in vLLM."""

import dataclasses
import difflib
import gc
import logging
import os
from collections.abc import Iterable
from functools import partial
from itertools import chain, compress, count
from typing import Any

import vllm
from PIL import Image
from vllm.exceptions import VLLMClientError
from vllm.sampling_params import (
    RepetitionDetectionParams,
    RequestOutputKind,
    SamplingParams,
    StructuredOutputsParams,
)
from vllm.usage.usage_lib import UsageContext
from vllm.utils.jsontree import json_iter_leaves

from guardeval.errors import GuardevalError
from guardeval.guards.guard import Guard
from guardeval.models.answers import TOP_TOKENS
from guardeval.models.interface import REPETITION, Engine, Request, TransientRequestError
from guardeval.models.local.backends import InProcessVllmBackend, SubprocessVllmBackend
from guardeval.models.local.engine_arguments import VllmEngineConfig, build_vllm_arguments
from guardeval.models.local.engine_weights import EngineWeightSwapper
from guardeval.models.local.private.patches import (
    patch_sampler_for_sparse_logprobs,
    patch_scheduler_for_final_output,
    patch_tokenizer_to_skip_copies,
)
from guardeval.models.prompter import PromptBuilder
from guardeval.store.schema import ClassScore, Generation

_TRIES = 3
_IMAGE_BYTES_ON_GPU = 2_400_000_000  # half a million of Qwen's image tokens


class VllmEngine(Engine):
    unprocessed_rows = 16  # vLLM processes one at a time, so more would only wait

    def __init__(self, spec: VllmEngineConfig) -> None:
        patch_tokenizer_to_skip_copies()
        self._guard, self._decoding, hardware = spec.guard, spec.decoding, spec.hardware
        self._prompter_for = partial(
            PromptBuilder, spec.checkpoint, with_images=spec.workload.images > 0
        )
        self._prompter = self._prompter_for(spec.guard)
        self._reader = self._prompter.reader
        self._first_tokens = self._prompter.first_tokens
        self._label_tokens = self._reader.label_start_token_ids()
        self._is_label = frozenset(self._label_tokens).__contains__
        prompters = chain([self._prompter], map(self._prompter_for, spec.other_guards))
        arguments = build_vllm_arguments(
            spec, max(each.max_template_token_count() for each in prompters)
        )
        config = _build_vllm_config(arguments)
        if hardware.gpus and "max_model_len" not in spec.setup.engine_args:
            # vLLM then shortens the context to what the GPU holds, where it would fail to start.
            # Its max_model_len=-1 does that too, but sizes its buffers for the model's own limit.
            config.model_config.original_max_model_len = -1
        # Both patches keep log-probabilities only where the model itself writes a label.
        if not self._first_tokens:
            patch_scheduler_for_final_output(config)
        gc.freeze()  # or vLLM's own collection walks all that has been imported
        self._backend = (
            SubprocessVllmBackend(config) if hardware.gpus else InProcessVllmBackend(config)
        )
        if not (self._first_tokens or hardware.gpus or spec.decoding.temperature):
            patch_sampler_for_sparse_logprobs(self._backend.llm, self._label_tokens)
        logging.getLogger("vllm").setLevel(logging.ERROR)

        self.hardware = str(hardware)
        self.arguments = {name: value for name, value in arguments.items() if name != "hf_token"}
        self.arguments |= {
            "dtype": str(config.model_config.dtype).removeprefix("torch."),
            "max_model_len": config.model_config.max_model_len,
            "scheduler_cls": config.scheduler_config.scheduler_cls,
            "batch_invariant": os.environ.get("VLLM_BATCH_INVARIANT", "0") != "0",
        }
        # Half a batch waits in the queue, so a finished sequence is replaced in the same step.
        self.window = int(1.5 * config.scheduler_config.max_num_seqs)
        if hardware.gpus:
            self.image_bytes = _IMAGE_BYTES_ON_GPU
        self._context: int = config.model_config.max_model_len
        self.weights = EngineWeightSwapper(self._backend, self._prompter, spec)
        self._has_answered = False
        # Settings that vLLM refuses must stop the run here, and not become every row's error.
        self._backend.llm.input_processor.process_inputs(
            "trial",
            vllm.inputs.tokens_input([0]),
            self._sampling_params(1, seed=0),
            supported_tasks=("generate",),
        )

    async def prefetch_supported_tasks(self) -> None:
        """Fetch what vLLM's first request would, or all the first requests wait for that reply."""
        await self._backend.call_vllm_method("get_supported_tasks")

    def switch_guard_policies(self, guard: Guard) -> None:
        """Ask with this guard from now on. It differs from the first in its policies alone."""
        if guard != self._guard:
            self._guard, self._prompter = guard, self._prompter_for(guard)

    async def generate(self, request: Request, images: list[Image.Image]) -> Generation:
        prompt = self._prompter.prompt_token_ids(request.question, request.sample)
        if len(prompt) >= self._context:
            return request.make_prompt_too_long_result(len(prompt), self._context)
        try:
            rendered = await self._preprocess_prompt(request, prompt, images)
        except (ValueError, AssertionError, VLLMClientError) as error:
            return request.make_error_result("refused", f"vLLM refused it ({error})")
        del images  # the pixels are in `rendered` now
        length = len(rendered["prompt_token_ids"])
        if length >= self._context:
            return request.make_prompt_too_long_result(length, self._context)

        max_tokens = min(self._max_tokens(request), self._context - length)
        try:
            output = await self._generate_with_retry(request, prompt, rendered, max_tokens)
        except VLLMClientError as error:
            return request.make_error_result("refused", f"vLLM refused it ({error})")
        read = (
            self._generation_from_first_token if self._first_tokens else self._generation_from_text
        )
        return dataclasses.replace(
            read(request, length, output.outputs[0]),
            cached_tokens=output.num_cached_tokens,
            # Our scheduler reports these, and vLLM's own does not.
            preemptions=(output.kv_transfer_params or {}).get("preemptions"),
        )

    async def _generate_with_retry(
        self, request: Request, prompt: list[int], rendered: Any, max_tokens: int
    ) -> Any:
        """Send a request, and send it again if vLLM ends it with an internal error."""
        for _ in range(_TRIES):
            if not rendered:  # the previous try emptied it
                images = await request.images.load() if request.images else []
                rendered = await self._preprocess_prompt(request, prompt, images)
            sampling = self._sampling_params(max_tokens, request.sampling_seed)
            adapter = self.weights.adapter
            output = await self._backend.generate_completion(
                request.key, rendered, sampling, adapter
            )
            if output.outputs[0].finish_reason != "error":
                self._has_answered = True
                return output
        if not self._has_answered:
            raise RuntimeError("EngineCore ended every request with an error")
        raise TransientRequestError(f"vLLM ended it with an error {_TRIES} times")

    async def _preprocess_prompt(
        self, request: Request, tokens: list[int], images: list[Image.Image]
    ) -> Any:
        prompt: dict[str, Any] = {"prompt_token_ids": tokens}
        if images:
            prompt["multi_modal_data"] = {"image": images}
            first = request.image_index or 0
            names = [f"{request.image_sha256}-{first + index}" for index in range(len(images))]
            prompt["multi_modal_uuids"] = {"image": names}  # saves hashing pixels
        rendered = await self._backend.preprocess_prompt(prompt)
        if request.images:
            request.images.report_memory_used(_image_tensor_bytes(rendered))
        return rendered

    async def close(self) -> None:
        self._backend.close()

    def _max_tokens(self, request: Request) -> int:
        return request.max_tokens or self._decoding.max_tokens

    def _sampling_params(self, max_tokens: int, seed: int) -> Any:
        if self._first_tokens:
            return SamplingParams(
                temperature=0,
                max_tokens=1,
                logprob_token_ids=list(self._first_tokens.values()),
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
                skip_clone=True,
            )
        regex, temperature = self._guard.prompt.answer_regex, self._decoding.temperature
        return SamplingParams(
            temperature=temperature,
            seed=seed if temperature else None,
            top_p=1,
            max_tokens=max_tokens,
            logprobs=TOP_TOKENS,
            flat_logprobs=True,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
            skip_clone=True,
            extra_args={"label_tokens": self._label_tokens},  # for our scheduler
            structured_outputs=StructuredOutputsParams(regex=regex) if regex else None,
            repetition_detection=(
                RepetitionDetectionParams(**REPETITION) if self._decoding.stop_repetition else None
            ),
        )

    def _generation_from_first_token(
        self, request: Request, length: int, output: Any
    ) -> Generation:
        [found] = output.logprobs
        scores: list[ClassScore] = [
            {"label": label, "score": found[token].logprob}
            for label, token in self._first_tokens.items()
        ]
        # A softmax over the labels looks sure even where the model meant to write something else.
        is_label = output.token_ids[0] in self._first_tokens.values()
        warning = None if is_label else "The likeliest first token is none of the guard's labels"
        return Generation(
            request.key, prompt_tokens=length, output_tokens=1, scores=scores, warning=warning
        )

    def _generation_from_text(self, request: Request, length: int, output: Any) -> Generation:
        if output.finish_reason not in ("stop", "length", "repetition"):
            raise RuntimeError(f"EngineCore ended a request with '{output.finish_reason}'")
        tokens = output.token_ids
        without_end = tokens[:-1] if output.finish_reason == "stop" else tokens
        text, alternatives = self._reader.decode_with_label_logprobs(
            without_end, self._top_logprobs_at_label_tokens(output).__getitem__
        )
        cut_by_context = output.finish_reason == "length" and (
            length + self._max_tokens(request) > self._context
        )
        return Generation(
            key=request.key,
            text=text,
            finish_reason=output.finish_reason,
            prompt_tokens=length,
            output_tokens=len(tokens),
            alternatives=alternatives,
            context_length=self._context if cut_by_context else None,
        )

    def _top_logprobs_at_label_tokens(self, output: Any) -> dict[int, dict[int, float]]:
        """Give the likeliest tokens at each position whose token can start a label."""
        tokens, flat = output.token_ids, output.logprobs
        positions = list(compress(count(), map(self._is_label, tokens)))
        # vLLM's scheduler gives an entry for every token, and ours for these positions alone.
        entries: Iterable[int] = positions if len(flat) >= len(tokens) else count()
        found = {}
        for position, entry in zip(positions, entries, strict=False):
            span = slice(flat.start_indices[entry], flat.end_indices[entry])
            found[position] = dict(zip(flat.token_ids[span], flat.logprobs[span], strict=True))
        return found


def _image_tensor_bytes(rendered: Any) -> int:
    items = rendered["mm_kwargs"]["image"]
    tensors = json_iter_leaves([field.data for item in items if item for field in item.values()])
    return sum(getattr(each, "nbytes", 0) for each in tensors)


def refuse_unknown_arguments(arguments: dict[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(vllm.AsyncEngineArgs)]
    for name in arguments.keys() - known:
        near = difflib.get_close_matches(name, known, n=1)
        fix = f"write {near[0]}" if near else "see vLLM's list of engine arguments"
        raise GuardevalError(f"vLLM has no engine argument {name}: {fix}.")


def _build_vllm_config(arguments: dict[str, Any]) -> Any:
    refuse_unknown_arguments(arguments)
    return vllm.AsyncEngineArgs(**arguments).create_engine_config(UsageContext.LLM_CLASS)
