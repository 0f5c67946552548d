"""What a page expects of its reader: servers, a week of traffic, a judge and a person who labels."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from sar_guard.server import hosting

SERVER, OTHER_SERVER, PROXY = (f"http://localhost:{port}/v1" for port in (8000, 8001, 8080))
CALLS_OF_A_WEEK = 200
NEED_A_STRONG_MODEL = ("threshold.md", "rag.md")


class StandIns:
    def __init__(self, page, request):
        self._fixture, self._page, self._proxy = request.getfixturevalue, page, PROXY

    def before(self, code):
        """Prepares for a block, and gives it the addresses."""
        if self._page == "threshold.md":
            _grow(Path("shadow.jsonl"))
            _label(Path("sheet.csv"))
        if "Langfuse" in code:
            self._fixture("langfuse")
        if "sar-guard serve" in code:
            self._serve_beside_the_page()
        if self._page in NEED_A_STRONG_MODEL and OTHER_SERVER in code:
            code = code.replace(OTHER_SERVER, self._fixture("hosted")(_agreeing_judge()) + "/v1")
        for url in (SERVER, OTHER_SERVER):
            code = code.replace(url, self._fixture("llama_cpp")) if url in code else code
        return code.replace(PROXY, self._proxy)

    def _serve_beside_the_page(self):
        """The command would block, and its port may be taken."""

        def listening(app, _):
            self._proxy = self._fixture("hosted")(app) + "/v1"
            return SimpleNamespace(run=lambda _: None)

        self._fixture("monkeypatch").setattr(hosting, "bound", lambda host, port: None)
        self._fixture("monkeypatch").setattr(hosting, "listening", listening)


def _grow(log):
    if log.exists() and len(lines := log.read_text().splitlines()) == 1:
        record = json.loads(lines[0])
        copies = (record | {"id": f"{number:032x}", "run_id": str(number)} for number in range(CALLS_OF_A_WEEK))
        log.write_text("".join(json.dumps(each) + "\n" for each in copies))


def _label(sheet):
    if sheet.exists():
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            rows = [row | {"correct": "yes"} for row in csv.DictReader(file)]
        with sheet.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0].keys())
            writer.writeheader()
            writer.writerows(rows)


def _agreeing_judge():
    choice = {"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
    replies = {"chat/completions": {"choices": [choice]}, "models": {"data": [{"id": "judge"}]}}

    async def reply(request):
        return JSONResponse(replies[request.path_params["path"]])

    return Starlette(routes=[Route("/v1/{path:path}", reply, methods=["GET", "POST"])])
