"""What a chosen policy does on the answers that it was calibrated on."""

from dataclasses import replace

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration.goals import Choice
from sar_guard.offline.calibration.outcomes import Marks
from sar_guard.offline.calibration.p_correct_curve import Fit


def measurements(choice: Choice, as_run: Floats, fit: Fit | None) -> dict[str, int | float | None]:
    outcomes, threshold, _, abstain_below = choice
    labelled, passes = outcomes.is_labelled, as_run >= threshold
    found: dict[str, int | float | None] = {
        "labels": int(labelled.sum()),
        "error_of_all": _error(outcomes.correct),
        "passed": float(passes.mean()),
        "error_of_passed": _error(outcomes.correct[passes]),
        "abstained": None if abstain_below is None else float(np.mean(as_run < abstain_below)),
        "calibration_error": fit.error if fit else None,
    }
    if outcomes.is_skipped.any():
        found["skipped"] = float(np.mean(outcomes.is_skipped))
    if outcomes.judged is not None:
        agreement = np.mean(outcomes.judged[labelled] == outcomes.correct[labelled])
        found |= {"judged": len(labelled), "judge_agreement": float(agreement)}
    elif not labelled.all():
        found["answers"] = len(labelled)
    if (target := outcomes.target) and (known := labelled & ~np.isnan(target.correct)).any():
        rerouted = ~passes & ~target.is_unreachable & (as_run >= (abstain_below or -np.inf))
        left = _error(target.correct[rerouted & (outcomes.correct == 0)])
        found["reroute_fixes"] = None if left is None else 1 - left
        found["reroute_breaks"] = _error(target.correct[rerouted & (outcomes.correct == 1)])
        found["error_of_target"] = _error(target.correct)
        if abstain_below is None:
            found["error_of_served"] = _error(replace(outcomes, covers_reroutes=True).at(threshold).correct[known])
    return found


def _error(marks: Marks) -> float | None:
    known = marks[~np.isnan(marks)]
    return 1 - float(known.mean()) if len(known) else None
