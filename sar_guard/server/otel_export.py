"""Sends verdicts to an OpenTelemetry collector, as the standard `OTEL_*` variables say."""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from sar_guard.core import extras
from sar_guard.telemetry.open_telemetry import OpenTelemetrySink

_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc",
}


class ExportingSink(OpenTelemetrySink):
    """With providers of its own: the global ones may be those of the ASGI host."""

    def __init__(self, *, texts: bool) -> None:
        extras.require("telemetry", "opentelemetry.sdk")
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        of_spans, of_logs = _exporters("TRACES"), _exporters("LOGS")
        resource = Resource.create({SERVICE_NAME: "sar-guard"}).merge(OTELResourceDetector().detect())
        logs = _public_or_not("opentelemetry.sdk", "logs")
        spans, events = TracerProvider(resource=resource), logs.LoggerProvider(resource=resource)
        if of_spans:
            spans.add_span_processor(BatchSpanProcessor(import_module(f"{of_spans}.trace_exporter").OTLPSpanExporter()))
        if of_logs:
            batched = import_module(f"{logs.__name__}.export").BatchLogRecordProcessor
            events.add_log_record_processor(batched(_public_or_not(of_logs, "log_exporter").OTLPLogExporter()))
        self._providers: tuple[Any, ...] = (spans, events)
        super().__init__(spans, logger_provider=events, texts=texts)

    def flush(self) -> None:
        super().flush()
        for provider in self._providers:
            provider.force_flush()


def _exporters(signal: str) -> str | None:
    """The package that sends this signal, or None if it is turned off."""
    wanted = _variable(f"OTEL_{signal}_EXPORTER") or "otlp"
    if wanted == "none":
        return None
    if wanted != "otlp":
        raise ValueError(f"OTEL_{signal}_EXPORTER must be otlp or none, not {wanted!r:.40}")
    protocol = _variable(f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL") or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if not (package := _EXPORTERS.get(protocol or "http/protobuf")):
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_EXPORTERS)}, not {protocol!r:.40}")
    try:
        import_module(package)
    except ImportError:
        name = package.replace(".", "-")
        raise ModuleNotFoundError(f"otel needs its exporter; run: pip install {name}", name=package) from None
    return package


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _public_or_not(package: str, module: str) -> ModuleType:
    """The modules for logs have their public names since 1.46."""
    return import_module(f"{package}.{module}" if find_spec(f"{package}.{module}") else f"{package}._{module}")
