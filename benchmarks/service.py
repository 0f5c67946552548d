"""Prints the service's figures for docs/measurements.md. All runs on loopback.

python -m benchmarks.service [proxy] [load] [scorer --traces FOLDER]
"""

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import numpy as np
from aiohttp import web

from sar_guard import SARGuard, register_similarity

CALLS = 500
CLIENTS = 200
TRACES_A_SET = 12
_CALLS_TO_WARM_UP = 50
_PAUSE = 0.002
_SETTINGS = (
    "--shadow 0",
    "--estimator answer_nll",
    "--estimator sar_plus",
    "--estimator sar",
    "--estimator sar_auto",
    "--estimator sar_auto --log {}/log.jsonl --log-texts",
)
_OTHER_SAMPLES = ["Paris", "In Lyon", "It is in Paris, France"]


def run_upstream(port, delay):
    """Answers at once, or after `delay`. Prompt 7 gets answer 7, and a log-probability that no near prompt gets."""

    async def chat(request):
        body = await request.json()
        number = int(re.search(r"\d+", body["messages"][-1]["content"])[0])
        await asyncio.sleep(float(delay))
        choices = []
        for index, text in enumerate(([f"It is in room{number}"] * 2 + _OTHER_SAMPLES)[: body.get("n", 1)]):
            tokens = [{"token": word, "logprob": _logprob(number)} for word in text.replace(" ", "\0 ").split("\0")]
            logprobs = {"content": [each | {"top_logprobs": [each]} for each in tokens]} if "logprobs" in body else None
            message = {"role": "assistant", "content": text}
            choices.append({"index": index, "message": message, "logprobs": logprobs, "finish_reason": "stop"})
        return web.json_response({"id": "1", "model": "toy", "system_fingerprint": "b1-toy", "choices": choices})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, host="127.0.0.1", port=int(port), print=None, access_log=None, backlog=2048)


def run_service(port, *flags):
    from sar_guard.cli import app

    register_similarity("faked", lambda pairs: [0.9] * len(pairs))
    app(["serve", "--port", port, *flags])


def _logprob(number):
    return -(number % 5000 + 1) / 50_000


@contextmanager
def started(function, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    code = f"import sys; from benchmarks.service import {function.__name__} as run; run(*sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", code, str(port), *arguments]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def guarding(upstream, *flags):
    policy = ["--threshold", "0.01", "--on-uncertain", "abstain", "--similarity", "faked"]
    return started(run_service, "--base-url", f"{upstream}/v1", *policy, *flags)


async def call(session, url, number, **fields):
    body = {"model": "toy", "messages": [{"role": "user", "content": f"Which room is parcel {number} in?"}]}
    start = time.perf_counter()
    async with session.post(f"{url}/v1/chat/completions", json=body | fields) as reply:
        return reply.status, await reply.json(), time.perf_counter() - start


async def proxy(_):
    """One client. A call through the service, less the same call to the upstream server. That includes the samples'
    request. The processor time is all that the service's process spent, also after its reply."""
    with started(run_upstream, "0") as upstream, TemporaryDirectory() as folder:
        for flags in _SETTINGS:
            with guarding(upstream, *flags.format(folder).split()) as url:
                async with aiohttp.ClientSession() as session:
                    await _added_seconds(session, url, upstream, range(CALLS, CALLS + _CALLS_TO_WARM_UP))
                    before = await _processor_seconds(session, url)
                    added = 1000 * np.array(await _added_seconds(session, url, upstream, range(CALLS)))
                    spent = 1000 * (await _processor_seconds(session, url) - before) / CALLS
            low, median, worst = np.percentile(added, [10, 50, 99])
            print(f"{flags}: adds {median:.2f} ms (p10 {low:.2f}, p99 {worst:.1f}); processor {spent:.2f} ms")


async def _added_seconds(session, url, upstream, numbers):
    added = []
    for number in numbers:
        _, reply, through = await call(session, url, number)
        assert reply["sar"]["status"] == "confident" or "shadow" in reply["sar"]["reason"], reply
        await asyncio.sleep(_PAUSE)  # What the service does after its reply must not slow the plain call.
        added.append(through - (await call(session, upstream, number))[2])
    return added


async def _processor_seconds(session, url):
    async with session.get(f"{url}/metrics") as page:
        return float(re.search(r"^process_cpu_seconds_total (.*)", await page.text(), re.MULTILINE)[1])


async def load(_):
    """Each client sends ten calls in turn, to an upstream server that takes 50 ms for a request."""
    with started(run_upstream, "0.05") as upstream:
        for flags in ([], ["--max-concurrent", "16", "--max-queue", "32"]):
            with guarding(upstream, "--estimator", "sar", "--estimator", "ln_pe", *flags) as url:
                async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                    await call(session, url, 0)
                    start = time.perf_counter()
                    each = await asyncio.gather(*(_ten_calls(session, url, client) for client in range(CLIENTS)))
                    seconds = time.perf_counter() - start
            results = [result for client in each for result in client]
            counts = Counter(outcome for outcome, _ in results)
            medians = {kind: round(1000 * np.median([t for o, t in results if o == kind])) for kind in counts}
            print(
                f"{flags or 'defaults'}: {dict(counts)}; median ms {medians}; {counts['right'] / seconds:.0f} a second"
            )


async def _ten_calls(session, url, client):
    results = []
    for number in range(10 * client, 10 * client + 10):
        status, reply, seconds = await call(session, url, number)
        if status == 200:
            has_own_answer = reply["choices"][0]["message"]["content"] == f"It is in room{number}"
            has_own_samples = abs(reply["sar"]["scores"]["ln_pe"] + _logprob(number)) < 1e-9
            status = "right" if has_own_answer and has_own_samples else "mixed up"
        results.append((status, seconds))
    return results


async def scorer(folder):
    """The default model on real traces: what one service scores a second for eight apps, and the gap to local."""
    local = SARGuard(estimator="sar")
    with started(run_service) as url:
        remote = SARGuard(estimator="sar", similarity=url)
        remote.warm_up()
        for path in sorted(set(folder.glob("*.jsonl")) - {folder / "expected.jsonl"}):
            with path.open(encoding="utf-8") as file:
                traces = list(map(json.loads, islice(file, TRACES_A_SET)))
            start = time.perf_counter()
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(remote.score, traces))
            seconds = time.perf_counter() - start
            gaps = [
                (a.confidence - b.confidence, a.score - b.score)
                for a, b in zip(found, map(local.score, traces), strict=True)
            ]
            print(f"{path.stem}: {len(traces) / seconds:.2f} a second; largest gaps {np.abs(gaps).max(axis=0)}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (proxy, load, scorer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--traces", type=Path)
    given = parser.parse_args()
    if "scorer" in given.tables and not given.traces:
        parser.error("scorer needs --traces")
    for name in given.tables:
        asyncio.run(tables[name](given.traces))
