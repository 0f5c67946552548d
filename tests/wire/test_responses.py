"""The Responses API, answered by chat completions."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from sar_guard import Abstain, get_verdict
from sar_guard.wire.chat_request import UnfitRequestError
from sar_guard.wire.responses_request import as_chat_request
from tests.support.apps import make_guard
from tests.support.every_way import Model

TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
URL = "http://localhost:8000/v1"


class Place(BaseModel):
    city: str


@pytest.fixture
def responses(upstream):
    return lambda **settings: make_guard(threshold=0.5, **settings).wrap(Model(upstream.url).client()).responses


def test_a_conversation_with_tools_is_rewritten():
    picture = {"type": "input_image", "image_url": "data:x", "detail": "low"}
    calls = [{"type": "function_call", "call_id": name, "name": "weather", "arguments": "{}"} for name in "ab"]
    request = {
        "model": "small",
        "instructions": "Be brief.",
        "input": [
            {"role": "developer", "content": [{"type": "input_text", "text": "In French."}]},
            {"role": "user", "content": [{"type": "input_text", "text": "Here?"}, picture]},
            {"type": "reasoning", "summary": []},
            *calls,
            {"type": "function_call_output", "call_id": "a", "output": "sunny"},
        ],
        "tools": [TOOL],
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {"format": {"type": "json_schema", "name": "place", "schema": {}}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 9,
        "store": False,
        "top_k": 1,
    }

    function = {"name": "weather", "arguments": "{}"}
    shown = {"type": "image_url", "image_url": {"url": "data:x", "detail": "low"}}
    assert as_chat_request(request, URL) == {
        "model": "small",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "system", "content": "In French."},
            {"role": "user", "content": [{"type": "text", "text": "Here?"}, shown]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": name, "type": "function", "function": function} for name in "ab"],
            },
            {"role": "tool", "tool_call_id": "a", "content": "sunny"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}, "strict": False}}
        ],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": {}}},
        "reasoning_effort": "low",
        "max_tokens": 9,
        "top_k": 1,
    }


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id is not supported"),
        ({"background": True}, "background is not supported"),
        ({"tools": [{"type": "web_search"}]}, "a tool of the type 'web_search'"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "1"}]}]}, "'input_file'"),
        ({"input": [{"role": "user"}]}, "lacks 'content'"),
        ({"input": [3]}, "wrong type"),
        ({"input": None}, "input must be"),
    ],
)
def test_what_has_no_equal_is_refused_by_name(fields, complaint):
    with pytest.raises(UnfitRequestError, match=complaint):
        as_chat_request({"input": "Hi"} | fields, URL)


@pytest.mark.parametrize("action", [None, Abstain()])
@pytest.mark.parametrize("fields", [{"include": ["message.output_text.logprobs"]}, {"tools": [TOOL]}])
def test_replies_and_events_are_valid_by_openais_own_types(responses, action, fields):
    guarded, asked = responses(on_uncertain=action), {"model": "small", "input": "in Paris", **fields}

    whole = Response.model_validate(guarded.create(**asked).to_dict())
    events = [
        TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict())
        for each in guarded.create(**asked, stream=True)
    ]

    assert [event.sequence_number for event in events] == list(range(len(events)))
    for response in (whole, events[-1].response):
        said = response.output[-1]
        assert (response.status, response.usage.total_tokens, get_verdict(response).status) == (
            "completed",
            13,
            "confident",
        )
        if "tools" in fields:
            assert (said.call_id, said.name, said.arguments) == ("call_1", "weather", '{"city": "Draft in Paris"}')
        else:
            assert "".join(each.token for each in said.content[0].logprobs) == response.output_text == "Draft in Paris"


def test_the_helpers_parse_a_structure_and_show_a_refusal(responses):
    guarded = responses(on_uncertain=Abstain())

    with guarded.stream(model="small", input="Paris", text_format=Place) as stream:
        sure = stream.get_final_response()
    guess = guarded.parse(model="small", input="a guess", text_format=Place)

    assert (sure.output_parsed, get_verdict(sure).status) == (Place(city="Draft Paris"), "confident")
    assert (guess.output_parsed, guess.output[0].content[0].refusal) == (None, "I don't know.")


def test_an_answer_that_was_cut_off_is_incomplete(responses, upstream):
    choice = upstream.choice
    upstream.choice = lambda body, index: choice(body, index) | {"finish_reason": "length"}

    reply = responses().create(model="small", input="Paris")

    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_stream_that_breaks_off_is_an_error(responses, upstream):
    upstream.breaks_streams = True
    with pytest.raises(openai.APIError, match="broke the answer off"):
        list(responses().create(model="small", input="Paris", stream=True))
