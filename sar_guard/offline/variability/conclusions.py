"""Says a result in one plain sentence."""

from sar_guard.offline.variability.comparison import Difference
from sar_guard.offline.variability.self_check import SelfCheck
from sar_guard.offline.variability.table import Metric

HEADINGS: tuple[str, ...] = ("Prompts", "Mean", "Difference", "Interval", "Effect size")
HEADINGS += ("t-test p", "Corrected p", "Permutation p", "Equivalence p")


def figure(value: float, *, signed: bool = False) -> str:
    text = f"{value:.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"
    return f"+{text}" if signed and value > 0 else text


def figures(found: Difference) -> list[str]:
    """A row of a table, under `HEADINGS`."""
    p_values = (found.p_value, found.p_adjusted, found.p_permutation, found.p_equivalence)
    return [
        str(found.prompts),
        figure(found.mean),
        figure(found.mean_difference, signed=True),
        " to ".join(map(figure, found.interval)) if found.interval else "none",
        "none" if found.effect_size is None else f"{found.effect_size:.2f}",
        *("none" if p is None else "<0.0001" if p < 1e-4 else f"{p:.2g}" for p in p_values),
    ]


def summary(name: str, baseline: str, found: Difference, metric: Metric, margin: float) -> str:
    unit = f" {metric.unit}" if metric.unit else ""
    share = f", {found.mean_difference / abs(found.baseline_mean):+.0%}" if found.baseline_mean else ""
    change = f" ({figure(found.mean_difference, signed=True)}{share})" if found.mean_difference else ""
    size = f"{figure(found.mean)}{unit} against {figure(found.baseline_mean)} on average{change}"
    way = "more" if found.is_more_variable else "less"
    is_shift = found.interval is not None and found.interval[0] * found.interval[1] > 0
    if found.conclusion == "identical":
        said = f"has the same value as {baseline} on all {found.prompts} prompts, {figure(found.mean)}{unit} on average"
    elif found.conclusion == "different":
        said = f"varies {way} than {baseline}: {size}"
    elif found.conclusion == "equivalent":
        how = f"consistently a little {way} than" if is_shift else "about as much as"
        said = f"varies {how} {baseline}, inside the margin of {figure(margin)}: {size}"
    elif found.is_capped:
        said = f"cannot be told from {baseline} without more runs or fewer key items: {size}"
    else:
        leaning = f"may vary {way} than" if abs(found.mean_difference) > margin else "may or may not differ from"
        needed = f"about {found.prompts_needed:,}" if found.prompts_needed else "more"
        opening = f"{leaning} {baseline}"
        if is_shift and abs(found.mean_difference) < margin:
            opening = f"varies {way} than {baseline}, perhaps by less than the margin of {figure(margin)}"
        said = f"{opening}: {size}, but it takes {needed} prompts to tell, not {found.prompts}"
    capped = f"; on {found.at_ceiling} prompts every run differed, so the true gap may be larger"
    return f"{name} {said}{capped if found.at_ceiling else ''}."


def self_check_in_words(check: SelfCheck | None) -> str:
    if check is None:
        return "The data hold no noise, so there is nothing to simulate."
    return (
        f"With no true change, {check.false_alarm_rate:.1%} of {check.trials:,} trials raised a false alarm;"
        f" a change of {figure(check.detectable_change)} would be caught 4 times in 5."
    )
