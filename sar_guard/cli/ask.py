"""`sar-guard ask`: one guarded question."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from sar_guard.cli import chat_models, shared
from sar_guard.cli.answer_view import show
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.policy.actions import Abstain, Flag


class OnUncertain(StrEnum):
    FLAG = "flag"
    ABSTAIN = "abstain"


HELP = Help(
    examples={
        "Ask the model on your server.": (
            'sar-guard ask "What is the capital of Canada?" \\\n  --base-url http://localhost:8000/v1 --threshold 0.5'
        ),
    },
    groups={
        "The model": "--base-url --model --system --max-tokens --server",
        "The verdict": "--threshold --on-uncertain --json --explain",
        "Scoring": "--estimator --samples --adaptive --timeout --similarity --device --precision",
    },
    notes={
        "Colours": (
            "A word of the answer is yellow if the doubt in it is 0.3 or more, and red from 1. The doubt is the"
            " word's -log p, weighted by its relevance. The answer's most relevant token has the weight 1."
        ),
    },
)


def ask(
    question: Annotated[str, argument("QUESTION", "The question, in quotes.")],
    model: Annotated[
        str | None,
        flag(
            "NAME",
            "The model's name on the server, by default its only one. Without --base-url, it is a hub name or a"
            " folder, and runs in this process, which needs the local extra. The default then is"
            f" {chat_models.DEFAULT_MODEL}.",
        ),
    ] = None,
    base_url: chat_models.BaseURL = None,
    server: chat_models.ServerName = None,
    threshold: shared.Threshold = None,
    on_uncertain: Annotated[
        OnUncertain,
        flag(
            None,
            "What to do below the threshold. flag shows the answer anyway. abstain shows neither the answer nor"
            " the samples, and needs --threshold.",
        ),
    ] = OnUncertain.FLAG,
    system: Annotated[
        str, flag("TEXT", 'The system prompt. An empty one, "", sends none.')
    ] = "Answer in one short sentence.",
    max_tokens: Annotated[
        int,
        flag(
            "N",
            "The most tokens in the answer. An answer that is cut off there is uncertain.",
            min=1,
            max=MAX_TEXT_TOKENS,
        ),
    ] = 64,
    estimator: shared.Estimators = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    samples: shared.Samples = 5,
    timeout: Annotated[float, flag("SECONDS", "How long sampling and scoring may take.")] = 120,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    as_json: Annotated[
        bool, flag(None, 'Print {"output": ..., "verdict": ...} as one line of JSON.', "--json")
    ] = False,
    explain: shared.Explain = False,
    adaptive: shared.Adaptive = None,
) -> None:
    """Ask one question, and show how sure the model is.

    The model answers at temperature 0. You see the answer, the distinct samples and the verdict. The exit code is 1 if
    the answer could not be scored.
    """
    if not question.strip():
        shared.refuse("the question is empty")
    if on_uncertain is OnUncertain.ABSTAIN and threshold is None:
        shared.refuse("--on-uncertain abstain needs a --threshold")
    if base_url is not None:
        chat_models.check_url(base_url)
    guard = shared.checked_guard(
        threshold=threshold,
        on_uncertain=Abstain() if on_uncertain is OnUncertain.ABSTAIN else Flag(),
        estimator=estimator,
        similarity=similarity,
        samples=samples,
        server=server,
        timeout=timeout,
        device=device,
        precision=precision,
        adaptive=adaptive,
        explain=explain or not as_json,
    )
    from sar_guard.core.verdict_of import get_verdict

    messages = [("system", system), ("user", question)] if system else [("user", question)]
    with chat_models.refusing_faults(base_url):
        llm = chat_models.chat_model(base_url, model, max_tokens, timeout, device)
        shared.warm_up(guard)
        message = guard.wrap(llm).invoke(messages)
    verdict = get_verdict(message)
    assert verdict
    if as_json:
        print(json.dumps({"output": message.text, "verdict": verdict.model_dump(mode="json")}))
    else:
        show(message.text, verdict)
    if verdict.status == "failed":
        raise typer.Exit(1)
