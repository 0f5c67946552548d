"""Each kind of server, with its traps, in front of a toy model. Replies follow the servers' own protocol types:

- vLLM: the real 0.31.0, to which `test_vllm.py` holds it.
- SGLang: `ModelCard`, in `sglang/srt/entrypoints/openai/protocol.py`.
- TGI: `openai_get_model_info`, in `router/src/server.rs`.
"""

import json
import math
import random

import httpx2

from tests.support.wire import chat_openai

# The toy model answers with one of 200 words. At temperature 0, or under a hidden top-k, that is the first.
WORDS = [f"w{index}" for index in range(200)]


def chances(temperature):
    weights = [(index + 1) ** (-1 / temperature) for index in range(len(WORDS))]
    return [max(weight / sum(weights), 1e-300) for weight in weights]


RAW = dict(zip(WORDS, map(math.log, chances(1)), strict=True))


def entry(token, logprob, **fields):
    alone = {"token": token, "logprob": logprob, "bytes": list(token.encode())}
    return {**alone, "top_logprobs": [alone], **fields}


class Simulated:
    card = {"owned_by": "someone"}
    fingerprint = None
    end_token = None
    most_choices = 128
    scaled = masks = False

    def __init__(self):
        self.requests, self.paths = [], []

    def model(self, **settings):
        return chat_openai(self.handle, **{"temperature": 0} | settings)

    @property
    def sample_requests(self):
        again = [body for body in self.requests if "n" in body or "options" in body]
        return [body for body in again if "Proposed answer" not in str(body["messages"])]

    def handle(self, request):
        self.paths.append(request.url.path)
        if request.url.path == "/v1/models":
            card = {"id": "small", "object": "model", "created": 1, **self.card}
            return httpx2.Response(200, json={"object": "list", "data": [card]})
        self.requests.append(body := json.loads(request.content))
        return self.route(request.url.path, body)

    def route(self, path, body):
        if path != "/v1/chat/completions":
            return httpx2.Response(404, text="404 page not found")
        if refusal := self.refusal(body):
            return httpx2.Response(refusal[0], json=refusal[1])
        choices = [self.choice(index, body) for index in range(min(body.get("n", 1), self.most_choices))]
        usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "small"}
        return httpx2.Response(
            200, json=head | {"system_fingerprint": self.fingerprint, "choices": choices, "usage": usage}
        )

    def refusal(self, body):
        return None

    def narrows(self, body):
        return body.get("top_k") != -1

    def word(self, index, body):
        temperature = body.get("temperature", 1)
        at = 0
        if temperature and not self.narrows(body):
            [at] = random.Random(body.get("seed", 42) + index).choices(range(len(WORDS)), chances(temperature))
        return WORDS[at], self.reported(at, body)

    def reported(self, at, body):
        if self.masks and body.get("response_format"):
            return -0.01
        temperature = body.get("temperature", 1)
        return math.log(chances(temperature)[at]) if self.scaled and temperature else RAW[WORDS[at]]

    def choice(self, index, body):
        word, logprob = self.word(index, body)
        entries = [entry(word, logprob), *([] if self.end_token is None else [entry(self.end_token, -5.0)])]
        if (most := body.get("top_logprobs") or 0) > 1:
            entries[0]["top_logprobs"] = [
                {"token": WORDS[at], "logprob": self.reported(at, body)} for at in range(most)
            ]
        logprobs = {"content": entries} if body.get("logprobs") else None
        message = {"role": "assistant", "content": word}
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": "stop"}


class VLLM(Simulated):
    """Started with --return-tokens-as-token-ids, on a model whose generation_config has a top-k."""

    card = {"owned_by": "vllm", "root": "small", "parent": None, "max_model_len": 1024}
    fingerprint = "vllm-0.31.0-d201485a"
    end_token = "<|im_end|>"
    masks = True

    def refusal(self, body):
        prompt = sum(len(str(turn["content"]).split()) for turn in body["messages"])
        is_wrong = (
            prompt + (body.get("max_completion_tokens") or body.get("max_tokens") or 1) > 1024
            or body.get("temperature", 1) > 2
            or body.get("top_logprobs", 0) > 20
            or (body.get("temperature") == 0 and body.get("n", 1) > 1)
        )
        return is_wrong and (400, {"error": {"message": "no", "type": "BadRequestError", "param": None, "code": 400}})

    def route(self, path, body):
        if "prompt_logprobs" not in body:
            return super().route(path, body)
        written = body["messages"][-1]["content"].removesuffix(self.end_token)
        tokens = [("assistant", 0.0), ("\n", 0.0), (written, RAW[written]), (self.end_token, -5.0)]
        places = [{"7": {"logprob": logprob, "rank": 1, "decoded_token": token}} for token, logprob in tokens]
        return httpx2.Response(200, json={"choices": [], "prompt_logprobs": [None, *places]})

    def narrows(self, body):
        return [body.get(name) for name in ("top_k", "top_p", "min_p", "repetition_penalty")] != [-1, 1, 0, 1]

    def choice(self, index, body):
        choice = super().choice(index, body) | {"stop_reason": None, "token_ids": None}
        choice["message"] |= {"refusal": None, "annotations": None, "function_call": None, "reasoning": None}
        if choice["logprobs"] and body.get("return_tokens_as_token_ids") is not False:
            choice["logprobs"]["content"] = [each | {"token": "token_id:7"} for each in choice["logprobs"]["content"]]
        return choice


class SGLang(Simulated):
    card = {"owned_by": "sglang", "root": "small", "max_model_len": 4096}
    end_token = "<|im_end|>"
    scaled = masks = True
    narrows = VLLM.narrows


class TGI(Simulated):
    card = {"owned_by": "small", "created": 0}
    fingerprint = "3.3.6-dev0-native"
    most_choices = 1
    scaled = masks = True

    def refusal(self, body):
        error = {"error": "Input validation error: `top_p` must be > 0.0 and < 1.0", "error_type": "validation"}
        return body.get("top_p", 0) >= 1 and (422, error)

    def narrows(self, body):
        return "presence_penalty" in body or "top_p" in body


class LlamaCpp(Simulated):
    card = {"owned_by": "llamacpp"}
    fingerprint = "b9222-9a532ae"
    end_token = ""

    def refusal(self, body):
        message = "n_cmpl cannot be greater than the number of slots, please increase -np"
        return body.get("n", 1) > 4 and (400, {"error": {"code": 400, "message": message}})

    def narrows(self, body):
        return [body.get(name) for name in ("top_k", "top_p", "min_p")] != [-1, 1, 0]


class Ollama(Simulated):
    card = {"owned_by": "library"}
    fingerprint = "fp_ollama"
    most_choices = 1

    def narrows(self, body):
        return "n" in body or [body.get(name) for name in ("top_k", "repeat_penalty")] != [-1, 1]

    def route(self, path, body):
        if path != "/api/chat":
            return super().route(path, body)
        word, logprob = self.word(0, body["options"])
        message = {"role": "assistant", "content": word}
        return httpx2.Response(
            200, json={"message": message, "done_reason": "stop", "logprobs": [entry(word, logprob)]}
        )


BY_NAME = {"vllm": VLLM, "sglang": SGLang, "tgi": TGI, "llama.cpp": LlamaCpp, "ollama": Ollama, "other": Simulated}
