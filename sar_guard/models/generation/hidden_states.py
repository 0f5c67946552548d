"""The hidden state of a reply, which `calibrate --learn` fits a probe to."""

from collections.abc import Sequence

import torch

_DEPTH = 2 / 3  # The last layers are about the next token, and tell less of whether the reply is true.


def telling_layer(layers: Sequence[torch.Tensor]) -> torch.Tensor:
    return layers[min(round(len(layers) * _DEPTH), len(layers) - 1)]


def state_of(states: Sequence[torch.Tensor]) -> list[float]:
    """The mean over the reply's tokens, to four digits."""
    return [float(f"{value:.4g}") for value in torch.stack(list(states)).float().mean(dim=0).tolist()]
