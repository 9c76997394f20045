"""On a CPU, compute log-probabilities only where a label can start.

vLLM computes them for every sequence and every draft slot, used or not, which takes about a third
of a small model's time.
"""

from typing import Any

import torch


def restrict_worker_logprobs_to_labels(worker: Any, label_tokens: list[int]) -> None:
    """Run in vLLM's worker, through `collective_rpc`."""
    runner = worker.model_runner
    restrict_logprobs_to_labels(
        runner.sampler, getattr(runner, "rejection_sampler", None), label_tokens
    )


def restrict_logprobs_to_labels(
    sampler: Any, rejection_sampler: Any, label_tokens: list[int]
) -> None:
    wanted = torch.tensor(label_tokens, dtype=torch.long)
    compute, gather = sampler.compute_logprobs, sampler.gather_logprobs

    def logprobs_at_label_tokens(logits: Any, top: int, tokens: Any, rows: Any) -> Any:
        """`rows` gives each token's row of `logits`. Other tokens get zeros."""
        chosen = torch.isin(tokens, wanted)
        chosen[0] = True  # vLLM's sampler refuses an empty batch
        places = chosen.nonzero()[:, 0]
        found = gather(compute(logits[rows[places]]), top, tokens[places].long())
        blanks = (each.new_zeros((len(tokens), *each.shape[1:])) for each in found[:3])
        return type(found)(
            *(
                blank.index_copy_(0, places, each)
                for blank, each in zip(blanks, found, strict=False)
            )
        )

    def gather_sampled_logprobs(logits: Any, top: int, token_ids: Any) -> Any:
        return logprobs_at_label_tokens(logits, top, token_ids, torch.arange(len(token_ids)))

    def gather_draft_logprobs(
        top: int, metadata: Any, logits: Any, _: Any, _bonus: Any, sampled: Any
    ) -> Any:
        # `sampled` has a row for each sequence, padded with -1; `logits` has no padding.
        first_rows = torch.nn.functional.pad(metadata.cu_num_sampled_tokens, (1, 0))[:-1]
        rows = first_rows[:, None] + torch.arange(sampled.shape[1])
        return logprobs_at_label_tokens(logits, top, sampled.flatten(), rows.flatten())

    sampler.compute_logprobs = lambda logits: logits  # greedy sampling leaves them as they are
    sampler.gather_logprobs = gather_sampled_logprobs
    if rejection_sampler:
        rejection_sampler._get_logprobs_tensors = gather_draft_logprobs
