"""Decodes replies as a tree: while some have the same tokens, they are computed once."""

import threading
from itertools import takewhile
from weakref import WeakValueDictionary

import torch

from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.models.forks import reset_in_child
from sar_guard.models.generation.shared_pass import KeysAndValues, SharedPass, Step

_PROMPT_TOKENS_A_STEP = 512
_REMEMBERED_BYTES = 512 * 2**20
_REMEMBERED_PROMPTS = 64


class RecentPrompts:
    """So that the samples need not read the answer's prompt again, nor a call the part that all calls share."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, ...], tuple[KeysAndValues, int]] = {}
        self._start_idle()
        reset_in_child(self, RecentPrompts._start_idle)

    def _start_idle(self) -> None:
        self._lock = threading.Lock()
        self._being_read: WeakValueDictionary[tuple[int, ...], threading.Lock] = WeakValueDictionary()

    def turn_to_read(self, prompt: list[int]) -> threading.Lock:
        """An answer and its samples start together. One reads their prompt, and the other then finds it here."""
        with self._lock:
            return self._being_read.setdefault(tuple(prompt), threading.Lock())

    def longest_start_of(self, prompt: list[int]) -> tuple[int, KeysAndValues]:
        with self._lock:
            known = list(self._kept.items())
        starts = ((_common_start(tokens, prompt), kept) for tokens, (kept, _) in known)
        length, kept = max(starts, key=lambda start: start[0], default=(0, KeysAndValues({})))
        return length, kept.first(length)

    def remember(self, prompt: list[int], kept: KeysAndValues) -> None:
        size = sum(layer.nbytes for layer in kept.layers.values())
        with self._lock:
            self._kept.pop(tuple(prompt), None)
            self._kept[tuple(prompt)] = kept.first(len(prompt)), size
            while len(self._kept) > _REMEMBERED_PROMPTS or sum(s for _, s in self._kept.values()) > _REMEMBERED_BYTES:
                del self._kept[next(iter(self._kept))]


class PrefixTree:
    """Every token has a slot, and sees the slots of its ancestors."""

    def __init__(self, passes: SharedPass, recent: RecentPrompts, prompt: list[int]) -> None:
        self._passes, self._recent, self._prompt = passes, recent, prompt
        self._kept = KeysAndValues({})
        self._positions = torch.arange(len(prompt))
        self._sees = torch.ones(1, len(prompt), dtype=torch.bool)
        self._leaves: list[int] = []
        self._leaf_of_row = [0]
        self.states: torch.Tensor | None = None
        """Of each row's last token, if they were kept."""

    def next_logits(self, *, keeps_states: bool = False) -> torch.Tensor:
        if not self._leaves:
            with self._recent.turn_to_read(self._prompt):
                return self._read_prompt()
        step = Step(self._leaves, self._positions, self._sees, self._kept, len(self._leaves), keeps_states)
        logits = self._passes.run(step)[self._leaf_of_row]
        self.states = step.states[self._leaf_of_row] if keeps_states and step.states is not None else None
        return logits

    def extend(self, rows: list[int], tokens: torch.Tensor) -> None:
        """Keep `rows`, repeated where they repeat, and add a token to each."""
        leaves: dict[tuple[int, int], int] = {}
        branches = zip((self._leaf_of_row[row] for row in rows), tokens[:, 0].tolist(), strict=True)
        self._leaf_of_row = [leaves.setdefault(branch, len(leaves)) for branch in branches]
        self._leaves = [token for _, token in leaves]
        ancestors = self._sees[[parent for parent, _ in leaves]]
        self._sees = torch.cat([ancestors, torch.eye(len(leaves), dtype=torch.bool)], dim=1)
        self._positions = torch.cat([self._positions, (self._positions[-1] + 1).repeat(len(leaves))])

    def _read_prompt(self) -> torch.Tensor:
        # The last token is always read, for its logits.
        known, self._kept = self._recent.longest_start_of(self._prompt[:-1])
        for start in range(known, len(self._prompt), _PROMPT_TOKENS_A_STEP):
            stop_if_abandoned()
            tokens = self._prompt[start : start + _PROMPT_TOKENS_A_STEP]
            positions = self._positions[: start + len(tokens)]
            logits = self._passes.run(Step(tokens, positions, positions[start:, None] >= positions, self._kept, 1))
        self._recent.remember(self._prompt, self._kept)
        return logits


def _common_start(first: tuple[int, ...], second: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
