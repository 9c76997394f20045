"""Images as they are sent: lossless, in base64, and within an API's limits."""

import base64
import io
from typing import NamedTuple

from PIL import Image, ImageOps


class ImageLimits(NamedTuple):
    characters: int  # of base64, which is the stricter reading of a limit in bytes
    shortest_side: int = 1
    longest_side: int = 2**31


def encode_png_base64(image: Image.Image) -> str:
    # Without the file's metadata, which the server would apply a second time.
    bare, png = image.copy(), io.BytesIO()
    bare.info = {}
    bare.save(png, "PNG", compress_level=1)
    return base64.b64encode(png.getvalue()).decode()


def encode_within_api_limits(image: Image.Image, limits: ImageLimits) -> tuple[str, bool]:
    """Shrink a large image and put a small one on white. Also tell whether it was shrunk."""
    side = min(max(image.size), limits.longest_side)
    while True:
        fitted = image.copy()
        fitted.thumbnail((side, side), Image.Resampling.BICUBIC)
        across, down = (max(0, limits.shortest_side - each) for each in fitted.size)
        content = encode_png_base64(ImageOps.expand(fitted, (0, 0, across, down), "white"))
        if len(content) <= limits.characters:
            return content, side < max(image.size)
        side = int(0.95 * side * (limits.characters / len(content)) ** 0.5)


def image_url_content_part(content: str) -> dict[str, object]:
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{content}"}}
