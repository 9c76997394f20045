"""Inputs that come one by one, run in batches of like length, so that little is padding."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")
_PATIENCE_SECONDS = 0.01  # for more inputs, where their images may still be decoding


@dataclass(frozen=True)
class BatchSizeLimits:
    inputs: int
    tokens: int = sys.maxsize  # with padding; a longer input runs alone


class _QueuedInput(NamedTuple):
    item: Any
    tokens: int
    shape: tuple[int, ...]
    answer: asyncio.Future[Any]


@dataclass
class DynamicBatcher(Generic[Input, Output]):
    """Sorts all that is waiting, and answers it before any later input, so that none starves."""

    answer: Callable[[list[Input]], Sequence[Output]]
    size: BatchSizeLimits
    in_thread: bool  # so that the next inputs are prepared while a batch runs
    has_images: bool = False

    def __post_init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._waiting: list[_QueuedInput] = []
        self._working: asyncio.Task[None] | None = None

    def enqueue(
        self, item: Input, tokens: int = 1, shape: tuple[int, ...] = ()
    ) -> asyncio.Future[Output]:
        """Only inputs of the same `shape` share a batch."""
        answer: asyncio.Future[Output] = asyncio.get_running_loop().create_future()
        self._waiting.append(_QueuedInput(item, tokens, shape, answer))
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._process_queue())
        return answer

    def close(self) -> None:
        if self._working:
            self._working.cancel()
        self._thread.shutdown()

    async def _process_queue(self) -> None:
        while self._waiting:
            seen = 0
            while seen < len(self._waiting):
                seen = len(self._waiting)
                await _yield_to_event_loop(_PATIENCE_SECONDS * self.has_images)
            waiting, self._waiting = self._waiting, []
            for batch in self._split_into_batches(waiting):
                try:
                    await self._run_batch(batch)
                except Exception as error:
                    if not batch[-1].answer.done():  # else it was cancelled, and the run is ending
                        batch[-1].answer.set_exception(error)  # which ends the run
                    return

    async def _run_batch(self, batch: list[_QueuedInput]) -> None:
        items, loop = [each.item for each in batch], asyncio.get_running_loop()
        if self.in_thread:
            outputs = await loop.run_in_executor(self._thread, self.answer, items)
        else:
            await _yield_to_event_loop()
            if batch[-1].answer.cancelled():
                raise asyncio.CancelledError
            outputs = self.answer(items)
        for each, output in zip(batch, outputs, strict=True):
            each.answer.set_result(output)

    def _split_into_batches(self, waiting: list[_QueuedInput]) -> Iterator[list[_QueuedInput]]:
        # The longest go first, so that a lack of memory shows at once.
        batch: list[_QueuedInput] = []
        for each in sorted(waiting, key=lambda each: (each.shape, -each.tokens)):
            if batch and (
                each.shape != batch[0].shape
                or len(batch) == self.size.inputs
                or (len(batch) + 1) * batch[0].tokens > self.size.tokens
            ):
                yield batch
                batch = []
            batch.append(each)
        yield batch


async def _yield_to_event_loop(seconds: float = 0) -> None:
    """Wait for enough turns of the loop that a batch is reported, and its successors added."""
    for pause in (seconds, 0, 0, 0):
        await asyncio.sleep(pause)
