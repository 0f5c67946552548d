"""Scores the rows of a trace file on a Ray cluster, with Ray Data."""

import json
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from itertools import chain, islice
from typing import Any

from sar_guard.core.errors import ModelLoadError
from sar_guard.guard import SARGuard, engine_of
from sar_guard.offline.trace_file import Row

Judge = Callable[[SARGuard, Row], dict[str, Any]]

_ROWS_A_BLOCK = 32


class ClusterError(Exception):
    pass


class _Scorer:
    def __init__(self, settings: Mapping[str, Any], judge: Judge) -> None:
        self._guard, self._judge = SARGuard(**settings), judge

    def __call__(self, block: Mapping[str, Any]) -> dict[str, list[str]]:
        try:
            for load in engine_of(self._guard).needed_models:
                load()
        except ModelLoadError as error:
            return {"verdict": [""], "problem": [str(error)]}
        verdicts = [json.dumps(self._judge(self._guard, pickle.loads(row))) for row in block["row"]]
        return {"verdict": verdicts, "problem": [""] * len(verdicts)}


def score_on_ray(address: str, rows: Iterator[Row], settings: Mapping[str, Any], judge: Judge) -> Iterator[Any]:
    """The verdicts, in the rows' order. The file is read here, so the workers need not see it."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import pyarrow
    import ray

    with _connected(address):
        blocks: list[Any] = []
        while block := list(islice(rows, _ROWS_A_BLOCK)):  # The object store spills to disk what does not fit.
            blocks.append(ray.put(pyarrow.table({"row": [pickle.dumps(row) for row in block]})))
        on_gpu = _wants_gpu(settings, has_one="GPU" in ray.cluster_resources())
        places = int(ray.cluster_resources().get("GPU" if on_gpu else "CPU", 1))
        scored = ray.data.from_arrow_refs(blocks).map_batches(
            _Scorer,
            fn_constructor_args=({**settings, "device": "cuda" if on_gpu else "cpu"}, judge),
            batch_size=None,
            num_cpus=1,
            num_gpus=int(on_gpu),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=max(1, min(places, len(blocks)))),
        )
        with redirect_stdout(sys.stderr):
            results = iter(scored.iter_rows())
            first = next(results)
        for result in chain([first], results):
            if result["problem"]:
                raise ClusterError(f"on the cluster: {result['problem']}")
            yield json.loads(result["verdict"])


def _wants_gpu(settings: Mapping[str, Any], *, has_one: bool) -> bool:
    device = settings["device"]
    if device.startswith("cuda") and not has_one:
        raise ClusterError("the Ray cluster has no GPU")
    runs_a_model = any(not model.is_remote for model in engine_of(SARGuard(**settings)).needed_models)
    return has_one and runs_a_model and device != "cpu"


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    try:
        with redirect_stdout(sys.stderr):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise ClusterError(f"cannot join the Ray cluster at {address}: {str(error).partition(chr(10))[0]}") from None
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        yield
    except ray.exceptions.RayError as error:
        raise ClusterError(f"the Ray cluster failed: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ray.shutdown()
