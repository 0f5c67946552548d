"""From responses to a table: how much each system varies on each prompt."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from sar_guard.core.evidence import Floats
from sar_guard.core.limits import MAX_RUNS
from sar_guard.core.reasoning import without_thoughts
from sar_guard.models.similarity.protocol import PairModel
from sar_guard.offline.data_file import DataError
from sar_guard.offline.variability.items import Extractor, plain
from sar_guard.offline.variability.responses import Response
from sar_guard.offline.variability.table import Metric, Table, check_size, listed
from sar_guard.signals.meanings import cluster

FEWEST_RUNS = 2

_Runs = dict[str, list[Response]]
"""One prompt's, by system."""


def table_of_responses(
    responses: Iterable[Response], metric: Metric, extract: Extractor, entailment: Callable[[], PairModel]
) -> Table:
    by_prompt: dict[str, _Runs] = defaultdict(lambda: defaultdict(list))
    systems: dict[str, None] = {}
    for response in responses:
        by_prompt[response.prompt][response.system].append(response)
        systems[response.system] = None
        check_size(len(by_prompt), len(systems))
    if any(len(own) > MAX_RUNS for runs in by_prompt.values() for own in runs.values()):
        raise DataError(f"the limit is {MAX_RUNS:,} runs of a system on a prompt")
    table = Table(list(by_prompt), {system: np.full(len(by_prompt), math.nan) for system in systems}, metric)
    measuring = _Measuring(table, extract, entailment)
    for row, runs in enumerate(by_prompt.values()):
        measuring.add(row, runs)
    return measuring.finished()


class _Measuring:
    def __init__(self, table: Table, extract: Extractor, entailment: Callable[[], PairModel]) -> None:
        self._table, self._extract, self._entailment = table, extract, entailment
        self._is_confidence = table.metric.name == "confidence"
        self._runs: list[dict[str, NDArray[Any]]] = []
        """Each run's confidence, or the number of its variant."""
        self._evened: list[int] = []
        self._uneven: list[str] = []
        self._seen: Counter[str] = Counter()
        self._lacking: Counter[str] = Counter()

    def add(self, row: int, runs: _Runs) -> None:
        values = self._variants(row, runs)
        for system, own in runs.items():
            self._seen[system] += len(own)
            if self._is_confidence:
                values[system] = np.array([each.confidence for each in own if not math.isnan(each.confidence)])
                self._lacking[system] += len(own) - len(values[system])
        # One system that barely ran must not even two others down to where they look alike.
        second_most = sorted([0, 0, *map(len, values.values())])[-2]
        fewest = 1 if self._is_confidence else max(FEWEST_RUNS, second_most / 2)
        values = {system: own for system, own in values.items() if len(own) >= fewest}
        sizes = set(map(len, values.values()))
        self._runs.append(values)
        self._evened.append(evened := min(sizes, default=1))
        self._uneven += [self._table.prompts[row]] if len(sizes) > 1 and not self._is_confidence else []
        for system, each in values.items():
            self._table.columns[system][row] = each.mean() if self._is_confidence else self._expected(each, evened)

    def finished(self) -> Table:
        table, lacked = self._table, "confidence" if self._is_confidence else "key item"
        if not self._seen:
            raise DataError("there are no responses")
        bare = [name for name, seen in self._seen.items() if self._lacking[name] == seen]
        if self._is_confidence and bare:
            raise DataError(f"the responses of {listed(bare)} have no confidence; collect them from guard.wrap(system)")
        if bare:
            raise DataError(
                f"for {listed(bare)}, no response has a key item, so all would look alike; check the key items"
            )
        fate = "are left out" if self._is_confidence else "count as one variant"
        table.warnings += [
            f"{count} of the {self._seen[system]} responses of {system!r} have no {lacked}, and {fate}"
            for system, count in (+self._lacking).items()
        ]
        if self._uneven:
            table.warnings.append(
                f"the systems have unequal runs of {listed(self._uneven)}; each value there is what the fewest runs"
                f" (down to {min(filter(lambda runs: runs > 1, self._evened))}) would give on average"
            )
        if not self._is_confidence:
            table.ceilings = np.array(self._evened, dtype=float) if table.metric.is_count else np.log2(self._evened)
        table.redeal = self._redeal
        return table

    def _variants(self, row: int, runs: _Runs) -> dict[str, NDArray[Any]]:
        """Numbers that the systems share, so that their runs can be pooled."""
        responses = [response for own in runs.values() for response in own]
        found = [self._extract(without_thoughts(response.text)) for response in responses]
        if not self._is_confidence:
            self._lacking.update(response.system for response, items in zip(responses, found, strict=True) if not items)
        shown = ["(not JSON)" if items is None else ", ".join(items) or "(no key item)" for items in found]
        keys = self._keys(self._table.prompts[row], found, shown)
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        numbered = {}
        for system in runs:
            own = [at for at, response in enumerate(responses) if response.system == system]
            first = {keys[at]: shown[at] for at in reversed(own)}
            counts = Counter(keys[at] for at in own).most_common()
            self._table.variants[system, row] = [(first[key], count) for key, count in counts]
            numbered[system] = np.array([numbers[keys[at]] for at in own])
        return numbered

    def _keys(self, prompt: str, found: Sequence[list[str] | None], shown: Sequence[str]) -> list[Hashable]:
        if self._table.metric.name == "meanings":
            # Sorted, since a text joins the first cluster that fits: no system may come first.
            texts = sorted({text for text, items in zip(shown, found, strict=True) if items})
            meanings = dict(zip(texts, cluster(self._entailment(), prompt, texts).tolist(), strict=True))
            return [meanings.get(text, text) for text in shown]
        kind: Any = frozenset if self._table.metric.name == "sets" else tuple
        return [None if items is None else kind(map(plain, items)) for items in found]

    def _expected(self, variants: NDArray[Any], runs: int) -> float:
        """The mean over all ways to keep only so many of the runs."""
        counts = np.unique(variants, return_counts=True)[1]
        if runs == len(variants):
            return float(self._of_counts(counts, runs).sum())
        kept = np.arange(runs + 1)
        return float(
            (stats.hypergeom.pmf(kept, len(variants), counts[:, None], runs) * self._of_counts(kept, runs)).sum()
        )

    def _of_counts(self, counts: NDArray[Any], runs: int) -> Floats:
        """What a variant that came so many times adds to the value."""
        return np.asarray(
            counts > 0 if self._table.metric.is_count else special.entr(counts / runs) / math.log(2), float
        )

    def _redeal(self, system: str, baseline: str, row: int, count: int, generator: np.random.Generator) -> Floats:
        own, other = self._runs[row][system], self._runs[row][baseline]
        pooled = generator.permuted(np.tile(np.concatenate([own, other]), (count, 1)), axis=1)
        if self._is_confidence:
            return np.asarray(pooled[:, : len(own)].mean(axis=1) - pooled[:, len(own) :].mean(axis=1))
        runs, kinds = self._evened[row], pooled.max() + 1
        first, second = (
            np.bincount((hand + kinds * np.arange(count)[:, None]).ravel(), minlength=count * kinds).reshape(count, -1)
            for hand in (pooled[:, :runs], pooled[:, runs : 2 * runs])
        )
        return np.asarray((self._of_counts(first, runs) - self._of_counts(second, runs)).sum(axis=1).round(12))
