"""What each part of sar_plus adds to its AUROC. It runs no model.

python benchmarks/sar_plus_ablation.py TRACES...
"""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from sar_guard import SARGuard, Trace
from sar_guard.offline.evaluation import metrics
from sar_guard.offline.evaluation.correctness import Labeller
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.scoring import formulas, words


def all_words_alike(wording, least):
    return sum(wording.new.values()) + wording.other_surprise


def own_surprise(wording, least):
    return words.word_energy(wording, wording.new)


def new_words_only(wording, least):
    return words.word_energy(replace(wording, other_surprise=0) if wording.new else wording, least)


# Each variant is an estimator, and what stands in for a part of its formula.
VARIANTS = {
    "sar_plus": ("sar_plus", {}),
    "without support": ("sar_plus", {"agreement": lambda first, second: 1}),
    "without energy": ("sar_plus", {"word_energy": lambda wording, least: 0}),
    "a word's own surprise, not its least": ("sar_plus", {"word_energy": own_surprise}),
    "without the other words' surprise": ("sar_plus", {"word_energy": new_words_only}),
    "all words count alike": ("sar_plus", {"word_energy": all_words_alike}),
    "pe": ("pe", {}),
    "answer_nll": ("answer_nll", {}),
}


def confidences(traces, estimator, parts):
    guard = SARGuard(estimator=estimator)
    with patch.dict(vars(formulas), parts):
        return np.array([guard.score(trace).confidence or 0 for trace in traces])


def main(paths):
    aurocs, resampled = [], []
    for seed, path in enumerate(paths):
        traces = [Trace.model_validate_json(line) for line in path.read_bytes().splitlines()]
        correct = np.array([Labeller(Rule.AUTO, 0.5, None)(trace).correct for trace in traces])
        found = {name: confidences(traces, *variant) for name, variant in VARIANTS.items()}
        aurocs.append({name: metrics.auroc(values, correct) for name, values in found.items()})
        resampled.append(metrics.resampled_aurocs(found, correct, seed))
    print("variant", *(path.stem for path in paths), "mean", "against sar_plus (95%)", sep=" | ")
    for name in VARIANTS:
        each = [of_set[name] for of_set in aurocs]
        change = np.mean([of_set[name] - of_set["sar_plus"] for of_set in aurocs])
        low, high = metrics.interval(np.mean([of_set[name] - of_set["sar_plus"] for of_set in resampled], axis=0))
        cells = [f"{value:.3f}" for value in (*each, np.mean(each))]
        print(name, *cells, f"{change:+.3f} ({low:+.3f}, {high:+.3f})", sep=" | ")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]] or sys.exit(__doc__))
