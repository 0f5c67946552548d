"""Times ten times the answer, the prompt and the rows. Each figure is a pair: the small case and the large."""

import json
import re
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.speed.shared import K, evenly, guarded_call, say, seconds
from sar_guard import LocalChatModel, SARGuard
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.models.similarity import by_name

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def measure(folder: Path, work: Path) -> dict:
    say("scaling")
    sentences, short = evenly(folder, "sentences", 200), evenly(folder, "short answers", 200)
    model = by_name.load(DEFAULT_SIMILARITY, "cpu", "auto")
    guard = SARGuard(estimator="sar", similarity=model, timeout=600)
    guard.warm_up()
    # The small case is each tenth of the large one in turn, so the two hold the same words.
    answers = [sum(seconds(guard.score, _joined([trace])) for trace in sentences[:10]) / 10]
    model.memory.clear()
    answers.append(seconds(guard.score, _joined(sentences[:10])))

    run_on, words = _joined(sentences[20:60]), {}
    for few in (6, 20):
        model.memory.clear()
        tenths = [seconds(guard.score, _stretch(run_on, at, few)) for at in range(0, 10 * few, few)]
        model.memory.clear()
        whole = seconds(guard.score, _stretch(run_on, 0, 10 * few))
        words[f"tokens of one sentence, from {few}"] = [sum(tenths) / 10, whole]

    guarded = guard.wrap(LocalChatModel(_MODEL, max_tokens=8, seed=0, device="cpu"))
    guarded_call(guarded, "Say yes.")
    texts = [trace["answer"]["text"] for trace in sentences]
    prompts = [
        median(
            seconds(guarded_call, guarded, " ".join([*texts[at : at + count], sentences[at]["question"]]))
            for at in range(count, count + 3)
        )
        for count in (8, 80)
    ]
    rows = {
        estimator: [_score_file(work, [*islice(cycle(short), count)], estimator) for count in (few, 10 * few)]
        for estimator, few in (("sar", 20), ("sar_plus", 2000))
    }
    return {"sentences of the answer": answers, **words, "prompt": prompts, "rows": rows}


def _joined(traces: list[dict]) -> dict:
    """One trace whose samples each hold a sentence of every given trace."""
    samples = []
    for index in range(K):
        parts = [trace["samples"][index] for trace in traces]
        tokens = [" " * (at == 0) + token for part in parts for at, token in enumerate(part["tokens"])]
        samples.append(
            {"text": "".join(tokens), "tokens": tokens, "logprobs": [x for p in parts for x in p["logprobs"]]}
        )
    return {
        "question": "Which facts of science do you know? Name some, each in a sentence.",
        "answer": samples[0],
        "samples": samples,
    }


def _stretch(trace: dict, start: int, length: int) -> dict:
    """Some tokens of each sample, with no full stop."""
    kept = [[token for token in sample["tokens"] if "." not in token][start:][:length] for sample in trace["samples"]]
    samples = [{"text": "".join(tokens), "tokens": tokens, "logprobs": [-0.3] * len(tokens)} for tokens in kept]
    return trace | {"answer": samples[0], "samples": samples}


def _score_file(work: Path, traces: list[dict], estimator: str) -> dict:
    """Seconds count from the first verdict to the last, which leaves out loading."""
    (path := work / "rows.jsonl").write_text("".join(json.dumps(trace) + "\n" for trace in traces))
    command = [sys.executable, "-m", "sar_guard", "score", path, "--estimator", estimator, "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        arrivals, megabytes = [], 0.0
        for _ in process.stdout:
            arrivals.append(time.perf_counter())
            megabytes = max(megabytes, peak_megabytes(process.pid))
    if process.returncode or len(arrivals) != len(traces):
        raise SystemExit(f"`sar-guard score {path}` failed")
    a_row = (arrivals[-1] - arrivals[0]) / (len(traces) - 1)
    return {"rows": len(traces), "seconds": a_row * len(traces), "megabytes": megabytes}


def peak_megabytes(pid: int) -> float:
    """Not `ru_maxrss`, which in a child begins at its parent's."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else 0.0
