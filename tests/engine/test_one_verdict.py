"""One trace gets one verdict, whether it comes by a live call, the proxy, `score`, `eval` or `calibrate`."""

import json
import re
from itertools import count, product

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from sar_guard import SARGuard, Verdict, get_verdict, register_estimator, register_similarity
from sar_guard.offline.calibration.calibrate import calibration, candidates_in, sample_for
from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.labelled_rows import read_answers
from sar_guard.scoring.estimators import FORMULA_NAMES
from sar_guard.server import create_app
from sar_guard.testing import ScriptedSimilarity
from tests.support.evaluating import write
from tests.support.labelled import run
from tests.support.service import hosting
from tests.support.wire import chat_openai

register_similarity("one-verdict", ScriptedSimilarity())
register_estimator("worst_token", lambda evidence: -evidence.answer_logprobs.min(), needs=["answer_logprobs"])

MODELS = {"similarity": "one-verdict", "entailment": "one-verdict"}
WORDINGS = {
    "text": "{}",
    "small talk": "You're welcome! Have a nice day!",
    "open-ended": "The sea sings of {}.",
    "refusal": "I don't know.",
    "prose": "Thanks for asking! It is in {}.\n\n1. It has 3 ports.\n2. It lies in Peru.",
    "solution": "3 * 4 = 12. Then 12 + 5 = 17. The answer is {}.",
    "code": "Call this:\n\n```\nvisit_city('{}')\n```",
}
KINDS = ("text", "structure", "tool call")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "visit", "parameters": SCHEMA}}
QUESTION = "Which city?"
CITIES = ["Lima", "old Lima", "Cusco", "Quito. It is high."]
OF_THE_CALL = {"id", "timings", "usage", "server"}


def generation(kind, city, logprob):
    arguments = json.dumps({"city": city})
    text = {"structure": arguments, "tool call": f"visit({arguments})"}.get(kind)
    text = text or WORDINGS[kind].format(len(city) if kind == "solution" else city)
    tokens = re.findall(r"\s*(?:\w+|\S)", text)
    written = {
        "text": text,
        "tokens": tokens,
        "logprobs": [logprob if each.strip() in city else -0.01 for each in tokens],
    }
    return written | ({"tool_calls": [{"name": "visit", "args": {"city": city}}]} if kind == "tool call" else {})


def trace_of(kind, answer, samples):
    asked = {"structure": {"schema": SCHEMA}, "tool call": {"tools": [TOOL]}}.get(kind, {})
    question = "Write a poem about the sea." if kind == "open-ended" else QUESTION
    made_under = {"model": "small", "answer_temperature": 0, "temperature": 0.5}
    return {"question": question, "answer": answer, "samples": samples, "correct": True, **asked, **made_under}


@st.composite
def traces(draw, kind):
    """One reply in eight is of another kind than was asked for, and a sample may be empty."""

    def reply(cities):
        own = draw(st.sampled_from([kind] * 7 + ["tool call" if kind == "text" else "text"]))
        return generation(own, draw(st.sampled_from(cities)), draw(st.sampled_from([-0.02, -0.3, -0.9, -3.0])))

    return trace_of(kind, reply(CITIES), [reply([*CITIES, ""]) for _ in range(5)])


def request_for(trace):
    asked = {"tools": trace["tools"]} if "tools" in trace else {}
    if "schema" in trace:
        asked["response_format"] = {"type": "json_schema", "json_schema": {"name": "city", "schema": trace["schema"]}}
    return asked


class Replaying:
    """A server that says what a trace holds."""

    def load(self, trace):
        self._trace, self._next_sample = trace, count()

    def completion(self, body):
        if "n" not in body:
            self._next_sample = count()
        samples = [self._trace["samples"][next(self._next_sample)] for _ in range(body.get("n", 0))]
        choices = [self._choice(index, each, body) for index, each in enumerate(samples or [self._trace["answer"]])]
        return {"id": "1", "created": 1, "model": "small", "system_fingerprint": "b1-llama", "choices": choices}

    def _choice(self, index, said, body):
        functions = [
            {"name": each["name"], "arguments": json.dumps(each["args"])} for each in said.get("tool_calls", ())
        ]
        calls = [{"id": "1", "type": "function", "function": function} for function in functions]
        message = {"role": "assistant", "content": None if calls else said["text"], "tool_calls": calls or None}
        entries = [{"token": a, "logprob": b} for a, b in zip(said["tokens"], said["logprobs"], strict=True)]
        logprobs = {"content": entries} if body.get("logprobs") else None
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": "stop"}


@pytest.fixture(scope="module")
def server():
    async def chat(request):
        return JSONResponse(replaying.completion(await request.json()))

    replaying = Replaying()
    with hosting(Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])])) as url:
        replaying.url = f"{url}/v1"
        yield replaying


def by_every_way_in(trace, server, folder, **chosen):
    server.load(trace)
    guard, asked = SARGuard(**MODELS, **chosen), request_for(trace)
    llm = chat_openai(
        lambda sent: httpx2.Response(200, json=server.completion(json.loads(sent.content))), temperature=0
    )
    live = guard.wrap(llm).invoke(trace["question"], **asked if "tools" in asked else {"extra_body": asked})
    found = {"live": get_verdict(live), "guard.score": guard.score(trace)}
    with TestClient(create_app({"base_url": server.url, **MODELS, **chosen})) as client:
        body = {
            "model": "small",
            "temperature": 0,
            "messages": [{"role": "user", "content": trace["question"]}],
            **asked,
        }
        found["proxy"] = Verdict(**client.post("/v1/chat/completions", json=body).json()["sar"])
        found["/v1/score"] = Verdict(**client.post("/v1/score", json=trace).json())
    if "tool_calls" not in chosen and chosen.get("estimator") != "semantic_entropy":  # It has no flag for those.
        flags = [f"--{name}={value}" for name, value in chosen.items() if name != "adaptive"]
        flags += {True: ["--adaptive"], False: ["--no-adaptive"], None: []}[chosen.get("adaptive")]
        printed = run("score", write(folder / "trace.jsonl", [trace]), "--similarity", "one-verdict", *flags).stdout
        found["sar-guard score"] = Verdict(**json.loads(printed.replace('"line 1: ', '"')))
    return found


def the_one(found):
    judged = {way: verdict.model_dump(exclude=OF_THE_CALL) for way, verdict in found.items()}
    assert judged == dict.fromkeys(judged, judged["live"])
    return found["live"]


def evaluated(trace, folder, estimator, threshold):
    """The row of `results.json` and the share that passes, or None if the trace was left out."""
    flags = [f"--{name}={value}" for name, value in (MODELS | {"estimator": estimator, "threshold": threshold}).items()]
    if run("eval", write(folder / "trace.jsonl", [trace]), *flags, "-o", folder, "--cache", folder).exit_code == 2:
        return None, None
    [result] = json.loads((folder / "results.json").read_text())["sets"]
    return result["answers"][0], result["at_threshold"] and result["at_threshold"]["coverage"]


def is_left_out(verdict):
    return (verdict.status, verdict.kind) == ("skipped", "tool_call")


def calibrated(trace, estimator, adaptive, threshold):
    """A profile with this threshold, and the confidence that calibration expects of the trace, if it counts it."""
    others = [
        trace_of("text", said, [said] * 5) for said in (generation("text", "Lima", -0.1 * n) for n in range(1, 9))
    ]
    sample = sample_for(goal := Goal(coverage=0.1), read_answers([*others, trace]))
    found = calibration(sample, candidates_in(sample, estimator, adaptive, MODELS), goal, MODELS)
    [outcomes] = found.candidates
    return found.profile.model_copy(update={"threshold": threshold}), outcomes.as_run([threshold])[len(others) :]


@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        *product([*FORMULA_NAMES, "worst_token"], KINDS),
        *product(["sar_auto"], [*WORDINGS, *KINDS[1:]]),
        *product(["pe"], ["small talk", "refusal"]),
    ],
)
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_one_trace_gets_one_verdict(kind, estimator, data, server, tmp_path, monkeypatch):
    monkeypatch.setattr("sar_guard.offline.reports.evaluation.render", lambda results: "")
    trace, threshold = data.draw(traces(kind)), data.draw(st.sampled_from([0.5, 0.15, 0.8]))
    adaptive = estimator != "worst_token" and data.draw(st.sampled_from([None, True, False]))
    by_tool = data.draw(st.sampled_from([{}, {"tool_calls": {"*": 0.4}}, {"tool_calls": {"pay": 0.4}}]))

    chosen = {"estimator": estimator, "threshold": threshold, "adaptive": adaptive, **by_tool}
    verdict = the_one(by_every_way_in(trace, server, tmp_path, **chosen))
    row, passing = evaluated(trace, tmp_path, estimator, threshold)
    is_as_by_default = adaptive is None or not (verdict.stopped_early or estimator == "sar_auto")
    if not by_tool and is_as_by_default:  # `eval` has neither setting.
        assert (row is None) == is_left_out(verdict)
        assert not row or row["kind"] == verdict.kind
        assert not row or [row[key] for key in ("status", "estimator", "confidence")] == [
            verdict.status, verdict.estimator, pytest.approx(verdict.confidence)
        ]  # fmt: skip
        assert passing in (None, verdict.status in ("confident", "skipped"))

    profile, expected = calibrated(trace, estimator, adaptive, threshold)
    profile.save(path := tmp_path / "profile.json")
    certified = the_one(by_every_way_in(trace, server, tmp_path, profile=path, estimator=estimator))
    if is_left_out(certified):
        assert (list(expected), row) == ([], None)
        return
    if certified.status == "skipped":
        assert list(expected) == [1]
        return
    assert (certified.estimator, list(expected)) == (
        estimator,
        [pytest.approx(-1 if certified.confidence is None or certified.reason else certified.confidence)],
    )
    assert certified.stopped_early or row["confidences"].get(estimator) == pytest.approx(certified.confidence)
