"""Guards the `openai` client. It needs a server at BASE_URL: see integrations/llama.cpp."""

import os

from openai import OpenAI

from sar_guard import Abstain, SARGuard, get_verdict

guard = SARGuard(threshold=0.5, on_uncertain=Abstain("I don't know."))
client = guard.wrap(OpenAI(base_url=os.environ.get("BASE_URL", "http://localhost:8000/v1"), api_key="none"))

shown = [{"role": "user", "content": "What is the capital of Italy?"}, {"role": "assistant", "content": "Rome"}]
for question in ["What is the capital of France?", "What was the name of Napoleon's dentist?"]:
    reply = client.chat.completions.create(
        model=os.environ.get("MODEL", "smol"),
        messages=[*shown, {"role": "user", "content": question}],
        temperature=0,
        max_tokens=8,
        seed=0,
    )
    print(f"Q: {question}\nA: {reply.choices[0].message.content}  ({get_verdict(reply).status})\n")
