"""Similarity from sentence-transformers: cross-encoders and embedding models."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer

from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.models.similarity.batcher import Forward, Rows
from sar_guard.models.similarity.checkpoint import MOST_POSITIONS, labels_of
from sar_guard.models.similarity.encoder import Encoder
from sar_guard.models.similarity.int8 import Arithmetic
from sar_guard.models.similarity.logits import similarity_reading
from sar_guard.models.similarity.pair_memory import PairMemory
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.models.similarity.torch_batcher import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS, TorchBatcher

_UNPADDED_BATCH_TOKENS = 1536
# With fewer pairs, cheaper arithmetic saves little, and its errors do not average out.
_MANY_PAIRS = 8


class TransformerModel(PairModel):
    def __init__(self, model: Any, texts_in_input: int) -> None:
        self.device: torch.device = model.device
        self.dtype: torch.dtype = next(model.parameters()).dtype
        self.memory = PairMemory(0)
        self._batcher = TorchBatcher(CPU_BATCH_TOKENS if self.device.type == "cpu" else GPU_BATCH_TOKENS, pads=True)
        self._tokenizer = _own_tokenizer(model)
        positions = int(min(model.max_seq_length or MOST_POSITIONS, MOST_POSITIONS))
        self.max_tokens = (positions - self._tokenizer.num_special_tokens_to_add(texts_in_input == 2)) // texts_in_input

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return self.memory.each(pairs, self._score)

    def token_starts(self, text: str) -> list[int]:
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    @abstractmethod
    def _score(self, pairs: Sequence[Pair], /) -> list[float]: ...

    def _in_batches(self, forward: Forward, items: Sequence[Any], encodings: Sequence[Any] = ()) -> Rows:
        lengths = [max(1, len(encoding)) for encoding in encodings or self._tokenizer.encode_batch(list(items))]
        rows = self._batcher.run_by_length(forward, items, lengths)
        if self.dtype == torch.float16 and not np.isfinite(rows).all():  # A sigmoid would make certainty of infinity.
            raise ScoringError("the similarity model overflows in float16; try precision='float32' or 'bfloat16'")
        return rows


class CrossEncoderSimilarity(TransformerModel):
    """The sigmoid of a single logit, or the probability of the entailment label."""

    def __init__(self, model: CrossEncoder) -> None:
        super().__init__(model, texts_in_input=2)
        self.has_one_logit = model.num_labels == 1
        self._read = similarity_reading(_labels(model))
        self._forward: Forward = partial(_predict, model)

    def _score(self, pairs: Sequence[Pair], /) -> list[float]:
        return self._read(self._in_batches(self._forward, pairs))


class EncoderSimilarity(CrossEncoderSimilarity):
    """The same scores from our own forward pass. It keeps no hold on `model`, so the weights are held once."""

    def __init__(self, model: CrossEncoder, *, pads: bool) -> None:
        super().__init__(model)
        self._forward = self.encoder = Encoder(model.model, pads=pads)
        self._batcher = TorchBatcher(GPU_BATCH_TOKENS if pads else _UNPADDED_BATCH_TOKENS, pads=pads)
        self._truncating = _own_tokenizer(model)
        self._truncating.enable_truncation(model.max_seq_length or MOST_POSITIONS)
        self.cheaper: Arithmetic | None = None

    @property
    def rounds_by_trace(self) -> bool:
        return self.cheaper is not None

    def of_one_trace(self, pairs: Sequence[Pair]) -> Sequence[float]:
        if self.cheaper and len(pairs) >= _MANY_PAIRS:
            return self.memory.together(pairs, self._score_cheaply)
        return self(pairs)

    def _score(self, pairs: Sequence[Pair], /) -> list[float]:
        encodings = self._truncating.encode_batch(list(pairs))
        return self._read(self._in_batches(self._forward, encodings, encodings))

    def _score_cheaply(self, pairs: Sequence[Pair], /) -> list[float]:
        order = sorted(range(len(pairs)), key=pairs.__getitem__)  # The pairs of one sentence share a batch.
        encodings = self._truncating.encode_batch([pairs[index] for index in order])
        forward = partial(self.encoder, arithmetic=self.cheaper)
        logits = self._batcher.run(forward, encodings, list(map(len, encodings)), alone=True)
        return self._read(logits[np.argsort(order)])


class EmbeddingSimilarity(TransformerModel):
    """The cosine of two embeddings. Each distinct text is embedded once."""

    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__(model, texts_in_input=1)
        self._model = model

    def _score(self, pairs: Sequence[Pair], /) -> list[float]:
        rows = {text: row for row, text in enumerate(dict.fromkeys(text for pair in pairs for text in pair))}
        vectors = torch.nn.functional.normalize(torch.from_numpy(self._in_batches(self._embed, list(rows))))
        return [float(vectors[rows[first]] @ vectors[rows[second]]) for first, second in pairs]

    def _embed(self, texts: list[str]) -> torch.Tensor:
        vectors: torch.Tensor = self._model.encode(
            texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False
        )
        return vectors


def _own_tokenizer(model: Any) -> Tokenizer:
    """The model's own changes its truncation in place, so it cannot be shared between threads."""
    tokenizer = Tokenizer.from_str(getattr(model.tokenizer, "backend_tokenizer", model.tokenizer).to_str())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _predict(model: CrossEncoder, pairs: list[Pair]) -> torch.Tensor:
    logits: torch.Tensor = model.predict(
        pairs, batch_size=len(pairs), activation_fn=torch.nn.Identity(), convert_to_tensor=True, show_progress_bar=False
    )
    return logits.reshape(len(pairs), -1)


def _labels(model: Any) -> dict[str, int]:
    """A model that ends in layers of sentence-transformers may have fewer logits than its configuration says."""
    return {"": 0} if model.num_labels == 1 else labels_of(model.config.to_dict())


def adapt(model: object) -> PairModel:
    """Use a model that is already loaded, where and as it is."""
    if isinstance(model, CrossEncoder):
        return CrossEncoderSimilarity(model)
    if isinstance(model, SentenceTransformer):
        return EmbeddingSimilarity(model)
    raise ModelLoadError(f"a {type(model).__name__} is neither a CrossEncoder nor a SentenceTransformer")
