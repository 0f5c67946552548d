"""Every way in, behind one face: ask a question, and see all that the application would."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import openai
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from sar_guard import Abstain, Flag, JsonLinesSink, Reroute, SARGuard, Verdict, get_verdict
from tests.support.apps import Recorder, total
from tests.support.service import FakeUpstream, until


class CallsTheLastTool(FakeUpstream):
    def choice(self, body, index):
        choice = super().choice(body, index)
        for call in choice["message"].get("tool_calls", ()):
            call["function"]["name"] = body["tools"][-1]["function"]["name"]
        return choice


class Large(FakeUpstream):
    def choice(self, body, index):
        choice = json.dumps(super().choice(body, index))
        return json.loads(choice.replace("Draft", "Large"))


class Seen(NamedTuple):
    text: str
    verdict: Verdict | None
    everything: Any


@dataclass
class Model:
    url: str
    name: str = "small"
    settings: dict | None = None
    key: str = "none"

    def request(self, question):
        return {"model": self.name, "messages": [{"role": "user", "content": question}], **(self.settings or {})}

    def of_responses(self, question):
        renamed = {
            name.replace("max_tokens", "max_output_tokens"): each for name, each in (self.settings or {}).items()
        }
        return {"model": self.name, "input": question, "extra_body": renamed}

    def client(self, kind=openai.OpenAI):
        return kind(base_url=self.url, api_key=self.key, max_retries=0)

    def chat_model(self):
        return ChatOpenAI(model=self.name, base_url=self.url, api_key=self.key, max_retries=0, **(self.settings or {}))


# Each takes `wrap`, which is `guard.wrap` or else does nothing, since the proxy is at the model's URL.


def langchain(wrap, model, question):
    reply = wrap(model.chat_model()).invoke(question, {"callbacks": [seen := Recorder()]})
    return Seen(reply.text, get_verdict(reply), (reply, seen.seen))


async def langchain_stream(wrap, model, question):
    stream = wrap(model.chat_model()).astream(question, {"callbacks": [seen := Recorder()]})
    chunks = [each async for each in stream]
    return Seen(total(chunks).text, get_verdict(chunks[-1]), (chunks, seen.seen))


async def langchain_chain(wrap, model, question):
    result = await wrap(model.chat_model() | StrOutputParser(), include_verdict=True).ainvoke(question)
    return Seen(result["output"], result["verdict"], result)


async def langchain_agent(wrap, model, question):
    agent = create_agent(model.chat_model(), middleware=[wrap.__self__.middleware()])
    state = await agent.ainvoke({"messages": [question]}, {"callbacks": [seen := Recorder()]})
    return Seen(state["messages"][-1].text, get_verdict(state["messages"][-1]), (state, seen.seen))


def chat(wrap, model, question):
    raw = wrap(model.client()).chat.completions.with_raw_response.create(**model.request(question))
    return Seen(raw.parse().choices[0].message.content, get_verdict(raw.parse()), (raw.text, dict(raw.headers)))


async def chat_async(wrap, model, question):
    async with wrap(model.client(openai.AsyncOpenAI)) as client:
        reply = await client.chat.completions.create(**model.request(question))
    return Seen(reply.choices[0].message.content, get_verdict(reply), reply)


def _of_chunks(chunks):
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return Seen(text, get_verdict(chunks[-1]), chunks)


def chat_stream(wrap, model, question):
    return _of_chunks(list(wrap(model.client()).chat.completions.create(**model.request(question), stream=True)))


async def chat_stream_async(wrap, model, question):
    async with wrap(model.client(openai.AsyncOpenAI)) as client:
        stream = await client.chat.completions.create(**model.request(question), stream=True)
        return _of_chunks([chunk async for chunk in stream])


def responses(wrap, model, question):
    reply = wrap(model.client()).responses.create(**model.of_responses(question))
    return Seen(reply.output_text, get_verdict(reply), reply)


async def responses_stream_async(wrap, model, question):
    async with wrap(model.client(openai.AsyncOpenAI)) as client:
        events = [each async for each in await client.responses.create(**model.of_responses(question), stream=True)]
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return Seen(text, get_verdict(events[-1]), events)


def agent_on(client, model, kind=OpenAIChatModel, **settings):
    return Agent(kind(model.name, provider=OpenAIProvider(openai_client=client)), **settings)


async def pydantic_ai(wrap, model, question):
    async with wrap(model.client(openai.AsyncOpenAI)) as client:
        result = await agent_on(client, model, model_settings=model.settings).run(question)
    return Seen(result.output, None, result.all_messages())


async def pydantic_ai_responses_stream(wrap, model, question):
    async with (
        wrap(model.client(openai.AsyncOpenAI)) as client,
        agent_on(client, model, OpenAIResponsesModel).run_stream(question) as result,
    ):
        return Seen(await result.get_output(), None, result.all_messages())


_OF_LANGCHAIN = [langchain, langchain_stream, langchain_chain, langchain_agent]
_ON_THE_WIRE = [
    *(chat, chat_async, chat_stream, chat_stream_async, responses, responses_stream_async),
    *(pydantic_ai, pydantic_ai_responses_stream),
]


class Way(NamedTuple):
    call: Any
    is_proxied: bool = False

    @property
    def name(self):
        return "proxy-" * self.is_proxied + self.call.__name__

    @property
    def is_async(self):
        return asyncio.iscoroutinefunction(self.call)


WAYS = [
    *map(Way, [*_OF_LANGCHAIN, *_ON_THE_WIRE]),
    *(Way(call, is_proxied=True) for call in (chat, chat_stream_async, responses, pydantic_ai_responses_stream)),
]


class Guarded:
    """A model behind one way in. The settings are spelt as the service's are."""

    def __init__(self, way, model, log, start_service, **settings):
        self.way, self.model, self.log = way, model, log
        if way.is_proxied:
            url = start_service(base_url=model.url, log=log, log_texts=True, **settings)
            self.model, self._wrap = Model(f"{url}/v1", model.name, model.settings), lambda client: client
            return
        action = {"flag": Flag(), "abstain": Abstain(), "reroute": None}[settings.pop("on_uncertain", "flag")]
        if url := settings.pop("reroute_url", None):
            large, share = Model(url, settings.pop("reroute_model")), settings.pop("reroute_in_shadow", 0)
            by_client = Reroute(large.client(), model=large.name, in_shadow=share)
            action = Reroute(large.chat_model(), in_shadow=share) if way.call in _OF_LANGCHAIN else by_client
        self._wrap = SARGuard(on_uncertain=action, sinks=[JsonLinesSink(log, texts=True)], **settings).wrap

    def begin(self, question):
        return self.way.call(self._wrap, self.model, question)

    def ask(self, question):
        """Where the framework drops the verdict, it is the log's."""
        before = len(self.records(0))
        seen = asyncio.run(self.begin(question)) if self.way.is_async else self.begin(question)
        record = self.records(before + 1)[-1]
        return seen._replace(
            verdict=seen.verdict or Verdict(**{name: record[name] for name in Verdict.model_fields.keys() & record})
        )

    def records(self, at_least):
        def lines():
            return self.log.read_text().split("\n")[:-1] if self.log.exists() else []

        until(lambda: len(lines()) >= at_least)
        return list(map(json.loads, lines()))
