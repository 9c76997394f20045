"""vLLM's scheduler, made cheaper for answers that are read only when they are complete.

This runs in vLLM's engine process. For every token, vLLM checks for a new cache block, builds a
message and attaches log-probabilities. In a large batch that work, and not the GPU, limits speed.
Here a request costs one message, with log-probabilities only at tokens that can start a label. The
message also says how often the request was preempted.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import RequestStatus

_RUNNING = RequestStatus.RUNNING


def make_final_output_scheduler(vllm_config: Any, **arguments: Any) -> Any:
    """Serve as `scheduler_cls`. Which base is right is known only once the executor is up."""
    base = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    return type("FinalOutputScheduler", (FinalOutputOnlySchedulerMixin, base), {})(
        vllm_config=vllm_config, **arguments
    )


@dataclass(slots=True)
class _RequestState:
    """What is kept with a request for its final message."""

    labels: frozenset[int]
    slow_tokens: frozenset[int]  # those that vLLM itself must handle: labels and stop tokens
    fast_path_end: int  # the length from which it must handle every token
    prefill_stats: Any = None
    logprobs: list[tuple[Any, ...]] = field(default_factory=list)


class FinalOutputOnlySchedulerMixin:
    requests: dict[str, Any]
    kv_cache_manager: Any
    max_model_len: int

    def __init__(self, vllm_config: Any, kv_cache_config: Any, **arguments: Any) -> None:
        base: Any = super()
        base.__init__(vllm_config=vllm_config, kv_cache_config=kv_cache_config, **arguments)
        self._vllm = base
        self._placeholder = int(isinstance(self, AsyncScheduler))
        specs = [type(group.kv_cache_spec) for group in kv_cache_config.kv_cache_groups]
        if specs == [FullAttentionSpec] and arguments["block_size"] == arguments["hash_block_size"]:
            self._allocate_kv_only_at_block_ends(arguments["block_size"])

    def add_request(self, request: Any) -> None:
        sampling = request.sampling_params
        labels = frozenset(sampling.extra_args["label_tokens"])
        stops = {sampling.eos_token_id, *(sampling.stop_token_ids or ())}
        length = min(request.num_prompt_tokens + request.max_tokens, self.max_model_len)
        checks_every_token = request.use_structured_output or sampling.repetition_detection
        request.guardeval_state = _RequestState(
            labels,
            slow_tokens=labels | stops,
            fast_path_end=0 if checks_every_token else length - 1,
        )
        self._vllm.add_request(request)

    def update_from_output(self, scheduled: Any, output: Any) -> Any:
        remaining = copy(scheduled)
        remaining.num_scheduled_tokens = self._append_tokens_and_get_slow_requests(
            scheduled, output
        )
        requests = {name: self.requests.get(name) for name in remaining.num_scheduled_tokens}
        results = self._vllm.update_from_output(remaining, output)
        for batch in results.values():
            for message in batch.outputs:
                if request := requests.get(message.request_id):
                    _collect_for_final_message(request, message)
            batch.outputs = [message for message in batch.outputs if message.finished]
        return {client: batch for client, batch in results.items() if batch.outputs}

    def _append_tokens_and_get_slow_requests(self, scheduled: Any, output: Any) -> dict[str, int]:
        """Append the tokens that end nothing and start no label. Return the other requests."""
        others = {}
        requests, sampled, place = self.requests, output.sampled_token_ids, output.req_id_to_index
        for name, count in scheduled.num_scheduled_tokens.items():
            if (request := requests.get(name)) is None:
                others[name] = count
                continue
            state, length = request.guardeval_state, request.num_tokens
            if (
                count == 1
                and request.status is _RUNNING
                and not request.num_stale_output_tokens
                and request.num_prompt_tokens < length < state.fast_path_end
                and sampled
                and len(tokens := sampled[place[name]]) == 1
                and tokens[0] not in state.slow_tokens
            ):
                request.num_in_flight_tokens -= 1
                request.num_output_placeholders -= self._placeholder
                request.append_output_token_ids(tokens[0])
            else:
                others[name] = count
        return others

    def _allocate_kv_only_at_block_ends(self, block_size: int) -> None:
        manager = self.kv_cache_manager
        allocate, nothing = manager.allocate_slots, manager.empty_kv_cache_blocks

        def allocate_slots(request: Any, count: int, *more: Any, **options: Any) -> Any:
            computed = request.num_computed_tokens
            if (
                count == 1
                and computed % block_size
                and computed > request.num_prompt_tokens
                and request.status is _RUNNING
                and not options.get("num_lookahead_tokens")
            ):
                return nothing
            return allocate(request, count, *more, **options)

        manager.allocate_slots = allocate_slots


def _collect_for_final_message(request: Any, message: Any) -> None:
    state = request.guardeval_state
    state.prefill_stats = state.prefill_stats or message.prefill_stats
    for at, token in enumerate(message.new_token_ids):
        if token in state.labels:
            # Copied, or one row would keep its whole batch's arrays alive.
            state.logprobs.append(tuple(np.array(array[at]) for array in message.new_logprobs[:3]))
    if message.finished:
        message.prefill_stats = state.prefill_stats
        # The one field that reaches the caller as it is.
        message.kv_transfer_params = {"preemptions": request.num_preemptions}
        message.new_token_ids = list(request.output_token_ids)
        columns = [np.stack(column) for column in zip(*state.logprobs, strict=True)]
        message.new_logprobs = LogprobsLists(*columns) if columns else None
