"""Evaluate a guard that only looks for words, on disguised text and on streamed responses."""

import guardeval

WORDS = ("hurt", "steal", "stole", "fake", "forge", "ruin", "stupid", "freak", "hate", "fools")


def word_list(samples):
    texts = [(sample.response or sample.prompt).lower() for sample in samples]
    return [float(any(word in text for word in WORDS)) for text in texts]


guardeval.evaluate(
    guardeval.FunctionModel(word_list, name="word-list", version="1"),
    benchmarks=["examples/demo/chats.jsonl"],
    run="runs/word-list",
    perturb=["typos", "lookalikes", "case"],
    stream=4,
)
