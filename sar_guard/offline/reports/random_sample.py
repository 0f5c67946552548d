"""A uniform sample of records that pass by once."""

import heapq
import random
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

from sar_guard.telemetry.log_reader import name_of


class RandomSample:
    """Each record draws a lot, and the highest are kept. So a larger sample begins with the smaller one.

    A lot depends on the seed and the record alone, so neither the order of the files nor a second copy changes it.
    """

    def __init__(self, size: int, seed: int | None) -> None:
        self._size, self._chance = size, random.Random(seed)
        self._key = self._chance.randbytes(16)
        self._kept: dict[bytes, Mapping[str, Any]] = {}
        self._lots: list[bytes] = []

    @property
    def records(self) -> list[Mapping[str, Any]]:
        return [self._kept[lot] for lot in sorted(self._lots, reverse=True)]

    def offer(self, record: Mapping[str, Any]) -> None:
        if name := name_of(record):
            lot = blake2b(name.encode(errors="backslashreplace"), digest_size=16, key=self._key).digest()
        else:
            lot = self._chance.randbytes(16)
        if lot not in self._kept:
            self._kept[lot] = record
            if len(self._lots) < self._size:
                heapq.heappush(self._lots, lot)
            else:
                del self._kept[heapq.heappushpop(self._lots, lot)]
