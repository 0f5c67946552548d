"""`sar-guard serve`: the guard as an HTTP service."""

import signal
import socket
from pathlib import Path
from typing import Annotated, Any

import typer

from sar_guard.cli import chat_models, shared
from sar_guard.core.errors import ModelLoadError


def _option(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, show_default=False)


def serve(
    base_url: Annotated[str | None, _option("URL", f"{chat_models.BASE_URL_HELP} Without it, only scores.")] = None,
    host: Annotated[str | None, _option("ADDRESS", "127.0.0.1 by default. Any beyond loopback needs a key.")] = None,
    port: Annotated[int | None, _option("N", "8080 by default.")] = None,
    api_key: Annotated[str | None, _option("KEY", "What clients must send. SAR_GUARD_API_KEY hides it.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", envvar="SAR_GUARD_CONFIG", help="In TOML.")] = None,
    threshold: shared.Threshold = None,
    on_uncertain: Annotated[str | None, _option("flag|abstain", "flag by default.")] = None,
    on_error: Annotated[str | None, _option("flag|abstain", "For an unscored answer; by default the same.")] = None,
    abstain_text: Annotated[str | None, _option("TEXT", "What is served in place of a withheld answer.")] = None,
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
) -> None:
    """Guard an OpenAI-compatible server, and score traces and text pairs, over HTTP.

    Each flag is also a variable, such as SAR_GUARD_BASE_URL, and a key of the file, such as base_url.
    """
    flags = {name: value for name, value in locals().items() if name != "config" and value != []}
    shared.require("serving")
    import uvicorn

    from sar_guard.server import create_app
    from sar_guard.server.options import checked_options

    try:
        options = checked_options(flags, config)
        listener = _bound(options.host, options.port)
        app = create_app(dict(options))
    except (ModelLoadError, TypeError, ValueError) as error:
        shared.refuse(str(error))
    except OSError as error:
        shared.refuse(f"cannot open {error.filename}: {error.strerror}" if error.filename else str(error))
    host = f"[{options.host}]" if ":" in options.host else options.host
    runner = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none"))
    for each in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once the calls in flight have finished.
        signal.signal(each, runner.handle_exit)
    listener.listen()
    shared.warn(f"serving on http://{host}:{options.port}")
    runner.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Before the models load, so that a port in use is told at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        shared.refuse(f"cannot listen on {host}, port {port}: {error.strerror}")
    return listener
