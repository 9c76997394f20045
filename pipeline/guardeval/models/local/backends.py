"""vLLM in a process of its own (GPU) or in this one (CPU), behind one interface.

Completing empties the rendered prompt, so that only the scheduler keeps its pixels.
"""

import asyncio
from typing import Any

from vllm import AsyncLLMEngine
from vllm.v1.engine.llm_engine import LLMEngine


class SubprocessVllmBackend:
    """Runs the scheduler in its own process, so that preparing prompts never stalls a GPU."""

    def __init__(self, config: Any) -> None:
        self.llm = AsyncLLMEngine.from_vllm_config(config, disable_log_stats=True)

    async def preprocess_prompt(self, prompt: dict[str, Any]) -> Any:
        """Render text without yielding, or the GPU would wait for a whole window's tokenizing."""
        if "multi_modal_data" in prompt:
            [rendered] = await self.llm.renderer.render_cmpl_async([prompt])
        else:
            [rendered] = self.llm.renderer.render_cmpl([prompt])
        return rendered

    async def generate_completion(
        self, name: str, rendered: Any, sampling: Any, adapter: Any
    ) -> Any:
        outputs = await self.llm.add_request(name, rendered, sampling, lora_request=adapter)
        rendered.clear()
        return await outputs.get()  # the only one: a request asks for its final output alone

    async def call_vllm_method(self, method: str, *arguments: Any, **options: Any) -> Any:
        return await getattr(self.llm, method)(*arguments, **options)

    def close(self) -> None:
        self.llm.shutdown()


class InProcessVllmBackend:
    """Runs vLLM here, since a second process would only take a CPU's cores and memory."""

    def __init__(self, config: Any) -> None:
        self.llm = LLMEngine.from_vllm_config(config, disable_log_stats=True)
        self._waiting: dict[str, asyncio.Future[Any]] = {}
        self._stepping: asyncio.Task[None] | None = None

    async def preprocess_prompt(self, prompt: dict[str, Any]) -> Any:
        [rendered] = self.llm.renderer.render_cmpl([prompt])
        return rendered

    async def generate_completion(
        self, name: str, rendered: Any, sampling: Any, adapter: Any
    ) -> Any:
        self.llm.add_request(name, rendered, sampling, lora_request=adapter)
        rendered.clear()
        self._waiting[name] = answer = asyncio.get_running_loop().create_future()
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_engine_until_idle())
        return await answer

    async def call_vllm_method(self, method: str, *arguments: Any, **options: Any) -> Any:
        return getattr(self.llm, method)(*arguments, **options)

    def close(self) -> None:
        self.llm.engine_core.shutdown()

    async def _step_engine_until_idle(self) -> None:
        try:
            while self._waiting:
                for output in self.llm.step():
                    self._waiting.pop(output.request_id).set_result(output)
                # Enough turns of the loop for a finished request's successor to be added.
                for _ in range(4):
                    await asyncio.sleep(0)
        except Exception as error:
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(error)
