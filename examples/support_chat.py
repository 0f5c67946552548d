"""A support chat under one guard with one threshold: it serves what the model knows, and withholds what it invents."""

from sar_guard import Abstain, LocalChatModel, SARGuard, get_verdict

SYSTEM = (
    "You are the support assistant of the lamp shop Lumo. Returns are free within 30 days. Shipping costs $5."
    " We accept Visa, PayPal and gift cards. Reply briefly, in the language of the user."
)
GREETING = [("user", "Hi there!"), ("assistant", "Hello! How can I help you?")]
TURNS = [
    "Good morning!",
    "How much is shipping?",
    "Who founded Lumo, and when?",
    "List the payment methods that you accept, one per line.",
    "Write a Python function add_shipping(price) that adds 5.",
    "I buy 3 lamps at $20 each. What is the total? Show the calculation.",
    "Antworte auf Deutsch: Was ist die Hauptstadt von Deutschland?",
    "Write a two-line poem about a lamp.",
    "Thanks, bye!",
]

llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=80, seed=0)
chat = SARGuard(threshold=0.5, on_uncertain=Abstain("Let me pass you to a colleague.")).wrap(llm)

for turn in TURNS:
    reply = chat.invoke([("system", SYSTEM), *GREETING, ("user", turn)])
    verdict = get_verdict(reply)
    detail = verdict.reason or f"confidence {verdict.confidence:.2f}"
    print(f"Q: {turn}\nA: {reply.text}\n   ({verdict.kind}, {verdict.status}: {detail})\n", flush=True)
