"""Shows an answer and its verdict on a terminal."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sar_guard.cli.shared import printable
from sar_guard.core.records import Verdict
from sar_guard.scoring.explanation import doubt_level, word_doubts

_DOUBT_STYLES = {"high": "bold underline red", "some": "underline yellow", "": ""}
_STATUS_STYLES = {"confident": "bold green", "uncertain": "bold yellow", "failed": "bold red"}


def show(answer: str, verdict: Verdict) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    explanation = verdict.explanation
    if explanation and explanation.tokens:
        words = [
            (printable(word), _DOUBT_STYLES[doubt_level(doubt)]) for word, doubt in word_doubts(explanation.tokens)
        ]
        table.add_row("Answer", Text.assemble(*words))
        if doubtful := [(word.strip(), style) for word, style in words if style]:
            table.add_row("Doubtful", Text(", ").join(Text.assemble(word) for word in doubtful))
    else:
        table.add_row("Answer", Text(printable(answer)))
    for index, sample in enumerate(explanation.samples if explanation else []):
        table.add_row("" if index else "Samples", Text.assemble((f"{sample.count}x ", "dim"), printable(sample.text)))
    table.add_row("Verdict", _summary(verdict))
    Console().print(table)
    for warning in verdict.warnings:
        print(f"sar-guard: warning: {printable(warning)}", file=sys.stderr)


def _summary(verdict: Verdict) -> Text:
    summary = Text.assemble((verdict.status, _STATUS_STYLES.get(verdict.status, "bold")))
    if verdict.confidence is None or verdict.score is None:
        summary.append(f": {printable(verdict.reason or '')}")
    else:
        summary.append(f": confidence {verdict.confidence:.2f}")
        summary.append("" if verdict.threshold is None else f", threshold {verdict.threshold:g}")
        summary.append(f" ({verdict.estimator} {verdict.score:.2f}, {verdict.samples} samples)", "dim")
        summary.append(f"; {printable(verdict.reason)}" if verdict.reason else "")
    return summary.append("; the answer was withheld") if verdict.action == "abstain" else summary
