"""What `sar-guard calibrate --plan` prints."""

from collections.abc import Sequence
from dataclasses import replace

from sar_guard.cli import shared
from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.label_choice import Sample
from sar_guard.offline.calibration.label_plan import SIZES, fewest_labels, plan_labels
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.scoring.blend import AUTO


def show_plan(sample: Sample, candidates: Sequence[Outcomes], goal: Goal) -> None:
    assert goal.bound
    risk = goal.risk(len(candidates))
    print(f"This goal takes at least {fewest_labels(goal.bound, risk):,} labels, if every one is right.")
    if not sample.labels and (goal.covers_reroutes or candidates[0].estimator != AUTO):
        print("To say more takes a first look at the answers. Run `sar-guard label`, and plan on its output.")
        return
    plans = [plan_labels(replace(each, covers_reroutes=goal.covers_reroutes), goal.bound, risk) for each in candidates]
    plan = max(plans, key=lambda each: each.most_passed)
    if sample.labels:
        whose = f"the judge {sample.judge}" if sample.is_by_the_judge else "a person"
        print(shared.printable(f"This forecast takes the traffic to be like {sample.labels:,} labels by {whose}."))
    else:
        print("This forecast takes each confidence for the chance of being right. A judge's labels give a better one.")
    print("\nLabels  Chance to certify  Answers that then pass")
    for labels, chance, passed in plan.forecasts:
        print(f"{labels:6,}  {chance:17.0%}  {f'{passed:.0%}' if chance else '':>22}".rstrip())
    if needed := plan.needed:
        print(f"\nLabel about {needed.labels:,} answers. More let more pass, up to {plan.most_passed:.0%}.")
    else:
        print(f"\nEven {SIZES[-1]:,} labels are unlikely to certify this bound. Choose a looser one.")
