"""Classifiers on ONNX Runtime, for a CPU. Their graphs are built from the publisher's weights, with no torch."""

import os

# ONNX Runtime reports its use to Microsoft, unless it finds this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
