"""What an evaluation finds: the content of `results.json`. `docs/reference/formats.md` explains each field."""

from dataclasses import dataclass, field
from typing import Any

Interval = tuple[float, float]


@dataclass
class Cost:
    """Means for one answer."""

    sample_tokens: float
    pairs: float
    milliseconds: float


@dataclass
class Quality:
    auroc: float | None = None
    auroc_interval: Interval | None = None
    difference_from_sar: float | None = None
    difference_interval: Interval | None = None
    prr: float | None = None
    cost: Cost | None = None
    failed: int = 0
    message: str | None = None
    risk_coverage: dict[str, list[float]] | None = None


@dataclass
class Study:
    """The AUROC of each estimator at each value of one setting; None where there is no number."""

    values: list[Any]
    auroc: dict[str, list[float | None]]
    unscored: list[int]
    """At each value, the rows where an estimator failed, and which count as confidence 0."""


@dataclass
class RelevanceBins:
    edges: list[float]
    count: list[int]
    uncertainty_share: list[float]
    mean_share: list[float | None]


@dataclass
class Example:
    id: str | int
    question: str
    words: list[tuple[str, float]]
    """The answer, each word with its doubt."""
    answers: list[str]
    samples: list[tuple[str, int]]
    confidence: float


@dataclass
class AtThreshold:
    threshold: float
    coverage: float
    error: float | None


@dataclass
class OfKind:
    """The rows of one kind of reply, under the first estimator."""

    rows: int
    right: int
    skipped: int
    mean_confidence: float | None
    auroc: float | None
    auroc_interval: Interval | None


@dataclass
class OfSignals:
    """`sar_auto` with one set of signals."""

    name: str
    tokens: float
    """Generated beyond the answer, in the mean."""
    auroc: float
    auroc_interval: Interval


@dataclass
class SetResult:
    name: str
    models: list[str]
    rows: int
    right: int
    correctness: dict[str, int]
    left_out: list[str]
    warnings: dict[str, int]
    message: str | None
    estimators: dict[str, Quality]
    at_threshold: AtThreshold | None = None
    judges: list[str] = field(default_factory=list)
    """The models whose labels count."""
    kinds: dict[str, OfKind] = field(default_factory=dict)
    evidence: list[OfSignals] = field(default_factory=list)
    studies: dict[str, Study] = field(default_factory=dict)
    relevance: dict[str, RelevanceBins] = field(default_factory=dict)
    confident_wrong: list[Example] = field(default_factory=list)
    unsure_right: list[Example] = field(default_factory=list)
    answers: list[dict[str, Any]] = field(default_factory=list)


@dataclass(kw_only=True)
class Results:
    version: int = 1
    settings: dict[str, Any]
    mean: dict[str, Quality]
    sets: list[SetResult]
