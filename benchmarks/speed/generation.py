"""Times an answer with five samples: `LocalChatModel` against transformers' `generate`."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed.shared import MAX_TOKENS, K, evenly, guarded_call, say, seconds
from sar_guard import LocalChatModel, SARGuard

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def measure(folder: Path, rows: dict[str, int]) -> dict:
    found = {}
    for kind, count in rows.items():
        say(f"generating {count} {kind}")
        prompts = [trace["messages"] for trace in evenly(folder, kind, count)]
        found[kind] = on_prompts(MODEL, prompts, MAX_TOKENS[kind], "cpu", "float32")
    return found


def on_prompts(name: str, prompts: list, max_tokens: int, device: str, precision: str) -> dict:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=precision).to(device)
    tokenizer = AutoTokenizer.from_pretrained(name)
    llm = LocalChatModel(name, max_tokens=max_tokens, device=device, precision=precision)
    guarded = SARGuard(estimator="pe", timeout=600).wrap(llm)  # `pe` runs no model of its own.

    def generate(messages: list) -> None:
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").to(device)
        model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False).tolist()
        sampling = {"do_sample": True, "temperature": 0.5, "top_k": 0, "top_p": 1.0, "num_return_sequences": K}
        model.generate(**inputs, max_new_tokens=max_tokens, **sampling).tolist()

    torch.manual_seed(0)
    warm_up = [{"role": "user", "content": "Say yes."}]
    generate(warm_up)
    guarded_call(guarded, warm_up)
    times = [(seconds(generate, messages), seconds(guarded_call, guarded, messages)) for messages in prompts]
    return dict(zip(("generate", "ours"), zip(*times, strict=True), strict=True))
