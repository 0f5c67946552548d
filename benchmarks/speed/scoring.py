"""Times our scoring and LM-Polygraph's on the same rows, taking turns, so that a busy machine slows both."""

import json
import subprocess
import venv
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.speed.shared import evenly, files_of, read_traces, say, seconds
from sar_guard import SARGuard
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.models.similarity import by_name

PEER = "lm-polygraph==0.7.0"
_ROWS_FOR_EACH_LARGE = 2  # The peer's own model is seven times slower, so it gets every second row.


def peer_python(work: Path) -> Path:
    """In an environment of its own, with our versions of the libraries that do the arithmetic."""
    folder = work / "peer"
    if not (folder / "installed").exists():
        say(f"installing {PEER} into {folder}")
        venv.create(folder, with_pip=True)
        same = [
            f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "transformers", "sentence-transformers")
        ]
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", PEER, *same], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


@contextmanager
def peer(work: Path) -> Iterator[Callable[[str | None, dict], float]]:
    command = [peer_python(work), "-P", Path(__file__).with_name("peer_worker.py"), str(torch.get_num_threads())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (work / "peer.log").open("w") as log, subprocess.Popen(command, stderr=log, **pipes) as worker:

        def time_of(similarity: str | None, trace: dict) -> float:
            print(json.dumps({"similarity": similarity, "trace": trace}), file=worker.stdin, flush=True)
            if not (reply := worker.stdout.readline()):
                raise SystemExit(f"the peer ended; see {log.name}")
            return json.loads(reply)["seconds"]

        yield time_of


def measure(folder: Path, work: Path, rows: dict[str, int]) -> dict:
    """For each kind of answer and each side, the seconds of each row."""
    models = {precision: by_name.load(DEFAULT_SIMILARITY, "cpu", precision) for precision in ("int8", "float32")}
    guards = {name: SARGuard(estimator="sar", similarity=model) for name, model in models.items()}
    guards["sar_plus"] = SARGuard(estimator="sar_plus")
    found: dict = {kind: defaultdict(list) for kind in rows}
    with peer(work) as time_of_peer:
        warm_up = read_traces(files_of(folder, "short answers")[0])[0]
        for similarity in (DEFAULT_SIMILARITY, None):
            time_of_peer(similarity, warm_up)
        for guard in guards.values():
            guard.score(warm_up)
        for model in models.values():
            model.memory.clear()
        for kind, count in rows.items():
            say(f"scoring {count} {kind}")
            for index, trace in enumerate(evenly(folder, kind, count)):
                times = {name: seconds(_score, guard, trace) for name, guard in guards.items()}
                times["peer"] = time_of_peer(DEFAULT_SIMILARITY, trace)
                times["peer_default"] = None if index % _ROWS_FOR_EACH_LARGE else time_of_peer(None, trace)
                for name, value in times.items():
                    found[kind][name].append(value)
    return found


def _score(guard: SARGuard, trace: dict) -> None:
    if (verdict := guard.score(trace)).status == "failed":
        raise SystemExit(f"{trace['id']} was not scored: {verdict.reason}")
