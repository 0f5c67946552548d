from .adapters.langchain.graph_edges import route_by_verdict
from .adapters.langchain.langsmith_sink import LangSmithSink
from .adapters.langchain.local_model import LocalChatModel
from .core.evidence import Evidence
from .core.records import Generation, Record, Source, Trace, Verdict
from .core.verdict_of import get_verdict
from .guard import SARGuard
from .models.similarity.protocol import Similarity
from .models.similarity.registry import register_similarity
from .offline.calibration.calibrate import calibrate
from .offline.calibration.goals import CannotCertifyError
from .offline.variability.collect import collect
from .offline.variability.compare import compare
from .offline.variability.comparison import Comparison
from .policy.actions import (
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
from .policy.profile import Profile
from .scoring.estimators import register_estimator
from .telemetry.background import BackgroundSink, LoggingSink
from .telemetry.json_lines import JsonLinesSink
from .telemetry.langfuse_sink import LangfuseSink
from .telemetry.open_telemetry import OpenTelemetrySink
from .telemetry.prometheus import PrometheusSink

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
    "LangSmithSink",
    "LangfuseSink",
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
    "Source",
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
