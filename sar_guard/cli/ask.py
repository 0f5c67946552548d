"""`sar-guard ask`: one guarded question."""

import json
import os
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from sar_guard.cli import shared
from sar_guard.cli.answer_view import show
from sar_guard.errors import without_secret
from sar_guard.limits import MAX_TEXT_TOKENS
from sar_guard.policy.actions import Abstain, Flag
from sar_guard.similarity.registry import DEFAULT_SIMILARITY

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class OnUncertain(StrEnum):
    FLAG = "flag"
    ABSTAIN = "abstain"


def ask(
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"A hub name or folder ({DEFAULT_MODEL}), or the server's model."),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server. Its key is OPENAI_API_KEY.")
    ] = None,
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
) -> None:
    """Answer a question greedily, and show how sure the model is. Exit 1 if that could not be scored."""
    if not question.strip():
        shared.refuse("the question is empty")
    if on_uncertain is OnUncertain.ABSTAIN and threshold is None:
        shared.refuse("--on-uncertain abstain needs a --threshold")
    if base_url is not None and not _is_http(base_url):
        shared.refuse("--base-url must be an http or https URL, such as http://localhost:8000/v1")
    guard = shared.checked_guard(
        threshold=threshold,
        on_uncertain=Abstain() if on_uncertain is OnUncertain.ABSTAIN else Flag(),
        estimator=estimator or "sar",
        similarity=similarity,
        samples=samples,
        timeout=timeout,
        device=device,
        precision=precision,
        explain=explain or not as_json,
    )
    from openai import OpenAIError

    from sar_guard.langchain.messages import get_verdict

    messages = [("system", system), ("user", question)] if system else [("user", question)]
    try:
        llm = _served(base_url, model, max_tokens) if base_url else _local(model, max_tokens, device)
        shared.warm_up(guard)
        message = guard.wrap(llm).invoke(messages)
    except OpenAIError as error:
        shared.refuse(f"the server did not answer: {_without_key(str(error))} Check --base-url and --model.")
    except (OSError, ValueError) as error:
        shared.refuse(_without_key(str(error)))
    verdict = get_verdict(message)
    assert verdict
    if as_json:
        print(json.dumps({"output": message.text, "verdict": verdict.model_dump(mode="json")}))
    else:
        show(message.text, verdict)
    if verdict.status == "failed":
        raise typer.Exit(1)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _key() -> str:
    return os.environ.get("OPENAI_API_KEY") or "none"


def _without_key(text: str) -> str:
    return without_secret(text, os.environ.get("OPENAI_API_KEY", ""))


def _local(name: str | None, max_tokens: int, device: str) -> "BaseChatModel":
    from sar_guard.sampling.local.chat_model import LocalChatModel

    return LocalChatModel(name or DEFAULT_MODEL, max_tokens=max_tokens, device=device)


def _served(base_url: str, name: str | None, max_tokens: int) -> "BaseChatModel":
    from langchain_openai import ChatOpenAI
    from openai import OpenAI
    from pydantic import SecretStr

    if name is None:
        try:
            names = [listed.id for listed in OpenAI(base_url=base_url, api_key=_key()).models.list()]
        except (AttributeError, TypeError):  # The reply was some other page.
            names = []
        if len(names) != 1:
            shared.refuse(f"name the model with --model; the server lists: {', '.join(names) or 'none'}")
        [name] = names
    return ChatOpenAI(
        base_url=base_url, model=name, api_key=SecretStr(_key()), temperature=0, max_completion_tokens=max_tokens
    )
