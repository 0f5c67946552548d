"""The page that `sar-guard report` writes."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, legend, percent
from sar_guard.policy.profile import Profile
from sar_guard.telemetry.drift import DriftWatch
from sar_guard.telemetry.log_reader import OUTCOMES, STATUSES, Log

_MOST_PERIODS = 60
_RECORDS_A_PERIOD = 50
_SHOWN_GROUPS = 30


class Drift(NamedTuple):
    is_alarming: bool
    said: str


class Summary:
    def __init__(self, log: Log, profile: Profile | None) -> None:
        self.log, self.profile = log, profile
        self.confidences, times = np.asarray(log.confidences), np.asarray(log.times)
        statuses, outcomes = np.asarray(log.statuses), np.asarray(log.outcomes)
        self.flags = {name: statuses == STATUSES.index(name) for name in ("uncertain", "failed", "skipped")}
        self.flags |= {name: outcomes == OUTCOMES.index(name) for name in ("abstain", "reroute", "raise")}
        self.is_timed = not np.isnan(times).all()
        # In time, where the records have one: rotated files come newest first, and processes overtake each other.
        self.order = np.argsort(times, kind="stable")
        self.along = times if self.is_timed else np.arange(1.0, len(log) + 1)
        self.drift = self._drift()

    def of_rows(self, rows: Any) -> dict[str, Any]:
        confidences, log = self.confidences[rows], self.log
        numbers = {
            "seconds": log.seconds,
            "read": log.tokens_read,
            "written": log.tokens_written,
            "samples": log.samples,
        }
        known = {name: _known(np.asarray(column)[rows]) for name, column in numbers.items()}
        return {
            "records": len(confidences),
            "quartiles": np.quantile(scored, [0.25, 0.5, 0.75]).tolist()
            if len(scored := _known(confidences))
            else None,
            "rates": {name: float(flags[rows].mean()) for name, flags in self.flags.items()},
            "means": {name: float(values.mean(dtype=float)) if len(values) else None for name, values in known.items()},
            "totals": {name: float(values.sum(dtype=float)) for name, values in known.items()},
            "slow": float(np.quantile(known["seconds"], 0.95)) if len(known["seconds"]) else None,
        }

    def groups(self, kind: str) -> list[tuple[str, dict[str, Any]]]:
        largest = sorted(self.log.groups[kind].items(), key=lambda item: -len(item[1]))[:_SHOWN_GROUPS]
        return [(name, self.of_rows(np.asarray(rows))) for name, rows in largest]

    def when(self, row: int) -> str:
        if not self.is_timed or np.isnan(self.along[row]):
            return f"record {row + 1:,}"
        return f"{datetime.fromtimestamp(self.along[row], UTC):%Y-%m-%d %H:%M:%S} UTC"

    def _drift(self) -> Drift | None:
        if self.profile:
            rows = np.zeros(len(self.log), dtype=bool)
            rows[np.asarray(self.log.groups["estimator"].get(self.profile.estimator, []), dtype=int)] = True
            rows = self.order[(rows & ~np.isnan(self.confidences))[self.order]]
            if not len(rows):
                return Drift(True, f"No record has a confidence of {self.profile.estimator}, the profile's estimator.")
            watch, states = DriftWatch(self.profile.spread), []
            for confidence in self.confidences[rows].tolist():
                watch.see(confidence)
                states.append(watch.is_drifting)
            drifting = np.array(states)
        else:
            logged = np.asarray(self.log.drifting)[self.order]
            rows, drifting = self.order[logged >= 0], logged[logged >= 0] > 0
        if not len(rows):
            return None
        if not drifting.any():
            return Drift(False, f"No drift from the profile was found in {len(rows):,} records.")
        first, last = (self.when(int(row)) for row in rows[drifting][[0, -1]])
        state = "and it still does" if drifting[-1] else f"and last at {last}"
        return Drift(True, f"Confidence first differed from the profile's at {first}, {state}. Label a new sample.")


def render(summary: Summary, unread: list[str]) -> str:
    timed = summary.order[~np.isnan(summary.along[summary.order])]
    return render_page(
        "monitoring.html",
        summary=summary,
        log=summary.log,
        whole=summary.of_rows(slice(None)),
        span=(summary.when(int(timed[0])), summary.when(int(timed[-1]))),
        unread=unread,
        plots=list(_plots(summary, timed)),
    )


def _plots(summary: Summary, timed: Any) -> Iterator[Plot]:
    along = summary.along[timed]
    count = int(np.clip(len(timed) // _RECORDS_A_PERIOD, 1, _MOST_PERIODS))
    edges = np.linspace(along[0], along[-1], count + 1)
    periods = [
        summary.of_rows(rows) if len(rows) else None for rows in np.split(timed, along.searchsorted(edges[1:-1]))
    ]
    middles = (edges[:-1] + edges[1:]) / 2
    x: Any = (middles * 1e6).astype("datetime64[us]") if summary.is_timed else middles
    threshold = summary.profile.threshold if summary.profile else None

    with drawing(plot := Plot("Confidence over time", "The median, and the middle half of the answers.")) as axes:
        low, median, high = np.array([(each and each["quartiles"]) or [np.nan] * 3 for each in periods]).T
        axes.vlines(x, low, high, color=COLOURS[0], alpha=0.25, linewidth=min(14, 230 / count))
        axes.plot(x, median, ".-", color=COLOURS[0])
        if threshold is not None:
            axes.axhline(threshold, color="black", linestyle=":")
            plot.caption += " The dotted line is the profile's threshold."
        axes.set(ylim=(0, 1), ylabel="confidence")
        _label_time(axes, summary)
    yield plot
    with drawing(plot := Plot("Rates over time", "Shares of all records.")) as axes:
        for name, colour, marker in zip(("uncertain", "abstain", "reroute", "failed"), COLOURS, "osDx", strict=False):
            rates = [each["rates"][name] if each else np.nan for each in periods]
            axes.plot(x, rates, label=name, color=colour, marker=marker, markersize=3, linewidth=1.1)
        axes.set_ylim(0, max(0.05, axes.get_ylim()[1]))
        axes.yaxis.set_major_formatter(percent)
        _label_time(axes, summary)
        legend(axes)
    yield plot
    if len(scored := _known(summary.confidences)):
        with drawing(plot := Plot("Confidence", "Of all answers that were scored.")) as axes:
            counts, bins = np.histogram(scored, bins=20, range=(0, 1))
            axes.bar(bins[:-1], counts / len(scored), 0.05, align="edge", color=COLOURS[0], edgecolor="white")
            axes.set(xlim=(0, 1), xlabel="confidence", ylabel="share of the answers")
            axes.yaxis.set_major_formatter(percent)
        yield plot
    if any(each and each["slow"] is not None for each in periods):
        with drawing(plot := Plot("Cost over time", "Seconds of sampling and scoring for a call.")) as axes:
            means, slow = np.array(
                [(e["means"]["seconds"], e["slow"]) if e else (None, None) for e in periods], float
            ).T
            axes.plot(x, means, ".-", color=COLOURS[0], label="mean")
            axes.plot(x, slow, ".-", color=COLOURS[1], label="95th percentile")
            axes.set(ylim=(0, 1.05 * axes.get_ylim()[1]), ylabel="seconds")
            _label_time(axes, summary)
            legend(axes)
        yield plot


def _label_time(axes: Axes, summary: Summary) -> None:
    axes.set_xlabel("UTC" if summary.is_timed else "record")
    if summary.is_timed:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _known(values: Any) -> Any:
    return values[np.isfinite(values)]
