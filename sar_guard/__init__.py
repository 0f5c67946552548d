"""Tells a LangChain app when its self-hosted model is guessing, and acts on it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sar_guard.adapters.langchain.graph_edges import route_by_verdict
    from sar_guard.adapters.langchain.local_model import LocalChatModel
    from sar_guard.adapters.langchain.messages import get_verdict
    from sar_guard.core.evidence import Evidence
    from sar_guard.core.records import Generation, Record, Trace, Verdict
    from sar_guard.guard import SARGuard
    from sar_guard.models.similarity.protocol import Similarity
    from sar_guard.models.similarity.registry import register_similarity
    from sar_guard.offline.calibration.calibrate import calibrate
    from sar_guard.offline.calibration.goals import CannotCertifyError
    from sar_guard.offline.variability.collect import collect
    from sar_guard.offline.variability.compare import compare
    from sar_guard.offline.variability.comparison import Comparison
    from sar_guard.policy.actions import (
        Abstain,
        Clarify,
        Consensus,
        Flag,
        Mark,
        Raise,
        Reroute,
        Review,
        Trim,
        UncertainAnswer,
        UncertainAnswerError,
    )
    from sar_guard.policy.profile import Profile
    from sar_guard.scoring.estimators import register_estimator
    from sar_guard.telemetry.background import BackgroundSink, LoggingSink
    from sar_guard.telemetry.json_lines import JsonLinesSink
    from sar_guard.telemetry.open_telemetry import OpenTelemetrySink
    from sar_guard.telemetry.prometheus import PrometheusSink

__all__ = [
    "Abstain",
    "BackgroundSink",
    "CannotCertifyError",
    "Clarify",
    "Comparison",
    "Consensus",
    "Evidence",
    "Flag",
    "Generation",
    "JsonLinesSink",
    "LocalChatModel",
    "LoggingSink",
    "Mark",
    "OpenTelemetrySink",
    "Profile",
    "PrometheusSink",
    "Raise",
    "Record",
    "Reroute",
    "Review",
    "SARGuard",
    "Similarity",
    "Trace",
    "Trim",
    "UncertainAnswer",
    "UncertainAnswerError",
    "Verdict",
    "calibrate",
    "collect",
    "compare",
    "get_verdict",
    "register_estimator",
    "register_similarity",
    "route_by_verdict",
]

# Names load on first use: LangChain's model classes alone take a second to import.
_MODULES = {
    "Abstain": "policy.actions",
    "BackgroundSink": "telemetry.background",
    "CannotCertifyError": "offline.calibration.goals",
    "Clarify": "policy.actions",
    "Comparison": "offline.variability.comparison",
    "Consensus": "policy.actions",
    "Evidence": "core.evidence",
    "Flag": "policy.actions",
    "Generation": "core.records",
    "JsonLinesSink": "telemetry.json_lines",
    "LocalChatModel": "adapters.langchain.local_model",
    "LoggingSink": "telemetry.background",
    "Mark": "policy.actions",
    "OpenTelemetrySink": "telemetry.open_telemetry",
    "Profile": "policy.profile",
    "PrometheusSink": "telemetry.prometheus",
    "Raise": "policy.actions",
    "Record": "core.records",
    "Reroute": "policy.actions",
    "Review": "policy.actions",
    "SARGuard": "guard",
    "Similarity": "models.similarity.protocol",
    "Trace": "core.records",
    "Trim": "policy.actions",
    "UncertainAnswer": "policy.actions",
    "UncertainAnswerError": "policy.actions",
    "Verdict": "core.records",
    "calibrate": "offline.calibration.calibrate",
    "collect": "offline.variability.collect",
    "compare": "offline.variability.compare",
    "get_verdict": "adapters.langchain.messages",
    "register_estimator": "scoring.estimators",
    "register_similarity": "models.similarity.registry",
    "route_by_verdict": "adapters.langchain.graph_edges",
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
