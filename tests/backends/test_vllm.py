"""The traps of a real vLLM."""

import json
from typing import Literal

import httpx
import pytest
from pydantic import BaseModel

from sar_guard import Abstain, SARGuard, get_verdict
from tests.backends.test_live_server import EASY
from tests.backends.test_local_servers import served
from tests.support import simulated
from tests.support.apps import ABSTENTION
from tests.support.ways_in import weather

pytestmark = [pytest.mark.models, pytest.mark.servers]


class Capital(BaseModel):
    city: Literal["Lyon", "Zzyzx"]


def guard(**settings):
    return SARGuard(**{"estimator": "sar_plus", "samples": 2, "timeout": 300} | settings)


@pytest.mark.parametrize("estimator", ["sar_auto", "sar_plus", "answer_nll"])
def test_a_choice_that_a_grammar_forced_is_not_confident(vllm, estimator):
    chain = (
        guard(estimator=estimator, threshold=0.1)
        .wrap(served(vllm, 24))
        .with_structured_output(Capital, include_raw=True)
    )
    result = chain.invoke(EASY)

    assert result["parsed"].city == "Lyon"
    assert get_verdict(result["raw"]).status == "uncertain"
    assert get_verdict(result["raw"]).weak_fields == ["city"] * (estimator == "sar_auto")


def test_a_text_gets_the_same_values_as_a_prompt_as_it_did_as_an_answer(vllm):
    guarded = guard(estimator="answer_nll").wrap(served(vllm))
    free = guarded.invoke(EASY)
    forced = guarded.invoke(EASY, extra_body={"structured_outputs": {"choice": [free.text]}})

    assert get_verdict(forced).usage.requests == 1
    assert get_verdict(forced).score == pytest.approx(get_verdict(free).score, abs=0.001)


def test_a_forced_tool_call_is_scored_whole_and_withheld_when_cut_off(vllm):
    blocking = guard(threshold=0.0, on_uncertain=Abstain(), tool_calls=True)
    whole, cut = (
        blocking.wrap(served(vllm, limit))
        .bind_tools([weather], tool_choice="required", parallel_tool_calls=False)
        .invoke("Weather in Tromso?")
        for limit in (40, 6)
    )

    assert (len(get_verdict(whole).fields), get_verdict(whole).status) == (2, "confident")
    assert get_verdict(whole).usage.requests > 1
    assert (cut.text, "cut off" in get_verdict(cut).reason) == (ABSTENTION, True)


def test_samples_fit_wherever_the_answer_does(vllm):
    llm = served(vllm).bind(extra_body={"structured_outputs": {"choice": ["Paris"]}})  # A short answer, with no limit.
    verdict = get_verdict(guard().wrap(llm).invoke([("user", "word " * 540), ("assistant", "Noted."), EASY[1]]))

    assert (verdict.status, verdict.samples) == ("scored", 2)


def test_tokens_as_ids_are_read_by_their_bytes(vllm):
    as_ids = served(vllm, logprobs=True).bind(extra_body={"return_tokens_as_token_ids": True, "max_tokens": 12})
    by_ids, plain = (
        get_verdict(guard(estimator="answer_nll").wrap(llm).invoke(EASY)) for llm in (as_ids, served(vllm))
    )

    assert (by_ids.score, by_ids.usage.requests) == (pytest.approx(plain.score, abs=0.001), 0)


@pytest.mark.parametrize(
    "extra",
    [
        {"stream": True},
        {"include_reasoning": False},
        {"echo": True, "continue_final_message": True, "add_generation_prompt": False},
    ],
    ids=["stream", "no reasoning", "echo"],
)
def test_through_the_proxy(vllm, service, extra):
    turns = [
        {"role": role, "content": text} for role, text in [*EASY, *[("assistant", "The capital")] * ("echo" in extra)]
    ]
    url = service(base_url=vllm, estimator="sar_plus", samples=2, server="vllm", threshold=0.01)
    body = {"model": "smol", "messages": turns, "temperature": 0, "max_tokens": 24} | extra

    text = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=300).text

    last = json.loads([line for line in text.splitlines() if "{" in line][-1].removeprefix("data: "))
    assert last["sar"]["status"] == "confident", last["sar"]
    assert "token_ids" not in text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_tokens": 2000},
        {"temperature": 3},
        {"top_logprobs": 21},
        {"n": 2},
        {"return_tokens_as_token_ids": True},
    ],
    ids=str,
)
def test_the_simulation_replies_as_the_real_one_does(vllm, settings):
    body = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 1}
    body |= {"logprobs": True, "top_logprobs": 1, "return_tokens_as_token_ids": False} | settings

    def form(reply):
        found = reply.json()
        if "error" in found:
            return reply.status_code, set(found["error"])
        first = found["choices"][0]["logprobs"]["content"][0]
        return found["system_fingerprint"].split("-")[:2], set(first), first["token"].startswith("token_id:")

    real = httpx.post(f"{vllm}/chat/completions", json=body, timeout=300)
    assert form(simulated.VLLM().route("/v1/chat/completions", body)) == form(real)
