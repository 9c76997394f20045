"""The local engine without its model: vLLM preprocesses, and the answer comes at once."""

from collections.abc import AsyncIterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pipeline.generation.answers import TOP_TOKENS
from pipeline.generation.local.hardware import find_hardware
from pipeline.generation.local.vllm_engine import VllmEngine
from pipeline.generation.plan import Plan


class InstantEngine(VllmEngine):
    def __init__(self, plan: Plan, log: Path, answers: list[str]) -> None:
        self._answers = answers
        super().__init__(plan, find_hardware(), log)

    def _start(self, arguments: dict[str, Any]) -> Any:
        from vllm import EngineArgs
        from vllm.renderers import renderer_from_config
        from vllm.usage.usage_lib import UsageContext

        config = EngineArgs(**arguments).create_engine_config(UsageContext.LLM_CLASS)
        renderer = renderer_from_config(config)
        outputs = [self._output(answer) for answer in self._answers]

        async def generate(prompt: Any, sampling: Any, key: str, **_: Any) -> AsyncIterator[Any]:
            yield outputs[int(key, 16) % len(outputs)]

        return SimpleNamespace(
            vllm_config=config,
            model_config=config.model_config,
            renderer=renderer,
            generate=generate,
            shutdown=renderer.shutdown,
        )

    def _output(self, answer: str) -> Any:
        tokens = self._prompter.tokenizer.encode(f"{answer}<|im_end|>").ids
        size = len(tokens) * TOP_TOKENS
        logprobs = SimpleNamespace(
            start_indices=range(0, size, TOP_TOKENS),
            end_indices=range(TOP_TOKENS, size + 1, TOP_TOKENS),
            token_ids=[max(token - rank, rank) for token in tokens for rank in range(TOP_TOKENS)],
            logprobs=[-1.0] * size,
        )
        output = SimpleNamespace(token_ids=tokens, logprobs=logprobs, finish_reason="stop")
        return SimpleNamespace(outputs=[output])
