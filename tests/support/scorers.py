"""text-embeddings-inference and vLLM's scoring, simulated from their sources, around a function that gives logits."""

import math

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


class Scorer:
    def __init__(self, logits, name="scorer", tokenizer=None):
        self.logits, self.name, self.tokenizer = logits, name, tokenizer
        self.sizes, self.keys, self.faults = [], [], []

    def app(self, *paths):
        def route(path):
            async def endpoint(request):
                self.keys.append(request.headers.get("authorization"))
                if self.faults:
                    return self.faults.pop(0)
                body = await request.json() if request.method == "POST" else None
                reply = getattr(self, path.rpartition("/")[2])(body)
                return reply if isinstance(reply, JSONResponse) else JSONResponse(reply)

            return Route(path, endpoint, methods=["GET", "POST"])

        return Starlette(routes=[route(path) for path in paths or self.paths])


class TEI(Scorer):
    paths = ("/info", "/tokenize", "/predict")
    most = 32

    def info(self, _):
        return {"model_id": self.name, "max_input_length": 512, "max_client_batch_size": 32, "model_type": {}}

    def tokenize(self, body):
        text = body["inputs"]
        offsets = self.tokenizer.encode(text, add_special_tokens=False).offsets
        return [[{"start": len(text[:start].encode()), "special": False} for start, _ in offsets]]

    def predict(self, body):
        if len(pairs := body["inputs"]) > self.most:
            return JSONResponse({"error": f"batch size {len(pairs)} > maximum allowed batch size"}, 422)
        self.sizes.append(len(pairs))
        rows = [row if isinstance(row, dict) else {"LABEL_0": row} for row in self.logits(pairs)]
        scale = float if body.get("raw_scores") else sigmoid
        return [[{"label": name, "score": scale(row[name])} for name in sorted(row, key=row.get)[::-1]] for row in rows]


class VLLM(Scorer):
    paths = ("/v1/models", "/score")

    def models(self, _):
        return {"data": [{"id": "alias", "root": self.name, "max_model_len": 512}]}

    def score(self, body):
        logits = self.logits(list(zip(body["text_1"], body["text_2"], strict=True)))
        scale = float if body.get("use_activation") is False else sigmoid
        return {"data": [{"index": index, "score": scale(logit)} for index, logit in enumerate(logits)][::-1]}
