"""`sar-guard ask`: one guarded question."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from sar_guard.cli import chat_models, shared
from sar_guard.cli.answer_view import show
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.policy.actions import Abstain, Flag


class OnUncertain(StrEnum):
    FLAG = "flag"
    ABSTAIN = "abstain"


def ask(
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"A hub name or folder ({chat_models.DEFAULT_MODEL}), or the server's model."
        ),
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help=chat_models.BASE_URL_HELP)] = None,
    server: chat_models.ServerName = None,
    threshold: shared.Threshold = None,
    on_uncertain: Annotated[OnUncertain, typer.Option(help="What to do below the threshold.")] = OnUncertain.FLAG,
    system: Annotated[str, typer.Option(metavar="TEXT", help="The system prompt.")] = "Answer in one short sentence.",
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_TEXT_TOKENS, help="The answer's limit.")] = 64,
    estimator: shared.Estimators = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    samples: shared.Samples = 5,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For sampling and scoring.")] = 120,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    as_json: Annotated[bool, typer.Option("--json", help='Print {"output": ..., "verdict": ...}.')] = False,
    explain: shared.Explain = False,
    adaptive: shared.Adaptive = None,
) -> None:
    """Answer a question greedily, and show how sure the model is. Exit 1 if that could not be scored."""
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
