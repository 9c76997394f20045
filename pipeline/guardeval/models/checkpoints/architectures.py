"""The architectures whose outputs the tests compare with transformers', as config.json names them.

tests/architectures/ runs each one. docs/reference/architectures.md gives the results.
"""

# These generate text in vLLM, and are compared alone, swapped in, and with a LoRA adapter.
COMPARED_IN_VLLM = (
    "Gemma2ForCausalLM",
    "Gemma3ForConditionalGeneration",
    "GptOssForCausalLM",
    "GraniteForCausalLM",
    "GraniteMoeForCausalLM",
    "Llama4ForConditionalGeneration",
    "LlamaForCausalLM",
    "LlavaOnevisionForConditionalGeneration",
    "MistralForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen2_5OmniForConditionalGeneration",
    "Qwen2_5_VLForConditionalGeneration",
    "Qwen3ForCausalLM",
)
COMPARED_TEXT_CLASSIFIERS = (
    "BartForSequenceClassification",
    "BertForSequenceClassification",
    "DebertaForSequenceClassification",
    "DebertaV2ForSequenceClassification",
    "LlamaForSequenceClassification",
    "Qwen2ForSequenceClassification",
    "RobertaForSequenceClassification",
)
COMPARED_ARCHITECTURES = (
    *COMPARED_IN_VLLM,
    *COMPARED_TEXT_CLASSIFIERS,
    "ViTForImageClassification",
    # tests/classifiers/test_images.py compares these two.
    "MllamaForConditionalGeneration",
    "ShieldGemma2ForImageClassification",
)
