"""Records support replies and tool calls from llama.cpp. It resumes where it stopped.

python -m benchmarks.conversation.record BFCL_FILE OUTPUT_FOLDER --base-url URL [SET ...]

`support` writes the greedy replies to the model-written turns of `support_turns.py`, with no samples. The labels of
`support_replies.jsonl` (`claims`, `refuses`, `garbled`) are added afterwards: it is model-labelled, from each reply and
the turn before. `support-samples`, which runs only when named, then adds five texts to the rows of the output folder
whose `claims` is false.

`bfcl` writes a call and five samples for requests with a short list of tools, and marks the call by the gold one.
Serve the model with `--chat-template-file integrations/llama.cpp/tools.jinja`.
"""

import argparse
import json
import re
import sys
import zlib
from itertools import islice
from pathlib import Path

from langchain_core.messages import convert_to_messages
from langchain_openai import ChatOpenAI

from benchmarks.conversation.support_turns import conversations
from sar_guard import SARGuard, Trace
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.errors import ScoringError
from sar_guard.core.waiting import run
from sar_guard.engine.live_call import LiveCall
from sar_guard.guard import engine_of
from sar_guard.offline.recording.recorder import generate

SAMPLES, TEMPERATURE = 5, 0.5
REPLY_TOKENS, CALL_TOKENS = 48, 96
# The most characters that a request's tools may take as JSON. `multiple` has at least two tools.
TOOL_CHARACTERS = {"simple_python": 700, "live_simple": 700, "multiple": 1200}
INSTRUCTION = "Do what the user asks by calling one tool. Write only the call."
# Without a worked example, a small model writes prose until its tokens run out.
_SHOWN = {"name": "set_alarm", "arguments": '{"hour": 7, "label": "gym"}'}
EXAMPLE = [
    {"role": "user", "content": "Wake me at 7 for the gym."},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "0", "type": "function", "function": _SHOWN}]},
]


def seed_of(name):
    return zlib.crc32(name.encode()) % 2**30


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def line_of(row):
    rounded = json.loads(json.dumps(row), parse_float=lambda number: round(float(number), 4))
    return json.dumps(rounded, ensure_ascii=False) + "\n"


def append(path, line):
    with path.open("a", encoding="utf-8") as file:
        file.write(line)


def greedy_reply(messages, llm, engine):
    call = ModelCall(llm, convert_to_messages(messages), kwargs={"max_tokens": REPLY_TOKENS})
    with LiveCall(engine, client_of(call)) as live:
        call = live.client.with_additions(call, live.additions(), live.server)
        live.backend.answered(live.client.read(llm.invoke(call.messages, **call.kwargs)))
        live.backend.deadline.start()
        return run(live.backend.answer(logprobs=True))


def record_support(path, llm, engine):
    done = {row["id"] for row in rows_of(path)}
    for name, language, messages in (each for each in conversations() if each.id not in done):
        try:
            answer = greedy_reply(messages, llm, engine).model_dump(exclude_none=True)
        except ScoringError as error:
            print(f"{name}: {error}", file=sys.stderr)
            continue
        asked = {"id": name, "language": language, "messages": messages, "question": messages[-1]["content"]}
        append(path, line_of(asked | {"answer": answer, "samples": [], "model": llm.model_name}))


def add_support_samples(path, llm):
    rows, part = rows_of(path), path.with_suffix(".part")
    for row in (row for row in rows if row.get("claims") is False and not row["samples"]):
        settings = {"n": SAMPLES, "temperature": TEMPERATURE, "max_tokens": REPLY_TOKENS, "seed": seed_of(row["id"])}
        uncut = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
        drawn = llm.generate([convert_to_messages(row["messages"])], extra_body=uncut, **settings).generations[0]
        row["samples"] = [{"text": one.text, "finish_reason": one.generation_info["finish_reason"]} for one in drawn]
        row["temperature"] = TEMPERATURE
        part.write_text("".join(map(line_of, rows)), encoding="utf-8")
        part.replace(path)


def is_accepted(value, accepted):
    """As BFCL compares: strings without case, spaces or some punctuation, lists in order, and objects key by key."""
    if isinstance(value, str) and isinstance(accepted, str):
        return _plain(value) == _plain(accepted)
    if isinstance(value, list) and isinstance(accepted, list):
        return len(value) == len(accepted) and all(map(is_accepted, value, accepted))
    if isinstance(value, dict) and isinstance(accepted, dict):
        return are_accepted(value, accepted)
    if value == [] and accepted == "":
        return True
    return isinstance(value, bool) == isinstance(accepted, bool) and value == accepted


def _plain(text):
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def are_accepted(args, gold):
    """`gold` maps each argument to its accepted values, among which "" means that it may be left out."""
    are_right = all(any(is_accepted(value, one) for one in gold.get(name, [])) for name, value in args.items())
    return are_right and all(name in args or "" in accepted for name, accepted in gold.items())


def is_correct(calls, case):
    (gold,) = case["gold_calls"]
    if len(calls) != 1 or calls[0]["name"] != gold["name"]:
        return False
    tool = next(tool["function"] for tool in case["tools"] if tool["function"]["name"] == gold["name"])
    args = calls[0]["args"]
    return set(tool["parameters"].get("required", [])) <= set(args) and are_accepted(args, gold["args"])


def record_call(case, llm, engine):
    *system, asked = case["messages"]
    messages = [*(system or [{"role": "system", "content": INSTRUCTION}]), *EXAMPLE, asked]
    request = {"tools": case["tools"], "tool_choice": "required"}
    kwargs = {"max_tokens": CALL_TOKENS, "seed": seed_of(case["id"]), "parallel_tool_calls": False, **request}
    with LiveCall(engine, client_of(ModelCall(llm, convert_to_messages(messages), kwargs=kwargs))) as live:
        generated = generate(live)
    if not (calls := generated["answer"].model_dump().get("tool_calls")):
        raise ScoringError("the model made no call")
    known = {key: case[key] for key in ("id", "category", "question", "gold_calls")}
    correct = is_correct(calls, case)
    return Trace(**known, **request, **generated, messages=messages, model=llm.model_name, correct=correct)


def record_bfcl(data, path, llm, engine, rows):
    left_out = path.with_name("bfcl-left-out.jsonl")
    done = {row["id"] for row in rows_of(path) + rows_of(left_out)}
    short = (
        case for case in rows_of(data) if len(json.dumps(case["tools"])) <= TOOL_CHARACTERS.get(case["category"], 0)
    )
    for case in (case for case in islice(short, rows) if case["id"] not in done):
        try:
            append(path, record_call(case, llm, engine).model_dump_json(exclude_none=True) + "\n")
        except ScoringError as error:
            append(left_out, line_of({"id": case["id"], "reason": str(error)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("sets", nargs="*", help="support, bfcl or support-samples; by default the first two")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rows", type=int, help="at most so many requests of BFCL")
    given = parser.parse_intermixed_args()
    llm = ChatOpenAI(base_url=given.base_url, model=given.model, api_key="none", temperature=0)
    guard = SARGuard(estimator="sar_plus", samples=SAMPLES, temperature=TEMPERATURE, tool_calls=True, timeout=600)
    engine, replies = engine_of(guard), given.output / "support_replies.jsonl"
    sets = {
        "support": lambda: record_support(replies, llm, engine),
        "bfcl": lambda: record_bfcl(given.data, given.output / "bfcl.jsonl", llm, engine, given.rows),
        "support-samples": lambda: add_support_samples(replies, llm),
    }
    if unknown := set(given.sets) - set(sets):
        parser.error(f"no such set: {', '.join(sorted(unknown))}")
    given.output.mkdir(parents=True, exist_ok=True)
    for name in given.sets or ("support", "bfcl"):
        sets[name]()


if __name__ == "__main__":
    main()
