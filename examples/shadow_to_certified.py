"""The whole loop on a real model: shadow mode, a sheet of labels, a profile, and a certified guard with metrics.

It works in the current folder. With --port it goes on answering, and serves its metrics to Prometheus.
"""

import argparse
import csv
import random
import re
import subprocess
import sys
from pathlib import Path

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from prometheus_client import start_http_server

from sar_guard import Abstain, JsonLinesSink, LocalChatModel, PrometheusSink, SARGuard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int)
port = parser.parse_args().port

llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=6, stop=["\n", "."], seed=0)
shown = [("user", "What is 3 + 4?"), ("assistant", "7"), ("user", "What is 20 + 15?"), ("assistant", "35")]
chain = (
    ChatPromptTemplate([("system", "Give the number only."), *shown, ("user", "{question}")]) | llm | StrOutputParser()
)
chance = random.Random(0)


def traffic(calls: int) -> list[dict]:
    """Sums, so that this program can do the labelling itself."""
    largest = [chance.choice([9, 20, 99, 9999]) for _ in range(calls)]
    return [{"question": f"What is {chance.randint(1, most)} + {chance.randint(1, most)}?"} for most in largest]


def sar_guard(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "sar_guard", *arguments], check=True)


# 1. Log. Users get every answer at once, and the guard scores behind them.
for left_over in ("shadow.jsonl", "labels.csv"):
    Path(left_over).unlink(missing_ok=True)
with SARGuard(shadow=1.0, sinks=[JsonLinesSink("shadow.jsonl", texts=True)]) as shadow:
    shadow.wrap(chain).batch(traffic(100), {"tags": ["sums"], "max_concurrency": 8})

# 2. Label. A person would fill in `correct` in a spreadsheet.
sar_guard("report", "shadow.jsonl", "-o", "report.html", "--export", "labels.csv")
with Path("labels.csv").open(encoding="utf-8-sig", newline="") as sheet:
    rows = list(csv.DictReader(sheet))
for row in rows:
    total = sum(map(int, re.findall(r"\d+", row["question"])))
    row["correct"] = "yes" if re.findall(r"\d+", row["answer"])[-1:] == [str(total)] else "no"
with Path("labels.csv").open("w", encoding="utf-8-sig", newline="") as sheet:
    writer = csv.DictWriter(sheet, rows[0])
    writer.writeheader()
    writer.writerows(rows)

# 3. Calibrate.
sar_guard("calibrate", "labels.csv", "--max-error", "0.2", "-o", "profile.json")

# 4. Deploy, and 5. watch: the profile also turns on the test for drift.
sinks = [JsonLinesSink("live.jsonl"), PrometheusSink()]
with SARGuard(profile="profile.json", on_uncertain=Abstain("I don't know."), sinks=sinks) as guard:
    app = guard.wrap(chain, include_verdict=True)
    for question in ["What is 2 + 2?", "What is 4817 + 9356?"]:
        result = app.invoke({"question": question})
        verdict = result["verdict"]
        print(
            f"Q: {question}\nA: {result['output']}  ({verdict.status}: p_correct {verdict.p_correct:.2f})\n", flush=True
        )
    if port:
        start_http_server(port, addr="127.0.0.1")
        print(f"Metrics are at http://127.0.0.1:{port}/metrics. Stop with Ctrl-C.", flush=True)
        while True:
            app.batch(traffic(1))
