"""A first-in, first-out semaphore from which each task takes its own amount."""

import asyncio
import math
from collections import deque


class WeightedSemaphore:
    """An amount above the capacity is granted once nothing is in use, so no task waits for ever."""

    def __init__(self, capacity: float = math.inf) -> None:
        self.capacity, self.used = capacity, 0
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def waiter_count(self) -> int:
        return len(self._waiters)

    async def acquire(self, amount: int) -> None:
        if not self._waiters and self._has_capacity_for(amount):
            self.used += amount
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiters.append((amount, granted))
        await granted

    def release(self, amount: int) -> None:
        """Give an amount back. A negative one records more use, without waiting."""
        self.used -= amount
        while self._waiters and self._has_capacity_for(self._waiters[0][0]):
            wanted, granted = self._waiters.popleft()
            if not granted.cancelled():
                self.used += wanted
                granted.set_result(None)

    def resize(self, capacity: float) -> None:
        self.capacity = capacity
        self.release(0)

    def _has_capacity_for(self, amount: int) -> bool:
        return not self.used or self.used + amount <= self.capacity
