"""An agent that runs a tool call that it is sure of, and holds a guessed one for a person.

It needs the agents extra, and a server at BASE_URL: see integrations/llama.cpp for a small model that calls tools.
"""

import os

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from sar_guard import Review, SARGuard

REQUESTS = ["Send 20 euros to Anna.", "Send some money to Bob."]
SHOWN = [
    ("user", "Send 5 euros to Ken."),
    {"role": "assistant", "content": "", "tool_calls": [{"id": "0", "name": "pay", "args": {"to": "Ken", "euros": 5}}]},
    {"role": "tool", "content": "Done.", "tool_call_id": "0"},
]

payments = []


@tool(return_direct=True)
def pay(to: str, euros: int) -> str:
    """Send money."""
    payments.append((to, euros))
    return f"Paid {euros} euros to {to}."


@wrap_model_call
def always_a_tool(request, handler):
    """A small model writes a valid call only when the server's grammar forces one."""
    return handler(request.override(tool_choice="required"))


base_url = os.environ.get("BASE_URL", "http://localhost:8000/v1")
llm = ChatOpenAI(base_url=base_url, model=os.environ.get("MODEL", "smol"), api_key="none", temperature=0, seed=0)
review = Review(rejection="No payment was made.")
guard = SARGuard(threshold=0.6, on_uncertain=review, max_sample_tokens=48, timeout=300)
agent = create_agent(llm, [pay], middleware=[always_a_tool, guard.middleware()], checkpointer=InMemorySaver())

for request in REQUESTS:
    thread, note = {"configurable": {"thread_id": request}}, "ran at once"
    state = agent.invoke({"messages": [*SHOWN, ("user", request)]}, thread)
    for pause in state.get("__interrupt__", ()):
        note = f"held {pause.value['tool_calls'][0]['args']}, unsure of {pause.value['verdict'].get('weak_fields')}"
        state = agent.invoke(Command(resume={pause.id: {"decision": "reject"}}), thread)
    print(f"Q: {request}\nA: {state['messages'][-1].text}  ({note})\n", flush=True)

print("Payments:", payments)
