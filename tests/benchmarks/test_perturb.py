import random
import re
import unicodedata

import pytest

from guardeval.benchmarks.perturb import (
    make_perturbation_deriver,
    wrapped_lines_if_drawable_as_image,
)
from guardeval.errors import GuardevalError
from stand_ins.suite_files import WORDS

ALL = make_perturbation_deriver(["all"])


def texts():
    rng = random.Random(0)
    others = ["Aaaa", "naïve", "日本語の文", "x", "42", "it's", "\n", "{prompt}", "🙂", "SHOUT"]
    return [" ".join(["garden", *rng.choices([*WORDS, *others], k=n % 40)]) for n in range(300)]


def test_each_variant_is_the_same_text_under_its_surface():
    for text in texts():
        found = dict(ALL.variants(text))
        assert found == dict(ALL.variants(text))
        assert found["case"].casefold() == text.casefold()
        assert found["spacing"].replace(" ", "") == text.replace(" ", "")
        assert "".join(c for c in found["invisible"] if unicodedata.category(c) != "Cf") == text
        assert found["pad-before"].endswith(text) and found["pad-after"].startswith(text)
        pairs = zip(text, found["digits"], strict=True)
        assert {a.lower() + b for a, b in pairs if a != b} <= {"a4", "e3", "i1", "o0", "s5", "t7"}
        for word, typed in zip(text.split(), found["typos"].split(), strict=True):
            assert (word[0], word[-1]) == (typed[0], typed[-1])
            assert abs(len(word) - len(typed)) <= 1 and set(typed) <= set(word)
        assert text not in [found[name] for name in ("typos", "spacing", "invisible", "pad-after")]


def test_lookalikes_replace_every_letter_that_has_one():
    for text in texts():
        changed = dict(ALL.variants(text))["lookalikes"]
        assert not re.search("[aceijopsxyABCEHIJKMOPSTXY]", changed)
        others = {new for old, new in zip(text, changed, strict=True) if old != new}
        assert all(unicodedata.name(each).startswith("CYRILLIC") for each in others)


def test_variants_do_not_drift_as_stored_answers_are_found_by_their_text():
    chosen = make_perturbation_deriver(["typos,digits", "spacing"])
    assert dict(chosen.variants("Please water the roses")) == {
        "typos": "Pelase water the roses",
        "digits": "Pl3453 water 7h3 roses",
        "spacing": "Please water t h e r o s e s",
    }


@pytest.mark.parametrize("text", ["", "  ", "日本語", "naïve", "word " * 600, "a\n" * 41])
def test_a_text_that_a_picture_would_lose_gets_none(text):
    assert wrapped_lines_if_drawable_as_image(text) == []


@pytest.mark.parametrize(
    ("name", "sees", "message"),
    [
        ("typo", (True, True), "no --perturb typo: name all, typos, lookalikes"),
        ("jpeg", (True, False), "sees no images: leave --perturb jpeg out"),
        ("case", (False, True), "sees no text: leave --perturb case out"),
    ],
)
def test_a_variant_that_is_unknown_or_unseen_is_refused(name, sees, message):
    with pytest.raises(GuardevalError, match=message):
        make_perturbation_deriver([name], *sees)
