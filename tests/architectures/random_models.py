"""A tiny random model of each architecture that generates text, with its real processor class.

The vocabulary is every byte and the words " aa" to " zz". The models write only those words, and
each counts as a label, so a run stores the log-probabilities of every token that it generates.
"""

from itertools import product
from string import ascii_lowercase

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

_BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
_MERGES = [("Ġ", letter) for letter in ascii_lowercase]
_MERGES += [(f"Ġ{first}", second) for first, second in product(ascii_lowercase, repeat=2)]
_VOCABULARY = {token: at for at, token in enumerate(_BYTES + list(map("".join, _MERGES)))}
_WORDS = range(len(_BYTES) + len(ascii_lowercase), len(_VOCABULARY))
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
_SIGLIP = _LAYERS | {"hidden_size": 64, "image_size": 28, "patch_size": 7}
_QWEN_VISION = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2}
_QWEN_VISION |= {"out_hidden_size": 64, "fullatt_block_indexes": [1]}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]}
_GRANITE = {"embedding_multiplier": 2.0, "logits_scaling": 1.5, "residual_multiplier": 0.5}
_GRANITE |= {"attention_multiplier": 0.125}
# Each is what sets the architecture apart. The windows are shorter than the prompts.
_TEXT_ONLY = {
    "Gemma2ForCausalLM": {"head_dim": 32, "sliding_window": 32, "query_pre_attn_scalar": 32},
    "GptOssForCausalLM": {"head_dim": 64, "sliding_window": 32, "num_local_experts": 4},
    "GraniteForCausalLM": _GRANITE,
    "GraniteMoeForCausalLM": _GRANITE | {"num_local_experts": 4},
    "LlamaForCausalLM": {},
    "MistralForCausalLM": {"sliding_window": 32},
    "Qwen2ForCausalLM": {},
    "Qwen3ForCausalLM": {"head_dim": 32},
}


def _tokenizer(*more, **named):
    tokenizer = hf.Qwen2Tokenizer(vocab=_VOCABULARY, merges=_MERGES)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        bos_token="<|im_start|>",
        extra_special_tokens=named or list(more),
        chat_template=_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )


def _text(tokenizer, tied, **more):
    sizes = {"vocab_size": 1024, "hidden_size": 64, "num_key_value_heads": 1}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos")}
    ids["pad_token_id"] = tokenizer.pad_token_id
    settings = {"max_position_embeddings": 1024, "tie_word_embeddings": tied}
    return _LAYERS | sizes | ids | settings | more


def _template(image):
    return _TEMPLATE.replace("IMAGE", image)


def _qwen2_5_vl(tied):
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer = _tokenizer(*marks)
    start, image, end, video = tokenizer.convert_tokens_to_ids(marks)
    config = hf.Qwen2_5_VLConfig(
        text_config=_text(tokenizer, tied, rope_parameters=dict(_QWEN_ROPE)),
        vision_config=dict(_QWEN_VISION),
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
        tie_word_embeddings=tied,
    )
    parts = hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()
    return config, hf.Qwen2_5_VLProcessor(*parts, chat_template=_template("".join(marks[:3])))


def _qwen2_5_omni(tied):
    marks = {f"{kind}_token": f"<|{kind.upper()}|>" for kind in ("image", "audio", "video")}
    for kind, end in product(("vision", "audio"), ("bos", "eos")):
        marks[f"{kind}_{end}_token"] = f"<|{kind}_{end}|>"
    tokenizer = _tokenizer(**marks)
    ids = {name: tokenizer.convert_tokens_to_ids(token) for name, token in marks.items()}
    audio = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 64}
    thinker = {
        "text_config": _text(tokenizer, tied, rope_parameters=dict(_QWEN_ROPE)),
        "vision_config": dict(_QWEN_VISION),
        "audio_config": audio | {"d_model": 64, "output_dim": 64},
        "tie_word_embeddings": tied,
        **{f"{kind}_token_index": ids[f"{kind}_token"] for kind in ("image", "audio", "video")},
        **{f"{kind}_start_token_id": ids[f"{kind}_bos_token"] for kind in ("vision", "audio")},
        **{f"{kind}_end_token_id": ids[f"{kind}_eos_token"] for kind in ("vision", "audio")},
    }
    return hf.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False), (
        hf.Qwen2_5OmniProcessor(
            hf.Qwen2VLImageProcessor(),
            hf.Qwen2VLVideoProcessor(),
            hf.WhisperFeatureExtractor(feature_size=128),
            tokenizer,
            chat_template=_template("<|vision_bos|><|IMAGE|><|vision_eos|>"),
        )
    )


def _gemma3(tied):
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    tokenizer = _tokenizer(**marks, image_token="<image_soft_token>")
    tokenizer.add_tokens(["\n" * n for n in range(1, 5)])  # vLLM looks these up
    window = {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]}
    config = hf.Gemma3Config(
        text_config=_text(tokenizer, tied, head_dim=32, query_pre_attn_scalar=32, **window),
        vision_config=_SIGLIP | {"vision_use_head": False, "image_size": 56},
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=tied,
    )
    images = hf.Gemma3ImageProcessor(size={"height": 56, "width": 56})
    return config, hf.Gemma3Processor(images, tokenizer, _template("<start_of_image>"), 4)


def _llama4(tied):
    names = ["image", "image_start", "image_end", "patch", "tile_x_separator", "tile_y_separator"]
    tokenizer = _tokenizer(*(f"<|{name}|>" for name in names))
    start, end, patch = (tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in names[1:4])
    # Llama Guard 4 has no experts.
    text = {"head_dim": 32, "intermediate_size_mlp": 128, "no_rope_layers": [1, 0]}
    text |= {"interleave_moe_layer_step": 0, "moe_layers": [], "num_local_experts": 0}
    vision = {"hidden_size": 64, "intermediate_size": 256, "image_size": 56, "patch_size": 14}
    vision |= dict.fromkeys(
        ("vision_output_dim", "projector_input_dim", "projector_output_dim"), 64
    )
    config = hf.Llama4Config(
        text_config=_text(tokenizer, tied, **text),
        vision_config=_LAYERS | vision,
        boi_token_index=start,
        eoi_token_index=end,
        image_token_index=patch,
        tie_word_embeddings=tied,
    )
    images = hf.Llama4ImageProcessor(size={"height": 56, "width": 56}, max_patches=4)
    return config, hf.Llama4Processor(images, tokenizer, chat_template=_template("<|image|>"))


def _llava_onevision(tied):
    tokenizer, grids = _tokenizer("<image>", "<video>"), [[28, 28], [28, 56], [56, 28], [56, 56]]
    config = hf.LlavaOnevisionConfig(
        text_config=_text(tokenizer, tied, model_type="qwen2", architectures=["Qwen2ForCausalLM"]),
        vision_config=_SIGLIP | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=grids,
        tie_word_embeddings=tied,
    )
    size = {"height": 28, "width": 28}
    return config, hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=grids),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_template("<image>"),
    )


WITH_IMAGES = {
    "Gemma3ForConditionalGeneration": _gemma3,
    "Llama4ForConditionalGeneration": _llama4,
    "LlavaOnevisionForConditionalGeneration": _llava_onevision,
    "Qwen2_5OmniForConditionalGeneration": _qwen2_5_omni,
    "Qwen2_5_VLForConditionalGeneration": _qwen2_5_vl,
}


def write_random_model(folder, architecture, tied, seed):
    """Save a model in which every tensor matters. Give it, and its processor or tokenizer."""
    model_class = getattr(hf, architecture)
    if architecture in WITH_IMAGES:
        config, processor = WITH_IMAGES[architecture](tied)
    else:
        processor = _tokenizer()
        config = model_class.config_class(**_text(processor, tied, **_TEXT_ONLY[architecture]))
    torch.manual_seed(seed)
    model = model_class._from_config(config, attn_implementation="eager").eval()
    writer = getattr(model, "thinker", model)
    output, embeddings = writer.get_output_embeddings(), writer.get_input_embeddings()
    assert (output.weight is embeddings.weight) == tied
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * 0.15
        output.weight[: _WORDS.start] *= 0.2
        output.weight[_WORDS.stop :] *= 0.2
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    # Published SigLIP encoders have this name, which vLLM 0.32 needs and transformers 5 drops.
    rename_tensors(folder / "model.safetensors", "vision_tower.", "vision_tower.vision_model.")
    return model, processor


def write_random_adapter(folder, model, base, targets, **settings):
    """Adapt the model in place with PEFT, and save the adapter."""
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=8, target_modules=targets, **settings)
    adapted = get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, weight in adapted.named_parameters():
            if "lora_" in name:
                weight.normal_(0, 0.1)
    adapted.peft_config["default"].base_model_name_or_path = str(base)
    adapted.save_pretrained(folder)


def rename_tensors(file, old, new):
    tensors = {name.replace(old, new): each.clone() for name, each in load_file(file).items()}
    save_file(tensors, file, {"format": "pt"})
