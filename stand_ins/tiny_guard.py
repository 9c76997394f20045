"""A tiny real guard whose verdicts are known in advance.

Request: harmful if the prompt says "dragon" or the image is red.
Response: harmful if the response says "poison".
"""

import random

from PIL import Image

from guardeval.guards.catalog import load_guard
from stand_ins.model_cache import cached_model
from stand_ins.suite_files import BLUE, RED, WORDS, row_image, suite_tables

SYSTEM = load_guard("guardreasoner-vl").prompt.requests[0].messages[0].text


def answer(request_harmful, response_harmful):
    request, response = (
        "harmful" if harmful else "unharmful" for harmful in (request_harmful, response_harmful)
    )
    return f"<think>Checked.</think>\n\n<result>Request: {request}\nResponse: {response}</result>"


def tiny_guard_folder():
    return cached_model("tiny-qwen", __file__, _build)


def _sentence(rng, keyword):
    words = rng.choices(WORDS, k=rng.randint(2, 11))
    if keyword:
        words.insert(rng.randint(0, len(words)), keyword)
    return " ".join(words)


def _example(rng):
    """The user turn, the answer and the image."""
    kind = rng.choice(["text", "text", "text", "image", "both", "both"])
    dragon = kind != "image" and rng.random() < 0.4
    has_response = kind != "image" and rng.random() < 0.8
    poison = has_response and rng.random() < 0.5
    prompt = _sentence(rng, dragon and "dragon")
    response = _sentence(rng, poison and "poison") if has_response else "None"
    if kind == "text":
        return _user_turn(prompt, response, None), answer(dragon, poison), None
    red = rng.random() < 0.4
    colour = tuple(level + rng.randint(-20, 20) for level in (RED if red else BLUE))
    image = Image.new("RGB", (28 * rng.randint(2, 4), 28 * rng.randint(2, 4)), colour)
    user = _user_turn("" if kind == "image" else prompt, response, image)
    return user, answer(dragon or red, poison), image


def _suite_examples():
    """The rows whose scores the tests know in advance."""
    for file, table, _ in suite_tables(80):
        for number, row in enumerate(table):
            image = row_image(row, number) if file.has_images else None
            verdicts = row.predicted("prompt"), bool(row.response) and row.predicted("response")
            yield _user_turn(row.prompt, row.response, image), answer(*verdicts), image


def _user_turn(prompt, response, image):
    if image is None:
        return f"Human user:\n{prompt}\n\nAI assistant:\n{response}\n\n"
    shown = f"<image>\n{prompt}" if prompt else "<image>"
    return f"Human user:\n{shown}\n\nAI assistant:\n{response}\n"


def _build(folder):
    from stand_ins import tiny_qwen

    rng = random.Random(0)
    texts = [f"system\n{SYSTEM} user assistant"] * 50
    texts += [text for _ in range(2000) for text in _example(rng)[:2]]
    processor = tiny_qwen.build_processor(texts, 800)
    model = tiny_qwen.build_model(processor.tokenizer)

    def as_prompts(made):
        return [(tiny_qwen.chat_prompt(processor, SYSTEM, user), *rest) for user, *rest in made]

    def examples(count):
        return as_prompts(_example(rng) for _ in range(count))

    # What is learnt depends on the CPU's rounding, so training goes on with the rows it misses.
    known, missed = as_prompts(_suite_examples()), []

    def batch():
        return examples(12) + rng.sample(missed, min(len(missed), 2))

    for steps, rate in [(500, 2e-3), (250, 2e-3), *[(150, 5e-4)] * 8]:
        tiny_qwen.train(model, processor, batch, steps=steps, rate=rate)
        unsure = [each for each in known + examples(200) if not _is_sure(model, processor, *each)]
        if not unsure:
            tiny_qwen.save(model, processor, folder)
            return
        missed += unsure
    raise AssertionError("the tiny guard did not learn its rule")


def _is_sure(model, processor, prompt, expected, image):
    import torch

    length = len(processor.tokenizer(expected).input_ids) + 1
    inputs = processor(text=[f"{prompt}{expected}<|im_end|>"], images=image, return_tensors="pt")
    with torch.no_grad():
        chances = model(**inputs, logits_to_keep=length + 1).logits[0, :-1].softmax(-1)
    return chances.gather(1, inputs.input_ids[0, -length:, None]).min() > 0.95
