"""Adds a confidence to every answer of an existing chain, and changes none of them."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from sar_guard import LocalChatModel, SARGuard

llm = LocalChatModel("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=32, seed=0)
prompt = ChatPromptTemplate([("system", "Answer in one short sentence."), ("user", "{question}")])
chain = prompt | llm | StrOutputParser()

guarded = SARGuard(threshold=0.5).wrap(chain, include_verdict=True)

for question in ["What is the capital of Canada?", "Who composed the opera Der Evangelimann?"]:
    result = guarded.invoke({"question": question})
    verdict = result["verdict"]
    print(f"Q: {question}\nA: {result['output']}")
    print(f"   {verdict.status}: {verdict.reason or format(verdict.confidence, '.2f')}\n")
