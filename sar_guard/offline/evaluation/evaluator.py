"""Takes files of traces from rows to results."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from pydantic import ValidationError

from sar_guard.core.errors import ScoringError, describe_invalid
from sar_guard.core.records import Trace
from sar_guard.engine.engine import Engine
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.offline.data_file import DataError
from sar_guard.offline.evaluation.correctness import Labeller, NoLabelError
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.offline.evaluation.measurer import Measurer
from sar_guard.offline.evaluation.summary import Summary, summarise
from sar_guard.offline.pair_cache import Meter, PairStore, cached, with_cached_models
from sar_guard.offline.trace_file import Row


@dataclass(frozen=True)
class ModelNames:
    similarity: str
    correctness: str
    compared: list[str]
    device: str
    precision: str


class Evaluator:
    """Making one loads every model that it will need."""

    def __init__(
        self, engine: Engine, names: ModelNames, store: PairStore, rule: Rule, threshold: float, seed: int
    ) -> None:
        self._seeds = count(seed)  # Sets are resampled independently, or their mean's interval would be wrong.
        meter = Meter()

        def named(name: str) -> LazyModel:
            return cached(LazyModel("a model", name, names.device, names.precision), store, meter)

        engine = with_cached_models(engine, store, meter)
        compared = {name: named(name) for name in [names.similarity, *names.compared] if names.compared}
        self._measure = Measurer(engine, meter, compared)
        similarity = named(names.correctness) if rule is Rule.SIMILARITY else None
        self._label = Labeller(rule, threshold, similarity, prefers_a_judge=True)

    def evaluate(self, name: str, rows: Iterable[Row]) -> Summary:
        """A row that is no trace, or that cannot be told right or wrong, is left out and listed."""
        measured, left_out = [], []
        for row in rows:
            try:
                trace = _trace_of(row)
                measured.append(self._measure(trace, self._label(trace)))
            except (DataError, NoLabelError, ScoringError) as error:
                left_out.append(f"line {row.line}: {error}")
        if not measured:
            raise DataError(f"no row can be evaluated; {left_out[0]}")
        settings = self._measure.engine.settings
        return summarise(name, measured, left_out, settings, self._measure.answer_tokens, next(self._seeds))


def _trace_of(row: Row) -> Trace:
    if row.problem or not isinstance(row.value, Mapping):
        raise DataError(row.problem or "a trace is an object with question, answer and samples")
    try:
        trace = Trace.model_validate(row.value)
    except ValidationError as error:
        raise DataError(describe_invalid(error)) from None
    return trace if trace.id is not None else trace.model_copy(update={"id": f"line {row.line}"})
