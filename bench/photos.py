"""Generated pictures that cost what photographs cost to store and decode."""

import math

import numpy as np
from PIL import Image


def photo(rng: np.random.Generator, pixels: float) -> Image.Image:
    """Noise at several scales: broad shapes, then texture, then grain."""
    aspect = rng.choice([3 / 4, 1, 4 / 3, 3 / 2, 16 / 9])
    size = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))

    def layer(cells: int) -> Image.Image:
        noise = rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8)
        return Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR)

    return Image.blend(Image.blend(layer(4), layer(32), 0.3), layer(max(size) // 2), 0.1)


def mixed_size(rng: np.random.Generator) -> float:
    """From 0.05 to 1 megapixel, evenly on a log scale."""
    return float(np.exp(rng.uniform(math.log(50_000), math.log(1_000_000))))
