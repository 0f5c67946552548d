"""Times whole calls to a real server, unguarded and under the default guard."""

import time

import numpy as np

from sar_guard import SARGuard, get_verdict
from sar_guard.cli.chat_models import served_model

MAX_TOKENS = 40


def timed(base_url, rows):
    llm, guard = served_model(base_url, None, MAX_TOKENS, timeout=600), SARGuard(threshold=0.5, timeout=600)
    guard.warm_up()
    guarded, seconds, replies = guard.wrap(llm), [], []
    guarded.invoke(rows[0]["messages"])
    # A server's cache may still hold the question for the side that comes second, so each goes first in turn.
    for number, row in enumerate(rows[1:]):
        spent = {}
        for side in (llm, guarded) if number % 2 else (guarded, llm):
            llm.invoke([*row["messages"][:-1], ("user", "Ready?")], extra_body={"max_tokens": 1})
            start = time.perf_counter()
            replies.append(side.invoke(row["messages"]))
            spent[side is guarded] = time.perf_counter() - start
        seconds.append([spent[False], spent[True]])
    verdicts = [verdict for reply in replies if (verdict := get_verdict(reply))]
    plain, ours = np.mean(seconds, axis=0)
    return (
        f"{verdicts[0].server}, {llm.model_name}",
        len(seconds),
        f"{ours / plain:.2f} ({ours:.2f} s, {plain:.2f} s)",
        f"{np.median([ours / plain for plain, ours in seconds]):.2f}",
        f"{np.mean([verdict.samples for verdict in verdicts]):.1f}",
        ", ".join(sorted({name for verdict in verdicts for name in verdict.evidence})),
    )
