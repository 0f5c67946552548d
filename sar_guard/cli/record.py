"""`sar-guard record`: traces for a file of questions."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sar_guard.cli import chat_models, shared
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

Column = Annotated[str | None, typer.Option(metavar="NAME", help="Where the file has another name for it.")]
ManyColumns = Annotated[list[str] | None, typer.Option(metavar="NAME", help="The same; repeat it for more columns.")]


def record(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Questions, as JSON Lines, JSON or CSV.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="TRACES", help="A JSON Lines file. One that exists is resumed.")
    ],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A hub name or folder, or the server's.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help=chat_models.BASE_URL_HELP)] = None,
    server: chat_models.ServerName = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            "--prompt",
            metavar="PROMPT",
            help=f"{', '.join(prompts.NAMES)}; or your text or file with {{question}}. By default, what fits a row.",
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="Replaces the prompt's system message.")] = None,
    samples: shared.Samples = 5,
    temperature: Annotated[float, typer.Option(metavar="T", help="Of the samples.")] = 0.5,
    answer_temperature: Annotated[float, typer.Option(metavar="T", min=0, help="Of the answer; 0 is greedy.")] = 0,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", min=1, max=MAX_TEXT_TOKENS, help="Of the answer and of each sample.")
    ] = 64,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the samples repeatable.")] = None,
    skip: Annotated[int, typer.Option(metavar="N", min=0, help="Pass over the first N questions.")] = 0,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Take the next N questions only.")] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Questions at a time.")] = 4,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For an answer, and for its samples.")] = 600,
    device: shared.Device = "auto",
    question_column: Column = None,
    context_column: Column = None,
    id_column: Column = None,
    answer_column: ManyColumns = None,
    options_column: ManyColumns = None,
    separator: Annotated[str | None, typer.Option(metavar="TEXT", help="Between answers or options in a cell.")] = None,
    first_option: Annotated[
        int | None, typer.Option(metavar="0|1", min=0, max=1, help="Where an answer is its option's number.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of DATA, unless UTF-8 or UTF-16.")] = None,
) -> None:
    """Ask each question, and store the answer and the samples. Exit 1 if any is still missing."""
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
