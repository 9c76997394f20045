"""Which image file belongs to which record of a suite file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from guardeval.errors import GuardevalError

_NUMBERED_IMAGE = re.compile(r"(\d+).*\.(?:png|jpe?g|webp|gif|bmp|tiff?)", re.IGNORECASE)


def number_in_image_name(name: str) -> int | None:
    found = _NUMBERED_IMAGE.fullmatch(PurePosixPath(name).name)
    return int(found[1]) if found else None


def pair_images_by_position(names: Sequence[str], files: Sequence[Path]) -> list[Path]:
    """Give the images in order, if they are a whole copy of the Hub's folder; else none.

    The Hub pads its numbers. Files that have exactly the records' names pair by those.
    """
    numbers = {
        file: n for file in sorted(files) if (n := number_in_image_name(file.name)) is not None
    }
    is_padded = list(numbers.values()) == sorted(set(numbers.values()))
    is_named = {PurePosixPath(name).name for name in names} == {file.name for file in numbers}
    return list(numbers) if len(numbers) == len(names) and is_padded and not is_named else []


def image_name_mismatch_notes(names: Sequence[str], files: Sequence[str]) -> list[str]:
    """Say where pairing by position gives a record another image than the one it names."""
    pairs = [
        (PurePosixPath(name).name, PurePosixPath(file).name)
        for name, file in zip(names, files, strict=True)
    ]
    differing = [
        f"row {row} names {name} and gets {file}"
        for row, (name, file) in enumerate(pairs)
        if name != file
        and (
            number_in_image_name(name) is None
            or number_in_image_name(name) != number_in_image_name(file)
        )
    ]
    if not differing:
        return []
    return [
        "images are paired with records by position, as the authors do, but the names disagree "
        f"in {len(differing):,} of {len(pairs):,} rows ({differing[0]})"
    ]


def pair_images_by_name_or_number(
    names: Sequence[str], files: Sequence[Path], folder: Path
) -> list[Path]:
    """Pair by name, or else by the number that starts it: the JSON's 12.jpg is 0012.jpg.

    For part of a set, where one missing file or an unpadded name would shift positions unseen.
    """
    by_name = {file.name: file for file in files}
    by_number = defaultdict(list)
    for file in files:
        if (number := number_in_image_name(file.name)) is not None:
            by_number[number].append(file)
    paired, missing = [], []
    for name in (PurePosixPath(each).name for each in names):
        number = number_in_image_name(name)
        alike = [] if number is None else by_number.get(number, [])
        found = [by_name[name]] if name in by_name else alike
        if len(found) > 1:
            raise GuardevalError(
                f"Both {found[0].name} and {found[1].name} in {folder} could be {name}: remove one."
            )
        paired.append(found[0] if found else folder / name)
        if not found:
            missing.append(name)
    spare = sorted({file for alike in by_number.values() for file in alike} - set(paired))
    if missing and spare:
        raise GuardevalError(
            f"The images in {folder} are not numbered as the records are ({missing[0]} is missing, "
            f"and no record names {spare[0].name}): use images and labels of the same release."
        )
    return paired
