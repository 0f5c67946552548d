"""Decodes replies the plain way, for any architecture and device."""

import inspect
from typing import Any

import torch

from sar_guard.models.forks import ForkSafeLock
from sar_guard.models.generation.hidden_states import telling_layer
from sar_guard.models.torch_passes import torch_pass


class PlainBatch:
    """A row for each sequence, in the model's own cache."""

    def __init__(self, model: Any, model_lock: ForkSafeLock, ids: torch.Tensor) -> None:
        self._model, self._lock = model, model_lock
        self._ids = ids
        self._cache: Any = None
        self.states: torch.Tensor | None = None
        """Of each row's last token, if they were kept."""
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # Renamed within transformers 5.
        self._options = {"use_cache": True} | ({"logits_to_keep": 1} if "logits_to_keep" in parameters else {})

    def next_logits(self, *, keeps_states: bool = False) -> torch.Tensor:
        # A model that returns no cache reads the whole sequence each time.
        cached = {} if self._cache is None else {self._cache_name: self._cache}
        options = self._options | ({"output_hidden_states": True} if keeps_states else {})
        with self._lock, torch_pass():
            output = self._model(input_ids=self._ids[:, -1:] if cached else self._ids, **cached, **options)
        self.states = telling_layer(output.hidden_states)[:, -1] if keeps_states else None
        self._cache = getattr(output, self._cache_name, None)
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def extend(self, rows: list[int], tokens: torch.Tensor) -> None:
        """Keep `rows`, repeated where they repeat, and add a token to each."""
        if rows != list(range(len(self._ids))):
            index = torch.tensor(rows, device=self._ids.device)
            self._ids = self._ids[index]
            if self._cache is not None:
                self._cache.reorder_cache(index)
        self._ids = torch.cat([self._ids, tokens], dim=1)
