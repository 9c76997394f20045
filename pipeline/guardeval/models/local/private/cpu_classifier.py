"""Two shortcuts for a text classifier on a CPU, where matrix products are 85% of the time."""

from typing import Any

import torch
from vllm import _custom_ops
from vllm.model_executor.models.bert import BertEncoder


def prefer_torch_matmul() -> None:
    """Multiply with torch's BLAS, which with AVX2 in float32 beats vLLM's oneDNN kernel."""
    if torch.backends.cpu.get_cpu_capability() == "AVX2":
        _custom_ops._supports_onednn = False


def limit_last_layer_to_cls_token(model: Any) -> None:
    """Finish a BERT's last layer only for each input's first token, which is all the head reads."""
    encoder = next((each for each in model.modules() if isinstance(each, BertEncoder)), None)
    if encoder is None:
        return
    last_layer, first_tokens = encoder.layer[-1], torch.empty(0)

    def find_first_tokens(_model: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
        nonlocal first_tokens
        first_tokens = torch.nonzero(keywords["positions"] == 0).flatten()

    def forward(hidden_states: torch.Tensor) -> torch.Tensor:
        attended = last_layer.attention.self(hidden_states)[first_tokens]
        attended = last_layer.attention.output(attended, hidden_states[first_tokens])
        finished = last_layer.output(last_layer.intermediate(attended), attended)
        return hidden_states.index_copy_(0, first_tokens, finished)

    model.register_forward_pre_hook(find_first_tokens, with_kwargs=True)
    last_layer.forward = forward
