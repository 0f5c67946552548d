"""Each private part of Python or OpenTelemetry that we use still does what we rely on."""

import subprocess
import sys

from sar_guard.telemetry import _private

PROGRAM = """
import threading
from sar_guard.telemetry import _private

released = threading.Event()
threading.Thread(target=lambda: print(released.wait(20))).start()
_private.before_threads_end(released.set)
"""


def test_the_hook_runs_before_python_waits_for_its_threads():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "True\n"


def test_open_telemetry_has_a_logger_that_emits():
    assert callable(_private.open_telemetry_logs().get_logger("test").emit)
