"""Scores pairs with a checkpoint, whichever runtime does the arithmetic."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer

from sar_guard.core.errors import ScoringError
from sar_guard.models.loading import require_local
from sar_guard.models.similarity.batcher import Batcher, Forward
from sar_guard.models.similarity.checkpoint import Checkpoint, labels_of
from sar_guard.models.similarity.logits import Reading
from sar_guard.models.similarity.pair_memory import REMEMBERED_PAIRS, PairMemory
from sar_guard.models.similarity.protocol import Pair, PairModel

_BATCH_TOKENS = 512  # More is no faster: the rows of one layer should stay in the cache.


class PairClassifier(PairModel):
    def __init__(self, checkpoint: Checkpoint, read: Reading, device: str, precision: str, positions: int) -> None:
        """A pair is cut to `positions` tokens."""
        self._checkpoint, self._read, self._precision = checkpoint, read, precision
        self.has_one_logit = len(labels_of(checkpoint.config)) == 1
        self._tokenizer = checkpoint.new_tokenizer()
        self._tokenizer.enable_truncation(positions)
        self._counting: Tokenizer | None = None
        self.max_tokens = (positions - self._tokenizer.num_special_tokens_to_add(True)) // 2
        self._forward, self._batcher = _runtime(checkpoint, device, precision)
        self.memory = PairMemory(REMEMBERED_PAIRS)

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return self.memory.each(pairs, self._score)

    def token_starts(self, text: str) -> list[int]:
        # Made on demand: a multilingual tokenizer is large, and a stance model is never asked to count.
        self._counting = self._counting or self._checkpoint.new_tokenizer()
        return [start for start, _ in self._counting.encode(text, add_special_tokens=False).offsets]

    def _score(self, pairs: Sequence[Pair], /) -> list[float]:
        encodings = self._tokenizer.encode_batch(list(pairs))
        logits = self._batcher.run_by_length(self._forward, encodings, list(map(len, encodings)))
        if not np.isfinite(logits).all():  # A softmax would make certainty of infinity.
            cure = "" if self._precision == "float32" else "; try precision='float32'"
            raise ScoringError(f"the model overflows in {self._precision}{cure}")
        return self._read(logits)


def _runtime(checkpoint: Checkpoint, device: str, precision: str) -> tuple[Forward, Batcher]:
    if (device, precision) == ("cpu", "float32"):
        from sar_guard.models.similarity.onnx.deberta import Deberta
        from sar_guard.models.similarity.onnx.roberta import Roberta

        return (Deberta if checkpoint.is_deberta else Roberta)(checkpoint), Batcher(_BATCH_TOKENS, pads=False)
    require_local(f"precision={precision!r}")
    from sar_guard.models.similarity.torch_classifier import TorchClassifier

    forward = TorchClassifier(checkpoint.name, device, precision)
    return forward, forward.batcher
