"""Keeps a judge's labels by a hash of the texts, so that an evaluation pays for each once."""

import json
from hashlib import blake2b
from pathlib import Path
from typing import Any

from sar_guard.offline.labelling.judge import Judge
from sar_guard.offline.labelling.prompt import OPENING
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.trace_log import TraceLog


def cache_path(folder: Path, judge: Judge, setup: str) -> Path:
    """`setup` tells apart judges of one name, as two servers may have."""
    identity = json.dumps([judge.name, setup, judge.max_tokens, OPENING]).encode()
    return folder / "judges" / f"{blake2b(identity, digest_size=8).hexdigest()}.jsonl"


class LabelCache:
    def __init__(self, log: TraceLog) -> None:
        self._log = log
        self.labels: dict[str, dict[str, Any]] = {
            row["id"]: row["judge"] for _, row in log.rows("label of a judge", "judge", dict)
        }
        log.mend({})

    def add(self, digest: str, label: JudgeLabel) -> None:
        self.labels[digest] = label.model_dump(mode="json")
        self._log.append_row(digest, {"judge": self.labels[digest]})
