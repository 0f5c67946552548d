"""Answers each argument through a guard, on the server in BASE_URL."""

import os
import sys

from langchain_openai import ChatOpenAI

from sar_guard import Abstain, SARGuard, get_verdict

llm = ChatOpenAI(
    base_url=os.environ["BASE_URL"],
    model=os.environ["MODEL"],
    api_key=os.environ.get("OPENAI_API_KEY", "none"),
    temperature=0,
    max_tokens=64,
)
guarded = SARGuard(threshold=0.5, on_uncertain=Abstain("I don't know.")).wrap(llm)

for question in sys.argv[1:] or ["What is the capital of France?"]:
    message = guarded.invoke([("system", "Answer in one short sentence."), ("user", question)])
    verdict = get_verdict(message)
    print(f"{message.text} ({verdict.status}: {verdict.reason or format(verdict.confidence, '.2f')})")
