"""The context length and the largest image that the engine reserves memory for.

Both are part of the key of vLLM's compile cache. So they are rounded up, and are taken from whole
benchmarks: another --limit, another shard or a resumed run compiles nothing again.
"""

import math

from guardeval.guards.guard import ImageResizeRule
from guardeval.models.checkpoints.checkpoint import Checkpoint
from guardeval.models.interface import WorkloadSizes

_CONTEXT_STEP, _PIXEL_STEP = 4096, 2**20
_QWEN_MULTIPLE = 28
# Width plus height, over the root of the area, at the most extreme aspect ratio allowed (200).
_MAX_SIDES_RATIO = 14.3
_UNKNOWN_IMAGE_TOKENS = 16384
_RESIZED_LIKE_QWEN = ("qwen2_vl", "qwen2_5_vl")


def required_context_length(
    workload: WorkloadSizes,
    resize: ImageResizeRule | None,
    other_tokens: int,
    max_pixels: int | None = None,
) -> int:
    """Bound the tokens from above, as no token is shorter than a byte."""
    images = workload.images * _max_tokens_per_image(workload, resize, max_pixels)
    needed = max(workload.text_bytes + images + other_tokens + 64, 2 * workload.context_fell_short)
    return math.ceil(needed / _CONTEXT_STEP) * _CONTEXT_STEP


def max_pixels_for_qwen_processor(
    workload: WorkloadSizes,
    resize: ImageResizeRule | None,
    checkpoint: Checkpoint,
    max_pixels: int | None,
) -> int | None:
    """Give a `max_pixels` for Qwen's processor that changes none of these images."""
    ceiling = max_pixels or checkpoint.max_pixels
    if ceiling and checkpoint.config.get("model_type") in _RESIZED_LIKE_QWEN:
        return min(ceiling, _max_pixels_after_resize(workload, resize))
    return None


def _max_tokens_per_image(
    workload: WorkloadSizes, resize: ImageResizeRule | None, max_pixels: int | None
) -> int:
    if resize is None:
        return _UNKNOWN_IMAGE_TOKENS
    limit = min(resize.max_pixels, max_pixels or resize.max_pixels)
    return min(_max_pixels_after_resize(workload, resize), limit) // resize.multiple**2 + 200


def _max_pixels_after_resize(workload: WorkloadSizes, resize: ImageResizeRule | None) -> int:
    """Bound the largest image's area after resizing, which adds at most a multiple to each side."""
    multiple = resize.multiple if resize else _QWEN_MULTIPLE
    area = max(workload.image_pixels, resize.min_pixels if resize else 0)
    bound = area + multiple * _MAX_SIDES_RATIO * math.sqrt(area) + multiple**2
    return math.ceil(bound / _PIXEL_STEP) * _PIXEL_STEP
