"""Synthetic labelled answers whose true error is known."""

import math

import numpy as np
from typer.testing import CliRunner

from sar_guard.cli import app
from tests.support.traces import generation, trace


def verdicts(count, seed=0, **fields):
    """Each is right with the probability of its confidence."""
    chance = np.random.default_rng(seed)
    return [
        {"version": 1, "id": f"v{index}", "status": "scored", "action": "pass", "estimator": "pe", "samples": 5}
        | {"confidence": confidence, "correct": bool(chance.random() < confidence), **fields}
        for index, confidence in enumerate(chance.random(count).tolist())
    ]


def traces(count, seed=0, **fields):
    """The samples are about as likely as the answer, and that is about its chance of being right."""
    chance, rows = np.random.default_rng(seed), []
    for row in verdicts(count, seed):
        logprob = math.log(row["confidence"])
        samples = [generation("Paris", logprob * chance.lognormal(0, 0.5)) for _ in range(5)]
        rows.append(
            trace(*samples, answer=generation("Paris", logprob), id=row["id"], correct=row["correct"], **fields)
        )
    return rows


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
