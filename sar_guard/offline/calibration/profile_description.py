"""A profile in words."""

from sar_guard.core.records import Conditions
from sar_guard.offline.calibration.calibrate import Calibration
from sar_guard.offline.calibration.goals import best_coverage
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.profile import Profile
from sar_guard.scoring.blend import AUTO

_EVEN_ODDS = 0.5


def describe(found: Calibration) -> list[tuple[str, str]]:
    """Headings, each with its sentence."""
    profile = found.profile
    measured, threshold, lower = profile.measured, f"{profile.threshold:g}", profile.abstain_below
    passed, abstained = measured.get("passed") or 0, measured.get("abstained") or 0
    error, calibration_error = measured.get("error_of_passed"), measured.get("calibration_error")
    wrong = "" if error is None else f", and {error:.1%} of those with labels were wrong"
    said = [
        ("Promise", profile.promise),
        *_labels(profile),
        ("Passes", f"A {profile.estimator} confidence of {threshold} or more: {passed:.1%} of the answers{wrong}."),
    ]
    if lower != profile.threshold:
        rerouting = {"reroute_budget", "cost_reroute", "max_served_error"} & profile.goal.keys()
        heading = "Reroutes" if rerouting else "Abstains" if "cost_abstain" in profile.goal else "Uncertain"
        span = f"Below {threshold}" if lower is None else f"From {lower:g} up to {threshold}"
        said.append((heading, f"{span}: {max(0, 1 - passed - abstained):.1%}."))
    if (fixes := measured.get("reroute_fixes")) is not None:
        breaks = measured.get("reroute_breaks")
        spoiled = "" if breaks is None else f", and spoiled {breaks:.0%} of the right ones"
        said.append(("Target", f"There it mended {fixes:.0%} of the wrong answers{spoiled}."))
    if (served := measured.get("error_of_served")) is not None:
        alone = f"The target alone was wrong on {measured.get('error_of_target') or 0:.1%}."
        said.append(("Served", f"With rerouting, {served:.1%} of the answers were wrong. {alone}"))
    if lower is not None:
        said.append(("Abstains", f"Below {lower:g}: {abstained:.1%}."))
    if calibration_error is not None:
        said.append(("p_correct", f"Off by {calibration_error:.3f} in the mean, on answers that the fit had not seen."))
    if "fitted_on" in measured:
        aurocs = (
            f"{measured.get('auroc_learned') or 0:.3f}, against the built-in {measured.get('auroc_built_in') or 0:.3f}"
        )
        kept = "They are kept." if profile.weights else "That is not clearly better, so the built-in ones are kept."
        said.append(
            ("Learned", f"Weights from {measured['fitted_on']:,} other labels had an AUROC of {aurocs}. {kept}")
        )
    if not measured.get("labels") and profile.estimator == AUTO:
        said += _caution(profile, found.candidates[0])
    return [*said, ("Holds for", _what_it_holds_for(profile.conditions))]


def _caution(profile: Profile, outcomes: Outcomes) -> list[tuple[str, str]]:
    """A coverage or a budget is met by letting guesses pass, if need be."""
    passed, likely = (int(outcomes.passes(each).sum()) for each in (profile.threshold, _EVEN_ODDS))
    if passed <= likely:
        return []
    said = f"By their confidence, {passed - likely:,} of the {passed:,} that pass are more likely wrong than right."
    if best := best_coverage(likely, len(outcomes.confidences), 1 - profile.goal["confidence_level"]):
        goal = f"a coverage of {best:g}" if "coverage" in profile.goal else f"a budget of {1 - best:.2g}"
        said += f" To stop those too, ask for {goal}."
    return [("Caution", said)]


def _what_it_holds_for(conditions: Conditions) -> str:
    """What the app must keep. The guard takes its own settings from the profile."""
    temperature = conditions.answer_temperature
    parts = [
        f"The model {conditions.model}" if conditions.model else "The model that wrote these answers",
        conditions.server and f"on {conditions.server}",
        "at its default temperature" if temperature == "default" else None,
        f"at temperature {temperature:g}" if isinstance(temperature, int | float) else None,
        conditions.second_opinion and f"with a second opinion from {conditions.second_opinion}",
        conditions.reroute_model and f"with reroutes to {conditions.reroute_model}",
        "with documents for every answer" if conditions.needs_documents else None,
    ]
    return ", ".join(filter(None, parts)) + ". The profile also holds the guard's own settings."


def _labels(profile: Profile) -> list[tuple[str, str]]:
    measured = profile.measured
    if not (labels := measured.get("labels")):
        answers = f"None of the {measured.get('answers') or 0:,} answers has one."
        return [("Labels", f"{answers} So nothing is known of the error, and verdicts will have no p_correct.")]
    judged = measured.get("judged")
    whose = "" if not profile.judge else " labelled by a person" if judged else " labelled by the judge"
    said = [("Labels", f"{labels:,} answers{whose}, {measured.get('error_of_all') or 0:.1%} of them wrong.")]
    if judged:
        agreed = f"agreed with the person on {measured.get('judge_agreement') or 0:.1%}"
        said.append(("Judge", f"{profile.judge} labelled {judged:,}, and {agreed}. The promise does not rest on it."))
    elif profile.judge:
        said.append(("Judge", f"Every error here, and p_correct, is in the view of {profile.judge}. It may be wrong."))
    if attempt := measured.get("attempt"):
        said.append(("Attempt", f"Number {attempt}, on other labels than before. The promise allows for every try."))
    return said
