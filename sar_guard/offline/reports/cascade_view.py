"""Whether rerouting pays, in words and in a plot."""

from collections.abc import Iterator

import numpy as np

from sar_guard.offline.reports.cascade import Comparison, Point
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, percent
from sar_guard.offline.reports.rerouting import Rerouting

_MOST_POINTS = 500


def findings(rerouting: Rerouting, labeller: str) -> Iterator[str]:
    cascade = rerouting.cascade

    def of(point: Point) -> str:
        return f"{point.accuracy:.1%}" + (f" at a cost of {_money(point.cost)}" if rerouting.is_priced else "")

    yield (
        f"On {len(cascade.confidences):,} calls that both models were asked, by the labels of {labeller}, always small"
        f" is right on {of(cascade.always_small)}, and always large on {of(cascade.always_large)}."
        + (" Costs are for a million calls." if rerouting.is_priced else "")
    )
    for each in rerouting.comparisons:
        where = "the profile's threshold" if rerouting.is_at_the_profile else "the threshold"
        if rerouting.is_priced and each.cascade.cost >= cascade.always_large.cost:
            rival = "always large, the most that random routing can spend"
        else:
            rival = f"random routing at the same {'cost' if rerouting.is_priced else 'share'}"
        yield (
            f"At {where} {each.threshold:.3g}, the cascade reroutes {each.rerouted:.1%} and is right on"
            f" {of(each.cascade)}: {100 * each.gain:+.1f} points (95% interval {100 * each.low:+.1f} to"
            f" {100 * each.high:+.1f}) against {rival}. {_conclusion(rerouting, each)}"
        )
    if rerouting.is_priced:
        yield "A live guard may cost less than this, since it stops early and servers cache its prompts."
    else:
        yield "This leaves out what the drafts and the guard cost. With --price for each model, it is told in money."
    if unscored := int(np.isnan(cascade.confidences).sum()):
        yield f"{unscored:,} of the answers could not be scored, and so count as wrong at every threshold."
    yield from rerouting.notes


def _conclusion(rerouting: Rerouting, found: Comparison) -> str:
    cascade, (cost, accuracy) = rerouting.cascade, found.cascade
    if rerouting.is_priced and cost >= cascade.always_large.cost:
        if found.low > 0:
            return "It is more accurate than always large, but costs more too."
        return "Rerouting does not pay: it costs more than always large."
    if accuracy <= cascade.always_small.accuracy:
        return "Rerouting does not pay: it is no more accurate than always small."
    if found.low > 0:
        return "Rerouting pays." if rerouting.is_priced else "The guard picks better than chance."
    if found.high <= 0:
        return "Rerouting does not pay: random routing does at least as well."
    return "Rerouting is not shown to pay: the difference may be chance."


def _money(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def cascade_plot(rerouting: Rerouting) -> Plot:
    cascade = rerouting.cascade
    costs, accuracies = cascade.curve()
    shown = np.unique(np.linspace(0, len(costs) - 1, _MOST_POINTS).round().astype(int))
    marked = "the profile's threshold" if rerouting.is_at_the_profile else "the thresholds above"
    plot = Plot(
        "Accuracy against cost", "The cascade at every threshold. It gains where it lies above the dashed line."
    )
    with drawing(plot, height=4.2) as axes:
        small, large = cascade.always_small, cascade.always_large
        axes.plot(costs[shown], accuracies[shown], color=COLOURS[0], linewidth=1.8, label="cascade")
        axes.plot(*zip(small, large, strict=True), "--", color=COLOURS[6], label="random routing")
        if (dearest := costs.max()) > large.cost:
            axes.plot([large.cost, dearest], [large.accuracy] * 2, "--", color=COLOURS[6])
        axes.plot(*small, "s", color=COLOURS[2], markersize=7, label="always small")
        axes.plot(*large, "D", color=COLOURS[1], markersize=7, label="always large")
        points = zip(*(each.cascade for each in rerouting.comparisons), strict=True)
        axes.plot(*points, "o", color="black", markerfacecolor="white", markersize=7, label=marked)
        axes.set(ylabel="answers that are right", xlabel="cost of a million calls")
        axes.set_xlim(left=-0.03 * max(dearest, large.cost) or None)
        axes.yaxis.set_major_formatter(percent)
        if not rerouting.is_priced:
            axes.set_xlabel("calls sent to the large model")
            axes.xaxis.set_major_formatter(percent)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False, fontsize=8)
    return plot
