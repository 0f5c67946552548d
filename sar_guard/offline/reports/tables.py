"""The cells of an evaluation's tables, for the terminal and the page alike."""

from collections.abc import Mapping

from sar_guard.offline.evaluation.results import Quality, SetResult

HEADINGS = ("Estimator", "AUROC (95%)", "Against sar (95%)", "PRR", "Pairs", "ms")
KIND_HEADINGS = ("Kind", "Rows", "Right", "Skipped", "Mean confidence", "AUROC (95%)")
EVIDENCE_HEADINGS = ("Signals of sar_auto", "Point", "Tokens", "AUROC (95%)")

_RULES = {
    "label": "their own label",
    "judge": "a judge (model-labelled by {judges})",
    "rouge-l": "Rouge-L",
    "similarity": "sentence similarity",
    "exact": "exact match",
    "contains": "containment",
    "choice": "the option chosen",
}


def ranked(qualities: Mapping[str, Quality]) -> list[tuple[str, Quality]]:
    return sorted(qualities.items(), key=lambda item: (item[1].auroc is None, -(item[1].auroc or 0)))


def cells(name: str, quality: Quality) -> list[str]:
    cost = quality.cost
    return [
        name,
        _with_interval(quality.auroc, quality.auroc_interval, ".3f"),
        _with_interval(quality.difference_from_sar, quality.difference_interval, "+.3f"),
        "" if quality.prr is None else f"{quality.prr:.2f}",
        f"{cost.pairs:.1f}" if cost else "",
        f"{cost.milliseconds:,.{1 if cost.milliseconds < 10 else 0}f}" if cost else "",
    ]


def kind_rows(result: SetResult) -> list[list[str]]:
    return [
        [
            name,
            f"{kind.rows:,}",
            f"{kind.right / kind.rows:.0%}",
            f"{kind.skipped:,}",
            "" if kind.mean_confidence is None else f"{kind.mean_confidence:.2f}",
            _with_interval(kind.auroc, kind.auroc_interval, ".3f"),
        ]
        for name, kind in result.kinds.items()
    ]


def evidence_rows(result: SetResult) -> list[list[str]]:
    return [
        [each.name, str(number), f"{each.tokens:,.1f}", _with_interval(each.auroc, each.auroc_interval, ".3f")]
        for number, each in enumerate(result.evidence, 1)
    ]


def describe_kinds(result: SetResult) -> str:
    return f"By kind of reply, under {next(iter(result.estimators))}"


def describe(result: SetResult) -> str:
    rules = " and ".join(_RULES[rule].format(judges=", ".join(result.judges)) for rule in result.correctness)
    return f"{result.rows:,} answers, {result.right / result.rows:.0%} right by {rules}"


def describe_threshold(result: SetResult) -> str | None:
    if (found := result.at_threshold) is None:
        return None
    outcome = "no answer passes"
    if found.error is not None:
        outcome = f"{found.coverage:.0%} of the answers pass, and {found.error:.0%} of those are wrong"
    return f"With {next(iter(result.estimators))} at a threshold of {found.threshold:g}, {outcome}."


def notes(result: SetResult) -> list[str]:
    by_message: dict[str, list[str]] = {}
    for name, quality in result.estimators.items():
        if quality.message:
            by_message.setdefault(quality.message, []).append(name)
    left_out = result.left_out
    return [
        *(
            [f"Left out: {len(left_out)} of {result.rows + len(left_out)} rows, first {left_out[0]}"]
            if left_out
            else []
        ),
        *(f"{', '.join(names)}: {message}" for message, names in by_message.items()),
        *(f"In {count} of {result.rows} rows, {warning}" for warning, count in result.warnings.items()),
    ]


def _with_interval(value: float | None, interval: tuple[float, float] | None, form: str) -> str:
    return "" if value is None or interval is None else f"{value:{form}} ({interval[0]:{form}}, {interval[1]:{form}})"
