"""Fits the table of `sar_guard/scoring/early_stopping.py` on files of traces, by least squares, and prints it."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.speed.quality import in_float32
from benchmarks.speed.shared import read_traces
from sar_guard import SARGuard
from sar_guard.models.loading import DEFAULT_ENTAILMENT
from sar_guard.scoring.early_stopping import RULES, clues, log_odds


def fit(inputs: np.ndarray, wanted: np.ndarray) -> str:
    weights = np.linalg.lstsq(inputs, wanted)[0]
    return f"_Forecast({tuple(weights.round(2).tolist())}, {np.std(wanted - inputs @ weights):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--work", type=Path, default=Path(".cache/speed"), help="where pairs are cached")
    arguments = parser.parse_args()

    traces = [trace for path in arguments.files for trace in read_traces(path)]
    of_answer = np.array([clues(trace["answer"]["logprobs"]) for trace in traces])
    models = {"similarity": in_float32(arguments.work), "entailment": in_float32(arguments.work, DEFAULT_ENTAILMENT)}
    for name in RULES:
        guards = (SARGuard(estimator=name, samples=count, **models) for count in (2, 5))
        two, five = (np.array([log_odds(guard.score(trace).confidence) for trace in traces]) for guard in guards)
        print(f'    "{name}": ({fit(of_answer, five)}, {fit(np.column_stack([of_answer, two]), five)}),')


if __name__ == "__main__":
    main()
