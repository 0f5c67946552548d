"""The page that `sar-guard report` writes."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from sar_guard.offline.reports.cascade_view import cascade_plot, findings
from sar_guard.offline.reports.error_rates import errors_by_labeller
from sar_guard.offline.reports.labelled_log import LabelledLog
from sar_guard.offline.reports.log_drift import drift_in
from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, legend, percent
from sar_guard.offline.reports.prices import Price
from sar_guard.offline.reports.rerouting import Rerouting, rerouting_in
from sar_guard.telemetry.log_reader import NO_KIND, OUTCOMES, STATUSES

_MOST_PERIODS = 60
_RECORDS_A_PERIOD = 50
_SHOWN_GROUPS = 30


class Summary:
    def __init__(self, labelled: LabelledLog, prices: Mapping[str, Price]) -> None:
        """Raises `PriceError` if there are prices, but not for all the models."""
        log, profile = labelled.log, labelled.profile
        self.labelled, self.log, self.profile = labelled, log, profile
        self.confidences, times = np.asarray(log.confidences), np.asarray(log.times)
        statuses, outcomes = np.asarray(log.statuses), np.asarray(log.outcomes)
        self.flags = {name: statuses == STATUSES.index(name) for name in ("uncertain", "failed", "skipped")}
        self.flags |= {name: outcomes == OUTCOMES.index(name) for name in ("abstain", "reroute", "raise")}
        self.is_timed = not np.isnan(times).all()
        # In time, where the records have one: rotated files come newest first, and processes overtake each other.
        self.order = np.argsort(times, kind="stable")
        self.along = times if self.is_timed else np.arange(1.0, len(log) + 1)
        self.has_kinds = bool(log.groups["kind"].keys() - {NO_KIND})
        self.rerouting = rerouting_in(labelled, prices)
        self.drift = drift_in(log, self.order, profile, self.when)
        kinds = dict(self._largest("kind")) if self.has_kinds else {}
        self.passes = self._passes()
        self.errors = list(errors_by_labeller(labelled, self.passes, kinds))
        judges = {call.labels.judge.model for call in labelled.calls if call.labels.judge}
        self.labellers = {"person": "a person", "judge": f"the judge {', '.join(sorted(judges)):.200}"}

    def lines(self) -> Iterator[str]:
        """For a terminal."""
        rates = ", ".join(f"{flags.mean():.1%} {name}" for name, flags in self.flags.items())
        yield f"{len(self.log):,} records: {rates}."
        yield from self.on_the_threshold()
        if self.drift:
            yield self.drift.said
        for labeller, (of_all, of_passed), _ in self.errors:
            passed = f", and {of_passed} of the {of_passed.labels:,} that pass" if of_passed else ""
            yield f"Wrong, by {self.labellers[labeller]}: {of_all} of {of_all.labels:,} answers{passed}."
        if isinstance(self.rerouting, Rerouting):
            yield from findings(self.rerouting, self.labellers[self.rerouting.labeller])
        elif self.rerouting:
            yield self.rerouting

    def on_the_threshold(self) -> Iterator[str]:
        """The rates are those that were logged, which may be far from those under the profile."""
        if unjudged := int((np.asarray(self.log.statuses) == STATUSES.index("scored")).sum()):
            yield f"{unjudged:,} were scored by a guard with no threshold, so they were not marked uncertain."
        if self.profile and self.profile.estimator in self.log.groups["estimator"]:
            yield f"At the profile's threshold of {self.profile.threshold:g}, {self.passes.mean():.1%} would pass."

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

    def groups(self, by: str) -> list[tuple[str, dict[str, Any]]]:
        return [(name, self.of_rows(np.asarray(rows))) for name, rows in self._largest(by)]

    def when(self, row: int) -> str:
        if not self.is_timed or np.isnan(self.along[row]):
            return f"record {row + 1:,}"
        return f"{datetime.fromtimestamp(self.along[row], UTC):%Y-%m-%d %H:%M:%S} UTC"

    def _largest(self, by: str) -> list[tuple[str, Any]]:
        return sorted(self.log.groups[by].items(), key=lambda item: -len(item[1]))[:_SHOWN_GROUPS]

    def _passes(self) -> Any:
        passes = ~(self.flags["uncertain"] | self.flags["failed"]) & (np.asarray(self.log.barred) == 0)
        if self.profile:
            rows = np.asarray(self.log.groups["estimator"].get(self.profile.estimator, []), dtype=int)
            passes[rows] = self.labelled.confidences()[rows] >= self.profile.threshold
        return passes


def render(summary: Summary, cautions: list[str]) -> str:
    rerouting = summary.rerouting if isinstance(summary.rerouting, Rerouting) else None
    timed = summary.order[~np.isnan(summary.along[summary.order])]
    return render_page(
        "monitoring.html",
        summary=summary,
        log=summary.log,
        whole=summary.of_rows(slice(None)),
        span=(summary.when(int(timed[0])), summary.when(int(timed[-1]))),
        cautions=cautions,
        rerouting=rerouting,
        findings=list(findings(rerouting, summary.labellers[rerouting.labeller])) if rerouting else [],
        cascade_plots=[cascade_plot(rerouting)] if rerouting else [],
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
