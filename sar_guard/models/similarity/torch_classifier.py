"""A checkpoint's own forward pass, for a GPU or for half precision."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Encoding
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from sar_guard.models.loading import revision_of
from sar_guard.models.similarity.torch_batcher import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, TorchBatcher
from sar_guard.models.torch_passes import torch_pass


class TorchClassifier:
    def __init__(self, name: str, device: str, precision: str) -> None:
        model: Any = AutoModelForSequenceClassification.from_pretrained(
            name, revision=revision_of(name) or "main", dtype=getattr(torch, precision)
        )
        self._model = model.to(device).eval()
        self.batcher = TorchBatcher(CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS, pads=True)
        if device != "cpu":  # A GPU's libraries take their memory at the first pass.
            with torch_pass():
                self._logits([[0]])

    def __call__(self, texts: Sequence[Encoding]) -> torch.Tensor:
        """A row of logits for each text."""
        return self._logits([text.ids for text in texts])

    @torch.inference_mode()
    def _logits(self, texts: list[list[int]]) -> torch.Tensor:
        ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True, padding_value=-1)
        ids = ids.to(self._model.device)
        logits: torch.Tensor = self._model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).logits
        return logits
