"""Fits the weights of the further evidence and the margins for stopping early, into `sar_guard/scoring/blend.json`.

python -m benchmarks.evidence.fit FOLDER WORK

It reads only the design half of TriviaQA, whose licence allows commercial use. Each source is fitted on top of the
cheaper ones, which stay as they are. So a source that is missing leaves a blend that was fitted without it.
"""

import argparse
from pathlib import Path

from benchmarks.conversation.sets import cached_engine, judged, rows_of, write_weights
from benchmarks.evidence.sets import enriched, has_second, without_second
from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.offline.calibration.fitting import Labelled, fitted_margins, fitted_table
from sar_guard.scoring.blend import features, source_of
from sar_guard.scoring.weights import BUILT_IN

SOURCES = (TOKEN_ALTERNATIVES, SELF_CHECK, SECOND_OPINION)
STIFFNESS = 0.25
ROWS_WITHOUT_LOGPROBS = 200


def table_for(start, engine, rows):
    table = {name: weight for name, weight in start.items() if source_of(name) not in SOURCES}
    for count, source in enumerate(SOURCES, 1):
        narrowed = engine.with_settings(evidence=frozenset(SOURCES[:count]))
        own = [(row, judged(narrowed, row)) for row in rows if source != SECOND_OPINION or has_second(row)]
        labelled = [Labelled(row["correct"], found.steps[-1].score.parts) for row, found in own if found.steps]
        if source == SECOND_OPINION:  # Often there is only its answer, so that is fitted first, and alone.
            answered = {f"{source}.answered", f"{source}.agrees"}
            table = fitted_table(labelled, table, answered, STIFFNESS)
        clues = {name for each in labelled for part in each.parts for name in features(part)} - table.keys()
        leaning = {"constant"} if source == SELF_CHECK else set()
        table = fitted_table(labelled, table, clues | leaning, STIFFNESS)
    # This model's checks lean to "wrong", and others' do not. So the constant that made up for that is dropped.
    return table | {"constant": start["constant"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    given, engine = parser.parse_args(), cached_engine()
    rows = enriched(given.folder, given.work, "triviaqa-short", "design")
    tables = {"with_samples": engine, "alone": engine.with_settings(samples=0)}
    weights = BUILT_IN.model_copy(
        update={name: table_for(getattr(BUILT_IN, name), own, rows) for name, own in tables.items()}
    )
    staged = engine.with_settings(adaptive=True, keeps_stages=True)
    texts_alone = rows_of(given.folder, "triviaqa-mistral-7b", "design")[:ROWS_WITHOUT_LOGPROBS]
    margins = {}
    for each, own in (  # A later margin replaces an earlier one of its name.
        (staged, filter(has_second, rows)),
        (staged, texts_alone),
        (staged.with_settings(evidence=frozenset()), rows),
        (staged, map(without_second, rows)),
    ):
        margins |= fitted_margins([steps for row in own if (steps := judged(each, row).steps)], weights)
    write_weights(weights.model_copy(update={"stopping": margins}))


if __name__ == "__main__":
    main()
