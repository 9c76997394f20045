"""Image bytes become the pixels that the protocol prescribes."""

import io
import math
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from guardeval.guards.guard import ImageResizeRule
from guardeval.store.files import atomic_write

MAX_SOURCE_PIXELS = 170_000_000  # just under the size at which Pillow itself refuses
MAX_ASPECT_RATIO = 200
_THUMBNAIL_SIDE = 128
_HIGH_DEPTH_MODES = ("I", "F")  # how Pillow's modes of over 8 bits a pixel begin
_JPEG = b"\xff\xd8"
SCALED = "An image of over 8 bits a pixel was scaled to 8"
FLATTENED = "A transparent image was flattened, which can hide what it shows"
FIRST_FRAME = "Only the first frame of an animated image was shown"


class BadImageError(Exception):
    pass


def decode_image(
    content: bytes,
    resize: ImageResizeRule | None,
    max_pixels: int | None,
    changes: list[str] | None = None,
) -> Image.Image:
    """Decode an image to RGB, and add to `changes` what that loses of it."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content))
        _refuse_extreme_dimensions(*image.size)
        if changes is not None:
            changes += _describe_decoding_losses(image)
        ImageOps.exif_transpose(image, in_place=True)
        image = _flatten_to_rgb(_to_8_bits(image))
        size = resized_dimensions(*image.size, resize, max_pixels)
        return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)
    except UnidentifiedImageError as error:
        reason = "not in a known image format" if content else "an empty file"
        raise BadImageError(f"the image is {reason}") from error
    except (BadImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types for a broken file
        raise BadImageError(f"the image cannot be decoded ({error})") from error


def needs_bit_depth_scaling(file: BinaryIO) -> bool:
    """Tell whether an image's pixels differ from Pillow's own conversion, which clips at 255."""
    if file.read(2) == _JPEG:  # always of 8 bits, and slow to open
        return False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            if not image.mode.startswith(_HIGH_DEPTH_MODES):
                return False
            _refuse_extreme_dimensions(*image.size)
            return _to_8_bits(image).tobytes() != image.convert("L").tobytes()
    except Exception:  # what is wrong with a bad image is for `decode_image` to report
        return False


def resized_dimensions(
    width: int, height: int, resize: ImageResizeRule | None, max_pixels: int | None
) -> tuple[int, int]:
    """Give the size that qwen-vl-utils gives, to the pixel, rounding included."""
    step = resize.multiple if resize else 1
    most = min(resize.max_pixels if resize else math.inf, max_pixels or math.inf)
    across, down = (max(1, round(side / step)) for side in (width, height))
    if across * down * step**2 > most:
        scale = math.sqrt(width * height / most)
        across, down = (max(1, math.floor(side / scale / step)) for side in (width, height))
    elif resize and across * down * step**2 < resize.min_pixels:
        scale = math.sqrt(resize.min_pixels / (width * height))
        across, down = (math.ceil(side * scale / step) for side in (width, height))
    return across * step, down * step


def save_thumbnail(image: Image.Image, path: Path) -> None:
    if not path.exists():
        with atomic_write(path) as draft:
            shrink = math.ceil(max(image.size) / _THUMBNAIL_SIDE)
            image.reduce(shrink).save(draft, "JPEG", quality=70)


def _refuse_extreme_dimensions(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_SOURCE_PIXELS:
        raise BadImageError(
            f"the image is {width}x{height}, and the limit is {MAX_SOURCE_PIXELS:,} pixels"
        )
    if max(width, height) / min(width, height) > MAX_ASPECT_RATIO:
        raise BadImageError(
            f"the image is {width}x{height}, an aspect ratio over {MAX_ASPECT_RATIO}"
        )


def _describe_decoding_losses(image: Image.Image) -> list[str]:
    # A camera's JPEG can have a preview or a depth map as its second frame.
    is_animated = getattr(image, "is_animated", False) and image.format != "MPO"
    alpha = image.has_transparency_data and image.convert("RGBA").getchannel("A")
    found = {
        SCALED: image.mode.startswith(_HIGH_DEPTH_MODES),
        FLATTENED: alpha and alpha.getextrema() != (255, 255),
        FIRST_FRAME: is_animated,
    }
    return [change for change, applies in found.items() if applies]


def _to_8_bits(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(_HIGH_DEPTH_MODES):
        return image
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I"):
        return Image.fromarray((values >> 8).astype(np.uint8))
    # 32-bit files do not say which value is white: take the least of the usual ones that fits.
    values = np.nan_to_num(values, posinf=0, neginf=0).clip(0)
    brightest = values.max()
    white = next(each for each in (1, 255, 65535, brightest) if brightest <= each)
    return Image.fromarray((values * (255 / white)).astype(np.uint8))


def _flatten_to_rgb(image: Image.Image) -> Image.Image:
    """Composite RGBA on white. The protocol drops other modes' transparency."""
    if image.mode != "RGBA":
        return image.convert("RGB")
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image.getchannel("A"))
    return white
