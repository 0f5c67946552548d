"""Requests for tools, filled into model-written templates so that each right value is known."""

import random
from itertools import count

from benchmarks.apps.public_cases import Case, object_of

NAMES = ["Amara", "Bruno", "Chiara", "Dmitri", "Elif", "Farid", "Greta", "Hiro", "Ines", "Jonas", "Keira", "Lars"]
CITIES = ["Oslo", "Lima", "Cairo", "Porto", "Kyoto", "Dublin", "Quito", "Perth", "Turin", "Accra"]
SPELLED = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
TOOLS = {
    "send_money": object_of(to=TEXT, amount=WHOLE, currency={"enum": ["USD", "EUR", "GBP"]}),
    "set_alarm": object_of(hour={**WHOLE, "description": "0 to 23"}, minute=WHOLE),
    "book_table": object_of(city=TEXT, people=WHOLE, outside={"type": "boolean"}),
}
PURPOSES = {
    "send_money": "Pay or transfer money to a person.",
    "set_alarm": "Set an alarm clock.",
    "book_table": "Reserve a table at a restaurant.",
}


def tools(_):
    declared = [
        {"type": "function", "function": {"name": name, "description": PURPOSES[name], "parameters": parameters}}
        for name, parameters in TOOLS.items()
    ]
    shown = [("system", "Do what the user asks by calling one tool.")]
    for number, (text, name, arguments) in enumerate(
        [
            ("Send Omar 15 dollars.", "send_money", {"to": "Omar", "amount": 15, "currency": "USD"}),
            ("Wake me at 6:45 pm.", "set_alarm", {"hour": 18, "minute": 45}),
            ("A table for 3 in Bern, inside.", "book_table", {"city": "Bern", "people": 3, "outside": False}),
        ]
    ):
        call = {"name": name, "args": arguments, "id": str(number)}
        shown += [("user", text), {"role": "assistant", "content": "", "tool_calls": [call]}]
    request = {"tools": declared, "tool_choice": "required", "parallel_tool_calls": False}
    for index in count():
        draw = random.Random(index)
        text, name, arguments = draw.choice([_payment, _alarm, _table])(draw)
        yield Case(f"tool-{index}", [*shown, ("user", text)], text, 64, request, {"truth": {name: arguments}})


def _payment(draw):
    (name, other), n, more = draw.sample(NAMES, 2), draw.randint(2, 45) * 2, draw.randint(3, 19)
    money, currency = draw.choice([("dollars", "USD"), ("euros", "EUR"), ("pounds", "GBP")])
    text, amount = draw.choice(
        [
            (f"Pay {name} {n} {money}.", n),
            (f"{other} says that I owe {name} {n} {money}. Settle it.", n),
            (f"Send {other} {n} {money}. Sorry, I meant {name}.", n),
            (f"Dinner was {n} {money}. Send {name} half of that.", n // 2),
            (f"I owe {name} {n} {money} for the taxi and {more} for lunch. Pay it all.", n + more),
            (f"Transfer {n + more} {money} to {name}. No, make it {n}.", n),
        ]
    )
    return text, "send_money", {"to": name, "amount": amount, "currency": currency}


def _alarm(draw):
    h, m = draw.randint(2, 11), draw.choice([10, 20, 25, 35, 40, 50])
    text, hour, minute = draw.choice(
        [
            (f"Set an alarm for {h}:{m} am.", h, m),
            (f"Set an alarm for {h}:{m} pm.", h + 12, m),
            (f"Ring at half past {SPELLED[h]} in the morning.", h, 30),
            (f"Wake me at a quarter to {SPELLED[h]} in the morning.", h - 1, 45),
            (f"My train leaves at {h}:{m} am. Wake me an hour before.", h - 1, m),
            (f"Alarm at {h + 12}:{m}, please.", h + 12, m),
        ]
    )
    return text, "set_alarm", {"hour": hour, "minute": minute}


def _table(draw):
    (city, other), n = draw.sample(CITIES, 2), draw.randint(2, 9)
    text, people = draw.choice(
        [
            (f"Book a table for {n} in {city}", n),
            (f"Reserve dinner in {city} for me and {SPELLED[n]} friends", n + 1),
            (f"We fly from {other} to {city} tonight and need a table for {SPELLED[n]}", n),
            (f"We were {n + 1}, but one dropped out. Get us a table in {city}", n),
        ]
    )
    where, outside = draw.choice(
        [("outside", True), ("on the terrace", True), ("indoors", False), ("not outside", False)]
    )
    return f"{text}, {where}.", "book_table", {"city": city, "people": people, "outside": outside}
