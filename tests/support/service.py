"""The service and a fake upstream server, on real loopback sockets."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tests.support.servers import free_port
from tests.support.wire import entries


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)


class _QuickToStop(uvicorn.Server):
    async def main_loop(self):
        while not self.should_exit:  # uvicorn's own looks only ten times a second.
            await asyncio.sleep(0.01)


@contextmanager
def hosting(app):
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    server = _QuickToStop(uvicorn.Config(app, log_level="error", ws="none", timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


@contextmanager
def serving(*flags, **variables):
    """`sar-guard serve` as a process, once it says that it is ready, and its URL."""
    port = free_port()
    command = [sys.executable, "-m", "sar_guard", "serve", "--port", str(port), *map(str, flags)]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "serving on" not in said:
                line = process.stderr.readline()
                assert line, said
                said += line
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def records_in(log, count):
    """Once the log has that many."""
    until(lambda: log.read_text().count("\n") >= count)
    return list(map(json.loads, log.read_text().splitlines()))


class FakeUpstream:
    """Repeats the question. It is sure of that, unless the question has the word "guess"."""

    def __init__(self, fingerprint="b1-llama", opening="Draft"):
        self.fingerprint, self.opening = fingerprint, opening
        self.bodies, self.keys = [], []
        self.fault = lambda body: None
        self.holds = lambda body: False
        self.held = self.hung_up = 0
        self.breaks_streams = False
        routes = [Route("/v1/chat/completions", self.chat, methods=["POST"]), Route("/v1/models", self.models)]
        self.app = Starlette(routes=routes)

    async def models(self, request):
        return self.fault({}) or JSONResponse({"object": "list", "data": [{"id": "small", "object": "model"}]})

    async def chat(self, request):
        body = await request.json()
        self.bodies.append(body)
        self.keys.append(request.headers.get("authorization"))
        if fault := self.fault(body):
            return fault
        self.held += self.holds(body)
        while self.holds(body):
            if await request.is_disconnected():
                self.hung_up += 1
                return Response()
            await asyncio.sleep(0.02)
        choices = [self.choice(body, index) for index in range(body.get("n", 1))]
        head = {"id": "chatcmpl-1", "created": 1, "model": "small", "system_fingerprint": self.fingerprint}
        usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
        if body.get("stream"):
            return StreamingResponse(self.events(body, head, choices[0], usage), media_type="text/event-stream")
        verbose = {"verbose": choices[0]["message"]}
        return JSONResponse(head | {"object": "chat.completion", "choices": choices, "usage": usage} | verbose)

    def choice(self, body, index):
        asked = body["messages"][-1]["content"]
        asked = asked if isinstance(asked, str) else asked[0]["text"]
        guesses = "guess" in asked
        text = f"Other{index}" if guesses and "n" in body else f"{self.opening} {asked}"
        if body.get("response_format") or body.get("tools"):
            text = json.dumps({"city": text})
        message = {"role": "assistant", "content": text, "reasoning_content": f"{self.opening} thoughts"}
        if body.get("tools"):
            call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": text}}
            message |= {"content": None, "tool_calls": [call]}
        logprobs = {"content": entries(text, -3.0 if guesses else -0.01)} if body.get("logprobs") else None
        finish = "tool_calls" if body.get("tools") else "stop"
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": finish}

    async def events(self, body, head, choice, usage):
        message, tokens = choice["message"], entries(choice["message"]["content"] or "", 0)
        calls = [call | {"index": 0} for call in message.get("tool_calls", ())]
        deltas = [{"delta": {"role": "assistant", "tool_calls": calls or None}}]
        for at, token in enumerate(tokens):
            logprobs = choice["logprobs"] and {"content": [choice["logprobs"]["content"][at]]}
            deltas.append({"delta": {"content": token["token"]}, "logprobs": logprobs})
        if not self.breaks_streams:
            deltas[-1]["finish_reason"] = choice["finish_reason"]  # With the last word, as vLLM sends it.
        events = [{"choices": [{"index": 0} | delta]} for delta in deltas]
        events += [{"choices": [], "usage": usage}] if body.get("stream_options") else []
        for event in events:
            yield f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | event)}\n\n"
        yield "" if self.breaks_streams else "data: [DONE]\n\n"
