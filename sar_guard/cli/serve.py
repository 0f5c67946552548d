"""`sar-guard serve`: the guard as an HTTP service."""

from functools import partial
from pathlib import Path
from typing import Annotated

from sar_guard.cli import chat_models, shared
from sar_guard.cli.help_pages import Help, flag

HELP = Help(
    examples={
        "Withhold guesses. Clients then use http://localhost:8080/v1.": (
            "sar-guard serve --base-url http://localhost:8000/v1 \\\n  --threshold 0.5 --on-uncertain abstain"
        ),
        "Change nothing yet, and log the verdicts on a fifth of the calls.": (
            "sar-guard serve --base-url http://localhost:8000/v1 \\\n  --shadow 0.2 --log verdicts.jsonl --log-texts"
        ),
    },
    groups={
        "Common flags": "--base-url --threshold --on-uncertain --profile --config",
        "Listening": "--host --port --api-key --workers",
        "Logs and shadow mode": "--log --log-texts --shadow --otel --otel-texts --langfuse",
        "The policy": ("--bands --on-error --otherwise --tool-calls --refusals --stream-sentences --allow-overrides"),
        "What an action says": "--abstain-text --mark-before --mark-after --clarify-text --clarify-most",
        "Rerouting": "--reroute-url --reroute-model --reroute-key --reroute-in-shadow",
        "A second opinion": "--second-opinion-url --second-opinion-model --second-opinion-key",
        "Scoring": (
            "--estimator --samples --temperature --max-sample-tokens --adaptive --explain --similarity"
            " --entailment --server --device --precision"
        ),
        "Limits": "--timeout --upstream-timeout --max-concurrent --max-queue --max-body --max-samples",
    },
    notes={
        "Actions": {
            "flag": "The client gets the answer, and the verdict says that it is uncertain.",
            "abstain": "The client gets a fixed text in place of the answer.",
            "reroute": "The client gets the answer of another model.",
            "raise": "The client gets 422, with the error type uncertain_answer.",
            "trim": "The client gets the answer without its weak sentences.",
            "mark": "The client gets the answer with a mark on each weak sentence.",
            "clarify": "The client gets a short list of answers, if the model wavers between a few.",
            "consensus": "The client gets the answer that most samples give, if that one passes.",
        },
        "Stopping": (
            "SIGTERM closes the port, finishes the calls in flight and shadow mode's queue, and flushes the log"
            " and the exporters."
        ),
    },
)


def serve(
    base_url: Annotated[
        str | None,
        flag(
            "URL",
            "The OpenAI-compatible server to guard. It is sent the key in OPENAI_API_KEY. If neither that nor"
            " --api-key is set, it is sent the client's own key. Without this flag, the service only scores.",
        ),
    ] = None,
    host: Annotated[
        str | None,
        flag(
            "ADDRESS",
            "The address to listen on; the default is 127.0.0.1. Any beyond loopback needs --api-key. The service"
            " speaks plain HTTP, so put TLS in front.",
        ),
    ] = None,
    port: Annotated[int | None, flag("N", "The port to listen on; the default is 8080.")] = None,
    workers: Annotated[
        int | None,
        flag(
            "N",
            "How many processes serve that port; the default is 1. Each has its own models, queues and limits,"
            " and one that dies is replaced.",
        ),
    ] = None,
    api_key: Annotated[
        str | None,
        flag(
            "KEY",
            "The key that clients must send, on every route but /health and /ready. Prefer SAR_GUARD_API_KEY,"
            " which the list of processes does not show.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        flag(
            "FILE",
            "A TOML file of settings. In it, the paths of profile and log start from its own folder.",
            envvar="SAR_GUARD_CONFIG",
        ),
    ] = None,
    threshold: shared.Threshold = None,
    on_uncertain: Annotated[
        str | None,
        flag(
            "ACTION",
            "What happens to an answer below the threshold. The actions are listed below, and flag is the default.",
        ),
    ] = None,
    bands: Annotated[
        list[str] | None,
        flag(
            "X=ACTION",
            "A threshold with its action, such as 0.3=abstain, in place of --threshold and --on-uncertain. Repeat"
            " the flag for each band. The lowest threshold that an answer is below acts.",
        ),
    ] = None,
    on_error: Annotated[
        str | None,
        flag(
            "ACTION",
            "What happens to an answer that could not be scored: flag, abstain, reroute or raise. The default is"
            " the lowest band's action, but abstain in place of reroute.",
        ),
    ] = None,
    otherwise: Annotated[
        str | None,
        flag(
            "ACTION",
            "What happens when trim, mark, clarify or consensus has nothing to serve: flag, abstain, reroute or"
            " raise. The default is abstain.",
        ),
    ] = None,
    abstain_text: Annotated[
        str | None, flag("TEXT", 'What is served in place of a withheld answer. The default is "I don\'t know."')
    ] = None,
    mark_before: Annotated[
        str | None, flag("TEXT", "What mark puts before a weak sentence. The default is nothing.")
    ] = None,
    mark_after: Annotated[
        str | None, flag("TEXT", 'What mark puts after a weak sentence. The default is " [unsure]".')
    ] = None,
    clarify_text: Annotated[
        str | None,
        flag(
            "TEXT",
            'What clarify puts above its list of answers. The default is "I am not sure. It may be one of these:"',
        ),
    ] = None,
    clarify_most: Annotated[int | None, flag("N", "The most answers in that list; the default is 3.")] = None,
    reroute_url: Annotated[
        str | None,
        flag(
            "URL",
            "The server that the action reroute asks. Its answer is not judged, and if it fails the client gets 502.",
        ),
    ] = None,
    reroute_model: Annotated[
        str | None,
        flag("NAME", "The model to ask there. The default is the profile's, or else the one in the request."),
    ] = None,
    reroute_key: Annotated[
        str | None, flag("KEY", "The key of that server; by default it is sent none. Prefer SAR_GUARD_REROUTE_KEY.")
    ] = None,
    shadow: Annotated[
        float | None,
        flag("SHARE", "Change no answer, and judge this share of the calls in the background, from 0 to 1."),
    ] = None,
    reroute_in_shadow: Annotated[
        float | None,
        flag(
            "SHARE", "In shadow mode, ask the reroute target too, for this share of the judged calls. The default is 0."
        ),
    ] = None,
    second_opinion_url: Annotated[
        str | None, flag("URL", "A server whose model is asked when the verdict is in doubt.")
    ] = None,
    second_opinion_model: Annotated[
        str | None, flag("NAME", "The model to ask there. --second-opinion-url needs it.")
    ] = None,
    second_opinion_key: Annotated[
        str | None,
        flag("KEY", "The key of that server; by default it is sent none. Prefer SAR_GUARD_SECOND_OPINION_KEY."),
    ] = None,
    stream_sentences: Annotated[
        bool | None,
        flag(
            None,
            "Release each sentence of a stream once it has passed. By default a guard that can withhold sends"
            " nothing until it has judged the whole answer.",
        ),
    ] = None,
    profile: Annotated[
        Path | None, flag("FILE", "A profile from calibrate. It sets the threshold and all that the score depends on.")
    ] = None,
    estimator: shared.Estimators = None,
    similarity: shared.AnySimilarity = None,
    entailment: shared.Entailment = None,
    samples: shared.AnySamples = None,
    temperature: Annotated[float | None, flag("T", "The temperature of the samples; the default is 0.5.")] = None,
    max_sample_tokens: Annotated[
        int | None,
        flag(
            "N",
            "Where a sample is cut off. The default is the request's own limit, but at most 512 tokens, or twice"
            " the length of a longer answer.",
        ),
    ] = None,
    adaptive: shared.Adaptive = None,
    explain: Annotated[
        bool | None, flag(None, "Put the answer's tokens and the samples in the verdict. It is off by default.")
    ] = None,
    tool_calls: Annotated[
        list[str] | None,
        flag(
            "NAME=X",
            "A tool's own threshold, such as pay=0.8; repeat the flag for each tool. The name * stands for the"
            " other tools. The word none skips all calls, so a client that may send tools can then get unjudged"
            " text. By default sar_auto judges every call.",
        ),
    ] = None,
    refusals: Annotated[
        bool | None,
        flag(
            None,
            "Treat the model's own \"I don't know\" as uncertain. By default this is on for sar_auto, and off for"
            " any other estimator.",
        ),
    ] = None,
    server: chat_models.ServerName = None,
    device: Annotated[str | None, flag("NAME", f"{shared.DEVICE_HELP} The default is auto.")] = None,
    precision: Annotated[str | None, flag("NAME", f"{shared.PRECISION_HELP} The default is auto.")] = None,
    timeout: Annotated[
        float | None,
        flag("SECONDS", "How long sampling and scoring may take. The default is 60, or more after a slow answer."),
    ] = None,
    upstream_timeout: Annotated[
        float | None,
        flag("SECONDS", "How long the answer itself may take; the default is 600. After that the client gets 504."),
    ] = None,
    allow_overrides: Annotated[
        bool | None,
        flag(
            None,
            "Let a request's sar field lower the threshold, or choose the estimator or the samples. By default"
            " that gets 403, and a request may only raise the threshold.",
        ),
    ] = None,
    max_body: Annotated[
        int | None,
        flag(
            "BYTES",
            "The largest request; the default is 4,000,000. A larger one gets 413, and one that takes over 30"
            " seconds to arrive gets 408.",
        ),
    ] = None,
    max_samples: Annotated[
        int | None,
        flag("K", "The most samples that a request may ask for, or a trace may hold; the default is 32. More get 422."),
    ] = None,
    max_concurrent: Annotated[
        int | None, flag("N", "How many requests run at once; the default is 64. Further ones wait in a queue.")
    ] = None,
    max_queue: Annotated[
        int | None, flag("N", "How many requests may wait; the default is 256. Further ones get 429, with Retry-After.")
    ] = None,
    log: Annotated[
        Path | None, flag("FILE", "Append each verdict to this JSON Lines file. All workers share it.")
    ] = None,
    log_texts: Annotated[
        bool | None,
        flag(
            None,
            "Keep the prompts and the served answers in the log, which labelling needs. It is off by default. A"
            " withheld answer is never kept.",
        ),
    ] = None,
    otel: Annotated[
        bool | None,
        flag(
            None,
            "Export a span and an event for each verdict by OTLP, as the OTEL_* variables say. It is off by default.",
        ),
    ] = None,
    otel_texts: Annotated[
        bool | None, flag(None, "Export the prompts and the served answers too. It is off by default.")
    ] = None,
    langfuse: Annotated[
        bool | None,
        flag(
            None, "Put scores on the caller's trace in Langfuse, as the LANGFUSE_* variables say. It is off by default."
        ),
    ] = None,
) -> None:
    """Run the guard as a proxy in front of your model's server.

    Any client of OpenAI's API can use it, in any language. It also scores traces and pairs of texts over HTTP. It needs
    the serving extra.

    Each flag is also a variable, such as SAR_GUARD_BASE_URL, and a key of the --config file, such as base_url. Flags
    win over variables, and variables over the file.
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
