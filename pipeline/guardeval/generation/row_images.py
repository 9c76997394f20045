"""The images of the requests in flight: decoded when memory allows, and counted in bytes."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image

from guardeval.generation.host_memory import job_memory_limit_bytes
from guardeval.generation.image_variants import build_variant_images
from guardeval.generation.images import BadImageError, decode_image, save_thumbnail
from guardeval.generation.plan import GenerationPlan
from guardeval.generation.weighted_semaphore import WeightedSemaphore
from guardeval.models.interface import Engine

_MEMORY_FRACTION = 0.25  # the rest is for the engines, and the weights on their way to a GPU


class SharedImageLimitsAndDecoders:
    """The limits and decoding threads that all of one worker's requests share."""

    def __init__(self, plan: GenerationPlan, engine: Engine, workers: int) -> None:
        self.plan, self.bytes_a_pixel = plan, engine.bytes_a_pixel
        available = _MEMORY_FRACTION * (job_memory_limit_bytes() or float("inf")) / workers
        self._max_bytes = min(engine.image_bytes, available)
        self._usual_bytes = min(engine.image_bytes / 3, available)
        self._enough_requests = engine.window / 3
        self.memory_budget = WeightedSemaphore(self._max_bytes)
        self.is_short_of_memory = available < engine.image_bytes
        self.unprocessed = WeightedSemaphore(engine.unprocessed_rows)
        self.decoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))

    def update_memory_budget(self, requests: int) -> None:
        """Give images their largest budget only while the engine has too few requests."""
        in_engine = requests - self.unprocessed.waiter_count - self.memory_budget.waiter_count
        has_enough = in_engine >= self._enough_requests
        self.memory_budget.resize(self._usual_bytes if has_enough else self._max_bytes)


class RequestImageLoader:
    """One request's images."""

    def __init__(
        self, shared: SharedImageLimitsAndDecoders, row: dict[str, Any], only: int | None
    ) -> None:
        self._shared, self._row, self._only = shared, row, only
        self._bytes = self._unprocessed = 0
        self.changes: list[str] = []  # what decoding did to them

    async def load(self) -> list[Image.Image]:
        shared = self._shared
        if self._row["image_error"]:
            raise BadImageError(self._row["image_error"])
        self.report_memory_used(0)
        await shared.unprocessed.acquire(1)
        self._unprocessed = 1
        at_full_size = self._row["image_pixels"] * shared.bytes_a_pixel
        await shared.memory_budget.acquire(at_full_size)
        self._bytes = at_full_size
        images = await asyncio.get_running_loop().run_in_executor(
            shared.decoders, self._decode_and_save_thumbnails
        )
        self._update_reserved_bytes(
            sum(each.width * each.height for each in images) * shared.bytes_a_pixel
        )
        return images

    def report_memory_used(self, size: int) -> None:
        self._update_reserved_bytes(size)
        self._shared.unprocessed.release(self._unprocessed)
        self._unprocessed = 0

    def _update_reserved_bytes(self, size: int) -> None:
        self._shared.memory_budget.release(self._bytes - size)
        self._bytes = size

    def _decode_and_save_thumbnails(self) -> list[Image.Image]:
        plan, row, images = self._shared.plan, self._row, []
        resize = plan.model.guard.prompt.resize
        contents = plan.datasets[row["dataset"]].read_row_images(row["row"])
        if row.get("deriver"):
            contents = build_variant_images(row, contents)
        for index, content in enumerate(contents):
            if self._only in (None, index):
                images.append(decode_image(content, resize, plan.decoding.max_pixels, self.changes))
                save_thumbnail(images[-1], plan.folder.thumbnail_path(row["image_sha256"], index))
                if mark := row.get("mark"):  # a timed row's, so that no cache knows its image
                    images[-1].putpixel((0, 0), tuple(int(mark).to_bytes(3)))
        return images
