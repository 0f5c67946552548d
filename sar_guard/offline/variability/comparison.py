"""The result of a comparison, in figures and in words."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sar_guard.core import extras
from sar_guard.offline.variability.self_check import SelfCheck
from sar_guard.offline.variability.table import Table

Conclusion = Literal["identical", "different", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Difference:
    """One system against the baseline, over the prompts that both have.

    `docs/reference/formats.md` explains each field.
    """

    conclusion: Conclusion
    summary: str
    prompts: int
    mean: float
    baseline_mean: float
    mean_difference: float
    is_more_variable: bool
    interval: tuple[float, float] | None = None
    effect_size: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    p_permutation: float | None = None
    p_equivalence: float | None = None
    prompts_needed: int | None = None
    at_ceiling: int | None = None
    self_check: SelfCheck | None = None

    @property
    def is_capped(self) -> bool:
        """Most counts are at their ceiling, where no difference can show."""
        return 2 * (self.at_ceiling or 0) > self.prompts


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. Print it to see one sentence for each system.

    Attributes:
        baseline: The name of the system that the others were compared with.
        metric: What was measured for each prompt.
        alpha: The accepted chance of a false alarm.
        margin: The smallest difference that matters.
        systems: The result for each other system, by name. Its `conclusion` is `identical`, `different`, `equivalent`
            or `inconclusive`. `docs/reference/formats.md` explains the other fields.
        warnings: What was left out of the data, or may mislead.
    """

    baseline: str
    metric: str
    alpha: float
    margin: float
    systems: dict[str, Difference]
    warnings: list[str]
    _table: Table = field(repr=False, compare=False)

    def __str__(self) -> str:
        return "\n".join(f"{found.conclusion}: {found.summary}" for found in self.systems.values())

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain JSON, as `sar-guard compare --json` prints them."""
        head = {"baseline": self.baseline, "metric": self.metric, "alpha": self.alpha, "margin": self.margin}
        systems = {name: asdict(found) for name, found in self.systems.items()}
        return head | {"systems": systems, "warnings": list(self.warnings)}

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write a report as one HTML file, which loads nothing else. It needs the `evaluation` extra."""
        extras.require("evaluation")
        from sar_guard.offline.reports.comparison import render

        Path(path).write_text(render(self), encoding="utf-8", errors="backslashreplace")

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table for a spreadsheet. `compare` can read it back."""
        from sar_guard.offline.reports.sheets import table_as_csv

        Path(path).write_bytes(table_as_csv(self._table))


def failures(comparison: Comparison, *, grown: bool, inconclusive: bool) -> list[str]:
    """The summaries of the systems that are to fail a build."""
    return [
        found.summary
        for found in comparison.systems.values()
        if (grown and found.conclusion == "different" and found.is_more_variable)
        or (
            inconclusive
            and (found.conclusion == "inconclusive" or (found.conclusion == "identical" and found.is_capped))
        )
    ]
