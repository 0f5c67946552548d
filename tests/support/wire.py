"""Real LangChain clients on mock transports, which record each request's body."""

import asyncio
import json
import re
from itertools import count

import httpx
import httpx2
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

API_KEY = "sk-very-secret-key"


def entries(text, logprob):
    return [{"token": token, "logprob": logprob} for token in re.findall(r"\s*\S+", text)]


def without_logprobs(body):
    """A draft's request, less what the guard adds to get the answer's log-probabilities."""
    assert body["logprobs"]
    return {key: value for key, value in body.items() if key not in ("logprobs", "top_logprobs")}


def chat_openai(handle, in_threads=False, **settings):
    """`in_threads` lets a handler block without holding up the event loop."""
    ahandle = (lambda request: asyncio.to_thread(handle, request)) if in_threads else handle
    defaults = {"model": "small", "api_key": API_KEY, "base_url": "http://127.0.0.1/v1", "max_retries": 0}
    clients = {
        "http_client": httpx2.Client(transport=httpx2.MockTransport(handle)),
        "http_async_client": httpx2.AsyncClient(transport=httpx2.MockTransport(ahandle)),
    }
    return ChatOpenAI(**defaults | clients | settings)


class FakeOpenAI:
    """A reply is a text, or a dictionary with a tool's `name` and `arguments`. A request for samples has `n`."""

    def __init__(self, answer="Paris", samples=None, logprob=-0.05, most_choices=99, sample_fault=None, edit=None):
        self.answer, self.samples, self.logprob = answer, samples or [answer], logprob
        self.most_choices, self.sample_fault, self.edit = most_choices, sample_fault, edit
        self.requests = []
        self._served = count()

    @property
    def drafts(self):
        return [body for body in self.requests if "n" not in body]

    @property
    def sample_requests(self):
        return [body for body in self.requests if "n" in body]

    def model(self, **settings):
        return chat_openai(self.handle, **settings)

    def handle(self, request):
        if request.url.path != "/v1/chat/completions":
            return httpx2.Response(404)
        body = json.loads(request.content)
        self.requests.append(body)
        replies = [self.answer]
        if "n" in body:
            if self.sample_fault and (fault := self.sample_fault(body)):
                return httpx2.Response(fault[0], json={"error": {"message": fault[1]}})
            wanted = min(body["n"], self.most_choices)
            replies = [self.samples[next(self._served) % len(self.samples)] for _ in range(wanted)]
        choices = [self._choice(index, reply, body) for index, reply in enumerate(replies)]
        if self.edit and "n" in body:
            self.edit(choices)
        head = {"id": "chatcmpl-1", "created": 0, "model": body["model"]}
        usage = {"prompt_tokens": 10, "completion_tokens": 7 * len(choices), "total_tokens": 10 + 7 * len(choices)}
        if not body.get("stream"):
            reply = json.dumps(head | {"object": "chat.completion", "choices": choices, "usage": usage})
            return httpx2.Response(200, text=reply, headers={"content-type": "application/json"})
        events = [{"choices": [delta]} for choice in choices for delta in self._deltas(choice)]
        events.append({"choices": [], "usage": usage})
        lines = [f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | event)}\n\n" for event in events]
        return httpx2.Response(200, text="".join(lines), headers={"content-type": "text/event-stream"})

    def _choice(self, index, reply, body):
        message, written, finish = {"role": "assistant", "content": reply}, reply, "stop"
        if isinstance(reply, dict):
            function = {"name": reply["name"], "arguments": json.dumps(reply["arguments"])}
            call = {"id": "call_1", "type": "function", "index": 0, "function": function}
            message, written, finish = (
                message | {"content": None, "tool_calls": [call]},
                json.dumps(reply),
                "tool_calls",
            )
        logprobs = {"content": entries(written, self.logprob)} if body.get("logprobs") else None
        return {"index": index, "message": message, "finish_reason": finish, "logprobs": logprobs}

    def _deltas(self, choice):
        message, index = choice["message"], choice["index"]
        yield {"index": index, "delta": message | {"content": ""}}
        for entry in entries(message["content"] or "", self.logprob):
            logprobs = choice["logprobs"] and {"content": [entry]}
            yield {"index": index, "delta": {"content": entry["token"]}, "logprobs": logprobs}
        yield {"index": index, "delta": {}, "finish_reason": choice["finish_reason"]}


class Spelling:
    """Gives every request one choice, with the entries that a test has made up. A stream sends one in each event."""

    def __init__(self, text, listed, *, tokens=None, finish="stop", fingerprint=None, **message):
        """`tokens` is the count in its usage."""
        self.message = {"role": "assistant", "content": text, **message}
        self.listed, self.tokens, self.finish, self.fingerprint = listed, tokens, finish, fingerprint
        self.requests = []

    def model(self, **settings):
        return chat_openai(self.handle, **{"temperature": 0} | settings)

    def entries_for(self, body):
        return self.listed

    def handle(self, request):
        if request.url.path != "/v1/chat/completions":
            return httpx2.Response(404)
        self.requests.append(body := json.loads(request.content))
        head = {"id": "chatcmpl-7", "created": 0, "model": "small"}
        signed = head | {"system_fingerprint": self.fingerprint}
        usage = self.tokens and {"prompt_tokens": 1, "completion_tokens": self.tokens, "total_tokens": 1 + self.tokens}
        listed = self.entries_for(body) if body.get("logprobs") else []
        if not body.get("stream"):
            choice = {"message": self.message, "logprobs": {"content": listed}, "finish_reason": self.finish}
            choices = [choice | {"index": index} for index in range(body.get("n", 1))]
            return httpx2.Response(200, json=signed | {"choices": choices, "usage": usage})
        deltas = [{"delta": self.message}, *({"delta": {}, "logprobs": {"content": [each]}} for each in listed)]
        events = [head | {"choices": [{"index": 0} | delta]} for delta in deltas]
        events.append(signed | {"choices": [{"index": 0, "delta": {}, "finish_reason": self.finish}]})
        events += [head | {"choices": [], "usage": usage}] if usage and body.get("stream_options") else []
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=lines, headers={"content-type": "text/event-stream"})


class FakeOllama:
    def __init__(self, answer="Paris", logprob=-0.05):
        self.answer, self.logprob = answer, logprob
        self.requests = []

    def model(self, **settings):
        transport = httpx.MockTransport(self.handle)
        return ChatOllama(model="smol", base_url="http://127.0.0.1", client_kwargs={"transport": transport}, **settings)

    def handle(self, request):
        body = json.loads(request.content)
        self.requests.append(body)
        reply = {"model": "smol", "message": {"role": "assistant", "content": self.answer}, "done": True}
        reply |= {"done_reason": "stop", "prompt_eval_count": 10, "eval_count": 2}
        return httpx.Response(
            200, json=reply | {"logprobs": entries(self.answer, self.logprob) if body.get("logprobs") else None}
        )
