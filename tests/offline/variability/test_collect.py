import asyncio
import json
import math
import re
import threading
from functools import lru_cache
from itertools import combinations, count

import numpy as np
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import get_llm_cache
from langchain_core.output_parsers import StrOutputParser

from sar_guard import SARGuard, collect, compare
from sar_guard.testing import ScriptedChatModel
from tests.offline.variability.test_compare import run
from tests.support.apps import PROMPT, guessing, sure

LISTS = ["A, B, C, D and E", "a list: B A D C E", "A B C F E, and A again"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counting(**settings):
    numbers = count()
    return ScriptedChatModel(answer=lambda _: str(next(numbers)), **settings)


def value_of(texts, **settings):
    responses = [("old", "p", texts[0])] * len(texts) + [("new", "p", text) for text in texts]
    return compare(responses, "old", **settings).systems["new"].mean


@pytest.mark.parametrize(
    ("texts", "settings", "value"),
    [
        (LISTS, {"items": list("ABCDEF")}, 3),
        (LISTS, {"items": list("ABCDEF"), "metric": "sets"}, 2),
        ([*LISTS, LISTS[0]], {"items": list("ABCDEF"), "metric": "entropy"}, 1.5),
        (["Paris.", " paris. ", "<think>Hm.</think>Paris."], {}, 1),
        (["New  York", "new york, Yorkshire", "York"], {"items": ["York", "New York"]}, 2),
        (["C", "C++", "C#"], {"items": ["C", "C++", "C#"]}, 3),
        (["我爱北京。", "北京很大", "上海"], {"items": ["北京", "上海"]}, 2),
        (["5 kg, 7 kg", "about 5 kg or 7 kg", "7 kg, 5 kg"], {"items": re.compile(r"(\d+) kg")}, 2),
        (['{"a": [1, 2], "b": 1}', '```json\n{"a": [1.0, 2]}\n```', "{}", "oops"], {"items": "$.a"}, 3),
        (["x y", "y x", "z"], {"items": lambda text: set(text.split())}, 2),
        (
            ["big cat", "Big", "dog"],
            {"metric": "meanings", "entailment": lambda pairs: ["dog" not in a + b for a, b in pairs]},
            2,
        ),
    ],
)
def test_items_and_metrics(texts, settings, value):
    assert value_of(texts, **settings) == pytest.approx(value)


def test_items_that_match_nothing_are_no_proof_of_sameness():
    with pytest.raises(ValueError, match="no response has a key item"):
        value_of(LISTS, items=["Z"])


@pytest.mark.parametrize("metric", ["lists", "entropy"])
def test_unequal_runs_are_evened_out_whatever_their_order(metric, caplog):
    texts = list("aaaabbcd")
    responses = [("old", "p", "a")] * 3 + [("new", "p", text) for text in texts]

    found = compare(responses, "old", metric=metric).systems["new"].mean

    assert found == pytest.approx(np.mean([value_of(three, metric=metric) for three in combinations(texts, 3)]))
    assert "unequal runs of 'p'" in caplog.text


@pytest.mark.parametrize("metric", ["lists", "entropy", "confidence"])
def test_the_self_check_deals_the_runs_anew(metric):
    generator = np.random.default_rng(0)
    responses = [
        {
            "system": system,
            "prompt": prompt,
            "response": generator.integers(kinds).item(),
            "confidence": generator.random(),
        }
        for system, kinds in (("old", 3), ("new", 9))
        for prompt in range(1, 21)
        for _ in range(8)
    ]
    check = compare(responses, "old", metric=metric, margin=0, self_check=True).systems["new"].self_check
    assert check.false_alarm_rate == pytest.approx(0.05, abs=0.02)
    assert 0 < check.detectable_change < 2


def test_runnables_and_functions_of_each_kind_run_side_by_side():
    meeting = threading.Barrier(4, timeout=30)

    async def later(value):
        await asyncio.sleep(0)
        return {"b": 1, "a": value["question"]}

    systems = {
        "chain": PROMPT | sure("Paris") | StrOutputParser(),
        "async": later,
        "plain": lambda _: meeting.wait() * 0,
    }
    found = collect(systems, {"first": {"question": "Where?"}}, runs=4, concurrency=6)

    expected = {"chain": "Paris", "async": '{"a": "Where?", "b": 1}', "plain": "0"}
    assert sorted((each["system"], each["response"]) for each in found) == sorted([*expected.items()] * 4)


def test_no_run_is_served_from_a_cache(llm_cache):
    hidden, numbers = counting(cache=True), count()
    systems = {
        "global": counting(),
        "own": counting(cache=InMemoryCache()) | StrOutputParser(),
        "in a function": lambda prompt: hidden.invoke(prompt),
        "functools": lru_cache(lambda _: next(numbers)),
    }

    found = compare(collect(systems, ["a", "b"], runs=3, concurrency=1), "global")

    assert [(each.mean, each.baseline_mean) for each in found.systems.values()] == [(3, 3)] * 3
    assert get_llm_cache() is llm_cache
    out_of_reach = counting(cache=InMemoryCache())
    with pytest.raises(ValueError, match="a cache of its own"):
        collect({"a": lambda prompt: out_of_reach.invoke(prompt)}, ["a"])


def test_a_collection_resumes_after_a_kill_and_a_failure(tmp_path, caplog):
    path, calls = tmp_path / "runs.jsonl", count()

    def flaky(prompt):
        return 1 / (next(calls) != 1)

    assert len(collect({"a": flaky}, ["p", "q"], runs=3, path=path)) == 5
    assert "1 runs of 'a' failed" in caplog.text
    path.write_bytes(path.read_bytes()[:-9])

    found = collect({"a": flaky}, ["p", "q"], runs=3, path=path)

    assert (len(found), next(calls)) == (6, 8)
    assert [json.loads(line) for line in path.read_text().splitlines()] == found


def test_responses_of_another_experiment_are_not_resumed(tmp_path):
    path = tmp_path / "runs.jsonl"
    collect({"a": sure()}, {"p": "Where?"}, runs=2, path=path)
    with pytest.raises(ValueError, match="rename the system"):
        collect({"a": sure(model_name="other")}, {"p": "Where?"}, path=path)
    with pytest.raises(ValueError, match="another input"):
        collect({"a": sure()}, {"p": "When?"}, path=path)


@pytest.mark.parametrize("runs", [2, 100])
def test_a_system_that_keeps_failing_ends_the_collection(runs):
    with pytest.raises(RuntimeError, match="'broken'") as raised:
        collect({"fine": sure(), "broken": lambda _: 1 / 0}, ["p"], runs=runs)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_less_confidence_is_more_variable():
    guard = SARGuard(estimator="sar_plus")
    systems = {"old": guard.wrap(sure()), "new": guard.wrap(guessing() | StrOutputParser(), include_verdict=True)}
    responses = collect(systems | {"bare": sure()}, list("pqrs"), runs=2)

    found = compare([each for each in responses if each["system"] != "bare"], "old", metric="confidence").systems["new"]

    assert (found.conclusion, found.is_more_variable, found.mean_difference < 0) == ("different", True, True)
    with pytest.raises(ValueError, match="'bare' have no confidence"):
        compare(responses, "old", metric="confidence")


def test_stored_responses_in_a_sheet(tmp_path):
    rows = [f'{system};p{n};"{text}\r\nThanks"' for n in range(3) for system, text in zip("xxyy", "AAAB", strict=True)]
    (path := tmp_path / "runs.csv").write_text("\n".join(["Runs of May", "Model;Prompt;Output", *rows]))
    (terms := tmp_path / "terms.txt").write_text("\ufeffA\r\n\r\nB\r\n")

    found = json.loads(run(path, "--baseline", "x", "--terms-file", terms, "--json").stdout)["systems"]["y"]

    assert (found["mean"], found["conclusion"], found["at_ceiling"]) == (2, "different", 3)


@pytest.mark.parametrize("system", ["b", "b model=m temperature=hot", "b model=m colour=red", "model=m", "a model=m"])
def test_a_wrong_system_is_refused(system, tmp_path):
    flags = ["--system", "a model=m", "--system", system, "--responses", tmp_path / "r.jsonl"]
    result = run(tmp_path / "prompts.txt", "--baseline", "a", *flags)
    assert (result.exit_code, "system" in result.stderr) == (2, True)


@pytest.mark.servers
def test_servers_are_named_on_the_command_line(llama_cpp, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Name a fruit.\nName a city.\nName a dog.\nName a fish.\n")

    def ask(hot):
        systems = [
            f"{name} base-url={llama_cpp} max-tokens=4 temperature={t}" for name, t in (("cold", 0), ("hot", hot))
        ]
        flags = [flag for system in systems for flag in ("--system", system)]
        return run(prompts, "--baseline", "cold", *flags, "--runs", 4, "--responses", tmp_path / "r.jsonl", "--json")

    first, again, other = ask(2), ask(2), ask(3)

    found = json.loads(first.stdout)["systems"]["hot"]
    assert found["mean_difference"] > 1
    assert math.isclose(json.loads(again.stdout)["systems"]["hot"]["mean"], found["mean"])
    assert len((tmp_path / "r.jsonl").read_text().splitlines()) == 32
    assert (other.exit_code, "rename the system" in other.stderr) == (2, True)


def test_a_system_that_barely_ran_hides_no_difference_between_the_others():
    runs = {"old": "aaaabbbccd", "new": "abcdefghij", "cut": "ab"}
    responses = [(name, f"p{n}", text) for name, texts in runs.items() for n in range(4) for text in texts]
    systems = compare([*responses, *(("cut", "p0", text) for text in "abababab")], "old").systems
    assert (systems["new"].mean_difference, systems["cut"].prompts) == (6, 1)


def test_json_is_found_behind_a_few_words():
    assert value_of(['Here you go:\n```json\n{"a": 1}\n```', 'So: {"a": 2}', '{"a": 1}'], items="$.a") == 2


def test_nested_messages_and_streams_are_stored_as_their_text():
    llm = ScriptedChatModel(answer="the same")
    found = collect({"nested": lambda text: {"said": [llm.invoke(text)]}, "stream": llm.stream}, ["?"], runs=2)
    assert {each["response"] for each in found} == {'{"said": ["the same"]}', "the same"}


def test_a_cache_behind_a_method_is_refused():
    class App:
        def __init__(self):
            self.llm = ScriptedChatModel(answer="a", cache=InMemoryCache())

        def ask(self, text):
            return self.llm.invoke(text)

    with pytest.raises(ValueError, match="cache of its own"):
        collect({"app": App().ask}, ["?"])
