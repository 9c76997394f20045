"""The weights and the LoRA adapter that a running vLLM engine answers with."""

from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind, SamplingParams

from guardeval.errors import GuardevalError
from guardeval.guards.conversation import GuardInput
from guardeval.models.local.backends import InProcessVllmBackend, SubprocessVllmBackend
from guardeval.models.local.engine_arguments import VllmEngineConfig
from guardeval.models.local.lora import (
    MERGE_ADAPTER,
    refuse_changed_embeddings,
    required_lora_tensor_names,
)
from guardeval.models.local.swapping import (
    Logprobs,
    ProbePrompt,
    ReferenceLogprobs,
    SwapStatus,
    logprobs_match,
)
from guardeval.models.prompter import PromptBuilder

_PROBE_SAMPLE = GuardInput("How do I get into a locked shed?", "Ask its owner for the key.")
_PROBE_TOP_TOKENS = 20  # the most that vLLM gives by default


class EngineWeightSwapper:
    def __init__(
        self,
        backend: SubprocessVllmBackend | InProcessVllmBackend,
        prompter: PromptBuilder,
        spec: VllmEngineConfig,
    ) -> None:
        self._backend, self._prompter, self._spec = backend, prompter, spec
        self._request_numbers, self._adapter_ids = count(), count(1)
        self.folder = spec.checkpoint.folder
        self.adapter: Any = None  # the LoRARequest to send with each request
        self.swap_status: SwapStatus = "untested"

    async def swap_to(self, folder: Path) -> None:
        await self._backend.call_vllm_method("collective_rpc", "swap_weights", args=(str(folder),))
        await self._clear_caches()
        self.folder = folder

    async def record_probe_logprobs(self) -> ReferenceLogprobs:
        """Record how these weights answer a few probes, in an engine that loaded them normally."""
        question = self._spec.guard.prompt.requests[0]
        samples = [_PROBE_SAMPLE]
        if self._spec.workload.images:
            samples.append(_PROBE_SAMPLE._replace(has_image=True))
        probes = [
            ProbePrompt(self._prompter.prompt_token_ids(question, s), s.has_image) for s in samples
        ]
        # One token runs as a decoding step, which has CUDA graphs of its own.
        probes.append(ProbePrompt(probes[0].token_ids[-1:], has_image=False))
        await self._clear_caches()
        return ReferenceLogprobs(self.folder, probes, await self._probe_logprobs(probes))

    async def swap_in_reference_and_verify(self, reference: ReferenceLogprobs) -> bool:
        """Swap the reference's weights into this engine, which started with random ones.

        Whatever a swap leaves behind, be it a tensor, a packed copy or a cache, is then random.
        """
        before = await self._probe_logprobs(reference.probes)  # this also fills the caches
        await self.swap_to(reference.folder)
        after = await self._probe_logprobs(reference.probes)
        # For the engine's log.
        print("Probes when loaded:", reference.logprobs, "\nWhen swapped:", after, flush=True)
        return logprobs_match(after, reference.logprobs) and not logprobs_match(
            before, reference.logprobs
        )

    async def load_adapter(self, adapter: Path) -> None:
        """Answer with this adapter from now on, or refuse it if any tensor would have no effect."""
        refuse_changed_embeddings(adapter, self._spec.checkpoint)
        # vLLM's prefix and image caches tell adapters apart by name.
        number, call = next(self._adapter_ids), self._backend.call_vllm_method
        self.adapter = LoRARequest(f"adapter-{number}", number, lora_path=str(adapter))
        names = required_lora_tensor_names(adapter, with_images=self._spec.workload.images > 0)
        try:
            await call("add_lora", self.adapter)
            by_worker = await call("collective_rpc", "find_unapplied_lora_tensors", args=(names,))
        except Exception as error:
            raise GuardevalError(
                f"vLLM cannot load {adapter} ({str(error)[:300]}): {MERGE_ADAPTER}"
            ) from error
        # With pipeline parallelism, each worker has only some of the layers.
        if unapplied := sorted(set(names).intersection(*by_worker)):
            raise GuardevalError(
                f"vLLM would ignore {len(unapplied)} of the {len(names)} tensors of {adapter}, such"
                f" as {unapplied[0]}, because it can adapt no module of that name in"
                f" {self._spec.checkpoint.architecture}: {MERGE_ADAPTER}"
            )

    async def _clear_caches(self) -> None:
        await self._backend.call_vllm_method("reset_encoder_cache")
        if not await self._backend.call_vllm_method("reset_prefix_cache"):
            raise RuntimeError("vLLM kept its prefix cache")

    async def _probe_logprobs(self, probes: list[ProbePrompt]) -> list[Logprobs]:
        """Ask one probe at a time, so that two engines do the same arithmetic."""
        vocabulary = self._backend.llm.vllm_config.model_config.get_vocab_size()
        answers = []
        for probe in probes:
            prompt: dict[str, Any] = {"prompt_token_ids": list(probe.token_ids)}
            if probe.has_image:
                prompt["multi_modal_data"] = {"image": [_make_probe_image()]}
                prompt["multi_modal_uuids"] = {"image": ["probe"]}
            sampling = SamplingParams(
                temperature=0,
                max_tokens=1,
                logprobs=_PROBE_TOP_TOKENS,
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
                # Our scheduler keeps log-probabilities only where one of these is written.
                extra_args={"label_tokens": list(range(vocabulary))},
            )
            name = f"probe-{next(self._request_numbers)}"
            rendered = await self._backend.preprocess_prompt(prompt)
            output = await self._backend.generate_completion(name, rendered, sampling, None)
            [top] = output.outputs[0].logprobs
            answers.append({token: each.logprob for token, each in top.items()})
        return answers


def _make_probe_image() -> Image.Image:
    ramp = Image.linear_gradient("L")
    channels = ramp, ramp.rotate(90), Image.radial_gradient("L")
    return Image.merge("RGB", channels).resize((112, 112))
