"""Times whole calls to llama.cpp, unguarded and guarded."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed.shared import MAX_TOKENS, evenly, guarded_call, say, seconds
from sar_guard import SARGuard
from sar_guard.cli.chat_models import served_model
from tests.support import servers

# Near the median confidence of each on the stored traces, where stopping early is hardest.
THRESHOLDS = {"sar": 0.6, "sar_plus": 0.3}


def measure(folder: Path, work: Path, rows: dict[str, int], base_url: str | None) -> dict:
    with ExitStack() as stack:
        slots = ("-np", "5", "--kv-unified")
        base_url = base_url or stack.enter_context(servers.llama_cpp(work, *slots, threads=torch.get_num_threads())).url
        return {kind: _of_kind(base_url, evenly(folder, kind, count), kind) for kind, count in rows.items()}


def _of_kind(base_url: str, traces: list[dict], kind: str) -> dict:
    llm = served_model(base_url, None, MAX_TOKENS[kind], timeout=600)
    verdicts: dict[str, list] = {estimator: [] for estimator in THRESHOLDS}
    calls = {"unguarded": llm.invoke}
    for estimator, threshold in THRESHOLDS.items():
        guard = SARGuard(estimator=estimator, threshold=threshold, adaptive=True, timeout=600, device="cpu")
        guard.warm_up()
        calls[estimator] = partial(_keep_verdict, guard.wrap(llm), verdicts[estimator])
    found = {"model": llm.model_name}
    # A whole pass for each: asked twice in a row, the server would have the prompt in its cache.
    for name, call in calls.items():
        say(f"{len(traces)} {kind} on llama.cpp, {name}")
        llm.invoke([traces[0]["messages"][0], ("user", "Are you ready?")])
        found[name] = [seconds(call, trace["messages"]) for trace in traces]
    return found | {"samples": {name: [verdict.samples for verdict in each] for name, each in verdicts.items()}}


def _keep_verdict(app: object, verdicts: list, messages: list) -> None:
    verdicts.append(guarded_call(app, messages))
