"""A checkpoint: finding its files, hashing them, and reading its configuration."""

import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any, Literal

from guardeval.errors import BadCheckpointError, GuardevalError
from guardeval.models.checkpoints.hub import MODEL_FILES, OLDER_WEIGHTS, fetch_model
from guardeval.store.files import atomic_write, cache_folder
from guardeval.store.suspect_answers import adapters_in_subfolders

# Folders that trainers and the Hub cache make, whose names say nothing about the model.
_GENERIC_FOLDER_NAME = re.compile(
    r"(checkpoint|global_step|step|epoch)[-_]?\d+|actor|huggingface|final|snapshots|[0-9a-f]{40}"
)
_TRAINING_RECORDS = re.compile(r"trainer_state\.json|.*_results\.json")
_READ_WHEN_LOADING = re.compile(
    r"(|generation_|adapter_|sentence_bert_|.*processor_|.*quant.*)config\.json|.*\.index\.json"
    r"|(tokenizer|vocab|merges|chat_template|special_tokens|added_tokens).*\.(json|txt)"
    r"|(params|tekken|modules)\.json"
)
_TOKENIZER = re.compile(r"(tokenizer|vocab|merges|chat_template|special_tokens|added_tokens).*")
_BOOKKEEPING = ("_name_or_path", "transformers_version", "use_cache")  # in config.json
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path  # the full weights; for an adapter, its base model's
    revision: str | None  # the Hub commit; None for a local folder
    config: dict[str, Any]
    adapter: Path | None = None
    base_name: str | None = None
    tokenizer: Path | None = None  # another model's folder, if the guard borrows its tokenizer

    @property
    def architecture(self) -> str:
        return str((self.config.get("architectures") or [""])[0])

    @property
    def classifier_modality(self) -> Literal["text", "image"] | None:
        if self.architecture.endswith("ForSequenceClassification"):
            return "text"
        return "image" if "ForImageClassification" in self.architecture else None

    @property
    def class_names_in_config(self) -> tuple[str, ...]:
        """Name a classifier's outputs, in order, with transformers' defaults."""
        if named := self.config.get("id2label"):
            return tuple(str(named[index]) for index in sorted(named, key=int))
        return tuple(f"LABEL_{index}" for index in range(self.config.get("num_labels", 2)))

    def index_of_class_starting_with_any(self, *starts: str) -> int | None:
        found = (
            at
            for at, name in enumerate(self.class_names_in_config)
            if name.lower().startswith(starts)
        )
        return next(found, None)

    def cpu_dtype(self, has_bfloat16: bool) -> str:
        """Keep bfloat16 where the CPU has it. Emulating it, or float16, is several times slower."""
        own = self.config.get("dtype") or self.config.get("torch_dtype")
        return "bfloat16" if own == "bfloat16" and has_bfloat16 else "float32"

    @property
    def accepts_images(self) -> bool:
        config = self.config.get("thinker_config") or self.config
        return "vision_config" in config or (self.folder / "preprocessor_config.json").exists()

    @property
    def may_tie_embeddings(self) -> bool:
        """Tell whether the output layer may be the input embeddings. Some defaults say so."""
        configs = self.config, self.config.get("text_config") or {}
        stated = [each["tie_word_embeddings"] for each in configs if "tie_word_embeddings" in each]
        return any(stated) or not stated

    @property
    def is_mixture_of_experts(self) -> bool:
        return bool((self.config.get("text_config") or self.config).get("num_local_experts"))

    @property
    def max_context(self) -> int | None:
        config = self.config.get("thinker_config") or self.config  # Qwen2.5-Omni nests it all
        text = config | (config.get("text_config") or config.get("llm_config") or {})
        return min((text[key] for key in _LENGTH_KEYS if text.get(key)), default=None)

    @property
    def max_pixels(self) -> int | None:
        """Give the area that Qwen's image processor shrinks an image to."""
        for name in ("processor_config.json", "preprocessor_config.json"):
            if (self.folder / name).exists():
                config = read_config(self.folder / name)
                config = config.get("image_processor", config)
                size = config["size"] if isinstance(config.get("size"), dict) else {}
                if pixels := config.get("max_pixels") or size.get("longest_edge"):
                    return int(pixels)
        return None

    @property
    def tokenizer_folder(self) -> Path:
        """Give the folder of the tokenizer and chat template. An adapter may bring its own."""
        if self.tokenizer:
            return self.tokenizer
        if self.adapter and (self.adapter / "tokenizer_config.json").exists():
            return self.adapter
        return self.folder

    def content_hash(self, with_weights: bool) -> str:
        """Hash the content of the model's files. A copy has the same hash, a new weight another."""
        return _combine_file_hashes(_hash_each_file(self._model_files(with_weights)))

    def tokenizer_hash(self) -> str:
        """Hash the files that turn messages into tokens."""
        files = sorted(self.tokenizer_folder.iterdir())
        return _combine_file_hashes(
            _hash_each_file([path for path in files if _TOKENIZER.fullmatch(path.name)])
        )

    def file_sizes_and_mtimes(self) -> list[tuple[Path, int, int]]:
        """Give the size and time of each file that `content_hash` hashes."""
        return [
            (each, each.stat().st_size, each.stat().st_mtime_ns) for each in self._model_files(True)
        ]

    def config_and_tokenizer_hash(self) -> str:
        """Hash the configuration and the tokenizer, which swapped checkpoints must share."""
        digests = _hash_each_file(
            [each for each in self._model_files(False) if not each.match("*.index.json")]
        )
        config = json.dumps(_without_bookkeeping_keys(self.config), sort_keys=True)
        return (
            _combine_file_hashes(digests | {self.folder / "config.json": config})
            + self.tokenizer_hash()
        )

    def safetensors_files(self) -> list[Path]:
        """List the safetensors files that vLLM loads: those of the index, or else all."""
        index = self.folder / "model.safetensors.index.json"
        if not index.exists():
            return sorted(self.folder.glob("*.safetensors"))
        names = set(read_config(index).get("weight_map", {}).values())
        return [self.folder / name for name in sorted(names) if name.endswith(".safetensors")]

    def legacy_content_hashes(self, with_weights: bool) -> Iterator[str]:
        """Yield each hash that 0.1.0 may have given, as it also hashed logs and notes."""
        digests = _hash_each_file(self._candidate_model_files(with_weights))
        unrelated = list(filter(self._is_log_result_or_script_file, digests))
        by_age = sorted(unrelated, key=lambda path: path.stat().st_mtime, reverse=True)
        newest = (by_age[:count] for count in range(len(unrelated) + 1))
        any_few = (
            each for count in range(len(unrelated)) for each in combinations(unrelated, count)
        )
        for added_since in chain(newest, islice(any_few, 1000)):
            yield _combine_file_hashes(
                {path: digests[path] for path in digests if path not in added_since}
            )

    def _model_files(self, with_weights: bool) -> list[Path]:
        return [
            path
            for path in self._candidate_model_files(with_weights)
            if not self._is_log_result_or_script_file(path)
        ]

    def _candidate_model_files(self, with_weights: bool) -> list[Path]:
        return [
            path
            for folder in filter(None, (self.folder, self.adapter))
            for path in sorted(folder.iterdir())
            if path.is_file() and not _TRAINING_RECORDS.fullmatch(path.name)
            if any(path.match(pattern) for pattern in MODEL_FILES + OLDER_WEIGHTS)
            if with_weights or path.suffix not in (".safetensors", ".bin")
        ]

    def _is_log_result_or_script_file(self, path: Path) -> bool:
        """Tell a log, a result or a script from a file that is read when the model is loaded."""
        if path.suffix not in (".json", ".txt", ".py") or _READ_WHEN_LOADING.fullmatch(path.name):
            return False
        configs = path.parent.glob("*config.json")
        return not any(b'"auto_map"' in each.read_bytes() for each in configs)  # its own code


def open_or_download_checkpoint(
    model: str, revision: str | None = None, weights: bool = True
) -> Checkpoint:
    """Fetch MODEL if it is a Hub id. Without `weights`, only its configuration and tokenizer."""
    name, folder, commit = _resolve_model_name_folder_and_commit(model, revision, weights)
    _refuse_ambiguous_lora_adapter(folder, name if commit else str(folder), is_on_hub=bool(commit))
    if (folder / "adapter_config.json").exists():
        base_name = read_config(folder / "adapter_config.json").get("base_model_name_or_path")
        if base_name:
            base = _checkpoint_without_adapter(
                *_resolve_model_name_folder_and_commit(base_name, None, weights), weights
            )
        elif (folder.parent / "config.json").exists():  # as verl saves an adapter
            base = _checkpoint_without_adapter(
                *_resolve_model_name_folder_and_commit(str(folder.parent), None, weights), weights
            )
            name = f"{base.name}/{folder.name}"
        else:
            raise BadCheckpointError(
                f"The adapter {name} does not name its base model: set base_model_name_or_path in"
                f" {folder}/adapter_config.json."
            )
        return Checkpoint(name, base.folder, commit, base.config, folder, base.name)
    return _checkpoint_without_adapter(name, folder, commit, weights)


def _resolve_model_name_folder_and_commit(
    model: str, revision: str | None, weights: bool
) -> tuple[str, Path, str | None]:
    """Give a model's name, its folder and its Hub commit."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision:
            raise GuardevalError(f"{model} is a folder, which has no revisions: drop --revision.")
        return _model_name_from_folder(folder.resolve()), folder.resolve(), None
    if model.startswith(("/", ".", "~")):
        raise GuardevalError(f"There is no folder {model}: name a model's folder or its Hub id.")
    folder = fetch_model(model, revision, weights)
    return model, folder, folder.name


def _checkpoint_without_adapter(
    name: str, folder: Path, commit: str | None, weights: bool
) -> Checkpoint:
    config = read_config(folder / "config.json")
    if weights and not _has_full_weights(folder):
        raise BadCheckpointError(f"{folder} contains no weights: download or save the whole model.")
    return Checkpoint(name, folder, commit, config)


def _has_full_weights(folder: Path) -> bool:
    files = (path for each in ["*.safetensors", *OLDER_WEIGHTS] for path in folder.glob(each))
    return any(not path.name.startswith("adapter_model") for path in files)


def _refuse_ambiguous_lora_adapter(folder: Path, shown: str, is_on_hub: bool) -> None:
    """Refuse a folder that does not say whether its adapter is merged into its weights."""
    download = f"download it with `hf download {shown} --local-dir FOLDER`, and " * is_on_hub
    if (folder / "adapter_config.json").exists():
        if _has_full_weights(folder):
            raise BadCheckpointError(
                f"{shown} holds both full weights and a LoRA adapter: {download}move the adapter's"
                " files to another folder. Name that folder to apply the adapter, or this one if"
                " it is merged already."
            )
    elif adapters := adapters_in_subfolders(folder):
        subfolder = f"{'FOLDER' if is_on_hub else shown}/{adapters[0].name}"
        raise BadCheckpointError(
            f"{shown} has a LoRA adapter in {adapters[0].name}/, which would not be applied:"
            f" {download}name {subfolder} as the model. If the adapter is merged already, move"
            " that subfolder elsewhere."
        )


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError as error:
        raise BadCheckpointError(
            f"{path.parent} has no {path.name}: name a folder that save_pretrained wrote."
        ) from error
    except ValueError as error:
        raise BadCheckpointError(f"{path} is not valid JSON ({error}): fix it.") from error


def _without_bookkeeping_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_bookkeeping_keys(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in _BOOKKEEPING
    }


def _model_name_from_folder(folder: Path) -> str:
    parts = folder.parts
    named = len(parts) - 1
    while named > 1 and _GENERIC_FOLDER_NAME.fullmatch(parts[named]):
        named -= 1
    return "/".join(parts[named:])


def _hash_each_file(files: list[Path]) -> dict[Path, str]:
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(files, pool.map(_cached_file_sha256, files), strict=True))


def _combine_file_hashes(digests: dict[Path, str]) -> str:
    named = [[path.name, digest] for path, digest in digests.items()]
    return hashlib.sha256(json.dumps(named).encode()).hexdigest()[:32]


def _cached_file_sha256(path: Path) -> str:
    """Hash a file. A large one's hash is cached until its size or one of its times changes."""
    stat = path.stat()
    stamp = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    memo = cache_folder() / "digests" / hashlib.sha256(stamp.encode()).hexdigest()
    if memo.exists():
        return memo.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size > 100_000_000:
        with atomic_write(memo) as draft:
            draft.write_text(digest)
    return digest
