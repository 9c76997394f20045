"""The tokenizer of a checkpoint that ships only a SentencePiece model, as the model was trained.

transformers converts such a model with its merges ranked by id and not by score, drops the
leading `▁`, and reads control pieces such as `[INST]` out of text, which SentencePiece never does.
"""

import json
import re
from pathlib import Path
from typing import Any

from guardeval.errors import BadCheckpointError, GuardevalError

_SPACE = "▁"
_OTHER_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "tekken.json")


def sentencepiece_file_if_only_vocabulary(folder: Path) -> Path | None:
    """Find the folder's SentencePiece model, if it has no other vocabulary."""
    if any((folder / name).exists() for name in _OTHER_VOCABULARIES):
        return None
    for path in sorted(folder.glob("*.model")):
        with path.open("rb") as file:
            if file.read(1) == b"\n":  # the tag of its first piece; tiktoken's files are base64
                return path
    return None


def sentencepiece_request_key_marker(folder: Path) -> dict[str, str]:
    """Give such a model's runs other keys, since 0.1.0 gave it other tokens."""
    return {"tokenizer": "sentencepiece"} if sentencepiece_file_if_only_vocabulary(folder) else {}


def load_pretrained_tokenizer(folder: Path) -> Any:
    """Load a folder's tokenizer with transformers, and correct it if it had to be converted."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    path = sentencepiece_file_if_only_vocabulary(folder)
    model = _read_sentencepiece_proto(path) if path else None
    # Only the tokenizer's data is used, so a checkpoint's own code need not run.
    loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if model is None:
        return loaded
    return PreTrainedTokenizerFast(
        tokenizer_object=_fix_converted_tokenizer(loaded, model, folder),
        chat_template=loaded.chat_template,
        **loaded.special_tokens_map,
    )


def _read_sentencepiece_proto(path: Path) -> Any:
    try:
        from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
    except ImportError as error:
        raise GuardevalError(
            f"Reading {path} needs two more packages: run `pip install sentencepiece protobuf`."
        ) from error
    try:
        content = SentencePieceProcessor(model_file=str(path)).serialized_model_proto()
    except (OSError, RuntimeError) as error:
        raise BadCheckpointError(f"{path} is damaged: download or save it again.") from error
    return sentencepiece_model_pb2.ModelProto.FromString(content)


def _fix_converted_tokenizer(loaded: Any, model: Any, folder: Path) -> Any:
    from tokenizers import Tokenizer, pre_tokenizers, processors
    from transformers.tokenization_utils_base import generate_merges

    definition = json.loads(loaded.backend_tokenizer.to_str())
    if definition["model"]["type"] == "BPE":
        vocabulary = definition["model"]["vocab"]
        scores = {each.piece: each.score for each in model.pieces if each.type == each.NORMAL}
        ordinary = {piece: vocabulary[piece] for piece in scores if piece in vocabulary}
        definition["model"]["merges"] = generate_merges(ordinary, {p: scores[p] for p in ordinary})

    # Training cut the text at the tokens that the checkpoint declares, and at no others.
    config = _read_json_or_empty(folder / "tokenizer_config.json")
    declared = _declared_special_tokens(config, folder) | set(loaded.special_tokens_map.values())
    controls = {each.piece for each in model.pieces if each.type == each.CONTROL} - declared
    symbols = {each.piece for each in model.pieces if each.type == each.USER_DEFINED} - declared
    definition["added_tokens"] = [
        token
        | {"normalized": token["content"] in symbols}
        | ({"special": False} if token["content"] in symbols else {})
        for token in definition["added_tokens"]
        if token["content"] not in controls
    ]

    tokenizer = Tokenizer.from_str(json.dumps(definition))
    # A legacy tokenizer puts the `▁` after each special token too.
    prefixed, legacy = model.normalizer_spec.add_dummy_prefix, config.get("legacy") is not False
    tokenizer.normalizer = _build_normalizer(model.normalizer_spec, prefixed and legacy, symbols)
    once = prefixed and not legacy and config.get("add_prefix_space") is not False
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(
        _SPACE, prepend_scheme="first" if once else "never", split=False
    )
    if loaded.bos_token and config.get("add_bos_token", True):
        bos = (loaded.bos_token, loaded.bos_token_id)
        tokenizer.post_processor = processors.TemplateProcessing([bos[0], "$A"], None, [bos])
    return tokenizer


def _build_normalizer(spec: Any, prefixed: bool, symbols: set[str]) -> Any:
    from tokenizers import Regex, normalizers

    steps = []
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(r"\A +| +\z| (?= )"), ""))
    if prefixed:
        steps.append(normalizers.Prepend(_SPACE))
    if prefixed and symbols:
        # The symbols are normalized too before they are sought, and must be found without it.
        any_symbol = "|".join(map(re.escape, sorted(symbols)))
        steps.append(normalizers.Replace(Regex(rf"\A{_SPACE}(?=(?:{any_symbol})\z)"), ""))
    return normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])


def _declared_special_tokens(config: dict[str, Any], folder: Path) -> set[str]:
    tokens = [
        *(config.get("added_tokens_decoder") or {}).values(),
        *(config.get("additional_special_tokens") or []),
        *(config.get("extra_special_tokens") or []),
        *(
            _read_json_or_empty(folder / "special_tokens_map.json").get("additional_special_tokens")
            or []
        ),
        *_read_json_or_empty(folder / "added_tokens.json"),
    ]
    return {token["content"] if isinstance(token, dict) else token for token in tokens}


def _read_json_or_empty(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
