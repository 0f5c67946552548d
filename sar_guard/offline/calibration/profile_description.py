"""A profile in words."""

from sar_guard.policy.profile import Profile


def describe(profile: Profile) -> list[tuple[str, str]]:
    """Headings, each with its sentence."""
    measured, threshold, lower = profile.measured, f"{profile.threshold:g}", profile.abstain_below
    passed, abstained = measured.get("passed") or 0, measured.get("abstained") or 0
    error, calibration_error = measured.get("error_of_passed"), measured.get("calibration_error")
    wrong = "" if error is None else f", and {error:.1%} of those were wrong"
    said = [
        ("Promise", profile.promise),
        ("Labels", f"{measured.get('labels', 0):,} answers, {measured.get('error_of_all') or 0:.1%} of them wrong."),
        ("Passes", f"A {profile.estimator} confidence of {threshold} or more: {passed:.1%} of the answers{wrong}."),
    ]
    if lower != profile.threshold:
        rerouting = "reroute_budget" in profile.goal or "cost_reroute" in profile.goal
        heading = "Reroutes" if rerouting else "Abstains" if "cost_abstain" in profile.goal else "Uncertain"
        span = f"Below {threshold}" if lower is None else f"From {lower:g} up to {threshold}"
        said.append((heading, f"{span}: {max(0, 1 - passed - abstained):.1%}."))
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
    stated = profile.conditions.model_dump(exclude_none=True).items()
    known = (f"{name} {', '.join(map(str, value)) if isinstance(value, list) else value}" for name, value in stated)
    return [*said, ("Holds for", "; ".join(known) + ".")]
