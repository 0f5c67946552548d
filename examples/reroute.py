"""A cascade: a small model answers what it knows, a larger one gets the rest, and abstains if it guesses too."""

from sar_guard import Abstain, LocalChatModel, Reroute, SARGuard, get_verdict

QUESTIONS = [
    "What is the chemical symbol for gold?",
    "What is the largest ocean on Earth?",
    "Who composed the opera Der Evangelimann?",
]

small = LocalChatModel("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=32, seed=0)
large = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=32, seed=0)

careful = SARGuard(threshold=0.5, on_uncertain=Abstain("I don't know.")).wrap(large)
cascade = SARGuard(threshold=0.5, on_uncertain=Reroute(careful)).wrap(small)

for question in QUESTIONS:
    message = cascade.invoke([("system", "Answer in one short sentence."), ("user", question)])
    verdict = get_verdict(message)
    route = f"small model: {verdict.status}"
    if verdict.action == "reroute":
        route = f"small model: {verdict.previous.status}, large model: {verdict.status}"
    print(f"Q: {question}\nA: {message.text}  ({route})\n", flush=True)
