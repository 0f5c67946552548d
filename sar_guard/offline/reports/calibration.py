"""The page that `sar-guard calibrate` writes."""

import numpy as np

from sar_guard.offline.calibration.calibrate import Calibration
from sar_guard.offline.calibration.profile_description import describe
from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, legend, percent
from sar_guard.policy.thresholds import thresholds_at


def render(found: Calibration) -> str:
    plots = [_error_and_coverage(found), _probability(found), *([_reliability(found)] if found.fit.sizes else [])]
    return render_page("calibration.html", said=describe(found.profile), plots=plots)


def _error_and_coverage(found: Calibration) -> Plot:
    profile = found.profile
    caption = "Each point is a threshold, on the labelled answers. A promise needs room for chance, so it stops short."
    with drawing(plot := Plot("Error against coverage", caption)) as axes:
        for index, outcomes in enumerate(found.candidates):
            served, wrong = outcomes.served_and_wrong(thresholds_at(outcomes.confidences, np.arange(2, 101) / 100))
            served, wrong = served[served > 0], wrong[served > 0]
            look = {"color": COLOURS[index % len(COLOURS)], "linewidth": 1 + (outcomes.estimator == profile.estimator)}
            axes.plot(served / len(outcomes.correct), wrong / served, label=outcomes.estimator, **look)  # type: ignore[arg-type]
        if bound := profile.goal.get("max_error"):
            axes.axhline(bound, color="grey", linestyle="--", label="the bound")
        chosen = [profile.measured["passed"] or 0], [profile.measured["error_of_passed"] or 0]
        axes.plot(*chosen, "k*", markersize=13, label="chosen", clip_on=False)
        axes.set(xlabel="answers that pass", ylabel="wrong among those that pass", xlim=(0, 1))
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(percent)
        axes.yaxis.set_major_formatter(percent)
        legend(axes)
    return plot


def _probability(found: Calibration) -> Plot:
    with drawing(plot := Plot("From confidence to p_correct", "The curve that the profile holds.")) as axes:
        confidences = np.linspace(0, 1, 501)
        axes.plot(confidences, found.profile.p_correct(confidences), color=COLOURS[0], label="p_correct")
        axes.axvline(found.profile.threshold, color="black", linestyle=":", label="threshold")
        axes.set(xlabel="confidence", ylabel="probability of being right", xlim=(0, 1), ylim=(0, 1))
        legend(axes)
    return plot


def _reliability(found: Calibration) -> Plot:
    predicted, observed, sizes = map(np.array, (found.fit.predicted, found.fit.observed, found.fit.sizes))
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
