"""Answers what the model knows, and says "I don't know" where it guesses. `make demo` runs this."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from sar_guard import Abstain, LocalChatModel, SARGuard

QUESTIONS = [
    "What is the capital of Australia?",
    "Who composed the opera Der Evangelimann?",
    "What is the chemical symbol for gold?",
    "Who was the first mayor of Tromsø?",
    "What is the largest ocean on Earth?",
    "What was the name of Napoleon's dentist?",
]

# The seed makes the samples repeat. Without a system prompt, this model refuses even easy questions.
llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=32, seed=0)
prompt = ChatPromptTemplate([("system", "Answer in one short sentence."), ("user", "{question}")])

guard = SARGuard(threshold=0.5, on_uncertain=Abstain("I don't know."), timeout=300)
guard.warm_up()
chain = guard.wrap(prompt | llm | StrOutputParser(), include_verdict=True)

for question in QUESTIONS:
    result = chain.invoke({"question": question})
    verdict = result["verdict"]
    detail = verdict.reason or f"confidence {verdict.confidence:.2f}"
    print(f"Q: {question}\nA: {result['output']}  ({verdict.status}: {detail})\n", flush=True)
