"""Chat templates and messages for tests of how prompts are built."""

import json
import shutil

from tokenizers import Tokenizer, processors

from guardeval.models.checkpoints.checkpoint import open_or_download_checkpoint

BOS = "<|video_pad|>"  # any special token will do


def with_template(tiny_guard, folder, template):
    """The tiny guard with another template, and a tokenizer that adds BOS and truncates."""
    shutil.copytree(tiny_guard, folder / "model")
    (folder / "model/chat_template.jinja").write_text(template)
    tokenizer = Tokenizer.from_file(str(tiny_guard / "tokenizer.json"))
    bos = [(BOS, tokenizer.token_to_id(BOS))]
    tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=bos)
    tokenizer.enable_truncation(16)
    tokenizer.save(str(folder / "model/tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": BOS}
    (folder / "model/tokenizer_config.json").write_text(json.dumps(config))
    (folder / "model/config.json").write_text('{"model_type": "llama"}')
    return open_or_download_checkpoint(str(folder / "model"))


def said(role, *parts):
    """A message as transformers takes it."""
    content = [{"type": "text", "text": part} if part else {"type": "image"} for part in parts]
    return {"role": role, "content": content}
