"""The page that `sar-guard eval` writes."""

from collections.abc import Iterator, Mapping

from sar_guard.models.similarity.registry import HIDDEN_STATES
from sar_guard.offline.evaluation.results import Quality, Results, SetResult, Study
from sar_guard.offline.reports import tables
from sar_guard.offline.reports.pages import render_page
from sar_guard.offline.reports.plots import Plot, Plotter
from sar_guard.scoring.explanation import doubt_level

_STUDIES = {
    "samples": ("Number of samples", "samples, K", "Each point uses the first K samples of every trace."),
    "t": ("The constant t", "t", "A smaller t gives more weight to agreement between samples. The guard uses 0.001."),
    "correctness_threshold": (
        "Correctness threshold",
        "right if {closeness} is above",
        "The answers are labelled anew at each threshold, whatever labels the table above.",
    ),
    "answer_length": (
        "Answer length",
        "words in the answer",
        "Each point ranks the answers of one length. A group needs five right and five wrong ones.",
    ),
}
_RELEVANCE = {
    "token": "How much deleting a token changes its sample (the paper's Eq. 2). One-token samples are left out.",
    "sentence": "A sample's similarity to each of the others, times that one's probability, summed (Eq. 4).",
}
_UNCERTAINTY = {
    "token": "A token's share is its -log p over its sample's (Eq. 3). SAR discounts what lies on the left.",
    "sentence": "A sample's share is its -log p over that of all the question's samples (Eq. 5).",
}


def render(results: Results) -> str:
    plotter = Plotter(results.settings["estimators"])
    closeness = "similarity" if results.settings["correctness"] == "similarity" else "Rouge-L"
    return render_page(
        "evaluation.html",
        results=results,
        tables=tables,
        doubt_level=doubt_level,
        ranking=lambda qualities: list(_ranking(plotter, qualities)),
        evidence=lambda result: [_evidence(plotter, result)],
        studies=lambda result: list(_studies(plotter, result, closeness)),
        relevance=lambda result: list(_relevance(plotter, result)),
    )


def _ranking(plotter: Plotter, qualities: Mapping[str, Quality]) -> Iterator[Plot]:
    intervals = {
        name: (quality.auroc_interval[0], quality.auroc, quality.auroc_interval[1])
        for name, quality in tables.ranked(qualities)
        if quality.auroc is not None and quality.auroc_interval
    }
    if intervals:
        yield plotter.intervals(Plot("AUROC", "With 95% bootstrap intervals. The dotted line is chance."), intervals)
    curves = {
        name: (quality.risk_coverage["coverage"], quality.risk_coverage["risk"])
        for name, quality in qualities.items()
        if quality.risk_coverage
    }
    if curves:
        plot = Plot("Risk and coverage", "What a threshold buys: serve only the surest answers. Lower is better.")
        yield plotter.shares(plot, curves, "answers served", "wrong among those served")


def _evidence(plotter: Plotter, result: SetResult) -> Plot:
    plot = Plot("AUROC against tokens spent", "Each point is a row of the table. The line joins the best buys.")
    points = [(each.tokens, each.auroc) for each in result.evidence]
    return plotter.numbered(plot, points, "tokens generated beyond the answer")


def _studies(plotter: Plotter, result: SetResult, closeness: str) -> Iterator[Plot]:
    for key, (title, x_label, caption) in _STUDIES.items():
        if study := result.studies.get(key):
            ticks = [value if isinstance(value, str) else f"{value:g}" for value in study.values]
            plot = Plot(title, caption + _unscored(study))
            yield plotter.study(plot, ticks, study.auroc, x_label.format(closeness=closeness))
    if study := result.studies.get("similarity"):
        plot = Plot("Similarity model", f"{'; '.join(study.values)}.{_unscored(study)}")
        yield plotter.groups(plot, list(map(_short_name, study.values)), study.auroc)


def _unscored(study: Study) -> str:
    counts = [f"{count} at {value}" for value, count in zip(study.values, study.unscored, strict=True) if count]
    return f" Unscored rows count as confidence 0: {', '.join(counts)}." if counts else ""


def _short_name(model: str) -> str:
    return "hidden states" if model.startswith(HIDDEN_STATES) else model.rstrip("/").rpartition("/")[2][-30:]


def _relevance(plotter: Plotter, result: SetResult) -> Iterator[Plot]:
    """Row by row, tokens beside sentences."""
    kinds = [(kind, f"{kind} relevance", bins) for kind, bins in result.relevance.items()]
    for kind, name, bins in kinds:
        shares = [count / sum(bins.count) for count in bins.count]
        yield plotter.bins(Plot(name.capitalize(), _RELEVANCE[kind]), bins.edges, shares, name, f"share of {kind}s")
    for kind, name, bins in kinds:
        plot = Plot(f"Uncertainty by {name}", _UNCERTAINTY[kind])
        yield plotter.bins(plot, bins.edges, bins.uncertainty_share, name, "share of all uncertainty")
    for kind, name, bins in kinds:
        plot = Plot(f"Uncertainty of one {kind}", "The same shares, averaged in each bin in place of summed.")
        yield plotter.bins(plot, bins.edges, bins.mean_share, name, "mean share")
