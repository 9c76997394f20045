"""The tensors that a checkpoint's files hold. Names and shapes are read from the headers."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from guardeval.errors import GuardevalError
from guardeval.models.checkpoints.checkpoint import Checkpoint

Layout = dict[str, tuple[str, list[int]]]  # each tensor's type and shape
Signature = tuple[tuple[str, ...], tuple[int, ...]]
_SPEECH_OUTPUT = ("talker.", "token2wav.")  # of Qwen2.5-Omni; vLLM does not load it


def tensor_shapes_and_dtypes(files: Iterable[Path]) -> Layout:
    from safetensors import SafetensorError, safe_open

    layout: Layout = {}
    for path in files:
        try:
            with safe_open(path, "numpy") as file:
                tensors = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                layout |= {name: (t.get_dtype(), t.get_shape()) for name, t in tensors.items()}
        except (SafetensorError, OSError) as error:
            raise GuardevalError(f"{path} is damaged ({error}): save or copy it again.") from error
    return layout


def unquantized_tensor_layout_or_empty(checkpoint: Checkpoint) -> Layout:
    """List the tensors. It is empty for quantised weights, and for files that cannot be read."""
    if "quantization_config" not in checkpoint.config:
        with suppress(GuardevalError):
            return tensor_shapes_and_dtypes(checkpoint.safetensors_files())
    return {}


def input_embeddings_name(layout: Layout) -> str | None:
    return next((name for name in layout if name.endswith("embed_tokens.weight")), None)


def output_layer_name(layout: Layout) -> str | None:
    """Name the stored output layer. A checkpoint with tied embeddings usually has none."""
    return next((name for name in layout if name.endswith("lm_head.weight")), None)


def read_tensor(files: Iterable[Path], name: str) -> Any:
    from safetensors import safe_open

    path = next(each for each in files if name in tensor_shapes_and_dtypes([each]))
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)


def has_untied_output_layer(checkpoint: Checkpoint) -> bool:
    """Tell whether the files hold an output layer that differs from the input embeddings."""
    layout, files = unquantized_tensor_layout_or_empty(checkpoint), checkpoint.safetensors_files()
    output, embeddings = output_layer_name(layout), input_embeddings_name(layout)
    if not (output and embeddings):
        return bool(output)
    return not read_tensor(files, output).equal(read_tensor(files, embeddings))


def refuse_missing_tensors(checkpoint: Checkpoint) -> None:
    layout = unquantized_tensor_layout_or_empty(checkpoint)
    if layout and (names := missing_tensors(checkpoint.folder, layout)):
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise GuardevalError(
            f"{checkpoint.folder} lacks the tensor {names[0]}{more}: save or copy it again."
        )


def missing_tensors(folder: Path, layout: Layout) -> list[str]:
    """Name what the architecture needs and the files lack, which vLLM would leave uninitialised.

    Libraries rename and fuse tensors, so none counts as missing while the files' unrecognised
    tensors are large enough to hold it.
    """
    network = _meta_device_model_or_none(folder)
    if network is None:
        return []
    stored = Counter(_tensor_name_shape_key(name, shape) for name, (_, shape) in layout.items())
    known = Counter(
        _tensor_name_shape_key(name, each.shape) for name, each in network.state_dict().items()
    )
    needed = {
        name: _tensor_name_shape_key(name, each.shape)
        for name, each in network.named_parameters()
        if not name.startswith(_SPEECH_OUTPUT)
    }
    missing = Counter(needed.values()) - stored
    if _total_element_count(missing) <= _total_element_count(stored - known):
        return []
    return [name for name, signature in needed.items() if signature in missing]


def _meta_device_model_or_none(folder: Path) -> Any:
    """Build the architecture with no memory for its weights, if transformers knows it."""
    import torch
    import transformers

    with suppress(Exception), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return getattr(transformers, config.architectures[0])(config)
    return None


def _tensor_name_shape_key(name: str, shape: Sequence[int]) -> Signature:
    """Leave out the prefixes, which differ between releases of transformers."""
    parts = name.split(".")
    return (*filter(str.isdecimal, parts), *parts[-2:]), tuple(shape)


def _total_element_count(tensors: Counter[Signature]) -> int:
    return sum(math.prod(shape) for _, shape in tensors.elements())
