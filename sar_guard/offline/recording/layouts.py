"""The published layouts of CoQA, TriviaQA and MedMCQA, as plain rows. SciQ's and MedQA's already are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from sar_guard.offline.data_file import DataError, column_key

Fields = Mapping[str, Any]

COLUMNS = ("story", "cop")

_MEDMCQA_OPTIONS = ("opa", "opb", "opc", "opd")


def flatten(fields: Fields, first_key: int | None) -> list[Fields]:
    """The row with the usual column names added; or a row for each turn of a conversation."""
    read: Callable[[Fields], Iterator[Fields]]
    if "story" in fields and isinstance(fields.get("questions"), list):
        name, read = "CoQA", _coqa
    elif isinstance(answer := fields.get("answer"), dict) and "aliases" in map(column_key, answer):
        name, read = "TriviaQA", _triviaqa
    elif all(option in fields for option in _MEDMCQA_OPTIONS):
        name, read = "MedMCQA", partial(_medmcqa, first_key=first_key)
    else:
        return [fields]
    try:
        return [{**fields, **plain} for plain in read(fields)]
    except DataError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise DataError(f"the row resembles {name}, but is not in its published layout") from None


def _coqa(fields: Fields) -> Iterator[Fields]:
    """Each turn sees the story and the turns before it, with their reference answers."""
    main, *others = map(_turn_texts, [fields["answers"], *fields.get("additional_answers", {}).values()])
    context = fields["story"].strip() + "\n"
    for turn, (question, answer) in enumerate(zip(_turn_texts(fields["questions"]), main, strict=True)):
        yield {
            "id": f"{fields['id']}-{turn + 1}" if "id" in fields else None,
            "question": question,
            "context": context,
            "answers": [answer, *(other[turn] for other in others)],
        }
        context += f"\nQ: {question} A: {answer}"


def _turn_texts(turns: Any) -> list[str]:
    # The authors list objects. Hugging Face lists texts, and keeps the answers' under one key.
    if isinstance(turns, dict):
        return list(turns["input_text"])
    return [turn if isinstance(turn, str) else turn["input_text"] for turn in turns]


def _triviaqa(fields: Fields) -> Iterator[Fields]:
    answer = {column_key(name): value for name, value in fields["answer"].items()}
    answers = [text for text in (answer["value"], *answer["aliases"]) if text != "<unk>"]  # The test split's mask.
    yield {"id": fields.get("questionid", fields.get("question_id")), "answers": answers, "answer": None}


def _medmcqa(fields: Fields, first_key: int | None) -> Iterator[Fields]:
    options = [fields[option] for option in _MEDMCQA_OPTIONS]
    key = str(fields.get("cop")).strip()
    if key in ("None", "", "-1"):  # The test split has no answers.
        yield {"options": options}
    elif first_key is None:
        raise DataError(
            "MedMCQA's cop counts from 1 in the authors' files and from 0 on Hugging Face, and this file shows"
            " neither, or both; say which with --first-option"
        )
    else:
        yield {"options": options, "answers": [dict(enumerate(options, first_key))[int(key)]]}


def first_medmcqa_key(rows: Iterable[Fields]) -> int | None:
    keys = {str(fields.get("cop")).strip() for fields in rows}
    return {(True, False): 0, (False, True): 1}.get(("0" in keys, "4" in keys))
