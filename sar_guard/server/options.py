"""The service's settings. Flags win over `SAR_GUARD_*` variables, and those over the TOML file."""

import ipaddress
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sar_guard.core.errors import describe_invalid
from sar_guard.core.limits import MAX_SAMPLES, MIN_SAMPLES
from sar_guard.core.urls import checked_url
from sar_guard.policy.actions import Abstain, Clarify, Mark

PlainAction = Literal["flag", "abstain", "reroute", "raise"]
Rewriting = Literal["trim", "mark", "clarify", "consensus"]
ActionName = Literal[PlainAction, Rewriting]
REWRITES = get_args(Rewriting)

_PREFIX = "SAR_GUARD_"
_LARGEST_FILE = 2**20
_KEY_OF = {
    "base_url": "OPENAI_API_KEY",
    "reroute_url": f"{_PREFIX}REROUTE_KEY",
    "second_opinion_url": f"{_PREFIX}SECOND_OPINION_KEY",
}
_NEEDS = (
    ("reroute_model", "reroute_url"),
    ("reroute_in_shadow", "reroute_url"),
    ("second_opinion_model", "second_opinion_url"),
    ("second_opinion_url", "second_opinion_model"),
    ("second_opinion_url", "base_url"),
    ("log_texts", "log"),
    ("otel_texts", "otel"),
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


def _by_threshold(value: object) -> object:
    """From `0.3=abstain`, as flags and variables spell it."""
    if isinstance(value, Mapping) and any(isinstance(action, Mapping) for action in value.values()):
        raise ValueError('in TOML a threshold needs quotes, as in "0.3" = "abstain"')
    if isinstance(value, Mapping) or not isinstance(entries := _listed(value), list):
        return value
    pairs = [band.partition("=") for entry in entries for band in str(entry).split(",")]
    try:
        bands = {float(threshold): action.strip() for threshold, _, action in pairs}
    except ValueError:
        raise ValueError("must be THRESHOLD=ACTION, as in 0.3=abstain") from None
    if len(bands) < len(pairs):
        raise ValueError("names a threshold twice")
    return bands


_Number = Annotated[float, BeforeValidator(_no_truth_value)]
_Count = Annotated[int, BeforeValidator(_no_truth_value)]
_Share = Annotated[_Number, Field(ge=0, le=1)]
_Key = Annotated[str | None, Field(pattern=r"^[!-~]+$", repr=False)]
_Name = Annotated[str | None, Field(min_length=1, max_length=512)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    base_url: str | None = None
    host: str = "127.0.0.1"
    port: Annotated[_Count, Field(ge=1, le=65535)] = 8080
    workers: Annotated[_Count, Field(ge=1, le=256)] = 1
    api_key: _Key = None
    allow_overrides: bool = False
    max_body: Annotated[_Count, Field(ge=2**12)] = 4_000_000
    max_samples: Annotated[_Count, Field(ge=MIN_SAMPLES, le=MAX_SAMPLES)] = MAX_SAMPLES
    max_concurrent: Annotated[_Count, Field(ge=1, le=10_000)] = 64
    max_queue: Annotated[_Count, Field(ge=0)] = 256
    upstream_timeout: Annotated[_Number, Field(gt=0, le=1e6)] = 600

    log: Path | None = None
    log_texts: bool = False
    otel: bool = False
    otel_texts: bool = False
    langfuse: bool = False
    shadow: _Share | None = None

    reroute_url: str | None = None
    reroute_model: _Name = None
    reroute_key: _Key = None
    reroute_in_shadow: _Share = 0
    second_opinion_url: str | None = None
    second_opinion_model: _Name = None
    second_opinion_key: _Key = None

    threshold: _Number | None = None
    on_uncertain: ActionName | None = None
    bands: Annotated[dict[_Number, ActionName] | None, BeforeValidator(_by_threshold)] = None
    on_error: PlainAction | None = None
    otherwise: PlainAction | None = None
    abstain_text: str = Abstain.text
    mark_before: str = Mark.before
    mark_after: str = Mark.after
    clarify_text: str = Clarify.text
    clarify_most: Annotated[_Count, Field(ge=2)] = Clarify.most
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
    stream_sentences: bool = False

    @property
    def actions(self) -> set[str]:
        """The names of all that may act."""
        named = {self.on_uncertain, self.on_error, *(self.bands or {}).values()}
        return {name for name in named | {self.otherwise if named & set(REWRITES) else None} if name}

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        for name, key in _KEY_OF.items():
            if (url := getattr(self, name)) is not None and any(sign in checked_url(name, url) for sign in "@?#"):
                raise ValueError(f"{name} takes no password or query; that server's key is {key}")
        if not self.api_key and not _is_loopback(self.host):
            raise ValueError(f"to listen beyond loopback, set an API key: {_PREFIX}API_KEY, or --api-key")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        for name, needed in _NEEDS:
            if getattr(self, name) and not getattr(self, needed):
                raise ValueError(f"{name} needs {needed}")
        if self.shadow is not None and not self.base_url:
            raise ValueError("shadow needs base_url: it is the calls to that server which are judged")
        if self.otherwise and not self.actions & set(REWRITES):
            raise ValueError(f"otherwise is for the actions {', '.join(REWRITES)}, and none of them is set")
        if "reroute" in self.actions and not self.reroute_url:
            raise ValueError("the action reroute needs reroute_url, the server of the other model")
        if self.reroute_url and "reroute" not in self.actions:
            raise ValueError("reroute_url is set, but nothing reroutes; set on_uncertain to reroute")
        is_one_server = self.reroute_url and self.reroute_url.rstrip("/") == (self.base_url or "").rstrip("/")
        if is_one_server and not self.reroute_model:
            raise ValueError("reroute_url is base_url, so the same model would answer unjudged; set reroute_model")
        return self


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
