"""The model-written answers that the weights are fitted on. `{{+...}}` has no basis, and `{{!...}}` conflicts."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_MARKED = re.compile(r"\{\{([+!])(.*?)\}\}")


def examples() -> Iterator[dict[str, Any]]:
    """As traces, with `spans` as RAGTruth has them."""
    for path in sorted(Path(__file__).with_name("examples").glob("*.toml")):
        for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]:
            for answer in case["answers"]:
                text, spans = _unmarked(answer.strip())
                yield {
                    "question": case["question"],
                    "documents": case["documents"],
                    "answer": {"text": text},
                    "samples": [],
                    "spans": spans,
                    "correct": not spans,
                    "source": path.stem,
                }


def _unmarked(text: str) -> tuple[str, list[dict[str, Any]]]:
    spans = []
    while found := _MARKED.search(text):
        label = "conflict" if found[1] == "!" else "baseless"
        spans.append({"start": found.start(), "end": found.start() + len(found[2]), "label": label})
        text = text[: found.start()] + found[2] + text[found.end() :]
    return text, spans


def labels_within(row, start, end):
    return [span["label"] for span in row["spans"] if span["start"] < end and start < span["end"]]
