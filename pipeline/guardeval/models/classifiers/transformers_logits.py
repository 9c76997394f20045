"""A text classifier's logits from transformers."""

import inspect
from itertools import count

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from guardeval.models.batches import BatchSizeLimits
from guardeval.models.checkpoints.model import EngineConfig
from guardeval.models.classifiers.text_inputs import TextInputEncoder, TokenizedInput
from guardeval.models.transformers_backend.network import TransformersBatchRunner


class TransformersClassifierBackend(TransformersBatchRunner):
    has_images = False

    def __init__(self, spec: EngineConfig, inputs: TextInputEncoder) -> None:
        super().__init__(
            AutoModelForSequenceClassification,
            spec,
            # Larger ones fall out of the cores' cache.
            on_cpu=BatchSizeLimits(inputs=64, tokens=1024),
            on_gpu=BatchSizeLimits(inputs=512, tokens=16384),
        )
        self._config = self.model.config.get_text_config()
        self._pad = getattr(self._config, "pad_token_id", None)
        accepted = inspect.signature(self.model.forward).parameters
        self._options = {"use_cache": False} if "use_cache" in accepted else {}
        # A few architectures, such as XLNet and FNet, read the padding.
        short, long = inputs.short_and_long_padding_probes()
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.2
        alone, padded = self.run_batch([short])[0], self.run_batch([short, long])[0]
        self.pads = bool(np.allclose(alone, padded, rtol=tolerance / 10, atol=tolerance))

    def run_batch(self, batch: list[TokenizedInput]) -> list[list[float]]:
        pad = self._pad
        if pad is None or pad < 0:
            # A decoder's head reads the last token that is not padding: take one that ends no row.
            last = {each.ids[-1] for each in batch}
            self._config.pad_token_id = pad = next(token for token in count() if token not in last)
        tensors = {
            "input_ids": _pad_to_tensor([each.ids for each in batch], pad),
            "attention_mask": _pad_to_tensor([[1] * len(each.ids) for each in batch], 0),
        }
        if batch[0].types:
            tensors["token_type_ids"] = _pad_to_tensor([each.types or [] for each in batch], 0)
        return self.logits(tensors, **self._options)


def _pad_to_tensor(rows: list[list[int]], value: int) -> torch.Tensor:
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=value)
