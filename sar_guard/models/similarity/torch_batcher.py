"""Batches for a model whose rows are torch's, on any device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from sar_guard.models.similarity.batcher import Batcher, Rows
from sar_guard.models.torch_passes import torch_pass

GPU_BATCH_TOKENS = 16_384
CPU_BATCH_TOKENS = 1024  # Padding included. A CPU gains nothing from large batches, and pays for any padding.


class TorchBatcher(Batcher):
    def _one_pass(self) -> AbstractContextManager[None]:
        return torch_pass()

    def _join(self, outputs: Sequence[Any]) -> Rows:
        return torch.cat(list(outputs)).float().cpu().numpy()  # The one wait for a GPU.
