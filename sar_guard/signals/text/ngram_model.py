"""A linear classifier of short texts, over hashed n-grams and a few shape features."""

from __future__ import annotations

import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import regex
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]

# Scripts without spaces count each character as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = regex.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+|[?:,@/%=+\p{{Sc}}]")
_DIGITS = regex.compile(r"\d+")
_DROPPED = regex.compile(r"['\u2019\u0300-\u036f\u064b-\u0655\ufe0f\u200d]")
_ADDRESS = regex.compile(r"https?://|www\.|\w@\w|\w\.(?:com|org|net|io)\b")
_ASKS = regex.compile(r"[?\uff1f\u061f]\W*$")
_EXCLAIMS = regex.compile(r"[!\uff01]\W*$")
_INNER_CAPITAL = regex.compile(r"[\w,] \p{Lu}\p{Ll}")
_TITLE = regex.compile(r"\p{Lu}[\w'\u2019]*+(?:,? (?:\p{Lu}[\w'\u2019]*+|\p{Ll}{1,3}+(?= )))++\.?")
_LENGTHS = (1, 2, 3, 5, 8, 12, 18, 26)
_MIN_SEEN = 0.35
_MULTIPLIER = np.uint32(0x9E3779B1)


@dataclass(frozen=True)
class Features:
    """What a model sees of a text."""

    words: Hashes
    """Its words, in order."""
    phrases: Hashes
    """Its distinct words and word n-grams, and marks of its shape."""
    letters: Hashes
    """Its distinct character n-grams."""


def features_of(text: str, marks: Sequence[str] = ()) -> Features:
    """Hash a text, and the caller's marks of its shape. Unlike `hash`, it gives the same in every process."""
    plain = unicodedata.normalize("NFC", _DROPPED.sub("", unicodedata.normalize("NFKD", text).casefold()))
    tokens = _TOKEN.findall(_DIGITS.sub("0", plain.replace("\u061f", "?").replace("\u060c", ",")))
    words = [token for token in tokens if token not in "?:,"]
    line = ["^", *words, "$"]
    phrases = {*tokens, *map(" ".join, pairwise(line)), " ".join(line[:3]), " ".join(line[-3:])}
    phrases.update(f"{first} _ {third}" for first, third in zip(words, words[2:], strict=False))
    phrases.update(f"<early> {word}" for word in words[:4])
    phrases.update(f"<longer than {length}>" for length in _LENGTHS if len(words) > length)
    shapes = {
        "address": _ADDRESS.search(plain),
        "asks": _ASKS.search(text),
        "exclaims": _EXCLAIMS.search(text),
        "name": _INNER_CAPITAL.search(text),
        "title": _TITLE.fullmatch(text.strip()),
        "leads in": tokens[-1:] == [":"],
        "number": "0" in tokens,
    }
    found = [*marks, *(name for name, is_there in shapes.items() if is_there)]
    # Several copies, so that regularisation holds a shape back less than it does a word.
    phrases.update(f"<{name} {copy}>" for name in found for copy in range(4))

    codes = np.frombuffer(f" {' '.join(words)} ".encode("utf-32-le"), dtype="<u4")
    pairs = codes[:-1] * _MULTIPLIER + codes[1:]
    triples = pairs[:-1] * _MULTIPLIER + codes[2:]
    fours = triples[:-1] * _MULTIPLIER + codes[3:]
    return Features(_hashed(words), _hashed(sorted(phrases)), np.unique(fours if len(fours) else triples))


def _hashed(texts: list[str]) -> Hashes:
    return np.array([zlib.crc32(text.encode()) for text in texts], dtype=np.uint32)


def find(known: Hashes, hashes: Hashes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each hash is in a sorted array, and whether it is there at all."""
    places = np.minimum(known.searchsorted(hashes), len(known) - 1)
    return places, known[places] == hashes


def scale_of(hashes: Hashes) -> float:
    """The value of each n-gram in a text. It falls slowly with length, so that one telling word is not drowned."""
    return float(max(len(hashes), 1) ** -0.25)


def novelty_of(familiar: NDArray[np.bool_]) -> list[float]:
    """How many of a text's words no example of a rarer class has. Content shows as words that small talk lacks."""
    strange = len(familiar) - int(np.count_nonzero(familiar))
    share = strange / max(len(familiar), 1)
    return [1.0, share, float(share == 1), float(strange > 0), min(strange, 6) / 6]


@dataclass(frozen=True)
class NgramModel:
    """A fitted classifier. `benchmarks/kinds/fit.py` makes them."""

    labels: tuple[str, ...]
    ngrams: Hashes
    """Sorted, with a row of `weights` each."""
    weights: NDArray[np.int8]
    step: float
    """What 1 in `weights` stands for."""
    familiar: Hashes
    """Sorted: the words that `novelty_of` does not count."""
    novelty_weights: NDArray[np.float64]

    @classmethod
    def load(cls, path: Path) -> NgramModel:
        with np.load(path, allow_pickle=False) as saved:
            labels, step = tuple(saved["labels"].tolist()), float(saved["step"])
            return cls(labels, saved["ngrams"], saved["weights"], step, saved["familiar"], saved["novelty_weights"])

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **vars(self))

    def chances(self, text: str, marks: Sequence[str] = (), *, max_strange: float = 1.0) -> dict[str, float]:
        """The chance of each label.

        Empty if the text is too unlike the examples to tell: most of its character n-grams are new, or more than
        the share `max_strange` of its words are not `familiar`.
        """
        features = features_of(text, marks)
        familiar = find(self.familiar, features.words)[1]
        if np.count_nonzero(~familiar) > max_strange * len(familiar):
            return {}
        scores = np.array(novelty_of(familiar)) @ self.novelty_weights
        for hashes in (features.phrases, features.letters):
            places, seen = find(self.ngrams, hashes)
            if hashes is features.letters and np.count_nonzero(seen) <= _MIN_SEEN * len(seen):
                return {}
            scores += self.weights[places[seen]].sum(axis=0) * (self.step * scale_of(hashes))
        odds = np.exp(scores - scores.max())
        return dict(zip(self.labels, (odds / odds.sum()).tolist(), strict=True))
