"""Prometheus metrics. `docs/reference/formats.md` lists them."""

import threading
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sar_guard.core import extras
from sar_guard.core.records import Record, Rerouted, Usage, Verdict
from sar_guard.telemetry.backlog import watch_drops
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.sinks import RecordSink

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Counter

_CONFIDENCES = [step / 20 for step in range(1, 21)]
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_MOST_MODELS = 100  # Each is a set of series, and a caller may choose the name.
_MOST_TARGETS = 10
_LONGEST_LABEL = 120

_by_registry: "WeakKeyDictionary[Any, _Metrics]" = WeakKeyDictionary()
_lock = threading.Lock()


class PrometheusSink(RecordSink):
    """Keeps Prometheus metrics of the verdicts, which `docs/reference/formats.md` lists.

    Serve the registry as usual, as with `prometheus_client.start_http_server`. That library's multiprocess mode works
    too. It needs the `telemetry` extra.

    Args:
        registry: Where the metrics are kept. The default is the library's global registry.
        guard: The value of the label `guard`, which tells this guard's series from another's.
    """

    def __init__(self, registry: "CollectorRegistry | None" = None, *, guard: str = "default") -> None:
        extras.require("telemetry")
        from prometheus_client import REGISTRY

        registry = REGISTRY if registry is None else registry
        with _lock:
            if registry not in _by_registry:
                _by_registry[registry] = _Metrics(registry)
        self._metrics, self._guard = _by_registry[registry], _label(guard)
        self._models: set[str] = set()
        self._targets: set[str] = set()

    def __call__(self, verdict: Verdict, /) -> None:
        record, metrics = verdict if isinstance(verdict, Record) else Origin().record(verdict), self._metrics
        who = (self._guard, self._model_label(record))
        if record.decision:
            metrics.reviews.labels(*who, record.decision).inc()
            return
        metrics.verdicts.labels(*who, record.status, _label(record.action), str(record.shadow).lower()).inc()
        if record.confidence is not None:
            metrics.confidence.labels(*who, _label(record.estimator)).observe(record.confidence)
        if record.timings:
            for step, seconds in [*record.timings.items(), ("total", sum(record.timings.values()))]:
                metrics.seconds.labels(*who, step).observe(seconds)
        _count(metrics.tokens, who, record.usage)
        _count(metrics.answer_tokens, who, record.answer_usage)
        if reroute := record.reroute:
            route = (*who, self._target_label(reroute), str(record.shadow).lower())
            metrics.reroutes.labels(*route, "failed" if reroute.error else "answered").inc()
            _count(metrics.reroute_tokens, route, reroute.usage)
        if record.drift is not None:
            metrics.drift.labels(self._guard).set(record.drift)

    def _model_label(self, record: Record) -> str:
        """A name earns its label by an answer, so that those which a server refuses leave room for the real ones."""
        if not record.model:
            return "unknown"
        has_answered = record.status != "failed" or record.response_id or record.samples
        model = _label(record.model)
        if has_answered and len(self._models) < _MOST_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"

    def _target_label(self, reroute: Rerouted) -> str:
        target = _label(reroute.model or "unknown")
        if len(self._targets) < _MOST_TARGETS:
            self._targets.add(target)
        return target if target in self._targets else "other"


def _count(tokens: "Counter", labels: tuple[str, ...], usage: Usage | None) -> None:
    if usage:
        tokens.labels(*labels, "input").inc(max(0, usage.input_tokens))
        tokens.labels(*labels, "output").inc(max(0, usage.output_tokens))


class _Metrics:
    def __init__(self, registry: "CollectorRegistry") -> None:
        from prometheus_client import Counter, Gauge, Histogram

        def metric(kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
            return kind(f"sar_guard_{name}", meaning, ["guard", *labels], registry=registry, **options)

        self.verdicts = metric(Counter, "verdicts", "Verdicts.", "model", "status", "action", "shadow")
        self.reviews = metric(Counter, "reviews", "Reviewers' decisions.", "model", "decision")
        self.confidence = metric(Histogram, "confidence", "Confidence.", "model", "estimator", buckets=_CONFIDENCES)
        self.seconds = metric(Histogram, "latency_seconds", "The guard's time.", "model", "step", buckets=_SECONDS)
        self.tokens = metric(Counter, "extra_tokens", "Tokens that the samples cost.", "model", "direction")
        self.answer_tokens = metric(Counter, "answer_tokens", "Tokens of the answers.", "model", "direction")
        route = ("model", "target", "shadow")
        self.reroutes = metric(Counter, "reroutes", "Calls to a reroute target.", *route, "outcome")
        self.reroute_tokens = metric(Counter, "reroute_tokens", "Tokens of a target's answers.", *route, "direction")
        self.drift = metric(
            Gauge, "drift", "1 while confidence differs from the profile's.", multiprocess_mode="livemax"
        )
        registry.register(_dropped_records())


@cache
def _dropped_records() -> "Counter":
    """One for the process, whose queues belong to no registry."""
    from prometheus_client import Counter

    dropped = Counter("sar_guard_dropped_records", "Records that were lost.", ["queue"], registry=None)
    watch_drops(lambda queue, count: dropped.labels(queue).inc(count))
    return dropped


def _label(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in str(text)[:_LONGEST_LABEL])
