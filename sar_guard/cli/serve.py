"""`sar-guard serve`: the guard as an HTTP service."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from sar_guard.cli import chat_models, shared

_ACTIONS = "flag (the default), abstain, reroute, raise, trim, mark, clarify or consensus."


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, show_default=False)


def serve(
    base_url: Annotated[str | None, _option("URL", f"{chat_models.BASE_URL_HELP} Without it, only scores.")] = None,
    host: Annotated[str | None, _option("ADDRESS", "127.0.0.1 by default. Any beyond loopback needs a key.")] = None,
    port: Annotated[int | None, _option("N", "8080 by default.")] = None,
    workers: Annotated[int | None, _option("N", "Processes, each with its own models; 1 by default.")] = None,
    api_key: Annotated[str | None, _option("KEY", "What clients must send. SAR_GUARD_API_KEY hides it.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", envvar="SAR_GUARD_CONFIG", help="In TOML.")] = None,
    threshold: shared.Threshold = None,
    on_uncertain: Annotated[str | None, _option("ACTION", _ACTIONS)] = None,
    bands: Annotated[list[str] | None, _option("X=ACTION", "In place of those two. Repeat it for each band.")] = None,
    on_error: Annotated[
        str | None, _option("ACTION", "For an unscored answer; by default the lowest band's, but never reroute.")
    ] = None,
    otherwise: Annotated[
        str | None,
        _option("ACTION", "Where trim, mark, clarify or consensus has nothing to serve; abstain by default."),
    ] = None,
    abstain_text: Annotated[str | None, _option("TEXT", "What is served in place of a withheld answer.")] = None,
    mark_before: Annotated[str | None, _option("TEXT", "What mark puts before a weak sentence.")] = None,
    mark_after: Annotated[str | None, _option("TEXT", "And after it; ' [unsure]' by default.")] = None,
    clarify_text: Annotated[str | None, _option("TEXT", "What clarify puts above its list of answers.")] = None,
    clarify_most: Annotated[int | None, _option("N", "The longest such list; 3 by default.")] = None,
    reroute_url: Annotated[str | None, _option("URL", "The server that reroute asks.")] = None,
    reroute_model: Annotated[str | None, _option("NAME", "By default the profile's, or else the request's.")] = None,
    reroute_key: Annotated[str | None, _option("KEY", "That server's. SAR_GUARD_REROUTE_KEY hides it.")] = None,
    shadow: Annotated[
        float | None, _option("SHARE", "Change no answer, and judge this share in the background.")
    ] = None,
    reroute_in_shadow: Annotated[
        float | None, _option("SHARE", "Of the judged calls, those that the reroute target is asked too; 0 by default.")
    ] = None,
    second_opinion_url: Annotated[str | None, _option("URL", "A server that is asked when in doubt.")] = None,
    second_opinion_model: Annotated[str | None, _option("NAME", "The model there.")] = None,
    second_opinion_key: Annotated[str | None, _option("KEY", "SAR_GUARD_SECOND_OPINION_KEY hides it.")] = None,
    stream_sentences: Annotated[bool | None, typer.Option(help="Release a stream sentence by sentence.")] = None,
    profile: Annotated[Path | None, _option("FILE", "Take the threshold and the score's settings from it.")] = None,
    estimator: shared.Estimators = None,
    similarity: shared.AnySimilarity = None,
    entailment: Annotated[str | None, _option("NAME", "The entailment model.")] = None,
    samples: shared.AnySamples = None,
    temperature: Annotated[float | None, _option("T", "Of the samples; 0.5 by default.")] = None,
    max_sample_tokens: Annotated[int | None, _option("N", "Where a sample is cut off.")] = None,
    adaptive: shared.Adaptive = None,
    explain: Annotated[bool | None, typer.Option(help="Put the tokens and the samples in the verdict.")] = None,
    tool_calls: Annotated[
        list[str] | None, _option("NAME=X", "A tool's threshold; * is any; none judges no call.")
    ] = None,
    refusals: Annotated[bool | None, typer.Option(help="Treat the model's \"I don't know\" as uncertain.")] = None,
    server: chat_models.ServerName = None,
    device: Annotated[str | None, _option("NAME", "auto, cpu, mps, cuda or cuda:N.")] = None,
    precision: Annotated[str | None, _option("NAME", "auto (float32), float16, bfloat16 or int8.")] = None,
    timeout: Annotated[float | None, _option("SECONDS", "For sampling and scoring; 60 by default.")] = None,
    upstream_timeout: Annotated[float | None, _option("SECONDS", "For the answer itself; 600 by default.")] = None,
    allow_overrides: Annotated[bool | None, typer.Option(help="Let a request's sar field loosen the policy.")] = None,
    max_body: Annotated[int | None, _option("BYTES", "4,000,000 by default; more gets 413.")] = None,
    max_samples: Annotated[int | None, _option("K", "Of a request; 32 by default; more gets 422.")] = None,
    max_concurrent: Annotated[int | None, _option("N", "Requests that run at once; 64 by default.")] = None,
    max_queue: Annotated[int | None, _option("N", "Requests that wait; 256 by default; more get 429.")] = None,
    log: Annotated[Path | None, _option("FILE", "Append each verdict to this log.")] = None,
    log_texts: Annotated[bool | None, typer.Option(help="Keep prompts and served answers in the log.")] = None,
    otel: Annotated[bool | None, typer.Option(help="Export verdicts, as the OTEL_* variables say.")] = None,
    otel_texts: Annotated[bool | None, typer.Option(help="With their prompts and served answers.")] = None,
    langfuse: Annotated[bool | None, typer.Option(help="Score the caller's trace, as LANGFUSE_* says.")] = None,
) -> None:
    """Guard an OpenAI-compatible server, and score traces and text pairs, over HTTP.

    Each flag is also a variable, such as SAR_GUARD_BASE_URL, and a key of the file, such as base_url.
    """
    flags = {name: value for name, value in locals().items() if name != "config" and value != []}
    shared.require("serving")
    from sar_guard.server import create_app, hosting
    from sar_guard.server.options import checked_options
    from sar_guard.server.workers import run_workers

    try:
        options = checked_options(flags, config)
        listener = hosting.bound(options.host, options.port)
        host = f"[{options.host}]" if ":" in options.host else options.host
        announce = partial(shared.warn, f"serving on http://{host}:{options.port}")
        if options.workers > 1:
            run_workers(options, listener, announce)
            return
        runner = hosting.listening(create_app(dict(options)), listener)
    except hosting.START_ERRORS as error:
        shared.refuse(hosting.why_not_started(error))
    announce()
    runner.run([listener])
