import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from qwen_vl_utils import smart_resize

from guardeval.generation.images import (
    FIRST_FRAME,
    FLATTENED,
    SCALED,
    BadImageError,
    decode_image,
    needs_bit_depth_scaling,
    resized_dimensions,
)
from guardeval.guards.catalog import load_guard
from tests.generation.sample_images import BAD, DEEP, GOOD, RAMP, as_the_authors_load, noise, saved

RESIZE = load_guard("guardreasoner-vl").prompt.resize


@pytest.mark.parametrize("name", GOOD)
def test_pixels_equal_those_of_datasets_and_qwen_vl_utils(name):
    ours, theirs = decode_image(GOOD[name], RESIZE, None), as_the_authors_load(GOOD[name])
    assert (ours.mode, ours.size, ours.tobytes()) == (theirs.mode, theirs.size, theirs.tobytes())


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_refused_with_its_cause(name):
    content, cause = BAD[name]
    with pytest.raises(BadImageError, match=cause):
        decode_image(content, RESIZE, None)


@pytest.mark.parametrize("name", DEEP)
def test_a_high_bit_depth_image_is_scaled_to_8_bits(name):
    changes = []
    assert (np.asarray(decode_image(DEEP[name], None, None, changes))[..., 0] == RAMP).all()
    assert changes == [SCALED] and needs_bit_depth_scaling(io.BytesIO(DEEP[name]))


def test_an_image_counts_as_scaled_only_where_its_pixels_change():
    black = saved(Image.fromarray(np.zeros((4, 4), np.uint16)))
    small_values = saved(Image.fromarray(RAMP.astype(np.int32)), "TIFF")
    unchanged = [black, small_values, *GOOD.values(), *(content for content, _ in BAD.values())]
    assert not any(needs_bit_depth_scaling(io.BytesIO(content)) for content in unchanged)


@pytest.mark.parametrize(
    ("content", "lost"),
    [
        *((GOOD[name], [FLATTENED]) for name in ("rgba", "webp")),
        (saved(Image.new("P", (4, 4), 0), transparency=0), [FLATTENED]),
        (saved(Image.new("LA", (4, 4), (255, 0))), [FLATTENED]),
        (GOOD["animated"], [FIRST_FRAME]),
        (saved(noise().convert("RGBA")), []),
        (saved(noise(), "MPO", save_all=True, append_images=[noise(seed=1)]), []),
    ],
    ids=["rgba", "webp", "palette", "grey-alpha", "animated", "opaque", "camera"],
)
def test_lossy_decoding_is_reported(content, lost):
    changes = []
    decode_image(content, None, None, changes)
    assert changes == lost


@given(st.integers(1, 9000), st.floats(1 / 150, 150), st.sampled_from([None, 200_704]))
def test_sizes_equal_those_of_qwen_vl_utils(width, aspect, cap):
    height = max(1, round(width * aspect))
    expected = smart_resize(height, width, 28, 3136, cap or 12_845_056)
    assert resized_dimensions(width, height, RESIZE, cap) == expected[::-1]


def test_without_a_rule_only_a_pixel_cap_changes_the_size():
    assert resized_dimensions(801, 601, None, None) == (801, 601)
    assert resized_dimensions(800, 600, None, 120_000) == (400, 300)
