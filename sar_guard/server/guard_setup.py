"""Makes the service's guard from its options."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sar_guard.adapters.proxy.upstream import Upstream
from sar_guard.engine import profile_settings
from sar_guard.engine.served_promise import check_reroutes
from sar_guard.guard import SARGuard, engine_of
from sar_guard.policy.actions import Abstain, Action, Clarify, Consensus, Flag, Mark, Raise, Reroute, Trim
from sar_guard.policy.profile import Profile
from sar_guard.server.options import REWRITES, Options
from sar_guard.server.otel_export import ExportingSink
from sar_guard.server.upstreams import Upstreams
from sar_guard.telemetry.json_lines import JsonLinesSink
from sar_guard.telemetry.langfuse_sink import LangfuseSink
from sar_guard.telemetry.sinks import Sink

_AS_THEY_ARE = (
    *("threshold", "estimator", "samples", "temperature", "max_sample_tokens", "similarity", "entailment", "timeout"),
    *("server", "device", "precision", "explain", "adaptive", "refusals", "tool_calls", "shadow", "stream_sentences"),
)
_LANGFUSE_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")


def guard_for(options: Options, upstreams: Upstreams, sinks: Iterable[Sink]) -> SARGuard:
    profile = profile_settings.opened(options.profile) if options.profile else None
    guard = SARGuard(
        **{name: getattr(options, name) for name in _AS_THEY_ARE},
        **_policy(options, _actions(options, _target(upstreams, profile)), profile),
        profile=profile,
        second_opinion=upstreams.second_opinion,
        max_in_flight=options.max_concurrent,
        sinks=[*sinks, *_sinks(options)],
    )
    engine = engine_of(guard)
    if engine.settings.samples > options.max_samples:
        raise ValueError(f"samples is {engine.settings.samples}, over max_samples")
    if options.base_url:
        _check_promise(guard)
    return guard


def _target(upstreams: Upstreams, profile: Profile | None) -> Upstream | None:
    """A profile knows which model's answers were measured."""
    target = upstreams.reroute
    return (
        replace(target, model=profile.conditions.reroute_model) if target and profile and not target.model else target
    )


def _actions(options: Options, target: Upstream | None) -> dict[str, Action]:
    plain: dict[str, Action] = {"flag": Flag(), "abstain": Abstain(options.abstain_text), "raise": Raise()}
    if target:
        plain["reroute"] = Reroute(target, in_shadow=options.reroute_in_shadow)
    otherwise = plain[options.otherwise or "abstain"]
    return plain | {
        "trim": Trim(otherwise=otherwise),
        "mark": Mark(options.mark_before, options.mark_after, otherwise=otherwise),
        "clarify": Clarify(options.clarify_text, options.clarify_most, otherwise=otherwise),
        "consensus": Consensus(otherwise=otherwise),
    }


def _policy(options: Options, actions: dict[str, Action], profile: Profile | None) -> dict[str, Any]:
    """Where the library abstains unasked, it does not know `abstain_text`. So here that is spelled out."""
    on_uncertain, bands, on_error = options.on_uncertain, options.bands, options.on_error
    if profile and profile.abstain_below is not None and not bands and on_uncertain and on_uncertain != "flag":
        bands = {profile.abstain_below: "abstain", profile.threshold: on_uncertain}
        on_uncertain = None
    lowest = bands[min(bands)] if bands else on_uncertain
    if on_error is None and "reroute" in (lowest, options.otherwise if lowest in REWRITES else None):
        on_error = "abstain"
    return {
        "on_uncertain": on_uncertain and actions[on_uncertain],
        "bands": bands and {threshold: actions[name] for threshold, name in bands.items()},
        "on_error": on_error and actions[on_error],
    }


def _sinks(options: Options) -> list[Sink]:
    sinks: list[Sink] = [JsonLinesSink(options.log, texts=options.log_texts)] if options.log else []
    if options.otel:
        sinks.append(ExportingSink(texts=options.otel_texts))
    if options.langfuse:
        if not all(map(os.environ.get, _LANGFUSE_KEYS)):  # Its client would drop every score.
            raise ValueError(f"langfuse needs the variables {' and '.join(_LANGFUSE_KEYS)}")
        sinks.append(LangfuseSink())
    return sinks


def _check_promise(guard: SARGuard) -> None:
    """The library's messages name its keywords, and the service has other ones."""
    engine = engine_of(guard)
    try:
        engine.check_second_opinion()
    except ValueError as error:
        raise ValueError(f"{str(error).partition(';')[0]}; set second_opinion_url and second_opinion_model") from None
    try:
        check_reroutes(engine.settings, engine.target_of)
    except ValueError as error:
        remedy = "set on_uncertain to reroute, and reroute_url and reroute_model to that model"
        raise ValueError(f"{str(error).rpartition(';')[0]}; {remedy}") from None
