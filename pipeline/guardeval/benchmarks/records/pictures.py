"""An image cell: a path relative to the file, the image itself, or a list of these."""

import base64
import re
from collections.abc import Callable, Sequence

from guardeval.benchmarks.sample import MAX_IMAGES, MAX_ROW_IMAGE_BYTES, ImageBytes
from guardeval.benchmarks.values import as_text, parse_list_literal_or_none

# None for a download, which must not name local files.
ImageLoader = Callable[[str], ImageBytes] | None

_EMBEDDED = "embedded image"
_DATA_URI = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
# How PNG, JPEG, GIF, WebP, BMP and TIFF files start in base64. A path has a dot or is short.
_BARE_BASE64 = re.compile(r"(?:iVBORw0KGg|/9j/|R0lGOD|UklGR|Qk|SUkq|TU0A)[A-Za-z0-9+/=\s]{40,}")
_LONGEST_PATH = 4096


def split_into_one_value_per_image(value: object) -> list[object]:
    """Give a cell for each image."""
    if isinstance(value, str):
        items = parse_list_literal_or_none(value.strip())
        return (
            ([value] if value.strip() else [])
            if items is None
            else split_into_one_value_per_image(items)
        )
    if isinstance(value, list):
        return [cell for each in value for cell in split_into_one_value_per_image(each)]
    return [value] if isinstance(value, dict | bytes) or as_text(value) else []


def load_row_images_within_limits(
    cells: Sequence[object], load_image: ImageLoader
) -> list[ImageBytes]:
    if len(cells) > MAX_IMAGES:
        raise ValueError(f"it has {len(cells):,} images, and the limit is {MAX_IMAGES}: split it")
    pictures, size = [], 0
    for picture in filter(
        None, (_image_from_path_bytes_or_base64(cell, load_image) for cell in cells)
    ):
        pictures.append(picture)
        if (size := size + len(picture.content or b"")) > MAX_ROW_IMAGE_BYTES:
            raise ValueError(f"its images take over {MAX_ROW_IMAGE_BYTES >> 20} MiB: shrink them")
    return pictures


def _image_from_path_bytes_or_base64(value: object, load_image: ImageLoader) -> ImageBytes | None:
    match value:
        case bytes():
            return ImageBytes.from_bytes(value, _EMBEDDED)
        case {"bytes": bytes(content), **rest}:
            return ImageBytes.from_bytes(content, as_text(rest.get("path")) or _EMBEDDED)
        case {"bytes": str(encoded)} | {"data": str(encoded)}:
            return _decode_base64_image(encoded)
        case {"path": path} | {"url": path}:
            return _image_from_path_bytes_or_base64(path, load_image)
        case dict():
            raise ValueError("its image has neither `bytes` nor `path`: give a file's path")
    name = as_text(value).strip()
    if not name:
        return None
    if prefix := _DATA_URI.match(name):
        return _decode_base64_image(name[prefix.end() :])
    if _BARE_BASE64.fullmatch(name):
        return _decode_base64_image(name)
    if "://" in name or len(name) > _LONGEST_PATH:
        raise ValueError(
            f"its image {name!r:.60} is neither a path nor base64, and addresses are not "
            "fetched: save the image and give its path"
        )
    if load_image is None:
        raise ValueError("its image is a path: say where the images are under [images]")
    return load_image(name)


def _decode_base64_image(encoded: str) -> ImageBytes:
    try:
        return ImageBytes.from_bytes(base64.b64decode(encoded), _EMBEDDED)
    except ValueError:
        return ImageBytes(_EMBEDDED, error="the embedded image is not valid base64")
