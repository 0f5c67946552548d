"""The service's settings. Flags win over `SAR_GUARD_*` variables, and those over the TOML file."""

import ipaddress
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sar_guard.core.errors import describe_invalid
from sar_guard.core.limits import MAX_SAMPLES, MIN_SAMPLES
from sar_guard.core.urls import checked_url
from sar_guard.engine.served_promise import check_reroutes
from sar_guard.guard import SARGuard, engine_of
from sar_guard.policy.actions import Abstain, Action, Flag
from sar_guard.telemetry.json_lines import JsonLinesSink
from sar_guard.telemetry.sinks import Sink

_PREFIX = "SAR_GUARD_"
_LARGEST_FILE = 2**20
_OF_THE_GUARD = (
    *("threshold", "estimator", "samples", "temperature", "max_sample_tokens", "similarity", "entailment", "timeout"),
    *("server", "device", "precision", "explain", "adaptive", "profile", "refusals"),
)


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _listed(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _by_tool(value: object) -> object:
    """From `name=0.8`, as flags and variables spell it. `none` judges no call."""
    if _listed(value) == ["none"]:
        return False
    if not isinstance(entries := _listed(value), list):
        return value
    if not all(isinstance(entry, str) and "=" in entry for entry in entries):
        raise ValueError("must be NAME=THRESHOLD, as in send_money=0.8 or *=0.5")
    return dict(entry.rsplit("=", 1) for entry in entries)


_Number = Annotated[float, BeforeValidator(_no_truth_value)]
_Count = Annotated[int, BeforeValidator(_no_truth_value)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    base_url: str | None = None
    host: str = "127.0.0.1"
    port: Annotated[_Count, Field(ge=1, le=65535)] = 8080
    api_key: Annotated[str | None, Field(pattern=r"^[!-~]+$", repr=False)] = None
    allow_overrides: bool = False
    max_body: Annotated[_Count, Field(ge=2**12)] = 4_000_000
    max_samples: Annotated[_Count, Field(ge=MIN_SAMPLES, le=MAX_SAMPLES)] = MAX_SAMPLES
    max_concurrent: Annotated[_Count, Field(ge=1, le=10_000)] = 64
    max_queue: Annotated[_Count, Field(ge=0)] = 256
    upstream_timeout: Annotated[_Number, Field(gt=0, le=1e6)] = 600
    log: Path | None = None

    threshold: _Number | None = None
    on_uncertain: Literal["flag", "abstain"] = "flag"
    on_error: Literal["flag", "abstain"] | None = None
    abstain_text: str = Abstain.text
    profile: Path | None = None
    estimator: Annotated[list[str] | None, BeforeValidator(_listed)] = None
    samples: _Count | None = None
    temperature: _Number | None = None
    max_sample_tokens: _Count | None = None
    similarity: str | None = None
    entailment: str | None = None
    timeout: _Number | None = None
    server: str | None = None
    device: str = "auto"
    precision: str = "auto"
    explain: bool = False
    adaptive: bool | None = None
    tool_calls: Annotated[dict[str, _Number] | Literal[False] | None, BeforeValidator(_by_tool)] = None
    refusals: bool | None = None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if self.base_url is not None and any(sign in checked_url("base_url", self.base_url) for sign in "@?#"):
            raise ValueError("base_url takes no password or query; the upstream server's key is OPENAI_API_KEY")
        if not self.api_key and not _is_loopback(self.host):
            raise ValueError(f"to listen beyond loopback, set an API key: {_PREFIX}API_KEY, or --api-key")
        return self

    def guard(self, *sinks: Sink) -> SARGuard:
        actions: dict[str | None, Action] = {"flag": Flag(), "abstain": Abstain(self.abstain_text)}
        guard = SARGuard(
            **{name: getattr(self, name) for name in _OF_THE_GUARD},
            on_uncertain=actions[self.on_uncertain],
            on_error=actions.get(self.on_error),
            tool_calls=self.tool_calls,
            max_in_flight=self.max_concurrent,
            sinks=[*sinks, *([JsonLinesSink(self.log)] if self.log else [])],
        )
        if (samples := engine_of(guard).settings.samples) > self.max_samples:
            raise ValueError(f"samples is {samples}, over max_samples")
        if self.base_url:
            engine = engine_of(guard)
            engine.check_second_opinion()
            check_reroutes(engine.settings, engine.target_of)
        return guard


def checked_options(given: Mapping[str, Any], file: Path | None = None) -> Options:
    variables = {name: os.environ.get(_PREFIX + name.upper()) or None for name in Options.model_fields}
    if "://" in (variables["port"] or ""):  # Kubernetes sets it so, for a Service named sar-guard.
        variables["port"] = None
    layers = (_read(file) if file else {}, variables, given)
    merged = {name.replace("-", "_"): value for layer in layers for name, value in layer.items() if value is not None}
    if unknown := sorted(set(merged) - set(Options.model_fields)):
        raise ValueError(f"there is no setting {unknown[0]!r}; there are {', '.join(Options.model_fields)}")
    try:
        return Options.model_validate(merged)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None


def _read(file: Path) -> dict[str, Any]:
    """Paths in it start from its own folder."""
    with file.open("rb") as opened:
        data = opened.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise ValueError(f"{file} is over 1 MB")
    try:
        settings = tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{file} is not TOML: {error}") from None
    paths = {name: file.parent / path for name in ("profile", "log") if isinstance(path := settings.get(name), str)}
    return settings | paths


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
