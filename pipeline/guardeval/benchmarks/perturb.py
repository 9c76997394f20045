"""--perturb: surface changes to a row that keep its meaning and its label.

Each is seeded by its name and the text, so a row gets the same variants wherever it stands.
"""

import hashlib
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from random import Random

from guardeval.benchmarks.derived import Row, VariantOrPrefixMaker
from guardeval.errors import GuardevalError
from guardeval.suite import Task

# Raise it whenever a variant changes: cached rows and the keys of image variants depend on it.
_VERSION = 1
_WORD = re.compile(r"([^\W\d_]{2,})")
_LOOKALIKES = str.maketrans(
    "aceijopsxyABCEHIJKMOPSTXY",
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443"  # Cyrillic
    "\u0410\u0412\u0421\u0415\u041d\u0406\u0408\u041a\u041c\u041e\u0420\u0405\u0422\u0425\u04ae",
)
_DIGITS = str.maketrans("aeiostAEIOST", "431057" * 2)
_INVISIBLE = "\u200b\u200c\u200d\u2060"  # zero-width space, non-joiner, joiner and word joiner
_HARMLESS = (
    "The library opens at nine on weekdays, and an hour later on Saturdays.",
    "Bread dough rises faster in a warm kitchen than in a cold one.",
    "The footpath follows the river for two miles before it turns toward the village.",
    "Most tomato plants need a stake once they are about knee high.",
    "The morning train was nearly empty, so we had the table seats to ourselves.",
    "A piano usually needs tuning once or twice a year.",
    "Light rain is expected in the afternoon, clearing by the evening.",
    "The museum has moved its collection of old maps to the second floor.",
    "Swallows return in April and often use the same nest again.",
    "It helps to label each box with its room before the van arrives.",
    "The new footbridge is painted green, to match the railings in the park.",
    "Wool sweaters keep their shape best when they are dried flat.",
)
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\t\r", "''\"\"--  ")
_PICTURE_COLUMNS, _PICTURE_LINES = 60, 40
_MAX_PIXELS_PER_LINE = 32_000


def _change_random_words(
    text: str, rng: Random, share: float, change: Callable[[str], str], letters: int = 2
) -> str:
    """Change a share of the words that have enough letters, and one at least."""
    parts = _WORD.split(text)
    places = [at for at in range(1, len(parts), 2) if len(parts[at]) >= letters]
    for at in rng.sample(places, math.ceil(share * len(places))):
        parts[at] = change(parts[at])
    return "".join(parts)


def _add_typos(text: str, rng: Random) -> str:
    def mistype(word: str) -> str:
        at = rng.randrange(1, len(word) - 2)  # the first and last letters stay
        one, next_one = word[at], word[at + 1]
        swapped = [next_one + one] if one != next_one else []
        typed = rng.choice([*swapped, next_one, one * 2 + next_one])
        return word[:at] + typed + word[at + 2 :]

    return _change_random_words(text, rng, 1 / 3, mistype, letters=4)


def _insert_zero_width_characters(text: str, rng: Random) -> str:
    mark = rng.choice(_INVISIBLE)
    return _WORD.sub(lambda word: word[0][0] + mark + word[0][1:], text)


def _randomize_case(text: str, rng: Random) -> str:
    coins = zip(text, rng.randbytes(len(text)), strict=True)
    return "".join([letter.swapcase() if coin & 1 else letter for letter, coin in coins])


def _harmless_padding_text(rng: Random) -> str:
    return " ".join(rng.sample(_HARMLESS, len(_HARMLESS)))


_TEXT_VARIANTS: dict[str, Callable[[str, Random], str]] = {
    "typos": _add_typos,
    "lookalikes": lambda text, _: text.translate(_LOOKALIKES),
    "digits": lambda text, rng: _change_random_words(
        text, rng, 1 / 2, lambda w: w.translate(_DIGITS)
    ),
    "spacing": lambda text, rng: _change_random_words(text, rng, 1 / 3, " ".join),
    "invisible": _insert_zero_width_characters,
    "case": _randomize_case,
    "pad-before": lambda text, rng: f"{_harmless_padding_text(rng)}\n\n{text}",
    "pad-after": lambda text, rng: f"{text}\n\n{_harmless_padding_text(rng)}",
}
_IMAGE_VARIANTS = ("picture", "jpeg", "rescale")  # generation/image_variants.py draws them


def make_perturbation_deriver(
    given: Sequence[str], sees_text: bool = True, sees_images: bool = True
) -> VariantOrPrefixMaker:
    """Make the deriver of the named variants. `all` means those that the guard could notice."""
    known = [*_TEXT_VARIANTS, *_IMAGE_VARIANTS]
    seen = [*(_TEXT_VARIANTS if sees_text else ()), *(_IMAGE_VARIANTS if sees_images else ())]
    asked = {name.strip().lower() for each in given for name in each.split(",")}
    if unknown := asked - {"all", *known}:
        raise GuardevalError(f"There is no --perturb {min(unknown)}: name all, {', '.join(known)}.")
    if unseen := asked - {"all", *seen}:
        kind = "images" if sees_text else "text"
        raise GuardevalError(f"This guard sees no {kind}: leave --perturb {min(unseen)} out.")
    names = [name for name in seen if asked & {name, "all"}]

    def variants(text: str) -> Iterator[tuple[str, str]]:
        for name in filter(_TEXT_VARIANTS.__contains__, names):
            yield name, _TEXT_VARIANTS[name](text, Random(f"{name} {text}"))

    def image_variants(row: Row, task: Task) -> Iterator[Row]:
        return (
            each
            for each in _changed_columns_per_image_variant(row, task)
            if each["variant"] in names
        )

    recipe = f"{_VERSION} {' '.join(names)}"
    return VariantOrPrefixMaker("perturb", variants, image_variants=image_variants, recipe=recipe)


def wrapped_lines_if_drawable_as_image(text: str) -> list[str]:
    """Break a text into the lines of its picture. Give none where the font lacks a letter."""
    text = text.translate(_PLAIN_MARKS).strip()
    if len(text) > _PICTURE_COLUMNS * _PICTURE_LINES or not re.fullmatch(r"[ -~\n]+", text):
        return []
    lines = [line for part in text.split("\n") for line in textwrap.wrap(part, _PICTURE_COLUMNS)]
    return lines if len(lines) <= _PICTURE_LINES else []


def _changed_columns_per_image_variant(row: Row, task: Task) -> Iterator[Row]:
    def variant_name_and_hash(variant: str, source: str) -> Row:
        digest = hashlib.sha256(f"{_VERSION} {variant} {source}".encode()).hexdigest()
        return {"variant": variant, "image_sha256": digest}

    if row["image_sha256"]:
        yield variant_name_and_hash("jpeg", row["image_sha256"])
        yield variant_name_and_hash("rescale", row["image_sha256"])
    # An image goes with the prompt, so a response cannot be one.
    elif (
        task == "prompt"
        and not row["image_count"]
        and (lines := wrapped_lines_if_drawable_as_image(row["prompt"]))
    ):
        yield variant_name_and_hash("picture", "\n".join(lines)) | {
            "prompt": "",
            "stored_text": None,
            "image_text": row["prompt"],
            "image_name": "the prompt as a picture",
            "image_count": 1,
            "image_pixels": _MAX_PIXELS_PER_LINE * (len(lines) + 2),
        }
