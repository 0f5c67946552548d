"""Builds a reply's text token by token."""

from collections.abc import Callable, Sequence
from typing import Any

from sar_guard.core.alignment import Entry, first_characters

Alternatives = list[Entry]


class GrowingReply:
    """Entries of whole characters: the tokens of a split character become one entry, with their sum."""

    def __init__(self, decode: Callable[[list[int]], str], stops: Sequence[str]) -> None:
        self.entries: list[Entry] = []
        self.alternatives: list[Alternatives] = []
        """For each entry, those of its first token."""
        self.states: list[Any] = []
        """For each token, the model's hidden state once it has read it. They stay on the device."""
        self.finish_reason: str | None = None
        self.token_count = 0
        self._decode = decode
        self._stops = [stop for stop in stops if stop]
        self._text = ""
        self._context: list[int] = []
        self._pending: list[int] = []
        self._pending_logprob = 0.0
        self._likeliest: Alternatives = []
        self._released = self._released_characters = 0

    def add(self, token_id: int, logprob: float, likeliest: Sequence[tuple[int, float]] = ()) -> None:
        self.token_count += 1
        if not self._pending:
            known = len(self._decode(self._context)) if likeliest else 0
            self._likeliest = [Entry(self._decode([*self._context, each])[known:], value) for each, value in likeliest]
        self._pending.append(token_id)
        self._pending_logprob += logprob
        piece = self._pending_text()
        if piece and not piece.endswith("\ufffd"):
            self._append(piece)

    def finish(self, reason: str) -> None:
        if self.finish_reason is None and self._pending and (piece := self._pending_text()):
            self._append(piece)
        self.finish_reason = self.finish_reason or reason

    def release(self) -> range:
        """The places of the entries not yet released, but for those that may turn out to begin a stop string."""
        safe = len(self._text)
        if self.finish_reason is None:
            begun = (size for stop in self._stops for size in range(1, len(stop)) if self._text.endswith(stop[:size]))
            safe -= max(begun, default=0)
        first = self._released
        for entry in self.entries[first:]:
            if self._released_characters + len(entry.token) > safe:
                break
            self._released += 1
            self._released_characters += len(entry.token)
        return range(first, self._released)

    def _pending_text(self) -> str:
        # SentencePiece drops a leading space unless the piece before is decoded with it.
        return self._decode(self._context + self._pending)[len(self._decode(self._context)) :]

    def _append(self, piece: str) -> None:
        searched = len(self._text)
        self._text += piece
        self.entries.append(Entry(piece, self._pending_logprob))
        self.alternatives.append(self._likeliest)
        self._context, self._pending, self._pending_logprob = self._pending, [], 0.0
        found = [at for stop in self._stops if (at := self._text.find(stop, max(0, searched - len(stop) + 1))) >= 0]
        if found:
            self._text = self._text[: min(found)]
            self.entries = first_characters(self.entries, len(self._text))
            self.finish_reason = "stop"
