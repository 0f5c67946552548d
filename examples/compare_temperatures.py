"""Tells temperature 0.2 from 1.0 on a real model, and does not call a system different from itself."""

from itertools import count

from sar_guard import LocalChatModel, collect, compare

KINDS = ["fruits", "colors", "animals", "countries", "sports", "metals", "vegetables", "planets", "trees", "languages"]
PROMPTS = [f"Name three {kind}." for kind in KINDS]
SHOWN = [("system", "Reply with a short list."), ("user", "Name three rivers."), ("assistant", "Nile, Amazon, Rhine")]

llm = LocalChatModel("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=9)


def app(temperature, first_seed):
    """Each run has its own seed, so that this example repeats. An app of your own needs none."""
    seeds = {prompt: count(first_seed + 100 * index) for index, prompt in enumerate(PROMPTS)}
    return lambda prompt: llm.invoke([*SHOWN, ("user", prompt)], temperature=temperature, seed=next(seeds[prompt]))


def first_three(response):
    return [name.strip(" .") for name in response.replace(" and ", " ").split(",")[:3]]


systems = {"cool": app(0.2, 0), "cool again": app(0.2, 1000), "hot": app(1.0, 2000)}
responses = collect(systems, PROMPTS, runs=8)
comparison = compare(responses, baseline="cool", items=first_three, self_check=True)

print(comparison)
comparison.write_report("variability.html")
