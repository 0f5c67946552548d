"""Figures with their 95% intervals."""

import numpy as np
from scipy.stats import binomtest

from sar_guard.offline.evaluation.metrics import auroc

_RESAMPLES = 1000


def paired_auroc(sets, baseline):
    """Each set is a list of groups that are resampled whole; a group lists (is right, ours, the baseline's)."""
    chance = np.random.default_rng(0)
    sets = [[np.array(group, dtype=float) for group in groups if group] for groups in sets]

    def both(chosen):
        tables = [np.concatenate(groups) for groups in chosen]
        return np.mean([[auroc(table[:, column], table[:, 0] == 1) for column in (1, 2)] for table in tables], axis=0)

    ours, theirs = both(sets)
    drawn = np.array(
        [
            both([[groups[at] for at in chance.integers(len(groups), size=len(groups))] for groups in sets])
            for _ in range(_RESAMPLES)
        ]
    )
    gain = _interval(ours - theirs, drawn[:, 0] - drawn[:, 1], "+.3f")
    return _interval(ours, drawn[:, 0], ".3f"), f"{baseline} {theirs:.3f}", gain


def share(flags):
    flags = list(flags)
    if not flags:
        return "no rows"
    low, high = binomtest(int(sum(flags)), len(flags)).proportion_ci(method="wilson")
    return f"{np.mean(flags):.0%} of {len(flags)} ({low:.0%} to {high:.0%})"


def _interval(value, drawn, form):
    low, high = np.quantile(drawn, [0.025, 0.975])
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
