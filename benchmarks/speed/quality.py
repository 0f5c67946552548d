"""What each shortcut costs in quality, on every stored trace. Nothing here is timed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.speed.shared import PAPERS_SIMILARITY, files_of, read_traces, resumed, say
from sar_guard import SARGuard, Trace
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.models.similarity import by_name
from sar_guard.models.similarity.protocol import PairModel
from sar_guard.offline.evaluation.correctness import Labeller
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.offline.evaluation.metrics import auroc, interval, resampled_aurocs
from sar_guard.offline.pair_cache import CachedModel, Meter, PairStore

THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


@cache
def in_float32(work: Path, name: str = DEFAULT_SIMILARITY) -> PairModel:
    return CachedModel(by_name.load(name, "cpu", "float32"), name, PairStore(work), Meter())


def papers_model() -> PairModel:
    """In int8: in float32 the sentences take twice as long."""
    return by_name.load(PAPERS_SIMILARITY, "cpu", "int8")


def confidences(work: Path, setting: str, path: Path, rows: int | None = None) -> np.ndarray:
    say(f"{setting} on {path.name}")
    log = work / f"{setting}-{path.name}"
    return np.array(resumed(log, read_traces(path)[:rows], lambda trace: _guard(work, setting).score(trace).confidence))


@cache
def _guard(work: Path, setting: str) -> SARGuard:
    makers: dict[str, Callable[[], SARGuard]] = {
        "float32": lambda: SARGuard(estimator="sar", similarity=in_float32(work)),
        "int8": lambda: SARGuard(estimator="sar", device="cpu", precision="int8"),
        "sar_plus": lambda: SARGuard(estimator="sar_plus"),
        "roberta-large": lambda: SARGuard(estimator="sar", similarity=papers_model()),
    }
    return makers[setting]()


def labels(path: Path) -> np.ndarray:
    label = Labeller(Rule.AUTO, 0.5, None)
    return np.array([label(Trace.model_validate(trace)).correct for trace in read_traces(path)])


def of_shortcuts(folder: Path, work: Path) -> dict:
    found = {}
    for path in files_of(folder):
        each = {setting: confidences(work, setting, path) for setting in ("float32", "int8", "sar_plus")}
        errors = np.abs(each["int8"] - each["float32"])
        found[path.stem] = {setting: auroc(values, labels(path)) for setting, values in each.items()}
        found[path.stem] |= {"rows": len(errors), "mean_error": errors.mean(), "largest_error": errors.max()}
    return found


def against_the_papers_model(folder: Path, work: Path, rows: dict[str, int]) -> dict:
    found = {}
    for kind, most in rows.items():
        for path in files_of(folder, kind) if most else []:
            each = {setting: confidences(work, setting, path, most) for setting in ("int8", "roberta-large")}
            correct = labels(path)[:most]
            resampled = resampled_aurocs(each, correct, seed=0)
            found[path.stem] = {setting: auroc(values, correct) for setting, values in each.items()}
            found[path.stem] |= {
                "rows": len(correct),
                "interval": interval(resampled["int8"] - resampled["roberta-large"]),
            }
    return found


def of_early_stopping(paths: list[Path], work: Path, estimator: str) -> dict:
    """By threshold, over the rows of all files together; AUROC is the mean over the files."""
    by_file = [read_traces(path) for path in paths]
    traces = [trace for rows in by_file for trace in rows]
    correct = np.concatenate([labels(path) for path in paths])
    ends = np.cumsum([len(rows) for rows in by_file])[:-1]

    def scored(**settings: object) -> tuple[np.ndarray, float, float]:
        guard = SARGuard(estimator=estimator, similarity=in_float32(work), **settings)
        verdicts = [guard.score(trace) for trace in traces]
        values = np.array([verdict.confidence or 0 for verdict in verdicts])
        areas = list(map(auroc, np.split(values, ends), np.split(correct, ends)))
        return values, np.mean([verdict.samples for verdict in verdicts]), np.mean(areas)

    say(f"early stopping under {estimator}")
    full, _, full_auroc = scored()
    found = {}
    for threshold in THRESHOLDS:
        early, samples, area = scored(threshold=threshold, adaptive=True)
        passes, would_pass = early >= threshold, full >= threshold
        found[threshold] = {
            "samples": samples,
            "same": np.mean(passes == would_pass),
            "right_gained": np.mean(passes == correct) - np.mean(would_pass == correct),
            "auroc": area,
            "full_auroc": full_auroc,
        }
    return found
