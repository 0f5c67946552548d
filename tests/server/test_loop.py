"""The whole loop, from the proxy: shadow mode, labels, a profile, and a certified cascade."""

import csv
import json
import signal

import pytest
from starlette.responses import JSONResponse

from sar_guard import calibrate
from sar_guard.server import create_app
from tests.adapters.proxy.test_proxy import client_of, post, request
from tests.server.test_actions import said
from tests.server.test_service import TRACE, metric
from tests.support.labelled import run, verdicts
from tests.support.service import hosting, listens, records_in, serving, until


def test_shadow_mode_delays_no_answer_and_a_shutdown_finishes_its_queue(upstream, large, tmp_path):
    flags = ["--base-url", upstream.url, "--estimator", "sar_plus", "--threshold", 0.5, "--shadow", 1]
    flags += ["--on-uncertain", "reroute", "--reroute-url", large.url, "--reroute-in-shadow", 1]
    upstream.holds = lambda body: "n" in body

    with serving(*flags, "--log", log := tmp_path / "log.jsonl", "--log-texts") as (process, url):
        replies = [post(url, f"guess {number}") for number in range(10)]
        process.send_signal(signal.SIGTERM)
        until(lambda: not listens(url))
        assert log.read_text() == ""
        upstream.holds = lambda body: False
        assert process.wait(60) == 0

    assert [said(reply) for reply in replies] == [f"Draft guess {number}" for number in range(10)]
    assert {reply.json()["sar"]["status"] for reply in replies} == {"skipped"}
    found = {(each["action"], each["answer"], each["reroute"]["answer"]) for each in records_in(log, 10)}
    assert found == {("reroute", f"Draft guess {number}", f"Large guess {number}") for number in range(10)}


def test_a_share_of_nothing_asks_for_no_sample_but_a_trace_is_still_scored(service, upstream):
    url = service(shadow=0, on_uncertain="abstain")

    assert (said(post(url, "a guess")), len(upstream.bodies)) == ("Draft a guess", 1)
    assert client_of(url).post("/score", cast_to=object, body=TRACE)["status"] == "confident"
    assert metric(url, "sar_guard_verdicts_total") == 1


def test_from_a_shadow_log_to_a_certified_cascade(service, upstream, large, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cascade = {"base_url": upstream.url, "similarity": "scripted", "on_uncertain": "reroute", "reroute_url": large.url}
    trial = {"shadow": 1, "reroute_in_shadow": 1, "reroute_model": "big", "log": "shadow.jsonl", "log_texts": True}
    with hosting(create_app(cascade | trial)) as url:
        client = client_of(url)
        for number in range(80):
            client.chat.completions.create(**request(f"{'guess' if number % 3 == 0 else 'know'} {number}"))

    assert run("report", "shadow.jsonl", "--export", "sheet.csv").exit_code == 0
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as sheet:
        rows = list(csv.DictReader(sheet))
    assert [row["reroute_answer"] for row in rows] == [f"Large {row['question']}" for row in rows]
    with (tmp_path / "labels.csv").open("w", newline="") as sheet:
        labels = [[row["record"], "know" in row["answer"], True] for row in rows]
        csv.writer(sheet).writerows([["record", "correct", "reroute_correct"], *labels])
    calibrated = run("calibrate", "shadow.jsonl", "labels.csv", "--max-served-error", "0.15", "-o", "profile.json")
    assert calibrated.exit_code == 0, calibrated.output

    large.bodies.clear()
    url = service(**cascade, threshold=None, profile="profile.json")
    assert [said(post(url, question)) for question in ("know 500", "guess 501")] == [
        "Draft know 500",
        "Large guess 501",
    ]
    assert [body["model"] for body in large.bodies] == ["big"]
    assert post(url, sar={"threshold": 0.99}).status_code == 422

    for broken in ({"on_uncertain": "abstain", "reroute_url": None}, {"reroute_model": "other"}):
        with pytest.raises(ValueError, match=r"promise.*'big'.*set on_uncertain to reroute"):
            create_app(cascade | broken | {"profile": "profile.json"})

    profile = json.loads((tmp_path / "profile.json").read_text())
    (tmp_path / "two.json").write_text(json.dumps(profile | {"abstain_below": profile["threshold"] / 2}))
    url = service(**cascade, threshold=None, profile="two.json", abstain_text="No idea.")
    assert said(post(url, "guess 502")) == "No idea."
    upstream.fault = lambda body: "n" in body and JSONResponse({}, 400)
    assert (said(post(url, "know 503")), len(large.bodies)) == ("No idea.", 1)


def test_a_call_that_the_profile_does_not_fit_is_withheld_and_the_console_says_why_once(service, tmp_path, caplog):
    rows = verdicts(400, conditions={"answer_temperature": 0})
    calibrate(rows, max_error=0.3).save(path := tmp_path / "profile.json")
    url = service(threshold=None, estimator=None, profile=str(path), on_uncertain="abstain")
    caplog.clear()

    statuses = [post(url, "in Paris", temperature=each).json()["sar"]["status"] for each in (1, 1, 0)]

    assert statuses == ["failed", "failed", "confident"]
    assert caplog.text.count("answer_temperature is 1.0, but the profile was calibrated with 0.0") == 1
