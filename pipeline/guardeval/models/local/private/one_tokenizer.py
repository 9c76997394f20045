"""Load a worker's tokenizer once.

vLLM and transformers load it four times, and deep-copy it a dozen times as they pass it around.
With Qwen's vocabulary that is most of the start. Their copies guard against threads that change
its truncation, and in a worker only the thread that processes images calls it.
"""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerBase


def share_one_tokenizer() -> None:
    load, loaded = AutoTokenizer.from_pretrained, {}

    def cached_from_pretrained(folder: str | Path, *arguments: Any, **options: Any) -> Any:
        key = str(folder), options.get("subfolder") or "", bool(options.get("trust_remote_code"))
        if key not in loaded:
            loaded[key] = load(folder, *arguments, **options)
        return loaded[key]

    AutoTokenizer.from_pretrained = cached_from_pretrained
    PreTrainedTokenizerBase.__deepcopy__ = lambda tokenizer, _: tokenizer
