"""Runs a graph on the CPU."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from sar_guard.models.forks import reset_in_child
from sar_guard.models.similarity.onnx.graph import Graph, Value

_ONLY_FATAL = 4  # Errors reach us as exceptions.
_OUT_OF_MEMORY = re.compile(r"allocate memory|bad.alloc")


class Session:
    """For one thread at a time."""

    def __init__(self, write: Callable[[Graph], Value]) -> None:
        self._write, self._threads = write, _threads()
        self._session: onnxruntime.InferenceSession | None = self._start()
        if self._threads > 1:
            reset_in_child(self, Session._abandon)

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
        self._session = self._session or self._start()
        try:
            outputs: NDArray[np.float32] = self._session.run(None, inputs)[0]
        except Exception as error:  # Its classes have no common base.
            if _OUT_OF_MEMORY.search(str(error)):
                raise MemoryError("ONNX Runtime ran out of memory") from error
            raise
        return outputs

    def _start(self) -> onnxruntime.InferenceSession:
        session = self._build()
        # Building frees two copies of the weights, and glibc would keep their memory.
        with suppress(AttributeError, OSError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)
        return session

    def _build(self) -> onnxruntime.InferenceSession:
        graph = Graph()
        model = graph.serialized(self._write(graph))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, _ONLY_FATAL
        options.enable_mem_pattern = False  # It would keep a plan for every shape, and ours seldom repeat.
        # Threads that spin take the cores from the app, and from a language model on the same machine.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        files = [weight.reshape(-1).view(np.uint8) for weight in graph.weights.values()]
        options.add_external_initializers_from_files_in_memory(list(graph.weights), files, list(map(len, files)))
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def _abandon(self) -> None:
        """A child has none of the session's threads, and freeing it would wait for them for ever."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None


def _threads() -> int:
    """As torch counts them. ONNX Runtime's own count ignores both limits, and pins its threads to cores."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
