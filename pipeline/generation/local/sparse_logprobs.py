"""Runs in vLLM's worker: with speculation, take log-probabilities only where a label may start.

vLLM computes them for every draft slot of every sequence, used or not, which takes about a third
of a small model's time. This replaces a private method, so it is used with the pinned CPU engine
alone, and a test holds it to the original's results.
"""

from collections.abc import Callable
from typing import Any


class SparseLogprobs:
    """A `worker_extension_cls`: vLLM mixes it into its worker."""

    model_runner: Any

    def keep_logprobs_at(self, label_tokens: list[int]) -> None:
        rejection = self.model_runner.rejection_sampler
        rejection._get_logprobs_tensors = logprobs_at(label_tokens, rejection.sampler)


def logprobs_at(label_tokens: list[int], sampler: Any) -> Callable[..., Any]:
    import torch

    wanted = torch.tensor(label_tokens)

    def gather(
        top: int, metadata: Any, logits: Any, _target: Any, _bonus: Any, sampled: Any
    ) -> Any:
        # `sampled` has a row for each sequence, padded with -1; `logits` has no padding.
        chosen = torch.isin(sampled, wanted)
        chosen[0, 0] = True  # vLLM's sampler refuses an empty batch
        sequence, slot = chosen.nonzero(as_tuple=True)
        first_row = torch.nn.functional.pad(metadata.cu_num_sampled_tokens, (1, 0))[sequence]
        logprobs = sampler.compute_logprobs(logits[first_row + slot])
        found = sampler.gather_logprobs(logprobs, top, sampled[sequence, slot].long())

        def among_zeros(values: Any) -> Any:
            everywhere = values.new_zeros((sampled.numel(), *values.shape[1:]))
            everywhere[sequence * sampled.shape[1] + slot] = values
            return everywhere

        return type(found)(*map(among_zeros, found[:3]))

    return gather
