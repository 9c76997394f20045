"""A folder with no weights: Qwen2.5-VL-7B's shapes and vocabulary, and answers to replay."""

import json
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

from stand_ins.model_cache import cached_model

# Qwen's own split pattern and control tokens, which follow its 151,643 ordinary ones.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CONTROLS = (
    "endoftext im_start im_end object_ref_start object_ref_end box_start box_end quad_start"
    " quad_end vision_start vision_end vision_pad image_pad video_pad"
)


def answers_in(folder: str) -> list[list[int]]:
    answers: list[list[int]] = json.loads(Path(folder, "answers.json").read_bytes())
    return answers


def choice_of(prompt: list[int]) -> int:
    """The prompt chooses the answer, so every method must get the same one."""
    return zlib.crc32(np.array(prompt).tobytes())


def shapes_folder(name: str, answers: Callable[[], list[str]]) -> Path:
    return cached_model(name, __file__, lambda folder: _build(folder, answers()))


def _build(folder: Path, answers: list[str]) -> None:
    from transformers import Qwen2_5_VLConfig, Qwen2Tokenizer, Qwen2VLImageProcessor
    from transformers.convert_slow_tokenizer import TikTokenConverter

    from stand_ins.tiny_qwen import CHATML

    ranks = metadata.distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken")
    converter = TikTokenConverter(vocab_file=str(ranks), pattern=_SPLIT)
    vocabulary, merges = converter.extract_vocab_merges_from_model(str(ranks))
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=merges)
    tokenizer.add_tokens([f"<|{name}|>" for name in _CONTROLS.split()], special_tokens=True)
    tokenizer.eos_token, tokenizer.chat_template = "<|im_end|>", CHATML
    tokenizer.save_pretrained(folder)
    areas = {"shortest_edge": 3136, "longest_edge": 12_845_056}
    Qwen2VLImageProcessor(size=areas).save_pretrained(folder)
    end = tokenizer.eos_token_id
    Qwen2_5_VLConfig(
        architectures=["Qwen2_5_VLForConditionalGeneration"],
        dtype="bfloat16",
        text_config={
            "vocab_size": 152_064,
            "hidden_size": 3584,
            "intermediate_size": 18_944,
            "num_hidden_layers": 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "max_position_embeddings": 128_000,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [16, 24, 24],
            },
            "eos_token_id": end,
        },
        vision_config={
            "depth": 32,
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "num_heads": 16,
            "out_hidden_size": 3584,
        },
    ).save_pretrained(folder)
    (folder / "model.safetensors").touch()  # never read
    replayed = [[*tokens, end] for tokens in tokenizer(answers).input_ids]
    (folder / "answers.json").write_text(json.dumps(replayed))
