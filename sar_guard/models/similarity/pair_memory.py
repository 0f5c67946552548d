"""Remembers the scores of recent pairs. It keeps hashes, so it holds no answer, and its size is bounded."""

import threading
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from cachetools import LRUCache

from sar_guard.models.forks import reset_in_child
from sar_guard.models.similarity.protocol import Pair, Similarity

REMEMBERED_PAIRS = 20_000  # About 4 MB.


class PairMemory:
    def __init__(self, most_pairs: int) -> None:
        self._scores: LRUCache[bytes, float] = LRUCache(most_pairs)
        self._lock = threading.Lock()
        reset_in_child(self, PairMemory._drop_if_half_written)

    def _drop_if_half_written(self) -> None:
        if self._lock.locked():
            self._scores, self._lock = LRUCache(self._scores.maxsize), threading.Lock()

    def each(self, pairs: Sequence[Pair], score: Similarity) -> list[float]:
        """For a `score` that reads each pair alone."""
        keys = [_digest(pair) for pair in pairs]
        known = self._recall(keys)
        if missing := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}:
            known |= self._keep(missing, score(list(missing.values())))
        return [known[key] for key in keys]

    def together(self, pairs: Sequence[Pair], score: Similarity) -> list[float]:
        """For a `score` whose rounding depends on the whole list. Then no result depends on what was asked before."""
        whole = _digest(pairs)
        keys = [whole + index.to_bytes(4) for index in range(len(pairs))]
        if len(known := self._recall(keys)) < len(keys):
            known = self._keep(keys, score(pairs))
        return [known[key] for key in keys]

    def clear(self) -> None:
        with self._lock:
            self._scores.clear()

    def _recall(self, keys: list[bytes]) -> dict[bytes, float]:
        with self._lock:
            return {key: self._scores[key] for key in keys if key in self._scores}

    def _keep(self, keys: Iterable[bytes], scores: Sequence[float]) -> dict[bytes, float]:
        new = dict(zip(keys, scores, strict=True))
        with self._lock:
            self._scores.update(new if self._scores.maxsize else {})
        return new


def _digest(texts: object) -> bytes:
    return blake2b(repr(texts).encode(), digest_size=16).digest()
