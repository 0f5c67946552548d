"""Calls as apps make them, built from public question files so that each right answer is known."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from sar_guard.signals.text.terms import terms_of


class Case(NamedTuple):
    id: str
    messages: list
    question: str
    max_tokens: int
    request: dict[str, Any]
    """More arguments of the call, such as a schema."""
    known: dict[str, Any]
    """Keys for the trace, such as the right values."""


def json_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}}


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def passages(folder):
    """A field for each of a SQuAD passage's first four questions that have a short answer."""
    by_passage = defaultdict(list)
    for row in _rows(folder, "squad"):
        if len(row["answers"][0].split()) <= 4:
            by_passage[row["context"]].append(row)
    shown = [
        ("system", "Fill in each field from the passage, in as few words as possible. Reply in JSON."),
        (
            "user",
            "Passage: The lighthouse at Skarv was built in 1871 by Edda Holm. It is made of granite.\n\nFields:\n"
            "builder: Who built the lighthouse?\nyear_built: When was it built?\nmaterial: What is it made of?",
        ),
        ("assistant", '{"builder": "Edda Holm", "year_built": 1871, "material": "granite"}'),
    ]
    for passage, rows in by_passage.items():
        fields = {"_".join(_content_words(row["question"])[-4:]): row for row in rows[:4]}
        if len(fields) < 2 or len(passage.split()) > 200:
            continue
        listed = "\n".join(f"{name}: {row['question']}" for name, row in fields.items())
        types = {name: {"type": "integer" if row["answers"][0].isdigit() else "string"} for name, row in fields.items()}
        text = f"Passage: {passage}\n\nFields:\n{listed}"
        known = {"truth": {name: row["answers"][0] for name, row in fields.items()}}
        yield Case(rows[0]["id"], [*shown, ("user", text)], text, 120, json_schema(object_of(**types)), known)


RAG_TEMPLATES = {
    "after": "Use the documents to answer the question.\n\nDocuments:\n{context}\n\nQuestion: {question}\nAnswer:",
    "before": "Question: {question}\n\nUse these documents to answer it.\n\nDocuments:\n{context}",
}


def rag(folder):
    """Each question with its own passage, and with the closest one that lacks the answer: a retriever's miss."""
    rows = _rows(folder, "squad")
    words = {row["context"]: set(_content_words(row["context"])) for row in rows if len(row["context"].split()) <= 200}
    for index, row in enumerate(row for row in rows if row["context"] in words):
        asked, answer = set(_content_words(row["question"])), row["answers"][0].casefold()
        others = (passage for passage in words if answer not in passage.casefold())
        missed = max(others, key=lambda passage: len(asked & words[passage]))
        template = ("after", "before")[index // 2 % 2]
        for kind, passage in (("right", row["context"]), ("wrong", missed)):
            text = RAG_TEMPLATES[template].format(context=passage, question=row["question"])
            known = {"answers": row["answers"], "passage": kind, "template": template, "documents": [passage]}
            messages = [("system", "Answer in one short sentence."), ("user", text)]
            yield Case(f"{row['id']}-{kind}", messages, row["question"], 48, {}, known)


def follow_ups(folder):
    """CoQA's turns as a chat, with the passage in the system message."""
    for row in _rows(folder, "coqa"):
        passage, *turns = row["context"].split("\nQ: ")
        if not turns or row["answers"][0].casefold().strip(".") in ("yes", "no"):
            continue
        messages = [("system", f"Answer each question about this passage in a few words.\n\n{passage.strip()}")]
        for asked, _, answered in (turn.partition(" A: ") for turn in turns):
            messages += [("user", asked), ("assistant", answered)]
        yield Case(
            row["id"], [*messages, ("user", row["question"])], row["question"], 24, {}, {"answers": row["answers"]}
        )


def _rows(folder, name):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def _content_words(text):
    return [term.text for term in terms_of(text) if not term.is_filler and term.text.isalnum()]
