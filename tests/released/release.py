"""What a release offers and stores. `python -m tests.released.release` writes `stored/`; run it only at a release.

The files there now are those of commit d518921.
"""

import csv
import importlib
import inspect
import json
import os
import random
import tempfile
from pathlib import Path

import typer.main

from sar_guard import JsonLinesSink, Profile, SARGuard, calibrate, collect, register_similarity
from sar_guard.cli import app
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity
from tests.support.labelled import run
from tests.support.service import FakeUpstream, hosting
from tests.support.traces import generation, trace

STORED = Path(__file__).parent / "stored"
MODULES = ["sar_guard", "sar_guard.questions", "sar_guard.server", "sar_guard.testing"]
ESTIMATORS = [
    *("sar", "sar_plus", "sent_sar", "token_sar", "pe", "ln_pe", "lexical_similarity", "semantic_entropy"),
    *("answer_nll", "cocoa"),
]
SCRIPTED = ("--similarity", "released", "--entailment", "released")
EVALUATED = [f"--estimator={name}" for name in ESTIMATORS]
EVAL = ("eval", "traces.jsonl", *SCRIPTED, *EVALUATED, "--threshold", 0.5, "--limit", 12)
RECORD = ("record", "questions.csv", "--model", "small", "--samples", 2)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}

register_similarity("released", ScriptedSimilarity())


def names():
    """Each public name, parameter, method, command and flag."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            yield from _with_parameters(f"{module.__name__}.{name}", thing)
            for method in vars(thing) if thing in (SARGuard, Profile) else ():
                if not method.startswith(("_", "model_", "mismatch")):
                    yield from _with_parameters(f"{module.__name__}.{name}.{method}", getattr(thing, method))
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"sar-guard {name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")


def _with_parameters(path, thing):
    yield path
    yield from (f"{path}({name})" for name in inspect.signature(thing).parameters if name != "self")


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def labelled_traces(count, spell=str, **keys):
    """The samples of a wrong answer disagree more, and are less likely."""
    chance = random.Random(0)
    for number in range(count):
        correct = chance.random() < 0.7
        cities = ["Lima", "Lima", "old Lima"] if correct else ["Lima", "Cusco", "old Quito"]
        doubt = 0.4 if correct else 1.2
        answer, *samples = (
            generation(spell(chance.choice(cities)), -round(chance.uniform(doubt / 4, doubt), 2)) for _ in range(6)
        )
        yield trace(*samples, answer=answer, id=number, model="scripted", correct=correct, **keys)


def as_structure(city):
    return json.dumps({"city": city})


def confidences(traces):
    guards = {name: SARGuard(estimator=name, similarity="released", entailment="released") for name in ESTIMATORS}
    return {name: [guard.score(each).confidence for each in traces[:6]] for name, guard in guards.items()}


def under_profile(traces):
    guard = SARGuard(profile="profile.json")
    return [[verdict.status, verdict.p_correct] for verdict in map(guard.score, traces[:20])]


def label_sheet(source, target):
    with Path(source).open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"correct": "yes" if row["question"] < "Day 20" else "no"} for row in csv.DictReader(file)]
    with Path(target).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def compared(path):
    return json.loads(run("compare", path, "--baseline", "old", "--json").stdout)


def write(scratch):
    traces = list(labelled_traces(60))
    Path("traces.jsonl").write_text("".join(json.dumps(each) + "\n" for each in traces))
    calibrate(traces, max_error=0.2, estimator="sar_plus").save("profile.json")
    structures = labelled_traces(200, as_structure, schema=SCHEMA)
    calibrate(structures, max_error=0.2, estimator="ln_pe").save("profile_of_structures.json")

    with SARGuard(estimator="pe", threshold=0.4, sinks=[JsonLinesSink("log.jsonl", texts=True)]) as guard:
        for number in range(30):
            model = ScriptedChatModel(answer="Lima", logprob=-0.05 * number)
            guard.wrap(model).invoke(f"Day {number:02}", {"tags": ["tour"]})
    run("report", "log.jsonl", "-o", scratch / "report.html", "--export", "sheet.csv", "--seed", 0)
    label_sheet("sheet.csv", scratch / "labelled.csv")

    run(*EVAL, "-o", scratch, "--cache", scratch)
    Path("results.json").write_text(json.dumps(json.loads((scratch / "results.json").read_text())))

    Path("questions.csv").write_text("question,answer\nWhere?,Lima\nWhen?,1535\nWho?,Pizarro\n")
    with hosting(FakeUpstream().app) as url:
        run(*RECORD, "--base-url", f"{url}/v1", "--limit", 2, "-o", "recording.jsonl")

    chance = random.Random(0)
    systems = {"old": lambda _: "Lima", "new": lambda _: chance.choice(["Lima", "Cusco", "Quito"])}
    collect(systems, list("abcdef"), runs=3, path="responses.jsonl")
    run("compare", "responses.jsonl", "--baseline", "old", "--csv", "table.csv")

    expected = {
        "confidences": confidences(traces),
        "under_profile": under_profile(traces),
        "threshold_of_sheet": calibrate(scratch / "labelled.csv", max_error=0.3).threshold,
        "responses": compared("responses.jsonl"),
        "table": compared("table.csv"),
    }
    Path("expected.json").write_text(json.dumps(expected))
    Path("names.txt").write_text("".join(f"{name}\n" for name in sorted(set(names()))))
    for lock in Path().glob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    os.chdir(STORED)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
