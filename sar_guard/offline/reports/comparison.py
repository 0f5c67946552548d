"""The page of `sar-guard compare`."""

import math
from base64 import b64encode
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import COLOURS, Plot, drawing, percent
from sar_guard.offline.reports.sheets import table_as_csv
from sar_guard.offline.variability import conclusions, paired_test
from sar_guard.offline.variability.comparison import Comparison

_HEATMAP_ROWS = 300
_MOST_CHANGED = 5
_LONGEST_LABEL = 24


class _Cell(NamedTuple):
    text: str
    colour: str = "#fff"
    is_at_ceiling: bool = False


def render(comparison: Comparison) -> str:
    table = comparison._table
    names = [comparison.baseline, *comparison.systems]
    return render_page(
        "comparison.html",
        comparison=comparison,
        table=table,
        names=names,
        wording=conclusions,
        overview=_intervals(comparison),
        heatmap=_heatmap(comparison, names),
        means=[float(np.nanmean(table.columns[name])) for name in names],
        details={name: _details(comparison, name) for name in comparison.systems},
        csv=b64encode(table_as_csv(table)).decode(),
    )


def _heatmap(comparison: Comparison, names: list[str]) -> list[tuple[str, list[_Cell]]]:
    table = comparison._table
    values = np.column_stack([table.columns[name] for name in names])
    low, span = np.nanmin(values), (np.nanmax(values) - np.nanmin(values)) or 1

    def cell(row: int, value: float) -> _Cell:
        if math.isnan(value):
            return _Cell("")
        share = (value - low) / span if table.metric.grows_with_variability else 1 - (value - low) / span
        is_at_ceiling = table.ceilings is not None and value >= table.ceilings[row] - 0.005
        # The map's dark end would hide the number.
        return _Cell(conclusions.figure(value), to_hex(colormaps["Oranges"](0.02 + 0.6 * share)), is_at_ceiling)

    changes = np.nan_to_num(np.abs(values - values[:, :1])).max(axis=1)
    rows = sorted(np.argsort(-changes, kind="stable")[:_HEATMAP_ROWS].tolist())
    return [(table.prompts[row], [cell(row, value) for value in values[row].tolist()]) for row in rows]


def _intervals(comparison: Comparison) -> Plot:
    plot = Plot(
        "Mean difference from the baseline",
        f"Each line is a {100 * (1 - comparison.alpha):g}% interval. A difference in the green band does not matter.",
    )
    with drawing(plot, height=1.2 + 0.35 * len(comparison.systems)) as axes:
        axes.axvspan(-comparison.margin, comparison.margin, color=COLOURS[2], alpha=0.15, linewidth=0)
        axes.axvline(0, color="grey", linestyle=":")
        for row, found in enumerate(comparison.systems.values()):
            axes.plot(found.interval or [found.mean_difference] * 2, [row, row], color=COLOURS[0])
            axes.plot(found.mean_difference, row, "o", color=COLOURS[0])
        axes.set_yticks(range(len(comparison.systems)), list(map(_label, comparison.systems)))
        axes.set(ylim=(len(comparison.systems) - 0.5, -0.5), xlabel=_axis(comparison))
    return plot


def _details(comparison: Comparison, name: str) -> dict[str, Any]:
    table, found = comparison._table, comparison.systems[name]
    rows = table.paired_rows(name, comparison.baseline)
    differences = paired_test.differences_of(table.columns[name][rows], table.columns[comparison.baseline][rows])
    plots = [Plot("The difference on each prompt", "Sorted. The line is their mean, and the band the margin.")]
    with drawing(plots[0], height=2.8) as axes:
        axes.axhspan(-comparison.margin, comparison.margin, color=COLOURS[2], alpha=0.15, linewidth=0)
        axes.axhline(0, color="grey", linestyle=":")
        axes.axhline(found.mean_difference, color=COLOURS[1])
        axes.plot(np.sort(differences), "o", color=COLOURS[0], markersize=4)
        axes.set(xticks=[], xlabel=f"{len(rows)} prompts", ylabel=_axis(comparison))
    if found.self_check:
        plots.append(Plot("What this test would catch", "At no change, the height is the rate of false alarms."))
        with drawing(plots[1], height=2.8) as axes:
            axes.plot(*zip(*found.self_check.curve, strict=True), color=COLOURS[0])
            axes.plot(found.self_check.detectable_change, paired_test.POWER, "o", color=COLOURS[1])
            axes.set(xlabel="A true change of the mean", ylabel="Called different", ylim=(-0.02, 1.02))
            axes.yaxis.set_major_formatter(percent)
    most = np.argsort(-np.abs(differences), kind="stable")[:_MOST_CHANGED]
    return {"plots": plots, "changed": [(rows[at], float(differences[at])) for at in most if differences[at]]}


def _axis(comparison: Comparison) -> str:
    return f"Difference in {unit}" if (unit := comparison._table.metric.unit) else "System minus baseline"


def _label(name: str) -> str:
    shown = "".join(each if each.isprintable() else "?" for each in name)  # A control character would break the SVG.
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "\u2026"
