"""Fits the weights of `sar_auto`, and writes them to `sar_guard/scoring/blend.json`.

python -m benchmarks.conversation.fit FOLDER

It reads only the design half of the sets whose licences allow commercial use. Then run `benchmarks.evidence.fit`,
whose weights rest on these. Raise `BLEND_VERSION` if a release has the old weights.
"""

import argparse
from pathlib import Path

from benchmarks.conversation.sets import cached_engine, judged, labelled_sentences, rows_of, write_weights
from sar_guard.core.evidence import Support
from sar_guard.offline.calibration.fitting import Labelled, fitted_table
from sar_guard.scoring.weights import BUILT_IN

WITH_LOGPROBS = "triviaqa-short"
SETS = (WITH_LOGPROBS, "triviaqa-mistral-7b", "sac3-gpt35", "wikibio-gpt3")
ROWS_A_SET = 300  # The sets count alike, and this many rows weigh against the penalty on the weights.
NAMES = ("constant", *Support._fields, "surprise")


def labelled_parts(engine, row):
    """Each label, with the parts that it is about."""
    parts = [part for step in judged(engine, row).steps[-1:] for part in step.score.parts]
    found = labelled_sentences(row, parts, lambda part: part.span) if "sentences" in row else [(row["correct"], parts)]
    return [(is_right, own) for is_right, own in found if own]


def fitted(sets, change=lambda part: part):
    rows = [
        Labelled(is_right, list(map(change, parts)), ROWS_A_SET / len(each))
        for each in sets
        for is_right, parts in each
    ]
    return fitted_table(rows, {}, NAMES, stiffness=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, engine = parser.parse_args().folder, cached_engine()
    sets = {
        name: [each for row in rows_of(folder, name, "design") for each in labelled_parts(engine, row)] for name in SETS
    }
    with_samples = BUILT_IN.with_samples | fitted(sets.values())
    alone = BUILT_IN.alone | fitted([sets[WITH_LOGPROBS]], lambda part: part._replace(support=None))
    write_weights(BUILT_IN.model_copy(update={"with_samples": with_samples, "alone": alone}))


if __name__ == "__main__":
    main()
