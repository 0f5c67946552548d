"""A number for each prompt and system."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.limits import MAX_COMPARED_PROMPTS, MAX_COMPARED_SYSTEMS
from sar_guard.offline.data_file import DataError, column_key


class Metric(NamedTuple):
    name: str
    unit: str
    least_margin: float
    """Where a tenth of the baseline's mean is smaller, this is the default margin."""
    is_count: bool = False
    grows_with_variability: bool = True


METRICS = {
    metric.name: metric
    for metric in (
        Metric("lists", "distinct ordered lists", 0.5, is_count=True),
        Metric("sets", "distinct sets", 0.5, is_count=True),
        Metric("meanings", "distinct meanings", 0.5, is_count=True),
        Metric("entropy", "bits of entropy", 0.1),
        Metric("confidence", "confidence", 0.02, grows_with_variability=False),
    )
}


@dataclass
class Table:
    prompts: list[str]
    columns: dict[str, Floats]
    """By system. NaN is a missing cell."""
    metric: Metric
    ceilings: Floats | None = None
    """For each prompt, the value at which every run differs."""
    variants: dict[tuple[str, int], list[tuple[str, int]]] = field(default_factory=dict)
    """By system and row: what was counted, and how often, commonest first."""
    redeal: Callable[[str, str, int, int, np.random.Generator], Floats] | None = None
    """For two systems and a row: so many differences that arise when their runs are pooled and dealt out anew."""
    warnings: list[str] = field(default_factory=list)

    def system_named(self, name: str) -> str:
        if name in self.columns:
            return name
        if len(alike := [system for system in self.columns if column_key(system) == column_key(name)]) == 1:
            return alike[0]
        raise DataError(f"there is no system named {name!r}; there are {', '.join(map(repr, self.columns)):.300}")

    def paired_rows(self, system: str, baseline: str) -> list[int]:
        return np.flatnonzero(~np.isnan(self.columns[system] + self.columns[baseline])).tolist()


def check_size(prompts: int, systems: int) -> None:
    if prompts > MAX_COMPARED_PROMPTS or systems > MAX_COMPARED_SYSTEMS:
        raise DataError(f"the limits are {MAX_COMPARED_PROMPTS:,} prompts and {MAX_COMPARED_SYSTEMS} systems")


def listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.50}" for name in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
