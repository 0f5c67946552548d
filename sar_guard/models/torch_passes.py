"""Every pass of a torch model runs under `torch_pass`, since torch has state that belongs to the whole process.

cuDNN's attention is off during a pass: it plans anew for each shape, and our shapes seldom repeat. torch's own
`sdpa_kernel` would not do, for two threads that overlap would restore each other's setting.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sar_guard.models.forks import ForkSafeLock, reset_in_child
from sar_guard.models.passes import model_pass


class _TorchPasses:
    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._running: set[object] = set()
        self._apps_cudnn = True
        reset_in_child(self, _TorchPasses._end_all)

    @contextmanager
    def one(self) -> Iterator[None]:
        with model_pass():
            with self._lock:
                if not self._running:
                    self._apps_cudnn = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
                    torch.backends.cuda.enable_cudnn_sdp(False)
                self._running.add(own := object())
            try:
                yield
            finally:
                with self._lock:
                    self._running.discard(own)
                    if not self._running:
                        torch.backends.cuda.enable_cudnn_sdp(self._apps_cudnn)

    def _end_all(self) -> None:
        if self._running:
            torch.backends.cuda.enable_cudnn_sdp(self._apps_cudnn)
        self._running = set()


torch_pass = _TorchPasses().one
