"""`sar-guard enrich`: further evidence for stored traces."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from sar_guard.cli import chat_models, shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.errors import ModelLoadError, describe_invalid
from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK
from sar_guard.core.records import Trace
from sar_guard.guard import engine_of
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.in_order import in_order
from sar_guard.offline.recording.trace_log import TraceLog, open_log

if TYPE_CHECKING:
    from sar_guard.offline.recording.enricher import Enricher

_FAILURES_IN_A_ROW = 5
_SECOND_ANSWER_TOKENS = 256

Row = dict[str, Any]


HELP = Help(
    examples={
        "Add the opinion of another model.": (
            "sar-guard enrich traces.jsonl -o enriched.jsonl \\\n  --second-url http://localhost:8001/v1"
        ),
    },
    groups={
        "Common flags": "--output --limit",
        "The model that answered": "--base-url --model --server",
        "A second opinion": "--second-url --second-model",
        "Running": "--concurrency --timeout --device",
    },
)


def enrich(
    traces: Annotated[Path, argument("TRACES", "A JSON Lines file of traces. It is not changed.")],
    output: Annotated[
        Path, flag("FILE", "The JSON Lines file to write. If it exists, the run goes on from it.", "--output", "-o")
    ],
    model: Annotated[
        str | None,
        flag(
            "NAME",
            "The model's name on the server, by default its only one. Without --base-url, it is a hub name or a"
            " folder, and runs in this process, which needs the local extra. Alternatives can be added only in"
            " this process, on vLLM and on llama.cpp.",
        ),
    ] = None,
    base_url: chat_models.BaseURL = None,
    server: chat_models.ServerName = None,
    second_model: Annotated[
        str | None, flag("NAME", "The model that gives the second opinion, named as for --model.")
    ] = None,
    second_url: Annotated[
        str | None, flag("URL", "The server of that model. It too is sent the key in OPENAI_API_KEY.")
    ] = None,
    limit: Annotated[int | None, flag("N", "Take only the first N traces. By default all are taken.", min=1)] = None,
    concurrency: Annotated[int, flag("N", "How many traces are worked on at a time.", min=1, max=256)] = 4,
    timeout: Annotated[float, flag("SECONDS", "How long one trace may take.")] = 600,
    device: shared.Device = "auto",
) -> None:
    """Add further evidence, such as a second opinion, to traces.

    The model that answered adds the alternatives to each token, and its own check of the answer. record stores those
    already, so use this for older traces, or to try a second opinion. No answer is generated anew, and every key is
    kept.

    After a kill or an outage, the same command goes on where it stopped. The exit code is 1 while a trace is missing.
    """
    from sar_guard.offline.recording.enricher import Enricher

    if not (model or base_url or second_model or second_url):
        shared.refuse("name the model that answered, with --model or --base-url")
    for url in filter(None, (base_url, second_url)):
        chat_models.check_url(url)
    shared.check_outputs([output], [traces])
    rows = _read(traces, limit)
    first = second = None
    if model or base_url:
        with chat_models.refusing_faults(base_url):
            first = chat_models.chat_model(base_url, model, 1, timeout, device)
        _warn_of_another_model(rows, model or getattr(first, "model_name", ""))
    if second_model or second_url:
        with chat_models.refusing_faults(second_url):
            second = chat_models.chat_model(second_url, second_model, _SECOND_ANSWER_TOKENS, timeout, device)
    guard = shared.checked_guard(None, server=server, timeout=timeout, second_opinion=second, max_in_flight=512)
    asked = first or second
    assert asked
    try:
        with open_log(output) as log:
            missing = _missing(
                log, rows, {name for name, each in ((SELF_CHECK, first), (SECOND_OPINION, second)) if each}
            )
            added = _store(Enricher(engine_of(guard), asked, first is not None), missing, log, len(rows), concurrency)
    except KeyboardInterrupt:
        shared.interrupted()
    except DataError as error:
        shared.refuse(f"{output}: {error}")
    except ModelLoadError as error:
        shared.refuse(str(error))
    except OSError as error:
        shared.refuse(f"cannot write {output}: {error.strerror}")
    there = len(rows) - len(missing)
    print(shared.printable(f"{output} holds {there + added} of {len(rows)} traces; {there} were there."))
    if added < len(missing):
        shared.warn("run the same command again to retry the rest")
        raise typer.Exit(1)


def _read(path: Path, limit: int | None) -> list[Row]:
    """All are checked before the first is enriched. One with no id gets its line's number."""
    rows = []
    with shared.opened(path) as file:
        for line, value, problem in islice(shared.trace_rows(file, path), limit):
            if problem or not isinstance(value, dict):
                shared.refuse(f"{path}, line {line}: {problem or 'a trace is an object'}")
            try:
                Trace.model_validate(value)
            except ValidationError as error:
                shared.refuse(f"{path}, line {line}: {describe_invalid(error)}")
            rows.append(value | {"id": f"line {line}"} if value.get("id") is None else value)
    return rows


def _warn_of_another_model(rows: list[Row], name: str) -> None:
    own = Path(name).name.casefold()
    if others := [row["model"] for row in rows if row.get("model") and Path(str(row["model"])).name.casefold() != own]:
        shared.warn(f"{len(others)} traces name the model {others[0]}; if {name} is another, pass it as --second-model")


def _missing(log: TraceLog, rows: list[Row], wanted: set[str]) -> list[Row]:
    def key(row: Row) -> tuple[object, ...]:
        answer = row.get("answer")
        return str(row["id"]), row.get("question"), answer.get("text") if isinstance(answer, dict) else None

    ids, known = {str(row["id"]) for row in rows}, set(map(key, rows))
    there, stored = Counter[object](), set[str]()
    for line, row in log.rows():
        if key(row) not in known and str(row["id"]) in ids:
            raise DataError(f"line {line} has another answer under its id; choose another file with -o")
        there[key(row)] += 1
        stored |= set(row.get("inquiries") or ())
    if stored and (lacking := wanted - stored):
        raise DataError(f"it was enriched without {min(lacking)}; to add that, enrich this file into another")
    log.mend({})
    missing = []
    for row in rows:
        there[key(row)] -= 1
        missing += [row] if there[key(row)] < 0 else []
    return missing


def _store(enricher: "Enricher", missing: list[Row], log: TraceLog, total: int, concurrency: int) -> int:
    from sar_guard.offline.recording.failure import Failure

    notes: Counter[str | None] = Counter()
    in_a_row, there = 0, total - len(missing)
    outcomes: Iterator[Any] = in_order(enricher, missing, concurrency)
    with shared.progress_bar("Enriching") as progress:
        bar = progress.add_task("", total=total, completed=there, rows=there)
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                shared.warn(f"trace {outcome.id}: {outcome.reason}")
                in_a_row += outcome.is_general or not there
                if in_a_row == _FAILURES_IN_A_ROW:
                    shared.refuse(f"stopped after {in_a_row} failures in a row; the same command resumes from here")
            else:
                log.append_row(outcome.row["id"], outcome.row)
                notes[outcome.note] += 1
                in_a_row = 0
            progress.update(bar, advance=1, rows=there + notes.total())
    for note, count in notes.most_common():
        if note:
            shared.warn(f"in {count} traces: {note}")
    return notes.total()
