"""The messages with which a question is asked."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from sar_guard.core.limits import MAX_PROMPT_CHARACTERS
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.questions import Question

Turn = tuple[str, str]

SENTENCE = "sentence"

_FIELD = re.compile(r"\{(question|context|options)\}")


@dataclass(frozen=True)
class Prompt:
    name: str
    turns: tuple[Turn, ...]
    needs: Collection[str]
    """The fields that a row must have."""

    @property
    def shows_options(self) -> bool:
        return any("{options}" in text for _, text in self.turns)

    def with_system(self, system: str | None) -> "Prompt":
        if system is None:
            return self
        others = tuple(turn for turn in self.turns if turn[0] != "system")
        return replace(self, turns=(("system", system), *others) if system else others)

    def messages(self, question: Question) -> list[dict[str, str]]:
        values = {
            "question": question.question,
            "context": question.context,
            "options": "\n".join(f"- {option}" for option in question.options),
        }

        for name in self.needs:
            if not values[name]:
                raise DataError(f"the prompt needs {{{name}}}, and the question {question.id!r} has none")
        filled = [(role, _FIELD.sub(lambda field: values[field[1]], text)) for role, text in self.turns]
        return [{"role": role, "content": text.strip() if self.name in _BUILT_IN else text} for role, text in filled]


# Small models keep to a few words only once they have seen it done.
_BUILT_IN = {
    "closed-book": (
        ("system", "Give only the answer, in as few words as you can."),
        ("user", "Which river flows through Vienna?"),
        ("assistant", "Danube"),
        ("user", "What do bees collect from flowers to make honey?"),
        ("assistant", "nectar"),
        ("user", "Who wrote the novel Things Fall Apart?"),
        ("assistant", "Chinua Achebe"),
        ("user", "{question}"),
    ),
    "passage": (
        ("system", "Answer from the passage, in as few words as you can."),
        ("user", "The ferry leaves at noon with bicycles.\n\nQuestion: When does it leave?\nShortest answer:"),
        ("assistant", "at noon"),
        ("user", "Tomas grew beans and sold them in town.\n\nQuestion: Did he sell them?\nShortest answer:"),
        ("assistant", "yes"),
        ("user", "{context}\n\nQuestion: {question}\nShortest answer:"),
    ),
    "multiple-choice": (
        ("system", "Reply with the text of the right option, and nothing else."),
        ("user", "Which organ makes bile?\n\n- Spleen\n- Kidney\n- Liver\n- Stomach"),
        ("assistant", "Liver"),
        ("user", "Which instrument measures air pressure?\n\n- Rain gauge\n- Barometer\n- Compass\n- Sundial"),
        ("assistant", "Barometer"),
        ("user", "{context}\n\n{question}\n\n{options}"),
    ),
    SENTENCE: (("system", "Answer in one short sentence."), ("user", "{context}\n\n{question}\n\n{options}")),
}
_NEEDS = {"passage": ["context"], "multiple-choice": ["options"]}
NAMES = tuple(_BUILT_IN)


@dataclass(frozen=True)
class Prompter:
    """Gives each question the chosen prompt, or else the one that fits it."""

    chosen: Prompt | None = None
    system: str | None = None

    def __call__(self, question: Question) -> Prompt:
        fitting = "multiple-choice" if question.options else "passage" if question.context else "closed-book"
        return (self.chosen or find_prompt(fitting)).with_system(self.system)


def find_prompt(given: str) -> Prompt:
    """`given` is a built-in prompt's name, a template, or a file that holds a template or a list of messages."""
    if given in _BUILT_IN:
        return Prompt(given, _BUILT_IN[given], _NEEDS.get(given, []))
    text = given if "{question}" in given else _read_file(given)
    turns = _chat(text) if re.match(r'\s*\[\s*\{\s*"', text) else (("user", text),)
    fields = [field for _, content in turns for field in _FIELD.findall(content)]
    if "question" not in fields:
        raise DataError(f"the prompt in {given} has no {{question}}")
    return Prompt("custom", turns, fields)


def _read_file(name: str) -> str:
    try:
        with Path(name).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_PROMPT_CHARACTERS + 1)
    except UnicodeError:
        raise DataError(f"the prompt in {name} is not UTF-8") from None
    except OSError as error:
        raise DataError(
            f"--prompt takes one of {', '.join(NAMES)}, a text with {{question}} in it, or a file;"
            f" as a file, {name!r:.80} cannot be read: {error.strerror}"
        ) from None
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise DataError(f"the prompt in {name} is over the limit of {MAX_PROMPT_CHARACTERS:,} characters")
    return text.removesuffix("\n")


def _chat(text: str) -> tuple[Turn, ...]:
    try:
        turns = tuple((message["role"], message["content"]) for message in json.loads(text))
    except json.JSONDecodeError as error:
        raise DataError(f"the prompt is not JSON: {error}") from None
    except (KeyError, TypeError):
        turns = ()
    if not turns or not all(role in ("system", "user", "assistant") and isinstance(text, str) for role, text in turns):
        raise DataError("each message of a prompt needs a role (system, user or assistant) and a text as its content")
    return turns
