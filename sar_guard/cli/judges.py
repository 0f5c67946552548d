"""From flags to a judge, and what `label` and `eval` show of its work."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Self

from rich.progress import TextColumn

from sar_guard.cli import chat_models, shared
from sar_guard.cli.help_pages import flag
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.records import Usage
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.in_order import in_order

if TYPE_CHECKING:
    from sar_guard.offline.labelling.judge import Judge
    from sar_guard.offline.recording.failure import Failure

URL = Annotated[
    str | None,
    flag(
        "URL",
        "The judge's OpenAI-compatible server, which needs no log-probabilities. It is sent the texts that it"
        " judges, and the key in OPENAI_API_KEY.",
    ),
]
Model = Annotated[
    str | None,
    flag(
        "NAME",
        "The judge's name on its server, by default the only model there. With no server, it is a hub name or"
        " a folder, and runs in this process, which needs the local extra.",
    ),
]
Precision = Annotated[
    str, flag("NAME", "The precision of a judge that runs in this process: auto, float32, float16 or bfloat16.")
]
MaxTokens = Annotated[
    int | None,
    flag(
        "N",
        "The most tokens in the judge's reply. The default is 128, or 4096 for a model that is seen to reason first.",
        min=1,
    ),
]
Concurrency = Annotated[int, flag("N", "How many rows are judged at a time.", min=1, max=256)]
TIMEOUT = 600.0

_FAILURES_IN_A_ROW = 5
_LINES_OF_PROGRESS = 10


def judge_from(
    base_url: str | None, name: str | None, max_tokens: int | None, timeout: float, device: str, precision: str
) -> "Judge":
    """A model in this process loads at its first request."""
    from sar_guard.adapters.langchain.local_model import LocalChatModel
    from sar_guard.offline.labelling.judge import Judge

    with chat_models.refusing_faults(base_url):
        if base_url:
            served = chat_models.served_model(base_url, name, 1, timeout)
            name = name or str(vars(served)["model_name"])
            return Judge(served, name, max_tokens, secrets=[os.environ.get("OPENAI_API_KEY", "")])
        assert name
        return Judge(LocalChatModel(name, device=device, precision=precision, logprobs=False), name, max_tokens)


@contextmanager
def refusing_what_stops_a_judge() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        shared.interrupted()
    except ModelLoadError as error:
        shared.refuse(str(error))


class Watch:
    """Shows progress and the tokens spent, and stops when every request fails."""

    def __init__(self, rows: int, done: int = 0) -> None:
        self.spent = Usage()
        self._rows, self._done, self._has_worked, self._in_a_row = rows, done, done > 0, 0
        self._progress = shared.progress_bar("Labelling", TextColumn("{task.fields[tokens]:,} tokens"))
        self._bar = self._progress.add_task("", total=rows, completed=done, rows=done, tokens=0)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def over(
        self, judge: "Callable[[Any], JudgeLabel | Failure]", rows: Sequence[Mapping[str, Any]], concurrency: int
    ) -> "Iterator[JudgeLabel | Failure]":
        from sar_guard.offline.labelling.judge import total

        # The first goes alone, so that the others find the prompt's opening read already.
        for outcome in chain(in_order(judge, rows[:1], 1), in_order(judge, rows[1:], concurrency)):
            if not isinstance(outcome, JudgeLabel):
                self._count(outcome)
            elif outcome.usage and outcome.usage.requests:
                self.spent, self._has_worked, self._in_a_row = total([self.spent, outcome.usage]), True, 0
            yield outcome
            self._advance()

    def _count(self, failure: "Failure") -> None:
        shared.warn(f"row {failure.id}: {failure.reason}")
        self._in_a_row += failure.is_general or not self._has_worked
        if self._in_a_row == _FAILURES_IN_A_ROW:
            shared.refuse(f"stopped after {self._in_a_row} failures in a row; the same command resumes from here")

    def _advance(self) -> None:
        self._done += 1
        tokens = self.spent.input_tokens + self.spent.output_tokens
        self._progress.update(self._bar, advance=1, rows=self._done, tokens=tokens)
        # In a file or a pipe, the bar appears only at the end.
        is_due = self._done % max(_LINES_OF_PROGRESS, self._rows // _LINES_OF_PROGRESS) == 0
        if is_due and self._done < self._rows and not self._progress.console.is_terminal:
            shared.warn(f"{self._done:,} of {self._rows:,} rows, {tokens:,} tokens")


def describe_cost(usage: Usage) -> str:
    return f"{usage.requests:,} requests, {usage.input_tokens:,} tokens read and {usage.output_tokens:,} written"
