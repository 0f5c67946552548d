"""A fake judge behind the real OpenAI client, and logs for it to label."""

import json
import re

import httpx2

from tests.support.wire import chat_openai


class FakeJudge:
    """Calls an answer right if it holds the word "right". `reply` may give a text, a choice's fields or a response."""

    def __init__(self):
        self.bodies = []
        self.reply = lambda body: None

    @property
    def prompts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def model(self, name):
        return chat_openai(self.handle, model=name or "big", temperature=0)

    def handle(self, request):
        self.bodies.append(body := json.loads(request.content))
        if isinstance(reply := self.reply(body), httpx2.Response):
            return reply
        if reply is None:
            is_right = re.search(r"^Answer: .*right", body["messages"][-1]["content"], re.MULTILINE)
            reply = "Yes." if is_right else "No. It is not so."
        fields = {"finish": "stop", "read": 100} | (reply if isinstance(reply, dict) else {"text": reply})
        choice = {"message": {"role": "assistant", "content": fields["text"]}, "finish_reason": fields["finish"]}
        usage = {"prompt_tokens": fields["read"], "completion_tokens": 2, "total_tokens": fields["read"] + 2}
        return httpx2.Response(200, json={"id": "1", "model": "big", "choices": [choice], "usage": usage})


def serve_judge(monkeypatch):
    fake = FakeJudge()
    monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda url, name, *_: fake.model(name))
    return fake


def refusal(status, message):
    return httpx2.Response(status, json={"error": {"message": message}})


def record(number, **fields):
    """Those of even number are right."""
    question = f"Question {number}?"
    verdict = {"version": 1, "id": f"r{number}", "status": "scored", "action": "pass", "estimator": "pe"}
    texts = {"question": question, "prompt": [{"role": "human", "content": question}]}
    answer = "a wrong answer" if number % 2 else "the right answer"
    logged = {"confidence": 1 / (1 + number), "time": "2026-01-01T00:00:00Z", "answer": answer}
    return verdict | texts | logged | fields
