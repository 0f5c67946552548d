"""Keeps a similarity model's scores on disk, with the time that each took."""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import count
from pathlib import Path

import numpy as np

from sar_guard.core.errors import logger
from sar_guard.engine.engine import Engine
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.pair_table import checked_scores
from sar_guard.signals.signal import Models

_WAIT_FOR_WRITER_SECONDS = 60
_CREATE = "CREATE TABLE IF NOT EXISTS pairs (key BLOB PRIMARY KEY, score REAL, seconds REAL) WITHOUT ROWID"
_SELECT = "SELECT score, seconds FROM pairs WHERE key = ?"
_INSERT = "INSERT OR REPLACE INTO pairs VALUES (?, ?, ?)"
_ROUNDING = 1e-5
_PROBES = [
    ("Who wrote it? A poet from Leeds.", "Who wrote it? Someone in England."),
    ("When did it sink? In 1912.", "When did it sink? Before the war."),
    ("The soup is too salty.", "The soup needs more water."),
]


class PairStore:
    """An SQLite file, which several runs may share. It holds hashes of the texts, not the texts.

    A cache that fails must not fail a score, so the run then goes on in memory, with a warning.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "pairs.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._connect(str(self._path))
        except (OSError, sqlite3.Error) as error:
            self._do_without(error)

    def get(self, key: bytes) -> tuple[float, float] | None:
        try:
            row: tuple[float, float] | None = self._connection.execute(_SELECT, (key,)).fetchone()
        except sqlite3.Error as error:
            self._do_without(error)
            return None
        return row

    def put(self, entries: dict[bytes, tuple[float, float]]) -> None:
        try:
            with self._connection:
                self._connection.executemany(_INSERT, [(key, *entry) for key, entry in entries.items()])
        except sqlite3.Error as error:
            self._do_without(error)

    def close(self) -> None:
        self._connection.close()

    def _connect(self, database: str) -> None:
        self._connection = sqlite3.connect(database, timeout=_WAIT_FOR_WRITER_SECONDS)
        self._connection.execute("PRAGMA synchronous = OFF")
        self._connection.execute(_CREATE)

    def _do_without(self, error: Exception) -> None:
        logger.warning("sar-guard: going on without the cache %s: %s", self._path, error)
        self._connect(":memory:")


@dataclass
class Meter:
    """What the cached models were asked since `reset`."""

    pairs: int = 0
    seconds_uncached: float = 0.0
    """What the pairs took when they were first computed."""
    seconds_spent: float = 0.0

    def reset(self) -> None:
        self.pairs, self.seconds_uncached, self.seconds_spent = 0, 0.0, 0.0


class CachedModel(PairModel):
    def __init__(self, model: PairModel, name: str, store: PairStore, meter: Meter) -> None:
        self._model, self._store, self._meter = model, store, meter
        self.max_tokens = model.max_tokens
        # New weights or another precision may hide behind a known name. Their scores for the probes give them away.
        probed = checked_scores(model(_PROBES), len(_PROBES))
        for version in count():
            self._identity = f"{name}|{version}"
            keys = self._keys(_PROBES)
            found = [entry[0] for key in keys if (entry := store.get(key))]
            if len(found) < len(keys):
                store.put({key: (float(score), 0.0) for key, score in zip(keys, probed, strict=True)})
                break
            if np.allclose(found, probed, rtol=0, atol=_ROUNDING):
                break

    def token_starts(self, text: str) -> list[int]:
        return self._model.token_starts(text)

    def of_one_trace(self, pairs: Sequence[Pair]) -> Sequence[float]:
        """Scores that depend on each other are not kept, so that they are those of a live call."""
        if not self._model.rounds_by_trace:
            return self(pairs)
        self._meter.pairs += len(pairs)
        return self._model.of_one_trace(pairs)

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        began = time.perf_counter()
        keys = self._keys(pairs)
        known = {key: found for key in keys if (found := self._store.get(key))}
        if missing := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}:
            start = time.perf_counter()
            scores = checked_scores(self._model(list(missing.values())), len(missing))
            each = (time.perf_counter() - start) / len(missing)
            computed = {key: (float(score), each) for key, score in zip(missing, scores, strict=True)}
            self._store.put(computed)
            known |= computed
        self._meter.pairs += len(keys)
        self._meter.seconds_uncached += sum(known[key][1] for key in keys)
        self._meter.seconds_spent += time.perf_counter() - began
        return [known[key][0] for key in keys]

    def _keys(self, pairs: Sequence[Pair]) -> list[bytes]:
        return [blake2b(json.dumps([self._identity, *pair]).encode(), digest_size=16).digest() for pair in pairs]


def cached(model: LazyModel, store: PairStore, meter: Meter) -> LazyModel:
    """It loads the model."""
    wrapped = LazyModel(model.name, CachedModel(model(), model.name, store, meter), "auto", "auto")
    wrapped.name, wrapped.is_a_function = model.name, model.is_a_function
    return wrapped


def with_cached_models(engine: Engine, store: PairStore, meter: Meter) -> Engine:
    models = (cached(model, store, meter) if model in engine.needed_models else model for model in engine.models)
    return replace(engine, models=Models(*models))
