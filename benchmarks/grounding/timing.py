"""The time that the check takes, with no pair remembered."""

import time

import numpy as np

from sar_guard import SARGuard
from sar_guard.guard import engine_of

TIMED = 30
GROWN = 6


def times(rows):
    guard = SARGuard(estimator="grounding", timeout=600)
    guard.warm_up()
    checker = engine_of(guard).models.checker()

    def seconds(traces):
        """On the clock and of the processors, for each."""
        spent = []
        for trace in traces:
            checker.memory.clear()
            began = np.array([time.perf_counter(), time.process_time()])
            if (verdict := guard.score(trace)).status == "failed":
                raise RuntimeError(verdict.reason)
            spent.append([time.perf_counter(), time.process_time()] - began)
        return np.array(spent)

    clock, processors = seconds(rows[:TIMED]).T
    yield (
        "Time for an answer",
        f"{clock.mean():.1f} s; at most {clock.max():.1f} s",
        f"{processors.mean():.1f} s of CPU",
    )

    rows = list({row["question"]: row for row in rows}.values())
    documents = [text for row in rows for text in row["documents"]]
    apart = [row | {"documents": documents} for row in rows[:10]]
    joined = apart[0] | {"answer": {"text": "\n\n".join(row["answer"]["text"] for row in apart)}}
    yield "Ten answers as one", f"{seconds([joined])[0, 0] / seconds(apart)[:, 0].mean():.1f} times as long", ""
    ratio = seconds(apart[:GROWN])[:, 0].sum() / seconds(rows[:GROWN])[:, 0].sum()
    yield f"{len(rows)} times the documents", f"{ratio:.1f} times as long", ""
