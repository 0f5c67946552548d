"""The page that `sar-guard calibrate` writes."""

from dataclasses import replace

import numpy as np

from sar_guard.offline.calibration.calibrate import Calibration
from sar_guard.offline.calibration.p_correct_curve import Fit
from sar_guard.offline.calibration.profile_description import describe
from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, legend, percent
from sar_guard.policy.thresholds import thresholds_at


def render(found: Calibration) -> str:
    plots = [_coverage(found)]
    if fit := found.fit:
        plots = [_error_and_coverage(found), _probability(found, fit), *([_reliability(fit)] if fit.sizes else [])]
    return render_page("calibration.html", said=describe(found), plots=plots)


def _coverage(found: Calibration) -> Plot:
    with drawing(plot := Plot("Answers that pass", "At each threshold, on the logged answers.")) as axes:
        thresholds = np.linspace(0, 1, 101)
        axes.plot(thresholds, [found.candidates[0].passes(each).mean() for each in thresholds], color=COLOURS[0])
        axes.plot(
            [found.profile.threshold], [found.profile.measured["passed"] or 0], "k*", markersize=13, label="chosen"
        )
        axes.set(xlabel="threshold", ylabel="answers that pass", xlim=(0, 1), ylim=(0, 1))
        axes.yaxis.set_major_formatter(percent)
        legend(axes)
    return plot


def _error_and_coverage(found: Calibration) -> Plot:
    profile = found.profile
    covers_reroutes = "max_served_error" in profile.goal
    caption = "Each point is a threshold, on the labelled answers. A promise needs room for chance, so it stops short."
    with drawing(plot := Plot("Error against coverage", caption)) as axes:
        for index, outcomes in enumerate(found.candidates):
            thresholds = thresholds_at(outcomes.confidences, np.arange(2, 101) / 100)
            points = [
                (each.passes.mean(), 1 - each.correct[counted].mean())
                for each in map(replace(outcomes, covers_reroutes=covers_reroutes).at, thresholds)
                if (counted := each.counts & outcomes.is_labelled).any()
            ]
            look = {"color": COLOURS[index % len(COLOURS)], "linewidth": 1 + (outcomes.estimator == profile.estimator)}
            axes.plot(*np.reshape(points, (-1, 2)).T, label=outcomes.estimator, **look)  # type: ignore[arg-type]
        if bound := profile.goal.get("max_error") or profile.goal.get("max_served_error"):
            axes.axhline(bound, color="grey", linestyle="--", label="the bound")
        error = profile.measured["error_of_served" if covers_reroutes else "error_of_passed"]
        axes.plot([profile.measured["passed"] or 0], [error or 0], "k*", markersize=13, label="chosen", clip_on=False)
        among = "all that is served" if covers_reroutes else "those that pass"
        axes.set(xlabel="answers that pass", ylabel=f"wrong among {among}", xlim=(0, 1))
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(percent)
        axes.yaxis.set_major_formatter(percent)
        legend(axes)
    return plot


def _probability(found: Calibration, fit: Fit) -> Plot:
    with drawing(plot := Plot("From confidence to p_correct", "The curve that the profile holds.")) as axes:
        confidences = np.linspace(0, 1, 501)
        axes.plot(confidences, fit.curve(confidences), color=COLOURS[0], label="p_correct")
        axes.axvline(found.profile.threshold, color="black", linestyle=":", label="threshold")
        axes.set(xlabel="confidence", ylabel="probability of being right", xlim=(0, 1), ylim=(0, 1))
        legend(axes)
    return plot


def _reliability(fit: Fit) -> Plot:
    predicted, observed, sizes = map(np.array, (fit.predicted, fit.observed, fit.sizes))
    caption = (
        "Cross-validated, in up to ten groups. The bars show where 95% of groups would fall if p_correct were exact."
    )
    with drawing(plot := Plot("Reliability", caption)) as axes:
        axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
        axes.errorbar(
            predicted, predicted, 1.96 * np.sqrt(predicted * (1 - predicted) / sizes), fmt="none", color="#bbb"
        )
        axes.plot(predicted, observed, "o", color=COLOURS[0], clip_on=False)
        axes.set(xlabel="p_correct", ylabel="share that was right", xlim=(0, 1), ylim=(0, 1))
    return plot
