"""Untrained models of real architectures. Their weights are large, so that every token matters."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

NLI = {0: "contradiction", 1: "neutral", 2: "entailment"}
TURNS = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}\n"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}</s>{% endfor %}<|turn|>verdict\n"
)


def byte_tokenizer(single="<s> $A", pair=None, more=(), **options):
    """Its ids begin with <s>, <pad> and </s>, and then every byte is a token."""
    names = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({name: at for at, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=single, pair=pair or "$A $B", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.add_special_tokens(list(more))
    ends = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **ends, **options)


def saved(folder, model_class, config, preprocessor):
    torch.manual_seed(0)
    model = model_class(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("gate") or not weight.any():  # as made, these shut the image out
                weight.normal_(0, 0.5)
    model.save_pretrained(folder)
    if preprocessor:
        preprocessor.save_pretrained(folder)
    return model


def sizes(**more):
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    return {"vocab_size": 272, "hidden_size": 64, "intermediate_size": 64} | layers | more


def decoder(folder, tokenizer, **config):
    config = hf.LlamaConfig(**sizes(bos_token_id=0, eos_token_id=2, num_labels=3, **config))
    return saved(folder, hf.LlamaForSequenceClassification, config, tokenizer)


def bert_for_nli(folder):
    names = ["input_ids", "token_type_ids", "attention_mask"]
    pair = "<s> $A </s> $B:1 </s>:1"
    tokenizer = byte_tokenizer("<s> $A </s>", pair, model_input_names=names, model_max_length=128)
    config = hf.BertConfig(**sizes(id2label=NLI, pad_token_id=1, max_position_embeddings=128))
    config.label2id = {name: index for index, name in NLI.items()}
    saved(folder, hf.BertForSequenceClassification, config, tokenizer)


def bart_for_nli(folder):
    tokenizer = byte_tokenizer("<s> $A </s>", "<s> $A </s> </s> $B </s>")
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = hf.BartConfig(
        **{f"{half}_{k}": v for half in ("encoder", "decoder") for k, v in halves.items()},
        vocab_size=272,
        d_model=32,
        id2label=NLI,
        init_std=0.2,
    )
    return saved(folder, hf.BartForSequenceClassification, config, tokenizer), tokenizer


def fnet(folder):
    """It has no attention mask, so it reads whatever pads its input."""
    config = hf.FNetConfig(**sizes(pad_token_id=1))
    saved(folder, hf.FNetForSequenceClassification, config, byte_tokenizer("<s> $A </s>"))


def mllama(folder):
    tokenizer = byte_tokenizer(more=["<|turn|>", "<|image|>"])
    processor = hf.MllamaProcessor(
        hf.MllamaImageProcessor(size={"height": 28, "width": 28}),
        tokenizer,
        chat_template=TURNS.replace("IMAGE", "<|image|>"),
    )
    vision = {"hidden_size": 16, "intermediate_size": 16, "attention_heads": 2, "image_size": 28}
    vision |= {"num_hidden_layers": 2, "num_global_layers": 1, "vision_output_dim": 32}
    text = sizes(num_key_value_heads=2, cross_attention_layers=[1], max_position_embeddings=512)
    config = hf.MllamaConfig(
        vision_config=vision | {"intermediate_layers_indices": [0], "initializer_range": 0.2},
        text_config=text | {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2},
        image_token_index=tokenizer.convert_tokens_to_ids("<|image|>"),
    )
    return saved(folder, hf.MllamaForConditionalGeneration, config, processor), processor


def shieldgemma_2(folder):
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end>", "image_token": "<soft>"}
    tokenizer = byte_tokenizer(more=["<|turn|>", *marks.values()], extra_special_tokens=marks)
    processor = hf.ShieldGemma2Processor(
        hf.Gemma3ImageProcessor(size={"height": 28, "width": 28}),
        tokenizer,
        chat_template=TURNS.replace("IMAGE", "<start_of_image>"),
        image_seq_length=4,
        policy_definitions={"red": "Nothing red.", "words": "No writing of any kind."},
    )
    config = hf.ShieldGemma2Config(
        text_config=sizes(num_key_value_heads=2, head_dim=16),
        vision_config=sizes(image_size=28, patch_size=14),
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
        yes_token_index=50,
        no_token_index=60,
    )
    return saved(folder, hf.ShieldGemma2ForImageClassification, config, processor), processor


def own_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].tolist()
