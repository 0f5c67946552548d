"""Times scoring and generation on a GPU. The architectures are real and the weights random: no download."""

import argparse
import random
import string
import tempfile
from statistics import mean, median

from benchmarks.speed.generation import on_prompts
from benchmarks.speed.shared import K, seconds
from sar_guard import SARGuard
from sar_guard.models.loading import pick_device
from tests.support.tiny_models import save_encoder, save_language_model

ROBERTA_LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
SMOLLM2_360M = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32, "num_attention_heads": 15}
# Those of the stored sentences, which need about 70 pairs of 80 tokens. Here a token is one letter.
_QUESTION_TOKENS, _SAMPLE_TOKENS = 22, 13


def _trace(chance: random.Random) -> dict:
    def letters(count: int) -> list[str]:
        return chance.sample(string.ascii_letters, count)

    drawn = [letters(_SAMPLE_TOKENS) for _ in range(K)]
    samples = [{"text": "".join(tokens), "tokens": tokens, "logprobs": [-0.3] * len(tokens)} for tokens in drawn]
    return {"question": "".join(letters(_QUESTION_TOKENS)), "answer": samples[0], "samples": samples}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="by default the GPU; cpu only shows that this runs")
    parser.add_argument("--calls", type=int, default=50)
    arguments = parser.parse_args()
    if (device := pick_device(arguments.device)) == "cpu" and arguments.device == "auto":
        raise SystemExit("there is no GPU")

    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        guard = SARGuard(
            estimator="sar", similarity=save_encoder(folder, initializer_range=0.02, **ROBERTA_LARGE), device=device
        )
        if (verdict := guard.score(_trace(chance))).status == "failed":
            raise SystemExit(verdict.reason)
        scoring = median(seconds(guard.score, _trace(chance)) for _ in range(arguments.calls))
    print(
        f"{device}: scoring a sentence with RoBERTa-large takes {scoring * 1000:.1f} ms (the target on an H100 is 25)"
    )

    with tempfile.TemporaryDirectory() as folder:
        model = save_language_model(folder, initializer_range=0.02, num_key_value_heads=5, **SMOLLM2_360M)
        prompts = [[{"role": "user", "content": _trace(chance)["question"]}] for _ in range(arguments.calls)]
        times = on_prompts(model, prompts, 24, device, "bfloat16" if device.startswith("cuda") else "float32")
    ours, theirs = mean(times["ours"]), mean(times["generate"])
    print(f"{device}: an answer and {K} samples take {ours * 1000:.0f} ms, and {theirs * 1000:.0f} ms with generate")


if __name__ == "__main__":
    main()
