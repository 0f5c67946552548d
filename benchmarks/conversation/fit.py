"""Fits the weights of `sar_auto`, and writes them to `sar_guard/scoring/blend.json`.

python -m benchmarks.conversation.fit FOLDER

It reads only the design half of the sets whose licences allow commercial use. Raise `BLEND_VERSION` if a release has
the old weights.
"""

import argparse
import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize

from benchmarks.conversation.sets import cached_engine, judged, labelled_sentences, rows_of
from sar_guard.scoring import blend
from sar_guard.scoring.early_stopping import FIRST_SAMPLES, log_odds

WITH_LOGPROBS = "triviaqa-short"
SETS = (WITH_LOGPROBS, "triviaqa-mistral-7b", "sac3-gpt35", "wikibio-gpt3")
# More agreement must never lower a confidence, and more surprise never raise it.
BOUNDS = {"constant": (None, None), "surprise": (None, 0), "echo": (None, 0)}
ROWS_A_SET = 300  # The sets count alike, and this many rows weigh against the penalty on the weights.
SAME_DECISIONS = 0.9


def parts_of(engine, row):
    with patch.object(blend.Blend, "score", autospec=True, side_effect=blend.Blend.score) as score:
        judged(engine, row)
    return [
        part
        for combiner, evidence in (call.args for call in score.mock_calls)
        for part in getattr(evidence, combiner.parts)
    ]


def labelled_parts(engine, row):
    """Each label, with the parts that it is about."""
    parts = parts_of(engine, row)
    found = labelled_sentences(row, parts, lambda part: part.span) if "sentences" in row else [(row["correct"], parts)]
    return [(is_right, own) for is_right, own in found if own]


def fitted(sets, features):
    """Logistic regression in which the weakest part stands for its reply, as it does in the guard."""
    rows = [(is_right, list(map(features, parts)), ROWS_A_SET / len(each)) for each in sets for is_right, parts in each]
    names = list(max((found[0] for _, found, _ in rows), key=len))
    table = np.array([[part.get(name, 0.0) for name in names] for _, found, _ in rows for part in found])
    starts = np.cumsum([0, *(len(found) for _, found, _ in rows[:-1])])
    signs, shares = np.array([(2 * is_right - 1, share) for is_right, _, share in rows]).T

    def loss(weights):
        weakest = np.minimum.reduceat(table @ weights, starts)
        return shares @ np.logaddexp(0, -signs * weakest) + weights[1:] @ weights[1:] / 2

    best = minimize(loss, np.zeros(len(names)), bounds=[BOUNDS.get(name, (0, None)) for name in names]).x
    return dict(zip(names, best.round(2).tolist(), strict=True))


def margin(engine, rows, samples):
    """In log odds: how far the confidence from fewer samples stays from the final one, on most rows."""
    fewer = replace(engine, settings=replace(engine.settings, samples=samples))
    pairs = [[judged(each, row).verdict.confidence for each in (engine, fewer)] for row in rows]
    gaps = [abs(log_odds(final) - log_odds(early)) for final, early in pairs if final and early]
    return round(float(np.quantile(gaps, SAME_DECISIONS)), 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, engine = parser.parse_args().folder, cached_engine()
    rows = {name: rows_of(folder, name, "design") for name in SETS}
    sets = {name: [each for row in rows[name] for each in labelled_parts(engine, row)] for name in SETS}
    weights = blend.WEIGHTS
    weights["with_samples"] = fitted(sets.values(), lambda part: blend.features(part.support, part.surprise))
    weights["alone"] = fitted([sets[WITH_LOGPROBS]], lambda part: blend.features(None, part.surprise))
    stages = {"alone": 0, "with_two": FIRST_SAMPLES}
    weights["stopping"] = {name: margin(engine, rows[WITH_LOGPROBS], count) for name, count in stages.items()}
    Path(str(files("sar_guard.scoring") / "blend.json")).write_text(json.dumps(weights, indent=2) + "\n")
    print(weights)


if __name__ == "__main__":
    main()
