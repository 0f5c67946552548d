"""A pydantic-ai agent on a guarded client. It needs a server at BASE_URL: see integrations/llama.cpp."""

import os

from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from sar_guard import Raise, SARGuard, UncertainAnswerError


class Age(BaseModel):
    years: int


guard = SARGuard(threshold=0.5, on_uncertain=Raise(), max_sample_tokens=16)
client = guard.wrap(AsyncOpenAI(base_url=os.environ.get("BASE_URL", "http://localhost:8000/v1"), api_key="none"))
model = OpenAIChatModel(os.environ.get("MODEL", "smol"), provider=OpenAIProvider(openai_client=client))
# With a model that can call tools, a plain `output_type=Age` is judged too.
agent = Agent(model, output_type=NativeOutput(Age), model_settings={"temperature": 0, "seed": 0})

for question in ["Maria is 34 years old. How old is Maria?", "How old is my neighbour?"]:
    try:
        answer = agent.run_sync(question).output
    except UncertainAnswerError as error:
        answer = f"withheld, at a confidence of {error.verdict.confidence:.2f}"
    print(f"Q: {question}\nA: {answer}\n")
