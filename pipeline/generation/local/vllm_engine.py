"""The local engine. This is the one module that imports vLLM."""

import asyncio
import dataclasses
import difflib
import gc
import logging
import os
from pathlib import Path
from typing import Any

from PIL import Image

from pipeline.errors import GuardevalError
from pipeline.generation.answers import TOP_TOKENS, AnswerReader
from pipeline.generation.local.engine_arguments import (
    SPARSE_LOGPROBS,
    engine_arguments,
    engine_environment,
)
from pipeline.generation.local.hardware import Hardware
from pipeline.generation.local.reaper import start_reaper
from pipeline.generation.local.startup import engine_failure, logged_to
from pipeline.generation.plan import Plan
from pipeline.generation.prompter import Prompter
from pipeline.generation.requests import Request
from pipeline.generation.settings import REPETITION
from pipeline.store.schema import Generation
from pipeline.terminal import say

_PIXELS_PER_GPU = 400_000_000  # half a million of Qwen's image tokens
_PIXELS_ON_CPU = 64_000_000


class VllmEngine:
    def __init__(self, plan: Plan, hardware: Hardware, log: Path) -> None:
        for name, value in engine_environment(hardware, plan.engine_args).items():
            os.environ.setdefault(name, value)
        self._plan, self._log = plan, log
        self._prompter = Prompter(plan.checkpoint, plan.guard, plan.has_images)
        self._reader = AnswerReader(self._prompter.tokenizer, plan.guard.verdict.words)
        arguments = engine_arguments(plan, hardware, self._prompter.template_tokens())
        self.arguments = {name: value for name, value in arguments.items() if name != "hf_token"}
        self.hardware = str(hardware)

        say(f"Starting vLLM on {hardware} (log: {log}).")
        self._reaper = start_reaper()
        try:
            with logged_to(log):
                self._llm = self._start(arguments)
        except GuardevalError:
            raise
        except Exception as error:
            raise engine_failure("The engine did not start", error, log) from error
        logging.getLogger("vllm").setLevel(logging.CRITICAL)  # each row's error is stored instead
        gc.freeze()  # or every full collection walks all that torch and vLLM imported

        copies = arguments["data_parallel_size"]
        # Half a batch waits in the queue, so a finished sequence is replaced in the same step.
        self.window = int(1.5 * copies * self._llm.vllm_config.scheduler_config.max_num_seqs)
        self.pixel_budget = copies * _PIXELS_PER_GPU if hardware.gpus else _PIXELS_ON_CPU
        self._context: int = self._llm.model_config.max_model_len
        self._adapter = self._adapter_request()
        self._tuning: asyncio.Task[None] | None = None

    async def generate(self, request: Request, image: Image.Image | None) -> Generation:
        from vllm.exceptions import VLLMClientError

        ids = self._prompter.token_ids(request.question, request.sample)
        if len(ids) >= self._context:
            return self._too_long(request, len(ids))
        prompt: dict[str, Any] = {"prompt_token_ids": ids}
        if image is not None:
            prompt["multi_modal_data"] = {"image": image}
            prompt["multi_modal_uuids"] = {"image": request.image_sha256}  # saves hashing pixels
        try:
            self._tuning = self._tuning or asyncio.create_task(self._tune())
            await self._tuning
            try:
                [rendered] = await self._llm.renderer.render_cmpl_async([prompt])
            except (ValueError, AssertionError) as error:
                return self._refused(request, error)
            length = len(rendered["prompt_token_ids"])
            if length >= self._context:
                return self._too_long(request, length)
            room = min(self._plan.max_tokens, self._context - length)
            outputs = self._llm.generate(
                rendered, self._sampling(room), request.key, lora_request=self._adapter
            )
            [final] = [output async for output in outputs]
        except VLLMClientError as error:
            return self._refused(request, error)
        except Exception as error:
            raise engine_failure("The engine stopped", error, self._log) from error
        return self._generation(request, length, room, final.outputs[0])

    async def close(self) -> None:
        with logged_to(self._log):
            self._llm.shutdown()
        self._reaper.kill()
        self._reaper.wait()

    @staticmethod
    def _start(arguments: dict[str, Any]) -> Any:
        from vllm import AsyncEngineArgs, AsyncLLMEngine
        from vllm.usage.usage_lib import UsageContext

        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        for name in arguments.keys() - known:
            near = difflib.get_close_matches(name, known, n=1)
            fix = f"write {near[0]}" if near else "see vLLM's list of engine arguments"
            raise GuardevalError(f"vLLM has no engine argument {name}: {fix}.")
        # The offline context gets vLLM's large batches; the default one gets its smallest.
        return AsyncLLMEngine.from_engine_args(
            AsyncEngineArgs(**arguments), usage_context=UsageContext.LLM_CLASS
        )

    async def _tune(self) -> None:
        arguments = self.arguments
        if (
            arguments.get("worker_extension_cls") == SPARSE_LOGPROBS
            and arguments["speculative_config"]
        ):
            await self._llm.collective_rpc("keep_logprobs_at", args=(self._reader.label_tokens(),))

    def _adapter_request(self) -> Any:
        from vllm.lora.request import LoRARequest

        adapter = self._plan.checkpoint.adapter
        return adapter and LoRARequest(lora_name="adapter", lora_int_id=1, lora_path=str(adapter))

    def _sampling(self, max_tokens: int) -> Any:
        from vllm.sampling_params import (
            RepetitionDetectionParams,
            RequestOutputKind,
            SamplingParams,
            StructuredOutputsParams,
        )

        regex = self._plan.guard.prompt.answer_regex
        return SamplingParams(
            temperature=0,
            top_p=1,
            max_tokens=max_tokens,
            logprobs=TOP_TOKENS,
            flat_logprobs=True,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
            skip_clone=True,
            structured_outputs=StructuredOutputsParams(regex=regex) if regex else None,
            repetition_detection=(
                RepetitionDetectionParams(**REPETITION) if self._plan.job.stop_repetition else None
            ),
        )

    def _generation(self, request: Request, length: int, room: int, output: Any) -> Generation:
        if output.finish_reason == "error":  # such as a token that the answer's grammar rejects
            return self._refused(request, "it ended the request with an error")
        if output.finish_reason not in ("stop", "length", "repetition"):
            cause = RuntimeError(f"EngineCore ended a request with '{output.finish_reason}'")
            raise engine_failure("The engine stopped", cause, self._log)
        flat = output.logprobs

        def top_at(position: int) -> dict[int, float]:
            span = slice(flat.start_indices[position], flat.end_indices[position])
            return dict(zip(flat.token_ids[span], flat.logprobs[span], strict=True))

        tokens = list(output.token_ids)
        spoken = tokens[:-1] if output.finish_reason == "stop" else tokens
        text, alternatives = self._reader.read(spoken, top_at)
        cut_by_context = output.finish_reason == "length" and room < self._plan.max_tokens
        return Generation(
            key=request.key,
            text=text,
            finish_reason=output.finish_reason,
            prompt_tokens=length,
            output_tokens=len(tokens),
            alternatives=alternatives,
            context_length=self._context if cut_by_context else None,
        )

    def _too_long(self, request: Request, length: int) -> Generation:
        error = f"{request.name}: the prompt has {length} tokens and the context {self._context}"
        return Generation(
            request.key, prompt_tokens=length, error=error, context_length=self._context
        )

    def _refused(self, request: Request, error: Exception | str) -> Generation:
        return Generation(request.key, error=f"{request.name}: vLLM refused it ({error})"[:600])
