"""Checks each promise of `calibrate` in seeded simulations, where the true error of every threshold is known.

A world is a set of confidences, each with its chance of being wrong. With FOLDER, its labelled traces are worlds too.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Outcomes, Target

JUDGED, CHECKED = 2000, 150
EVEN = (np.arange(10_000) + 0.5) / 10_000
Chance = np.random.Generator
Judge = Callable[[np.ndarray, Chance], np.ndarray]

# From whether each answer is right to whether the judge says so.
JUDGES: dict[str, Judge] = {
    "right on 95%": lambda right, chance: right ^ (chance.random(len(right)) < 0.05),
    "useless": lambda right, chance: chance.random(len(right)) < 0.7,
    "accepts all": lambda right, chance: np.ones_like(right),
    "misses half the errors": lambda right, chance: right | (chance.random(len(right)) < 0.5),
}


class World(NamedTuple):
    confidences: np.ndarray
    wrong: np.ndarray
    bound: float
    target_wrong: np.ndarray | None = None
    """If given, the bound is on all that is served."""

    def drawn(self, chance: Chance, count: int, judge: Judge | None = None, checked: int = CHECKED) -> Outcomes:
        rows = chance.integers(len(self.wrong), size=count)

        def labels(wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            right = chance.random(count) >= wrong[rows]
            return (
                (np.where(np.arange(count) < checked, right, np.nan), judge(right, chance)) if judge else (right, None)
            )

        correct, judged = labels(self.wrong)
        outcomes = Outcomes("", correct, self.confidences[rows], judged=judged)
        if self.target_wrong is None:
            return outcomes
        target = Target(*labels(self.target_wrong), np.zeros(count, dtype=bool))
        return replace(outcomes, target=target, covers_reroutes=True)

    def threshold(self, outcomes: Outcomes, attempt: int = 1) -> float | None:
        found = certified(outcomes, self.bound, Goal(max_error=self.bound, attempt=attempt).risk())
        return min((each.threshold for each in found), default=None)

    def truth(self, threshold: float | None) -> tuple[float, bool]:
        """The share that passes, and whether the bound is broken."""
        if threshold is None:
            return 0.0, False
        passes = self.confidences >= threshold
        served = self.wrong[passes] if self.target_wrong is None else np.where(passes, self.wrong, self.target_wrong)
        return passes.mean(), served.sum() > self.bound * len(served)


WORLDS = {
    "wrong on 50%, bound 30%": World(EVEN, 1 - EVEN, 0.3),
    "wrong on 50%, bound 20%": World(EVEN, 1 - EVEN, 0.2),
    "wrong on 25%, bound 20%": World(EVEN, 0.5 * (1 - EVEN), 0.2),
    "wrong on 20%, bound 10%": World(EVEN, 0.6 * (1 - EVEN) ** 2, 0.1),
    "a useless score, just over the bound": World(EVEN, np.full_like(EVEN, 0.201), 0.2),
    "a cascade, bound 20%": World(EVEN, 0.9 * (1 - EVEN), 0.2, 0.2 * (1 - EVEN)),
    "a cascade, just over the bound": World(EVEN, np.full_like(EVEN, 0.201), 0.2, np.full_like(EVEN, 0.201)),
}


def simulated(world: World, draws: int, count: int, judge: Judge | None = None) -> tuple[float, float]:
    """The mean share that passes, and how often the bound broke. Each draw has its own seed, whatever the judge."""
    found = []
    for seed in range(draws):
        outcomes = world.drawn(np.random.default_rng(seed), JUDGED, judge, count)
        found.append(world.truth(world.threshold(outcomes if judge else outcomes.of_rows(np.arange(count)))))
    return tuple(np.mean(found, axis=0))


def with_retries(world: World, draws: int, sizes: list[int], *, counts_them: bool = True) -> tuple[float, float]:
    """Labels are added until something is certified."""
    found = []
    for seed in range(draws):
        outcomes = world.drawn(np.random.default_rng(seed), sizes[-1])
        tries = (
            world.threshold(outcomes.of_rows(np.arange(size)), attempt if counts_them else 1)
            for attempt, size in enumerate(sizes, 1)
        )
        found.append(world.truth(next((each for each in tries if each is not None), None)))
    return tuple(np.mean(found, axis=0))


def worlds_in(folder: Path) -> Iterator[tuple[str, World]]:
    from benchmarks.speed.quality import labels
    from benchmarks.speed.shared import files_of, read_traces
    from sar_guard import SARGuard

    guard = SARGuard(estimator="sar_plus")
    for path in files_of(folder):
        confidences = np.array([guard.score(trace).confidence for trace in read_traces(path)])
        yield f"{path.stem}, bound 30%", World(confidences, 1.0 - labels(path), 0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", metavar="FOLDER")
    parser.add_argument("--draws", type=int, default=1000)
    given = parser.parse_args()
    cell = "{:.1%} ({:.1%})".format

    print(f"| Traffic | {2 * CHECKED} labels | {CHECKED} labels | {' | '.join(JUDGES)} |")
    for name, world in (WORLDS | dict(worlds_in(given.folder) if given.folder else ())).items():
        ways = [(2 * CHECKED, None), (CHECKED, None), *((CHECKED, judge) for judge in JUDGES.values())]
        print(f"| {name} | {' | '.join(cell(*simulated(world, given.draws, *way)) for way in ways)} |", flush=True)
    print("| Traffic | 100 more labels at each of 10 tries | If each were taken for the first |")
    for name, world in WORLDS.items():
        found = (with_retries(world, given.draws, [*range(100, 1001, 100)], counts_them=does) for does in (True, False))
        print(f"| {name} | {' | '.join(cell(*each) for each in found)} |", flush=True)


if __name__ == "__main__":
    main()
