"""Sends guarded calls through a fault-injecting server on loopback, and checks that none goes wrong. Linux only."""

import argparse
import asyncio
import json
import math
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from fault_server import logprob_of
from langchain_openai import ChatOpenAI

from sar_guard import Abstain, SARGuard, get_verdict

THRESHOLD = 0.4
WITHHELD = "withheld"


def resources() -> tuple[float, int, int]:
    """Resident megabytes, open sockets and threads."""
    kilobytes = int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])
    sockets = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            sockets += str(descriptor.readlink()).startswith("socket:")
    return round(kilobytes / 1024, 1), sockets, threading.active_count()


class Run:
    def __init__(self, url: str, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.reported, self.served, self.outcomes = Counter(), Counter(), Counter()
        self.seconds, self.added, self.problems, self.resources = [], [], [], []
        self.answered_at = {}
        self.lock = threading.Lock()
        guard = SARGuard(
            estimator="sar",
            threshold=THRESHOLD,
            on_uncertain=Abstain(WITHHELD),
            timeout=arguments.timeout,
            similarity=lambda pairs: [float(a == b) for a, b in pairs],
            question=self.question,
            sinks=[self.sink],
        )
        self.app = guard.wrap(ChatOpenAI(base_url=url, model="toy", api_key="none", max_retries=0))

    def question(self, messages) -> str:
        """Called when the answer has arrived, which is where the guard's deadline starts."""
        self.answered_at[messages[-1].text] = time.perf_counter()
        return messages[-1].text

    def sink(self, verdict) -> None:
        with self.lock:
            self.reported[verdict.id] += 1

    def check(self, number: int, message, start: float) -> None:
        end, verdict = time.perf_counter(), get_verdict(message)
        own_confidence = math.exp(logprob_of(number))
        passes = verdict.status != "failed" and own_confidence >= THRESHOLD
        with self.lock:
            self.seconds.append(end - start)
            self.added.append(end - self.answered_at.pop(str(number), start))
            self.served[verdict.id] += 1
            self.outcomes[verdict.reason or verdict.status] += 1
            if verdict.status != "failed" and not math.isclose(verdict.confidence, own_confidence):
                self.problems.append(f"call {number} got the score of another")
            if message.text != (f"answer-{number}" if passes else WITHHELD):
                self.problems.append(f"call {number} was served {message.text!r} as {verdict.status}")
            if len(self.seconds) % max(1, self.arguments.calls // 10) == 0:
                self.resources.append(resources())

    def in_threads(self) -> None:
        def call(number: int) -> None:
            start = time.perf_counter()
            self.check(number, self.app.invoke(str(number)), start)

        with ThreadPoolExecutor(self.arguments.concurrency) as pool:
            list(pool.map(call, range(self.arguments.calls)))

    async def in_tasks(self) -> None:
        numbers = iter(range(self.arguments.calls))

        async def work() -> None:
            for number in numbers:
                start = time.perf_counter()
                self.check(number, await self.app.ainvoke(str(number)), start)

        await asyncio.gather(*(work() for _ in range(self.arguments.concurrency)))

    def report(self) -> list[str]:
        arguments, seconds = self.arguments, sorted(self.seconds)
        memory, sockets, threads = zip(*self.resources, strict=True)
        for outcome, count in self.outcomes.most_common():
            print(f"{count:6}  {outcome}")
        print(f"seconds a call: median {seconds[len(seconds) // 2]:.2f}, longest {seconds[-1]:.2f}")
        print(f"longest after the answer arrived: {max(self.added):.2f}, of a timeout of {arguments.timeout:g}")
        print(f"at each tenth of the run:\n  MB {memory}\n  sockets {sockets}\n  threads {threads}")
        checks = {
            "a call has no verdict, or several": self.reported == self.served and len(self.served) == arguments.calls,
            "a call outlasted its deadline by over 10%": max(self.added) <= 1.1 * arguments.timeout,
            "memory grew by over 10% after the first 30% of calls": max(memory[2:]) <= 1.1 * memory[2],
            "there were over two sockets for each concurrent call": max(sockets) <= 2 * arguments.concurrency,
            "most calls failed": self.outcomes["confident"] + self.outcomes["uncertain"] > arguments.calls / 2,
        }
        return self.problems + [problem for problem, holds in checks.items() if not holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--timeout", type=float, default=5)
    parser.add_argument("--threads", action="store_true", help="call invoke from threads, not ainvoke from tasks")
    parser.add_argument("--server", choices=["vllm", "llamacpp"], default="vllm", help="what the server claims to be")
    arguments = parser.parse_args()

    command = [sys.executable, Path(__file__).with_name("fault_server.py"), arguments.server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        run = Run(url, arguments)
        run.in_threads() if arguments.threads else asyncio.run(run.in_tasks())
        with urllib.request.urlopen(f"{url}/models") as reply:
            print("injected:", json.load(reply)["injected"])
        server.terminate()
    problems = run.report()
    print("\n".join(problems[:20]) or "All checks hold.")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
