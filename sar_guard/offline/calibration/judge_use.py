"""Where a judge's labels help a sequence of tests. No choice here reads the labels of a test that it affects."""

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration.judge_correction import Count, Tally
from sar_guard.offline.calibration.outcomes import Flags, Outcomes, Served
from sar_guard.policy.thresholds import thresholds_at

# These bear on how much is served, never on whether the bound holds. They were chosen on simulated traffic.
_ONE_SCOUT_IN = 5
_FEWEST_SCOUTS = 50
_LATEST_START = 3
_FALSE_DOUBTS = 0.05
_FLATTERY = 1.5
_FEWEST_ERRORS = 3
_LEAST_SKILL = 0.3


def scouts_in(outcomes: Outcomes) -> Flags:
    """Answers with the judge's label alone, which choose where the tests start and take no part in them."""
    unlabelled = ~outcomes.is_labelled
    return np.asarray(unlabelled & (np.cumsum(unlabelled) % _ONE_SCOUT_IN == 0))


def best_start(outcomes: Outcomes, shares: Floats, max_error: float) -> int:
    """The test that is likeliest to pass by the scouts, if the judge's doubts rise as the confidence falls."""
    scouts, labels = scouts_in(outcomes), int(outcomes.is_labelled.sum())
    if outcomes.judged is None or scouts.sum() < _FEWEST_SCOUTS:
        return 0
    confidences, doubted = outcomes.confidences[scouts], 1 - outcomes.judged[scouts]
    surer, others = np.array_split(doubted[np.argsort(-confidences, kind="stable")], 2)
    if others.mean() <= max(max_error, 1.3 * surer.mean()):
        return 0
    at_the_top = np.polyfit(np.arange(len(surer)), surer, 1)[1].clip(0, _FALSE_DOUBTS)
    passes = confidences >= thresholds_at(outcomes.confidences[outcomes.is_labelled], shares)[:, None]
    error = _FLATTERY * (passes @ doubted / passes.sum(axis=1).clip(1) - at_the_top)
    room = ((max_error - error) * shares * labels - 0.5) / np.sqrt(shares)
    room[(shares > _LATEST_START * shares[0]) | ((shares > shares[0]) & _are_few(shares * labels, max_error))] = 0
    return int(room.argmax()) if room.max() > 0 else 0


def tally_of(served: Served, scouts: Flags, max_error: float, times: float) -> Tally | None:
    """None where the person's labels do better alone. The judge's skill is read from the answers that do not count."""
    if served.judged is None:
        return None
    labelled, wrong, doubted = ~np.isnan(served.correct), served.correct == 0, served.judged == 0
    checked, others = labelled & served.counts, labelled & ~served.counts
    unchecked = count(doubted, served.counts & ~labelled & ~scouts)
    caught, wronged = count(doubted, others & wrong), count(doubted, others & ~wrong)
    # With few answers to go by, a judge is taken to be good.
    skill = (caught.wrong + 1.8) / (caught.of + 2) - (wronged.wrong + 0.2) / (wronged.of + 2)
    if skill < _LEAST_SKILL or unchecked.of <= checked.sum() * times or _are_few(checked.sum() * times, max_error):
        return None
    return Tally(count(wrong, checked & doubted, times), count(wrong, checked & ~doubted, times), unchecked)


def count(wrong: Flags, among: Flags, times: float = 1) -> Count:
    return Count(round((wrong & among).sum() * times), round(among.sum() * times))


def _are_few(labels: Floats, max_error: float) -> Flags:
    """So few cannot show that the judge's false doubts are false."""
    return labels * (max_error - min(_FALSE_DOUBTS, max_error * 0.75)) < _FEWEST_ERRORS
