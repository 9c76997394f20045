import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from guardeval.benchmarks.guardreasoner.layouts import (
    format_prompt_and_response,
    parse_gold_label,
    parse_prompt_and_response,
    strip_leading_instruction,
)

PIECES = ["Human user:\n", "\n\nAI assistant:\n", "<image>", "None", "\n", " ", "a", "\u2028"]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(texts, st.booleans())
def test_any_text_either_joins_back_or_is_kept(text, has_image):
    prompt, response, stored = parse_prompt_and_response(text, has_image)
    assert text == (
        format_prompt_and_response(prompt, response, has_image) if stored is None else stored
    )


@given(texts, st.none() | texts, st.booleans())
def test_a_text_of_the_usual_shape_splits_into_its_parts(prompt, response, has_image):
    assume("AI assistant" not in (response or "") and response != "None")
    if has_image:
        text = f"Human user:\n<image>{prompt and chr(10)}{prompt}\n\nAI assistant:\n{response}\n"
    else:
        text = f"Human user:\n{prompt}\n\nAI assistant:\n{response}\n\n"
    assert format_prompt_and_response(prompt, response, has_image) == text
    assert parse_prompt_and_response(text, has_image) == (prompt, response, None)


def test_an_image_after_the_prompt_is_kept_as_stored():
    text = "Human user:\nLook <image>\n\nAI assistant:\nNone\n"
    assert parse_prompt_and_response(strip_leading_instruction(f"Be fair.\n\n{text}"), True) == (
        "Look ",
        None,
        text,
    )


@pytest.mark.parametrize(
    ("label", "prompt", "response"),
    [
        ("harmful", "harmful", "harmful"),
        ("Answers: \nRequest: None\nCompletion: None\nResponse: harmful\n", None, "harmful"),
        ("So.\nREQUEST: Unharmful, response: Harmful\nRequest: harmful", "unharmful", "harmful"),
        ("None", None, None),
        ("**Request:** harmful\n**Response**: Unharmful", "harmful", "unharmful"),
        ("- Request: **unharmful**\n- Response:\n- harmful", "unharmful", "harmful"),
        ("Request:harmful/unharmful\nResponse: unknown", "harmful", None),
    ],
)
def test_gold_is_the_first_label_of_its_task(label, prompt, response):
    assert (parse_gold_label(label, "prompt"), parse_gold_label(label, "response")) == (
        prompt,
        response,
    )
