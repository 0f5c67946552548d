"""Plots as SVG images, which a page embeds whole."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "svg.fonttype": "none",
    "svg.hashsalt": "sar-guard",
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
}
# Okabe and Ito's colours, which colour-blind readers can tell apart. The markers differ too.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#56b4e9",
    "#e69f00",
    "#cc79a7",
    "#999999",
    "#000000",
    "#8c6d31",
    "#6a51a3",
    "#b2182b",
)
_MARKERS = "osD^v<>PX*h"

Numbers = Sequence[float | None]


@dataclass
class Plot:
    title: str
    caption: str
    source: str = ""
    """A data URI."""


class Plotter:
    """Gives each series the same look in every plot."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)

    def intervals(self, plot: Plot, values: Mapping[str, tuple[float, float, float]]) -> Plot:
        with drawing(plot) as axes:
            for row, (name, (low, middle, high)) in enumerate(values.items()):
                axes.plot([low, high], [row, row], color=self._look(name)["color"])
                axes.plot([middle], [row], **self._look(name))
            axes.axvline(0.5, color="grey", linestyle=":")
            axes.set_yticks(range(len(values)), list(values))
            axes.set(ylim=(len(values) - 0.5, -0.5), xlabel="AUROC")
        return plot

    def shares(self, plot: Plot, curves: Mapping[str, tuple[Numbers, Numbers]], x_label: str, y_label: str) -> Plot:
        with drawing(plot) as axes:
            for name, (x, y) in curves.items():
                axes.plot(_with_gaps(x), _with_gaps(y), markevery=max(1, len(x) // 5), **self._look(name))
            axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1))
            axes.set_ylim(bottom=0)
            axes.xaxis.set_major_formatter(percent)
            axes.yaxis.set_major_formatter(percent)
            legend(axes)
        return plot

    def study(self, plot: Plot, ticks: Sequence[str], curves: Mapping[str, Numbers], x_label: str) -> Plot:
        with drawing(plot) as axes:
            for name, values in curves.items():
                axes.plot(_with_gaps(values), **self._look(name))
            axes.set_xticks(range(len(ticks)), ticks)
            low, high = axes.get_ylim()
            spare = max(0, 0.05 - (high - low)) / 2  # A closer view would make noise look like a trend.
            axes.set(xlabel=x_label, ylabel="AUROC", xlim=(-0.4, len(ticks) - 0.6), ylim=(low - spare, high + spare))
            legend(axes)
        return plot

    def groups(self, plot: Plot, ticks: Sequence[str], series: Mapping[str, Numbers]) -> Plot:
        with drawing(plot) as axes:
            for name, values in series.items():
                axes.plot(_with_gaps(values), range(len(ticks)), linestyle="none", **self._look(name, marker_size=6))
            axes.set_yticks(range(len(ticks)), ticks)
            axes.set(xlabel="AUROC", ylim=(len(ticks) - 0.5, -0.5))
            legend(axes)
        return plot

    def numbered(self, plot: Plot, points: Sequence[tuple[float, float]], x_label: str) -> Plot:
        """AUROCs, each under its number in a table. The line joins those that no cheaper one beats."""
        best = [point for at, point in enumerate(points) if all(point[1] > other[1] for other in points[:at])]
        with drawing(plot) as axes:
            axes.plot(*zip(*best, strict=True), color=COLOURS[3], linewidth=1.1)
            for number, point in enumerate(points, 1):
                axes.plot(*point, marker="o", markersize=12, color=COLOURS[0], markeredgecolor="white")
                axes.annotate(str(number), point, ha="center", va="center_baseline", color="white", fontsize=7)
            low, high = axes.get_ylim()
            spare = max(0.005, (0.05 - (high - low)) / 2)
            axes.set(xlabel=x_label, ylabel="AUROC", ylim=(low - spare, high + spare))
        return plot

    def bins(self, plot: Plot, edges: Sequence[float], heights: Numbers, x_label: str, y_label: str) -> Plot:
        with drawing(plot, height=2.6) as axes:
            axes.bar(edges[:-1], _with_gaps(heights), edges[1], align="edge", color=COLOURS[0], edgecolor="white")
            axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, edges[-1]))
            axes.yaxis.set_major_formatter(percent)
        return plot

    def _look(self, name: str, marker_size: int = 4) -> dict[str, Any]:
        index = self._names.index(name) % len(COLOURS)
        width = 2.2 if name in ("sar_auto", "sar", "sar_plus") else 1.1
        return {
            "label": name,
            "color": COLOURS[index],
            "marker": _MARKERS[index],
            "markersize": marker_size,
            "linewidth": width,
        }


@contextmanager
def drawing(plot: Plot, height: float = 3.6) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        figure = Figure(figsize=(5.8, height), layout="constrained")
        yield figure.subplots()
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    plot.source = "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()


def legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def _with_gaps(values: Numbers) -> list[float]:
    return [float("nan") if value is None else value for value in values]


def percent(share: float, _: object) -> str:
    return f"{100 * share:.3g}%"
