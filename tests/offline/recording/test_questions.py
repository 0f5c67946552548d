import json

import pytest

from sar_guard.offline import data_file
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.columns import Columns
from sar_guard.offline.recording.prompts import Prompter, find_prompt
from sar_guard.offline.recording.questions import Question, read_questions

ROWS = [
    {"id": "a", "question": "Where is Köln, roughly?", "answer": "Germany"},
    {"id": "b", "question": 'Who said "no;\nnever"?', "answer": "007"},
]
EXPECTED = [Question(row["id"], row["question"], (row["answer"],)) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'id,question,answer\na,"Where is Köln, roughly?",Germany\nb,"Who said ""no;\nnever""?",007\n'


def turns(*texts):
    return [{"input_text": text, "turn_id": number} for number, text in enumerate(texts, 1)]


def medmcqa(*keys):
    return [{"question": f"{key}?", "opa": "w", "opb": "x", "opc": "y", "opd": "z", "cop": key} for key in keys]


def delimited(mark):
    return CSV.replace(",", mark).replace(f"Köln{mark}", "Köln,")


@pytest.fixture
def read(tmp_path):
    def read(content, separator=None, encoding=None, first_option=None, **named):
        path = tmp_path / "data"
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_questions(path, Columns(named, separator, first_option), encoding)

    return read


SAVED = {
    "lines": LINES,
    "lines with BOM and CRLF": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "lines in UTF-16": LINES.encode("utf-16"),
    "lines from a chat": f"```json\n// a comment\n{LINES}```\n",
    "csv from a chat": f"```csv\n{CSV}```\n",
    "array": json.dumps(ROWS, indent=2),
    "wrapped array": {"id": "set", "data": ROWS},
    "printed objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "capital keys": [{key.title(): value for key, value in row.items()} for row in ROWS],
    "csv": CSV,
    "csv with BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + delimited(";"),
    "tabs in UTF-16": delimited("\t").encode("utf-16"),
    "title and blank rows": "Question,,\nExported in May\n,,\n\n" + CSV + ",,\n\n",
    "header case": CSV.replace("id,question,answer", " ID , Question ,ANSWER"),
    "joined files": CSV + "\ufeff" + CSV,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert read(content) == EXPECTED


def test_another_encoding_is_named_not_guessed(read):
    with pytest.raises(DataError, match=r"line 2 is not UTF-8.*--encoding cp1252"):
        read(CSV.encode("cp1252"))
    assert read(CSV.encode("cp1252"), encoding="cp1252") == EXPECTED


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ('"[""Rome"", ""Roma""]"', ("Rome", "Roma")),
        ("\"['Rome', 'Roma']\"", ("Rome", "Roma")),
        ("['Rome' 'Roma']", ("Rome", "Roma")),
        ("Rome | Roma", ("Rome", "Roma")),
        ('"[0, 1]"', ("[0, 1]",)),
        ("[]", ()),
    ],
)
def test_several_answers_in_a_cell(read, cell, answers):
    assert read(f"question,answers\nWhere?,{cell}\n", separator="|")[0].answers == answers


def test_columns_by_other_names(read):
    content = "Nr;Frage;Text;A;B;Richtig\n7;Wo?;Im Süden.;Rom;Oslo;b\n"
    named = {"id": ["nr"], "question": ["Frage"], "context": ["Text"], "options": ["A", "B"], "answers": ["Richtig"]}

    assert read(content, **named) == [Question("7", "Wo?", ("Oslo",), "Im Süden.", ("Rom", "Oslo"))]
    assert read([{"q": {"Text": "When?"}, "answer": 1912}], question=["q.text"])[0].answers == ("1912",)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("question,A,B,C,D,answer\nQ,w,,x,z,C\n", {}),
        ({"question": "Q", "options": {"B": "y", "A": "x"}, "answer": "A"}, {}),
        ({"question": "Q", "choices": {"text": ["x", "y"], "label": ["2", "1"]}, "answer": "2"}, {}),
        ({"question": "Q", "options": {"A": "b", "B": "x"}, "answer": "B"}, {}),
        ({"question": "Q", "choices": ["1", "x"], "answer": 1}, {"first_option": 0}),
        (medmcqa(2), {"first_option": 1}),
        ({"question": "Q", "answers": None, "answer": "x"}, {}),
        ('question\tanswer\n"Hamlet" is by whom?\tx\n', {}),
    ],
)
def test_an_answer_names_the_option_that_its_file_means(read, content, settings):
    assert read(content, **settings)[0].answers == ("x",)


def test_a_letter_is_text_where_the_other_answers_are(read):
    rows = [
        {"question": "Q", "options": ["B", "O"], "answer": "B"},
        {"question": "R", "options": ["x", "yes"], "answer": "yes"},
    ]
    assert read(rows)[0].answers == ("B",)


def test_uneven_rows_get_a_warning(read, caplog):
    read("question,answer,notes\nWho?,me\nIn 1912, which ship sank?,Titanic\n")
    assert "2 on line 2, 3 on line 3" in caplog.text


def test_an_id_from_content_survives_sorting_and_keeps_repeats_apart(read):
    first, second, repeat = read("question\nWho?\nWhy?\nWho?\n")

    assert [question.id for question in read("question\nWhy?\nWho?\n")] == [second.id, first.id]
    assert repeat.id == f"{first.id}-2"


def test_coqa_gives_a_question_for_each_turn(read):
    story = {"id": "s", "story": "A cat sat.", "questions": turns("Who?", "And?"), "answers": turns("a cat", "sat")}
    first, second = read({"version": "1.0", "data": [story | {"additional_answers": {"0": turns("cat", "sat")}}]})
    on_the_hub = {"story": "A cat sat.", "questions": ["Who?", "And?"], "answers": {"input_text": ["a cat", "sat"]}}

    assert first == Question("s-1", "Who?", ("a cat", "cat"), "A cat sat.")
    assert second == Question("s-2", "And?", ("sat",), "A cat sat.\n\nQ: Who? A: a cat")
    assert read(on_the_hub)[1].context == second.context


@pytest.mark.parametrize(
    ("content", "answers"),
    [
        ({"Data": [{"Question": "Q", "QuestionId": "t", "Answer": {"Value": "x", "Aliases": ["y"]}}]}, ("x", "y")),
        ({"question": "Q", "question_id": "t", "answer": {"value": "x", "aliases": ["y", "x"]}}, ("x", "y")),
        ({"question": "Q", "answer": {"value": "<unk>", "aliases": []}}, ()),
        ([{"question": "Q", "distractor1": "y", "correct_answer": "x", "support": "It is x."}], ("x",)),
        ({"question": "Q", "options": {"A": "w", "B": "x"}, "answer": "x", "answer_idx": "B"}, ("x",)),
        (medmcqa(2, 4), ("x",)),
        (medmcqa(1, 0), ("x",)),
        (medmcqa(-1), ()),
    ],
)
def test_published_layouts(read, content, answers):
    question = read(content)[0]
    assert (question.answers, question.context) == (answers, "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ("text,gold\nWho?,me\n", r"line 2: there is no question column among 'text', 'gold'.*--question-column"),
        ("question,answer\nWho?,me\n,you\n", "line 3: the question is empty"),
        ("question,answer\nWho, then?,me\n", "line 2 has 3 cells under a header of 2"),
        ('question,answer\nWhy?,so\n"Who?,me\nHow?,so\n', "line 3 is not CSV"),
        ("question,answer,Answer\nWho?,me,you\n", "two columns are named 'answer'"),
        (LINES + '{"question": "cut', "line 3 is not JSON"),
        (LINES + LINES.replace("Germany", "France"), "line 3: the id 'a' is also that of line 1"),
        ('["Who?"]', "item 1: a row must be a JSON object"),
        ({"question": ["Who?"]}, "the question must be text"),
        ({"question": "\ud83d"}, "surrogate"),
        ({"question": "x" * 1_000_001}, "over the limit"),
        ({"question": "Q", "options": ["x", "y"], "answer": 1}, "neither the text nor the letter"),
        ("question,options\nQ,x|y\n", "--separator"),
        (medmcqa(1, 2), "counts from 1 in the authors' files and from 0"),
        ({"story": "s", "questions": ["Who?"], "answers": []}, "resembles CoQA"),
        (b"PK\x03\x04", "workbook"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(data_file, "MAX_DATA_BYTES", 10)
    with pytest.raises(DataError, match="over the limit"):
        read(CSV)


@pytest.mark.parametrize(
    ("fields", "name", "start"),
    [
        ({}, "closed-book", "Who?"),
        ({"context": "Ann did."}, "passage", "Ann did.\n\nQuestion: Who?"),
        ({"options": ("Ann", "Bo")}, "multiple-choice", "Who?\n\n- Ann\n- Bo"),
    ],
)
def test_the_prompt_fits_the_row(fields, name, start):
    question = Question(1, "Who?", **fields)
    prompt = Prompter()(question)

    assert prompt.name == name
    assert prompt.messages(question)[-1]["content"].startswith(start)


def test_a_users_prompt_keeps_its_braces_and_a_question_is_not_a_template(tmp_path):
    question = Question(1, "What is {context}?", context="unused")
    path = tmp_path / "prompt.json"
    path.write_text(
        json.dumps([{"role": "system", "content": "S"}, {"role": "user", "content": '{"a": 1} {question}'}])
    )
    user = {"role": "user", "content": '{"a": 1} What is {context}?'}

    assert find_prompt('{"a": 1} {question}').messages(question) == [user]
    assert find_prompt(str(path)).with_system("").messages(question) == [user]
    assert find_prompt(str(path)).with_system("T").messages(question) == [{"role": "system", "content": "T"}, user]


@pytest.mark.parametrize("prompt", ["passage", "multiple-choice", "{context} {question}"])
def test_a_prompt_refuses_a_row_that_lacks_its_field(prompt):
    with pytest.raises(DataError, match="the prompt needs"):
        find_prompt(prompt).messages(Question(1, "Who?"))
