"""Records traces of app-like calls from llama.cpp. It resumes where it stopped.

python -m benchmarks.apps.record DATA_FOLDER OUTPUT_FOLDER --base-url URL [SET ...]
"""

import argparse
import json
import sys
import zlib
from itertools import islice
from pathlib import Path

from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_openai import ChatOpenAI

from benchmarks.apps import public_cases
from sar_guard import SARGuard, Trace
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.errors import ScoringError
from sar_guard.engine.live_call import LiveCall
from sar_guard.guard import engine_of
from sar_guard.offline.recording.recorder import generate

SETS = {
    "passages": (public_cases.passages, 50),
    "rag": (public_cases.rag, 140),
    "follow-ups": (public_cases.follow_ups, 40),
}


def record(case, llm, engine):
    kwargs = {"max_tokens": case.max_tokens, "seed": zlib.crc32(case.id.encode()) % 2**30, **case.request}
    if response_format := kwargs.pop("response_format", None):
        kwargs["extra_body"] = {"response_format": response_format}
    call = ModelCall(llm, convert_to_messages(case.messages), kwargs=kwargs)
    with LiveCall(engine, client_of(call)) as live:
        generated = generate(live)
    schema = {"schema": response_format["json_schema"]["schema"]} if response_format else {}
    messages = convert_to_openai_messages(call.messages)
    return Trace(id=case.id, question=case.question, messages=messages, **generated, **schema, **case.known)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--rows", type=int, help="at most so many of each set")
    given = parser.parse_intermixed_args()
    llm = ChatOpenAI(base_url=given.base_url, model="smol", api_key="none", temperature=0)
    engine = engine_of(SARGuard(estimator="sar_plus", timeout=600))
    given.output.mkdir(parents=True, exist_ok=True)
    for name in given.sets:
        cases, rows = SETS[name]
        with (given.output / f"{name}.jsonl").open("a+", encoding="utf-8") as file:
            file.seek(0)
            done = {json.loads(line)["id"] for line in file}
            for case in (case for case in islice(cases(given.data), given.rows or rows) if case.id not in done):
                try:
                    print(record(case, llm, engine).model_dump_json(exclude_none=True), file=file, flush=True)
                except ScoringError as error:
                    print(f"{case.id}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
