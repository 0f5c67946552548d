"""Puts each answer's confidence on its generation in Langfuse.

It needs the langfuse extra, your project's LANGFUSE_BASE_URL, LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, and a
server at BASE_URL: see integrations/llama.cpp.
"""

import os

from langchain_openai import ChatOpenAI
from langfuse.langchain import CallbackHandler

from sar_guard import Abstain, LangfuseSink, SARGuard

QUESTIONS = ["What is the capital of France?", "Can you guess what I had for breakfast?"]

base_url = os.environ.get("BASE_URL", "http://localhost:8000/v1")
llm = ChatOpenAI(base_url=base_url, model=os.environ.get("MODEL", "smol"), api_key="none", temperature=0)

with SARGuard(threshold=0.5, on_uncertain=Abstain(), sinks=[LangfuseSink()]) as guard:
    for question in QUESTIONS:
        reply = guard.wrap(llm).invoke(question, {"callbacks": [CallbackHandler()]})
        print(f"Q: {question}\nA: {reply.text}\n")
