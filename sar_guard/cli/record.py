"""`sar-guard record`: traces for a file of questions."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sar_guard.cli import chat_models, shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.core.records import Trace
from sar_guard.guard import engine_of
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording import prompts
from sar_guard.offline.recording.columns import Columns
from sar_guard.offline.recording.in_order import in_order
from sar_guard.offline.recording.questions import Question, read_questions
from sar_guard.offline.recording.trace_log import TraceLog, open_log

if TYPE_CHECKING:
    from sar_guard.offline.recording.failure import Failure

_FAILURES_IN_A_ROW = 5
_FAILURES_AT_THE_START = 25

HELP = Help(
    examples={
        "Record what your server says to the questions in a sheet.": (
            "sar-guard record questions.csv -o traces.jsonl \\\n  --base-url http://localhost:8000/v1"
        ),
    },
    groups={
        "Common flags": "--output --base-url --model --prompt --system --limit --skip",
        "Generating": "--max-tokens --answer-temperature --samples --temperature --seed",
        "Reading the questions": (
            "--question-column --answer-column --context-column --options-column --id-column --separator"
            " --first-option --encoding"
        ),
        "Running": "--concurrency --timeout --server --device",
    },
    notes={
        "Built-in prompts": {
            "multiple-choice": (
                "Asks for the text of the right option, after two examples. It is the default for a row with options."
            ),
            "passage": (
                "Asks for a few words from the passage, after two examples. It is the default for a row with a passage."
            ),
            "closed-book": "Asks for a few words, after three examples. It is the default for any other row.",
            "sentence": "Asks for one short sentence, with the passage and the options if there are any.",
        },
        "Data files": (
            "A byte-order mark, title rows, blank rows and the case of a header make no difference. A bad row is"
            " an error that names its line. CoQA, TriviaQA, SciQ, MedQA and MedMCQA are read in their authors'"
            " layouts, and as Hugging Face's rows."
        ),
        "Resuming": (
            "After a kill, a crash or an outage, run the same command again. Each trace is on disk before the"
            " next is written, a half-written last line is dropped, and only the missing ids are asked.\n\n"
            "A question that fails is named and left out, and the exit code is 1. After five failures of the"
            " server in a row, the run stops with exit code 2.\n\n"
            "A file holds one experiment. It is refused, and left as it is, if it has another model, temperature,"
            " number of samples or token limit, or another prompt for the same id. Traces that had no accepted"
            " answers gain those that the data now has.\n\n"
            "TRACES.lock keeps a second run from writing to the same file. You may delete it when none is"
            " running."
        ),
    },
)


def record(
    data: Annotated[
        Path,
        argument(
            "DATA",
            "The questions: JSON Lines, a JSON array (also inside an object), or CSV with commas, semicolons,"
            " tabs or bars. The whole file is checked before the first question is asked.",
        ),
    ],
    output: Annotated[
        Path, flag("TRACES", "The JSON Lines file to write. If it exists, the run goes on from it.", "--output", "-o")
    ],
    model: Annotated[
        str | None,
        flag(
            "NAME",
            "The model's name on the server, by default its only one. Without --base-url, it is a hub name or a"
            " folder, and runs in this process, which needs the local extra.",
        ),
    ] = None,
    base_url: chat_models.BaseURL = None,
    server: chat_models.ServerName = None,
    prompt: Annotated[
        str | None,
        flag(
            "PROMPT",
            "One of the built-in prompts below, or your own as a text or a file. In yours, {question}, {context}"
            " and {options} are filled in, and other braces stay. A file may also be a JSON list of messages, each"
            " with role and content. A threshold holds for one prompt, so use your app's.",
            "--prompt",
        ),
    ] = None,
    system: Annotated[
        str | None, flag("TEXT", 'A system message in place of the prompt\'s own. An empty one, "", removes it.')
    ] = None,
    samples: shared.Samples = 5,
    temperature: Annotated[float, flag("T", "The temperature of the samples.")] = 0.5,
    answer_temperature: Annotated[
        float, flag("T", "The temperature of the answer. Give your app's, to judge the answers that it serves.", min=0)
    ] = 0,
    max_tokens: Annotated[
        int, flag("N", "The most tokens in the answer, and in each sample.", min=1, max=MAX_TEXT_TOKENS)
    ] = 64,
    seed: Annotated[
        int | None,
        flag("N", "Make the samples repeatable. Each question gets a seed of its own, from this one and its id."),
    ] = None,
    skip: Annotated[int, flag("N", "Pass over the first N questions of the file.", min=0)] = 0,
    limit: Annotated[int | None, flag("N", "Ask only the next N questions. By default all are asked.", min=1)] = None,
    concurrency: Annotated[int, flag("N", "How many questions are asked at a time.", min=1, max=256)] = 4,
    timeout: Annotated[float, flag("SECONDS", "How long the answer may take, and then its samples.")] = 600,
    device: shared.Device = "auto",
    question_column: Annotated[
        str | None,
        flag(
            "NAME",
            "The column with the question. By default it is question, query or prompt. In any column's name, a"
            " dot reaches into an object, as in item.text.",
        ),
    ] = None,
    context_column: Annotated[
        str | None, flag("NAME", "The column with a passage to answer from. By default it is context or passage.")
    ] = None,
    id_column: Annotated[
        str | None,
        flag(
            "NAME",
            "The column with the id. By default it is id or question_id. With neither, the id is a hash of the"
            " question, so you can add or sort rows between runs.",
        ),
    ] = None,
    answer_column: Annotated[
        list[str] | None,
        flag(
            "NAME",
            "The column with the accepted answers; repeat the flag for several. By default it is answers, answer,"
            " correct_answer, accepted_answers, expected_answer or reference. With options, an answer is an"
            " option's text or letter. If you have no accepted answers, add `correct` to the traces yourself.",
        ),
    ] = None,
    options_column: Annotated[
        list[str] | None,
        flag(
            "NAME",
            "The column with the options of a multiple-choice question; repeat the flag for several. By default"
            " it is options or choices, or the columns A, B and so on.",
        ),
    ] = None,
    separator: Annotated[
        str | None,
        flag(
            "TEXT",
            'What stands between several answers or options in one cell, such as "|". A list such as ["a", "b"]'
            " needs no flag.",
        ),
    ] = None,
    first_option: Annotated[
        int | None,
        flag(
            "0|1",
            "The number of the first option, if the accepted answer is given as an option's number.",
            min=0,
            max=1,
        ),
    ] = None,
    encoding: Annotated[
        str | None, flag("NAME", "The encoding of DATA, such as cp1252. UTF-8 and UTF-16 need no flag.")
    ] = None,
) -> None:
    """Ask a file of questions, and store the answers as traces.

    A trace holds the answer, the samples and all other evidence, drawn exactly as a guard draws them. eval, score and
    calibrate read traces. Name the model with --base-url, --model or both.
    """
    from sar_guard.offline.recording.recorder import Recorder
    from sar_guard.offline.recording.resume import resume

    if model is None and base_url is None:
        shared.refuse("name a model with --model, or a server with --base-url")
    if not math.isfinite(answer_temperature):
        shared.refuse(f"--answer-temperature must be finite, not {answer_temperature}")
    if base_url is not None:
        chat_models.check_url(base_url)
    guard = shared.checked_guard(
        ["sar_auto", "sar"],  # So the traces have all that any estimator reads.
        samples=samples,
        temperature=temperature,
        max_sample_tokens=max_tokens,
        server=server,
        timeout=timeout,
        device=device,
        max_in_flight=256 * samples,
    )
    single = {"question": question_column, "context": context_column, "id": id_column}
    named = {name: [column] for name, column in single.items() if column}
    named |= {"answers": answer_column or [], "options": options_column or []}
    try:
        questions = read_questions(data, Columns(named, separator, first_option), encoding)
    except DataError as error:
        shared.refuse(f"{data}: {error}")
    if skip >= len(questions):
        shared.refuse(f"--skip {skip} leaves none of the {len(questions)} questions")
    wanted = questions[skip:][:limit]
    prompter = _prompter(wanted, prompt, system)
    _warn_of_unanswered(wanted)

    with chat_models.refusing_faults(base_url):
        llm = chat_models.chat_model(base_url, model, max_tokens, timeout, device, answer_temperature)
    name = model or str(getattr(llm, "model_name", ""))
    recorder = Recorder(
        engine_of(guard).with_settings(keeps_stages=True), llm, name, prompter, answer_temperature, max_tokens, seed
    )
    try:
        with open_log(output) as log:
            missing, notes = resume(log, recorder, questions, wanted)
            for note in notes:
                shared.warn(f"{output}: {note}")
            outcomes = in_order(recorder.record, missing, concurrency)
            done = _store(outcomes, log, len(wanted) - len(missing), len(wanted))
    except KeyboardInterrupt:
        shared.interrupted()
    except DataError as error:
        shared.refuse(f"{output}: {error}")
    except ModelLoadError as error:
        shared.refuse(str(error))
    except OSError as error:
        shared.refuse(f"cannot write {output}: {error.strerror}")
    print(
        shared.printable(f"{output} holds {done} of {len(wanted)} questions; {len(wanted) - len(missing)} were there.")
    )
    if done < len(wanted):
        shared.warn("run the same command again to retry the rest")
        raise typer.Exit(1)


def _prompter(questions: list[Question], prompt: str | None, system: str | None) -> prompts.Prompter:
    try:
        prompter = prompts.Prompter(None if prompt is None else prompts.find_prompt(prompt), system)
        for question in questions:
            prompter(question).messages(question)
    except DataError as error:
        shared.refuse(str(error))
    return prompter


def _warn_of_unanswered(questions: list[Question]) -> None:
    if unanswered := [question for question in questions if not question.answers]:
        shared.warn(
            f"{len(unanswered)} of {len(questions)} questions have no accepted answer, such as"
            f" {unanswered[0].question!r:.60}; name the --answer-column, or add `correct` to their traces"
        )


def _store(outcomes: Iterator["Trace | Failure"], log: TraceLog, done: int, total: int) -> int:
    warnings: Counter[str] = Counter()
    in_a_row = failed = 0
    with shared.progress_bar("Recording") as progress:
        bar = progress.add_task("", total=total, completed=done, rows=done)
        for outcome in outcomes:
            if isinstance(outcome, Trace):
                log.append(outcome)
                warnings.update(getattr(outcome, "warnings", ()))
                done, in_a_row = done + 1, 0
            else:
                shared.warn(f"question {outcome.id}: {outcome.reason}")
                # Hopeless questions come first in every resumed run, and must not block the others.
                in_a_row, failed = in_a_row + outcome.is_general, failed + 1
                if in_a_row == _FAILURES_IN_A_ROW:
                    shared.refuse(f"stopped after {in_a_row} failures in a row; the same command resumes from here")
                if not done and failed == _FAILURES_AT_THE_START:
                    shared.refuse(f"the first {failed} questions all failed; if the fault is theirs, --skip them")
            progress.update(bar, advance=1, rows=done)
    for warning, count in warnings.most_common():
        shared.warn(f"in {count} traces: {warning}")
    if not done:
        shared.refuse("no question could be recorded")
    return done
