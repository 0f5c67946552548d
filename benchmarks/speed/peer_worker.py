"""Scores traces with LM-Polygraph's SAR. It runs in the peer's own environment, so it imports nothing of ours.

Each line of standard input is {"similarity": NAME or null for the peer's default, "trace": TRACE}.
Each line of standard output is {"seconds": ..., "score": ...}.
"""

import json
import sys
import time
from functools import cache
from types import SimpleNamespace

import torch
from lm_polygraph.estimators import SAR
from lm_polygraph.stat_calculators.cross_encoder_similarity import CrossEncoderSimilarityMatrixCalculator
from transformers import AutoTokenizer


@cache
def calculator_for(similarity: str | None) -> CrossEncoderSimilarityMatrixCalculator:
    return CrossEncoderSimilarityMatrixCalculator(**({"cross_encoder_name": similarity} if similarity else {}))


@cache
def stand_in_for(model: str) -> SimpleNamespace:
    """All that the calculator reads of the language model."""
    return SimpleNamespace(device=lambda: "cpu", tokenizer=AutoTokenizer.from_pretrained(model))


def score(similarity: str | None, trace: dict) -> dict:
    calculator, model, samples = calculator_for(similarity), stand_in_for(trace["model"]), trace["samples"]
    stats = {
        "input_texts": [trace["question"]],
        "greedy_tokens": [[]],
        "sample_texts": [[sample["text"] for sample in samples]],
        "sample_tokens": [[sample["token_ids"] for sample in samples]],
        "sample_log_likelihoods": [[sample["logprobs"] for sample in samples]],
    }
    start = time.perf_counter()
    [value] = SAR()(stats | calculator(stats, stats["input_texts"], model))
    return {"seconds": time.perf_counter() - start, "score": float(value)}


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(score(**json.loads(line))), flush=True)
