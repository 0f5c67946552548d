import json
import math

import pytest

from sar_guard import SARGuard, get_verdict
from sar_guard.cli.chat_models import served_model
from sar_guard.testing import ScriptedSimilarity
from tests.support.evaluating import write
from tests.support.knowing import Knowing
from tests.support.labelled import run

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [
    {"role": "system", "content": "Answer in one short sentence."},
    {"role": "user", "content": "What is the capital of France?"},
]


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def stored(number):
    answer = {"text": "Lima", "tokens": ["Lima"], "logprobs": [-0.5], "mine": 1}
    return {
        "id": number,
        "question": f"Which city is number {number}?",
        "answer": answer,
        "samples": [],
        "note": "kept",
    }


@pytest.fixture
def server(monkeypatch):
    fake = Knowing(views=(0.9, 0.2))
    monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda *_: fake.model())
    return fake


def enrich(folder, *flags):
    return run("enrich", folder / "in.jsonl", "-o", folder / "out.jsonl", "--base-url", "http://127.0.0.1/v1", *flags)


def test_it_keeps_every_key_writes_no_answer_and_goes_on_after_a_fault_or_a_kill(server, tmp_path):
    rows = [*map(stored, range(4)), stored(4) | {"question": "Thanks!", "answer": {"text": "You're welcome!"}}]
    write(tmp_path / "in.jsonl", rows)
    server.fault = lambda body, _: "number 2" in json.dumps(body) and 500
    assert enrich(tmp_path).exit_code == 1
    with (tmp_path / "out.jsonl").open("a") as file:
        file.write('{"id": 2, "quest')
    server.fault, server.requests = None, []

    assert enrich(tmp_path).stdout.endswith("holds 5 of 5 traces; 4 were there.\n")
    found = sorted(read(tmp_path / "out.jsonl"), key=lambda row: row["id"])
    assert [{key: row[key] for key in own} for row, own in zip(found, rows, strict=True)] == rows
    assert [row.get("inquiries", {}).keys() for row in found] == [*[{"self_check"}] * 4, set()]
    assert found[0]["inquiries"]["self_check"]["right"] == pytest.approx(math.log(9), abs=1e-3)
    assert server.requests == server.checks
    assert len(server.checks) == 2


def test_it_adds_a_second_opinion(server, tmp_path):
    write(tmp_path / "in.jsonl", [stored(0)])
    run("enrich", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl", "--second-url", "http://127.0.0.1/v1")

    assert {name: each["answer"] for name, each in read(tmp_path / "out.jsonl")[0]["inquiries"].items()} == {
        "second_opinion": "Lima"
    }
    assert "enriched without self_check" in enrich(tmp_path).stderr


def test_a_server_that_refuses_the_check_loses_no_row(server, tmp_path):
    write(tmp_path / "in.jsonl", rows := list(map(stored, range(8))))
    server.fault = lambda _, is_check: is_check and 400

    assert "self_check was left out" in enrich(tmp_path).stderr
    assert read(tmp_path / "out.jsonl") == rows


def test_a_bad_row_or_another_file_is_refused_before_any_request(server, tmp_path):
    write(tmp_path / "in.jsonl", [stored(0), {"question": "?"}])
    assert "line 2: answer" in enrich(tmp_path).stderr
    write(tmp_path / "in.jsonl", [stored(0)])
    write(tmp_path / "out.jsonl", [stored(0) | {"answer": {"text": "Quito"}}])

    assert "another answer under its id" in enrich(tmp_path).stderr
    assert run("enrich", tmp_path / "in.jsonl", "-o", tmp_path / "in.jsonl", "--model", "a").exit_code == 2
    assert server.requests == []


def recorded_and_enriched(folder, *flags):
    """A recorded trace, and the same one after its further evidence was taken away and added again."""
    write(folder / "q.jsonl", [{"question": MESSAGES[1]["content"], "answer": "Paris"}])
    settings = ["--prompt", "{question}", "--system", MESSAGES[0]["content"], "--samples", "2", "--max-tokens", "12"]
    assert run("record", folder / "q.jsonl", "-o", folder / "t.jsonl", *settings, *flags).exit_code == 0
    [recorded] = read(folder / "t.jsonl")
    answer = {key: recorded["answer"][key] for key in ("text", "tokens", "logprobs")}
    write(folder / "in.jsonl", [recorded | {"answer": answer, "inquiries": {}}])
    assert run("enrich", folder / "in.jsonl", "-o", folder / "out.jsonl", *flags).exit_code == 0
    return recorded, read(folder / "out.jsonl")[0]


def without_samples(trace):
    return SARGuard(similarity=ScriptedSimilarity()).score(trace | {"samples": []})


@pytest.mark.servers
@pytest.mark.parametrize("name", ["llama_cpp", "vllm", "ollama"])
def test_a_real_server_gives_the_same_evidence_live_recorded_and_enriched(name, request, tmp_path):
    url = request.getfixturevalue(name).removesuffix("/v1") + "/v1"
    recorded, enriched = recorded_and_enriched(tmp_path, "--base-url", url)
    # At the usual temperature, a sample now and then runs on to its token limit, which is a warning.
    guard = SARGuard(samples=2, temperature=0.01, similarity=ScriptedSimilarity())
    live = get_verdict(guard.wrap(served_model(url, None, 12, 60)).invoke(MESSAGES))

    assert ("alternatives" in live.evidence, live.warnings) == (True, [])
    assert all(len(each) == 5 for each in recorded["answer"]["token_alternatives"])
    assert "self_check" in without_samples(enriched).evidence
    if name != "ollama":  # It cannot score a given text; and its answer is cut off, which a guard does not check.
        assert "self_check" in live.evidence
        assert without_samples(enriched).evidence == without_samples(recorded).evidence
        assert without_samples(enriched).confidence == pytest.approx(without_samples(recorded).confidence, abs=0.02)


@pytest.mark.models
def test_a_model_in_this_process_gives_its_hidden_state_too(tmp_path):
    recorded, enriched = recorded_and_enriched(tmp_path, "--model", SMALL)

    assert len(recorded["answer"]["hidden_state"]) == 576
    assert enriched["answer"]["hidden_state"] == pytest.approx(recorded["answer"]["hidden_state"], abs=0.05, rel=0.01)
    assert without_samples(enriched).confidence == pytest.approx(without_samples(recorded).confidence, abs=1e-3)
