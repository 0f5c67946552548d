"""A server that sends each token's alternatives, and has a view of its own answer."""

import json
import math
import re
from itertools import cycle

import httpx2

from tests.support.wire import chat_openai

FILLERS = ["Ab", "Cd", "Ef", "Gh"]


def entry(token, chance, others):
    listed = [{"token": each, "logprob": math.log(share)} for each, share in [(token, chance), *others]]
    return listed[0] | {"top_logprobs": sorted(listed, key=lambda each: -each["logprob"])}


class Knowing:
    """The answer's last word has the `chance`, and `tail` lies beyond its alternatives. `views`: chances of "Yes"."""

    def __init__(self, answer="Lima", samples=None, chance=0.6, tail=0.1, views=(0.5, 0.5), rival=None, fault=None):
        self.answer, self.samples, self.views, self.fault = answer, cycle(samples or [answer]), views, fault
        self.chance, self.tail, self.rival = chance, tail, rival
        self.requests = []

    def model(self, **settings):
        return chat_openai(self.handle, **{"temperature": 0} | settings)

    @property
    def checks(self):
        return [body for body in self.requests if "Proposed answer" in json.dumps(body["messages"])]

    @property
    def samples_drawn(self):
        return sum(body.get("n", 0) for body in self.requests if body not in self.checks)

    def handle(self, request):
        if request.url.path != "/v1/chat/completions":
            return httpx2.Response(404)
        self.requests.append(body := json.loads(request.content))
        if self.fault and (status := self.fault(body, body in self.checks)):
            return httpx2.Response(status, json={"error": {"message": "no " + json.dumps(body["messages"])}})
        if body in self.checks:
            replies = [self._view(body)]
        else:
            replies = [self._said(next(self.samples)) for _ in range(body.get("n", 0))] or [self._said(self.answer)]
        most, choices = body.get("top_logprobs") or 0, []
        for index, entries in enumerate(replies):
            listed = [each | {"top_logprobs": each["top_logprobs"][:most]} for each in entries]
            message = {"role": "assistant", "content": "".join(each["token"] for each in entries)}
            logprobs = {"content": listed} if body.get("logprobs") else None
            choices.append({"index": index, "message": message, "logprobs": logprobs, "finish_reason": "stop"})
        head = {"id": "1", "created": 1, "model": "small"}
        if not body.get("stream"):
            return httpx2.Response(200, json=head | {"choices": choices})
        deltas = [{"delta": {"content": each["token"]}, "logprobs": {"content": [each]}} for each in listed]
        deltas = [{"delta": {"role": "assistant"}}, *deltas, {"delta": {}, "finish_reason": "stop"}]
        lines = "".join(f"data: {json.dumps(head | {'choices': [{'index': 0} | each]})}\n\n" for each in deltas)
        return httpx2.Response(200, text=lines, headers={"content-type": "text/event-stream"})

    def _said(self, text):
        *before, last = re.findall(r"\s*\S+", text)
        rest = 1 - self.chance - self.tail
        others = [(each, rest / 4) for each in FILLERS]
        others = [(self.rival, rest * 0.97), *((each, rest / 100) for each in FILLERS[1:])] if self.rival else others
        sure = [entry(token, 0.999, [(each, 0.0002) for each in FILLERS]) for token in before]
        return [*sure, entry(last, self.chance, others)]

    def _view(self, body):
        if self.views is None:
            return [entry("Well", 0.9, [(each, 0.02) for each in FILLERS])]
        yes = self.views["answer wrong?" in json.dumps(body["messages"])]
        return [entry("Yes", 0.99 * yes, [(" no", 0.99 * (1 - yes)), *((each, 1e-7) for each in FILLERS[1:])])]
