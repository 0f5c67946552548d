"""What `sar-guard calibrate --plan` prints."""

from collections.abc import Sequence
from dataclasses import replace

from sar_guard.cli import shared
from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.label_choice import Sample
from sar_guard.offline.calibration.label_plan import SIZES, LabelPlan, fewest_labels, plan_labels
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.scoring.blend import AUTO

# Below this chance a forecast is mostly luck, and goes up and down from one size to the next.
_SLIGHT = 0.15


def show_plan(sample: Sample, candidates: Sequence[Outcomes], goal: Goal) -> None:
    assert goal.bound
    risk = goal.risk(len(candidates))
    when = f"As attempt {goal.attempt}, this" if goal.attempt > 1 else "This"
    print(f"{when} goal takes at least {fewest_labels(goal.bound, risk):,} labels, if every one is right.")
    if not sample.labels and (goal.covers_reroutes or candidates[0].estimator != AUTO):
        print("To say more takes a first look at the answers. Run `sar-guard label`, and plan on its output.")
        return
    plans = [plan_labels(replace(each, covers_reroutes=goal.covers_reroutes), goal.bound, risk) for each in candidates]
    plan = max(plans, key=lambda each: (each.most_passed, -each.least_error))
    if sample.labels:
        whose = f"the judge {sample.judge}" if sample.is_by_the_judge else "a person"
        print(shared.printable(f"This forecast takes the traffic to be like {sample.labels:,} labels by {whose}."))
    else:
        print("This forecast takes each confidence for the chance of being right. A judge's labels give a better one.")
    if any(each.chance >= _SLIGHT for each in plan.forecasts):
        print("\nLabels  Chance to certify  Answers that then pass")
        for labels, chance, passed in plan.forecasts:
            print(
                f"{labels:6,}  {chance:17.0%}  {passed:22.0%}" if chance >= _SLIGHT else f"{labels:6,}  {'slight':>17}"
            )
    print(f"\n{_advice(plan, len(sample.rows))}")


def _advice(plan: LabelPlan, answers: int) -> str:
    if needed := plan.needed:
        lack = f" The files hold only {answers:,} that count, so log more first." if answers < needed.labels else ""
        return f"Label about {needed.labels:,} answers. More let more pass, up to {plan.most_passed:.0%}.{lack}"
    if plan.forecasts:
        return (
            f"Even {SIZES[-1]:,} labels are unlikely to certify this bound: by this forecast, at most"
            f" {plan.most_passed:.0%} of the answers can pass under it, with little room. Choose a looser one."
        )
    return (
        "Any number of labels is unlikely to certify this bound: by this forecast, the error at the best threshold"
        f" is about {plan.least_error:.1%}. Choose a bound well above that."
    )
