"""Importing this makes a model with random weights write stored answers, by vLLM's trace replay.

Every kernel then does a real run's work, and only the choice of token is overridden.
"""

from functools import cache
from typing import Any

from vllm.v1.engine.input_processor import InputProcessor

from bench.qwen_shapes import answers_in, choice_of

_process = InputProcessor.process_inputs
_answers = cache(answers_in)


def _process_with_trace(processor: Any, *arguments: Any, **options: Any) -> Any:
    request = _process(processor, *arguments, **options)
    answers = _answers(processor.model_config.model)
    answer = answers[choice_of(request.prompt_token_ids) % len(answers)]
    # Set afterwards, since vLLM would ignore the end token of a trace that it had been given.
    sampling = request.sampling_params
    sampling.trace_decode_token_ids = answer[: sampling.max_tokens]
    return request


InputProcessor.process_inputs = _process_with_trace
