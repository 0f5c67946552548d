"""A signal: one named measurement of a trace."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from sar_guard.core.records import Trace
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.pair_table import PairTable


class Input(Enum):
    """What a signal reads beside the question and the answer's text. The guard fetches no more than is read."""

    SAMPLES = auto()
    SAMPLE_LOGPROBS = auto()
    ANSWER_LOGPROBS = auto()
    DOCUMENTS = auto()
    SIMILARITY_MODEL = auto()
    ENTAILMENT_MODEL = auto()
    STANCE_MODEL = auto()
    CHECKER = auto()


class Models(NamedTuple):
    """Each loads when it is first called."""

    similarity: LazyModel
    entailment: LazyModel
    stance: LazyModel
    checker: LazyModel

    def among(self, inputs: frozenset[Input]) -> list[LazyModel]:
        named = {Input.SIMILARITY_MODEL: self.similarity, Input.ENTAILMENT_MODEL: self.entailment}
        named |= {Input.STANCE_MODEL: self.stance, Input.CHECKER: self.checker}
        return [model for each, model in named.items() if each in inputs]


Measure = Callable[[Trace, Models], object]
AskForPairs = Callable[[Trace, PairTable], Callable[[], object]]


@dataclass(frozen=True)
class Signal:
    name: str
    reads: frozenset[Input]
    measure: Measure
    is_instant: bool = False
    """It only copies from the trace. Any other runs in a thread, under the guard's timeout."""


@dataclass(frozen=True)
class PairSignal:
    """A signal made of the similarity model's scores. All of them share one batch, so each returns a reader."""

    name: str
    reads: frozenset[Input]
    ask: AskForPairs
    is_instant = False


def signal(*reads: Input, is_instant: bool = False) -> Callable[[Measure], Signal]:
    """Makes a signal of a function, under the function's name."""
    return lambda measure: Signal(measure.__name__, _with_implied(reads), measure, is_instant)


def pair_signal(*reads: Input) -> Callable[[AskForPairs], PairSignal]:
    return lambda ask: PairSignal(ask.__name__, _with_implied([*reads, Input.SIMILARITY_MODEL]), ask)


def _with_implied(reads: Iterable[Input]) -> frozenset[Input]:
    given = frozenset(reads)
    return given | {Input.SAMPLES} if Input.SAMPLE_LOGPROBS in given else given
