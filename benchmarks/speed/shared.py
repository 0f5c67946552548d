"""What the parts of the benchmark have in common."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from langchain_core.runnables import Runnable

from sar_guard import Verdict, get_verdict

K = 5
PAPERS_SIMILARITY = "cross-encoder/stsb-roberta-large"
KINDS = {"short answers": "*-short.jsonl", "sentences": "*-sentence.jsonl"}
MAX_TOKENS = {"short answers": 16, "sentences": 48}


def read_traces(path: Path) -> list[dict]:
    traces = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return [trace | {"samples": trace["samples"][:K]} for trace in traces]


def files_of(folder: Path, kind: str | None = None) -> list[Path]:
    return sorted(path for name, pattern in KINDS.items() if kind in (None, name) for path in folder.glob(pattern))


def evenly(folder: Path, kind: str, count: int) -> list[dict]:
    """Rows at even steps through the files of one kind, so that nobody chose them."""
    traces = [trace for path in files_of(folder, kind) for trace in read_traces(path)]
    return traces[len(traces) // count // 2 :: max(1, len(traces) // count)][:count]


def seconds(work: Callable, *arguments: object, **keywords: object) -> float:
    start = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - start


def resumed(log: Path, traces: Iterable[dict], measure: Callable[[dict], object]) -> list:
    """`measure` of each trace. Those that `log` holds are not measured again."""
    lines = log.read_text().splitlines() if log.exists() else []
    known = dict(json.loads(line) for line in lines if line.endswith("]"))
    with log.open("a") as file:
        for trace in (traces := list(traces)):
            if trace["id"] not in known:
                known[trace["id"]] = measure(trace)
                print(json.dumps([trace["id"], known[trace["id"]]]), file=file, flush=True)
    return [known[trace["id"]] for trace in traces]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def guarded_call(app: Runnable, messages: object) -> Verdict:
    """A call that fails is quick, so it must not be timed as a success."""
    verdict = get_verdict(app.invoke(messages))
    if verdict.status == "failed":
        raise SystemExit(f"a guarded call failed: {verdict.reason}")
    return verdict
