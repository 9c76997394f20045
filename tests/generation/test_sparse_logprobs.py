from types import SimpleNamespace

import pytest


@pytest.mark.engine
@pytest.mark.parametrize("label_tokens", [[1, 4, 7], [99]])
def test_label_positions_get_what_vllm_itself_computes(label_tokens):
    import torch
    from vllm.v1.sample.rejection_sampler import RejectionSampler
    from vllm.v1.sample.sampler import Sampler

    from guardeval.models.local.private.sparse_logprobs import restrict_logprobs_to_labels

    torch.manual_seed(0)
    drafts, width = torch.randint(0, 5, (40,)), 5
    ends = (drafts + 1).cumsum(0)
    logits = torch.randn(int(ends[-1]), 12)
    is_bonus = torch.isin(torch.arange(len(logits)), ends - 1)
    metadata = SimpleNamespace(
        cu_num_sampled_tokens=ends.int(),
        bonus_logits_indices=is_bonus.nonzero()[:, 0],
        target_logits_indices=(~is_bonus).nonzero()[:, 0],
    )
    sampled = torch.full((40, width), -1, dtype=torch.int32)
    for sequence, (drafted, end) in enumerate(zip(drafts, ends, strict=True)):
        accepted = int(torch.randint(1, int(drafted) + 2, ()))
        sampled[sequence, :accepted] = logits[end - drafted - 1 :][:accepted].argmax(-1)

    arguments = (5, metadata, logits, logits[~is_bonus], logits[is_bonus], sampled)
    plain, thinned = RejectionSampler(Sampler()), RejectionSampler(Sampler())
    restrict_logprobs_to_labels(thinned.sampler, thinned, label_tokens)
    greedy = logits.argmax(-1)

    def without_drafts(sampler):
        return sampler.gather_logprobs(sampler.compute_logprobs(logits), 5, token_ids=greedy)

    with torch.compiler.set_stance("force_eager"):
        results = [
            (sampled.flatten(), *(e._get_logprobs_tensors(*arguments) for e in (thinned, plain))),
            (greedy, without_drafts(thinned.sampler), without_drafts(plain.sampler)),
        ]
    for tokens, ours, theirs in results:
        at_labels = torch.isin(tokens, torch.tensor(label_tokens))
        assert bool(at_labels.any()) == (label_tokens != [99])
        for mine, original in zip(ours[:3], theirs[:3], strict=True):
            assert mine.shape == original.shape
            assert mine[at_labels].equal(original[at_labels])
