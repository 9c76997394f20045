"""Image files that are good, bad or of over 8 bits a pixel."""

import io
import struct
import zlib

import datasets
import numpy as np
from PIL import Image
from qwen_vl_utils import fetch_image


def noise(size=(90, 61), mode="RGB", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 4), dtype=np.uint8)
    rgba = Image.fromarray(pixels)
    return rgba if mode == "RGBA" else rgba.convert("RGB").convert(mode)


def saved(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(noise(), "JPEG", exif=exif)


def claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    png = saved(noise())
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


GOOD = {
    "1x1": saved(noise((1, 1))),
    "26x28": saved(noise((26, 28))),
    "332x27": saved(noise((332, 27))),
    "exif": rotated(),
    "rgba": saved(noise(mode="RGBA")),
    "palette": saved(noise(mode="P"), transparency=3),
    "grey": saved(noise(mode="L")),
    "grey-alpha": saved(noise(mode="LA")),
    "cmyk": saved(noise(mode="CMYK"), "JPEG"),
    "webp": saved(noise(mode="RGBA"), "WEBP"),
    "animated": saved(noise(), "GIF", save_all=True, append_images=[noise(seed=1)]),
}
BAD = {
    "thin": (saved(noise((402, 2))), "aspect ratio over 200"),
    "truncated": (saved(noise(), "JPEG")[:900], "truncated"),
    "empty": (b"", "empty file"),
    "html": (b"<html>Not found</html>", "not in a known image format"),
    "billions": (claiming(60_000, 60_000), "pixels"),
}


def as_the_authors_load(content):
    return fetch_image({"image": datasets.Image().decode_example({"bytes": content, "path": None})})


RAMP = np.arange(256).reshape(16, 16)
DEEP = {
    "png": saved(Image.fromarray((RAMP * 257).astype(np.uint16))),
    "big-endian": saved(Image.fromarray((RAMP * 257).astype(">u2")), "TIFF"),
    "pgm": saved(Image.fromarray((RAMP * 257).astype(np.uint16)), "PPM"),
    "int32": saved(Image.fromarray((RAMP * 257).astype(np.int32)), "TIFF"),
    "float": saved(Image.fromarray((RAMP / 255).astype(np.float32)), "TIFF"),
}
