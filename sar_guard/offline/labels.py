"""What a person and a judge model said of an answer, and of the reroute target's answer to the same call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from sar_guard.core.records import Usage

LABEL_COLUMNS = ("correct", "is_correct", "label")
# Spreadsheets write their truth values in the user's language.
_RIGHT = "1 1.0 1,0 true t yes y right correct ok \u2713 \u2714 wahr vrai verdadero vero verdadeiro waar ja oui"
_WRONG = "0 0.0 0,0 false f no n wrong incorrect \u2717 \u2718 falsch faux falso onwaar nein non"
_LABELS = dict.fromkeys(_RIGHT.split(), True) | dict.fromkeys(_WRONG.split(), False)


class JudgeLabel(BaseModel):
    """The key `judge` of a row. A model's labels stand only here, so that none is taken for a person's."""

    model_config = ConfigDict(frozen=True, extra="allow", hide_input_in_errors=True)

    model: str
    correct: bool | None = None
    """None if the judge could not tell, or had nothing to read."""
    reason: str | None = None
    reroute_correct: bool | None = None
    reroute_reason: str | None = None
    usage: Usage | None = None


class Labels(NamedTuple):
    """`correct` and `reroute_correct` are a person's."""

    correct: bool | None = None
    reroute_correct: bool | None = None
    judge: JudgeLabel | None = None


def labels_in(row: Mapping[str, Any]) -> Labels:
    """Raises `ValueError` for a label that cannot be read."""
    # A trace keeps other keys, and a data set's `label` is not ours.
    names = LABEL_COLUMNS[:1] if isinstance(row.get("samples"), list) else LABEL_COLUMNS
    judge = row.get("judge")
    return Labels(
        truth_value(next((row[name] for name in names if row.get(name) not in (None, "")), None)),
        truth_value(row.get("reroute_correct")),
        JudgeLabel.model_validate(judge) if isinstance(judge, Mapping) and "model" in judge else None,
    )


def truth_value(cell: object) -> bool | None:
    text = "" if cell is None else str(cell).strip().casefold()
    if text and text not in _LABELS:
        raise ValueError(f"the label {cell!r:.40} is neither right nor wrong; write yes or no, or leave it empty")
    return _LABELS.get(text)
