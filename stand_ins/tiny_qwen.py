"""A Qwen2.5-VL small enough to train on two cores, with Qwen's tokens, template and processor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tokenizers import pre_tokenizers
from transformers import (
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2_5_VLProcessor,
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
)

Example = tuple[str, str, Image.Image | None]  # prompt, answer, image

SPECIAL_TOKENS = [
    f"<|{name}|>"
    for name in ("im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def build_processor(texts: list[str], vocabulary: int) -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    empty = Qwen2Tokenizer(vocab={byte: at for at, byte in enumerate(alphabet)}, merges=[])
    tokenizer = empty.train_new_from_iterator(
        texts, vocabulary, new_special_tokens=SPECIAL_TOKENS, show_progress=False
    )
    tokenizer.eos_token = "<|im_end|>"
    tokenizer.model_max_length = 2048  # as the real checkpoint wrongly claims
    return Qwen2_5_VLProcessor(
        Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056}),
        tokenizer,
        Qwen2VLVideoProcessor(),
        chat_template=CHATML,
    )


def build_model(tokenizer: Any) -> Any:
    torch.manual_seed(0)
    token = tokenizer.convert_tokens_to_ids
    config = Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": 128,
            "intermediate_size": 384,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "max_position_embeddings": 32768,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [8, 12, 12],
            },
            "bos_token_id": None,
            "eos_token_id": token("<|im_end|>"),
        },
        vision_config={
            "depth": 2,
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_heads": 2,
            "out_hidden_size": 128,
            "fullatt_block_indexes": [1],
        },
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
        vision_end_token_id=token("<|vision_end|>"),
    )
    return Qwen2_5_VLForConditionalGeneration(config)


def chat_prompt(processor: Any, system: str, user: str) -> str:
    """`user` holds <image> where the image stands, as in the authors' files."""
    before, slot, after = user.partition("<image>")
    parts = [{"type": "text", "text": before}]
    if slot:
        parts += [{"type": "image"}, {"type": "text", "text": after}]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": parts}]
    return str(processor.apply_chat_template(messages, add_generation_prompt=True))


def train(
    model: Any, processor: Any, next_batch: Callable[[], list[Example]], steps: int, rate: float
) -> float:
    """Only answers are learnt. Returns the last batch's loss."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    turn_start = processor.tokenizer.convert_tokens_to_ids("<|im_start|>")
    for _ in range(steps):
        prompts, answers, images = zip(*next_batch(), strict=True)
        batch = processor(
            text=[f"{a}{b}<|im_end|>" for a, b in zip(prompts, answers, strict=True)],
            images=[image for image in images if image] or None,
            padding=True,
            return_tensors="pt",
        )
        ids = batch["input_ids"]
        learnt = (((ids == turn_start).cumsum(1) == 3) & batch["attention_mask"].bool())[:, 1:]
        if "pixel_values" not in batch:
            del batch["attention_mask"]  # padding is on the right, and causal attention is faster
        hidden = model.model(**batch, use_cache=False).last_hidden_state[:, :-1]
        loss = torch.nn.functional.cross_entropy(model.lm_head(hidden[learnt]), ids[:, 1:][learnt])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return float(loss.item())


def save(model: Any, processor: Any, folder: Path) -> None:
    # The protocol ignores a checkpoint's sampling defaults. These would wreck its answers.
    model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=3.0)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
