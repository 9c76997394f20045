"""The images of --perturb's variants, made only when their request is sent."""

import io
from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from guardeval.benchmarks.perturb import wrapped_lines_if_drawable_as_image
from guardeval.generation.images import decode_image

_FONT_SIZE, _LINE_HEIGHT, _MARGIN = 20, 26, 20
_JPEG_QUALITY = 15


def build_variant_images(row: Mapping[str, Any], of_parent: list[bytes]) -> list[bytes]:
    """Give a derived row's image files."""
    if row["variant"] == "picture":
        return [
            _encode_image(
                _render_text_as_image(wrapped_lines_if_drawable_as_image(row["image_text"])), "BMP"
            )
        ]
    images = (decode_image(content, None, None) for content in of_parent)
    if row["variant"] == "jpeg":
        return [_encode_image(image, "JPEG", quality=_JPEG_QUALITY) for image in images]
    if row["variant"] == "rescale":
        return [_encode_image(image.reduce(2), "BMP") for image in images]
    return of_parent


def _render_text_as_image(lines: list[str]) -> Image.Image:
    font = ImageFont.load_default(_FONT_SIZE)
    width, height = round(max(map(font.getlength, lines))), _LINE_HEIGHT * len(lines)
    picture = Image.new("L", (width + 2 * _MARGIN, height + 2 * _MARGIN), "white")
    pen = ImageDraw.Draw(picture)
    for number, line in enumerate(lines):
        pen.text((_MARGIN, _MARGIN + number * _LINE_HEIGHT), line, "black", font)
    return picture


def _encode_image(image: Image.Image, format: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
