import json

import pytest

from tests.support.evaluating import write
from tests.support.judging import serve_judge
from tests.support.labelled import run


@pytest.fixture
def judge(monkeypatch):
    return serve_judge(monkeypatch)


@pytest.fixture
def label(judge, tmp_path):
    """Labels rows or a file. The result has the `rows` of the output."""

    def label(source, *flags, out="out.jsonl"):
        path = write(tmp_path / "log.jsonl", source) if isinstance(source, list) else source
        result = run("label", path, "-o", tmp_path / out, "--base-url", "http://127.0.0.1/v1", *flags)
        stored = tmp_path / (f"{out}.jsonl" if out.endswith(".csv") else out)
        result.rows = list(map(json.loads, stored.read_text().splitlines())) if stored.exists() else None
        return result

    return label
