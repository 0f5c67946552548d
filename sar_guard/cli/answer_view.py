"""Shows an answer and its verdict on a terminal."""

import re
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sar_guard.cli.shared import printable
from sar_guard.records import ExplainedToken, Verdict
from sar_guard.similarity.protocol import UNSPACED

# By doubt: a token's -log p, scaled by its relevance against the answer's most relevant token.
_DOUBT_STYLES = ((1.0, "bold underline red"), (0.3, "underline yellow"))
_STATUS_STYLES = {"confident": "bold green", "uncertain": "bold yellow", "failed": "bold red"}


def show(answer: str, verdict: Verdict) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    explanation = verdict.explanation
    if explanation and explanation.tokens:
        words = _styled_words(explanation.tokens)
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


def _styled_words(tokens: list[ExplainedToken]) -> list[tuple[str, str]]:
    """A word is as doubtful as its tokens together."""
    most_relevant = max(token.relevance for token in tokens) or 1.0
    words: list[list[ExplainedToken]] = []
    for token in tokens:
        if words and token.text[:1].isalnum() and _ends_inside_a_word(words[-1][-1].text):
            words[-1].append(token)
        else:
            words.append([token])
    styled = []
    for word in words:
        doubt = -sum(token.logprob for token in word) * max(token.relevance for token in word) / most_relevant
        style = next((style for least, style in _DOUBT_STYLES if doubt >= least), "")
        text = printable("".join(token.text for token in word))
        core = text.lstrip()
        styled += [(text.removesuffix(core), ""), (core, style if core else "")]
    return styled


def _ends_inside_a_word(text: str) -> bool:
    return text[-1:].isalnum() and not re.match(f"[{UNSPACED}]", text[-1])


def _summary(verdict: Verdict) -> Text:
    summary = Text.assemble((verdict.status, _STATUS_STYLES.get(verdict.status, "bold")))
    if verdict.confidence is None:
        summary.append(f": {printable(verdict.reason or '')}")
    else:
        summary.append(f": confidence {verdict.confidence:.2f}")
        summary.append("" if verdict.threshold is None else f", threshold {verdict.threshold:g}")
        summary.append(f" ({verdict.estimator} {verdict.score:.2f}, {verdict.samples} samples)", "dim")
    return summary.append("; the answer was withheld") if verdict.action == "abstain" else summary
