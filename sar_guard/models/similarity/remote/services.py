"""Pair scores from `sar-guard serve`, text-embeddings-inference (TEI) and vLLM.

The last two are asked for logits, since what they would apply to them depends on the model's files.
"""

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from sar_guard.core.errors import ScoringError, logger
from sar_guard.core.limits import MAX_TEXT_CHARACTERS
from sar_guard.models.similarity.protocol import Pair, PairModel, entailment_label, word_starts
from sar_guard.models.similarity.remote.connection import OVERLOADED, Connection, RefusedError

_MOST_POSITIONS = 512
_SPECIAL_TOKENS = 4
_WORDS_THAT_FIT = 128
_REQUESTS_AT_ONCE = 4
_BYTES_AROUND_A_PAIR = 64


class Remote(PairModel):
    name: str | None = None
    """Of the model, if the service says."""
    may_entail = True
    load_is_in_pairs = False
    """Whether an overloaded service may still have room for a smaller request."""
    most_pairs = 32
    most_bytes = 1_500_000

    def __init__(self, connection: Connection, positions: int | None) -> None:
        self._connection = connection
        self._starts = lru_cache(maxsize=64)(self._tokenize)
        self._pairs_with_room = math.inf
        self.knows_tokens = True
        self.max_tokens = (min(positions or _MOST_POSITIONS, _MOST_POSITIONS) - _SPECIAL_TOKENS) // 2

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return self._in_batches(pairs)

    def token_starts(self, text: str) -> list[int]:
        if not self.knows_tokens:
            return word_starts(text)
        step = MAX_TEXT_CHARACTERS  # Only a document is longer.
        return [at + start for at in range(0, len(text), step) for start in self._starts(text[at : at + step])]

    def count_words_for_tokens(self) -> None:
        self.knows_tokens, self.max_tokens = False, min(self.max_tokens // 2, _WORDS_THAT_FIT)
        logger.warning("sar-guard: the remote model's tokenizer is unknown, so long texts score a little otherwise")

    @abstractmethod
    def _tokenize(self, text: str) -> list[int]: ...

    @abstractmethod
    def _score(self, pairs: Sequence[Pair], **options: Any) -> list[float]: ...

    def _in_batches(self, pairs: Sequence[Pair], **options: Any) -> list[float]:
        if len(batches := list(self._batches(pairs))) <= 1:
            return [score for batch in batches for score in self._checked(batch, options)]
        threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            asked = [threads.submit(copy_context().run, self._checked, batch, options) for batch in batches]
            return [score for scores in asked for score in scores.result()]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _batches(self, pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
        batch: list[Pair] = []
        size = 0
        for pair in pairs:
            own = len(ascii(pair)) + _BYTES_AROUND_A_PAIR
            if batch and (len(batch) >= min(self.most_pairs, self._pairs_with_room) or size + own > self.most_bytes):
                yield batch
                batch, size = [], 0
            batch.append(pair)
            size += own
        if batch:
            yield batch

    def _checked(self, batch: list[Pair], options: dict[str, Any]) -> list[float]:
        try:
            with _reading("scores"):
                scores = self._score(batch, **options)
        except RefusedError as error:
            is_crowded = error.status == OVERLOADED and self.load_is_in_pairs
            if not (is_crowded or error.status in (413, 422)) or len(batch) == 1:
                raise
            half = (len(batch) + 1) // 2
            if is_crowded:
                self._pairs_with_room = min(self._pairs_with_room, half)
            scores = self._checked(batch[:half], options) + self._checked(batch[half:], options)
            if not is_crowded:  # Its limit is lower than it said, or a gateway has its own.
                self.most_pairs = min(self.most_pairs, half)
        else:
            self._pairs_with_room += 1  # An overload passes.
        if len(scores) != len(batch):
            raise ScoringError(f"the similarity service gave {len(scores)} scores for {len(batch)} pairs")
        return scores


class TEI(Remote):
    load_is_in_pairs = True

    def __init__(self, connection: Connection, info: Mapping[str, Any]) -> None:
        super().__init__(connection, info.get("max_input_length"))
        if "embedding" in (info.get("model_type") or ()):
            raise ScoringError("it serves an embedding model, and /predict needs a cross-encoder")
        self.name = info.get("model_id")
        self.most_pairs = info.get("max_client_batch_size") or self.most_pairs
        if self.load_is_in_pairs and (pairs_at_once := info.get("max_concurrent_requests")):
            self.most_pairs = min(self.most_pairs, max(1, pairs_at_once // _REQUESTS_AT_ONCE))
        if connection.ask_if_there("tokenize", {"inputs": "a"}) is None:
            self.count_words_for_tokens()

    def _tokenize(self, text: str) -> list[int]:
        reply = self._connection.ask("tokenize", {"inputs": text, "add_special_tokens": False})
        offsets = [0, *accumulate(len(character.encode()) for character in text)]  # Its own are in bytes.
        with _reading("tokens"):
            return [bisect_left(offsets, token["start"]) for token in reply[0] if token["start"] is not None]

    def _score(self, pairs: Sequence[Pair], **options: Any) -> list[float]:
        body = {"inputs": pairs, "raw_scores": True, "truncate": False}
        rows = self._connection.ask("predict", body, waits_for_room=len(pairs) == 1)
        return [_probability({label["label"]: label["score"] for label in row}) for row in rows]


class OwnService(TEI):
    """It scores as it would for a guard in its own process, so both give the same confidence."""

    load_is_in_pairs = False

    def __init__(self, connection: Connection, info: Mapping[str, Any]) -> None:
        super().__init__(connection, info)
        self.max_tokens, self.most_bytes = info["sar_guard"]["max_tokens"], info["sar_guard"]["max_body"] - 1024
        self.may_entail = info["sar_guard"]["entails"]
        self._stance = info["sar_guard"].get("stance")

    def stances_by(self, name: str) -> PairModel | None:
        return _OwnStances(self._connection, self.most_pairs, self.most_bytes) if name == self._stance else None

    def of_one_trace(self, pairs: Sequence[Pair]) -> Sequence[float]:
        return self._in_batches(pairs, one_trace=True)

    def _score(self, pairs: Sequence[Pair], **options: Any) -> list[float]:
        rows = self._connection.ask("predict", {"inputs": pairs, "model": self.name, **options})
        return [float(row[0]["score"]) for row in rows]


class _OwnStances(Remote):
    def __init__(self, connection: Connection, most_pairs: int, most_bytes: int) -> None:
        super().__init__(connection, None)
        self.most_pairs, self.most_bytes = most_pairs, most_bytes

    def _tokenize(self, text: str) -> list[int]:
        return word_starts(text)

    def _score(self, pairs: Sequence[Pair], **options: Any) -> list[float]:
        return [float(row[0]["score"]) for row in self._connection.ask("stance", {"inputs": pairs})]


class VLLM(Remote):
    def __init__(self, connection: Connection, card: Mapping[str, Any]) -> None:
        super().__init__(connection, card.get("max_model_len"))
        self.name = card.get("root") or card.get("id")
        self._model = {"model": card["id"]} if "id" in card else {}
        # Its /tokenize gives no offsets.
        if (tokenizer := _tokenizer_of(self.name)) is None:
            self.count_words_for_tokens()
        self._tokenizer: Any = tokenizer

    def _tokenize(self, text: str) -> list[int]:
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    def _score(self, pairs: Sequence[Pair], **options: Any) -> list[float]:
        texts = {"text_1": [first for first, _ in pairs], "text_2": [second for _, second in pairs]}
        reply = self._connection.ask("score", self._model | texts | {"use_activation": False})
        by_index = {item["index"]: item["score"] for item in reply["data"]}
        return [_sigmoid(by_index[index]) for index in range(len(pairs))]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ScoringError(f"the similarity service's reply is not a list of {what}") from None


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def _probability(logits: Mapping[str, float]) -> float:
    """Labels come sorted by score, so they are told apart by name."""
    if len(logits) == 1:
        return _sigmoid(*logits.values())
    is_numbered = set(logits) == {"LABEL_0", "LABEL_1"}
    if (label := "LABEL_1" if is_numbered else entailment_label(logits)) is None:
        raise ScoringError("the similarity service's model has several labels, and none is entailment")
    weights = {name: math.exp(logit - max(logits.values())) for name, logit in logits.items()}
    return weights[label] / sum(weights.values())


def _tokenizer_of(name: str | None) -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    if not name or "/" not in name:
        return None
    try:
        path = Path(name, "tokenizer.json")
        tokenizer = Tokenizer.from_file(str(path) if path.is_file() else hf_hub_download(name, path.name))
    except Exception:
        return None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
