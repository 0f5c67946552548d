import math

import pytest
from sklearn.metrics import roc_auc_score

from sar_guard import SARGuard, register_similarity
from sar_guard.core import extras
from sar_guard.scoring.estimators import FORMULA_NAMES
from sar_guard.testing import ScriptedSimilarity
from tests.support import evaluating
from tests.support.evaluating import labelled, write
from tests.support.tiny_models import save_language_model
from tests.support.traces import generation, trace

ROWS = labelled()


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sar_guard.offline.reports.evaluation.render", lambda results: ""
    )  # test_report.py has the page.

    def evaluate(rows, *flags, **options):
        return evaluating.evaluate(tmp_path, write(tmp_path / "set.jsonl", rows), *flags, **options)

    return evaluate


def guard_auroc(rows, similarity=None, **settings):
    settings = {"estimator": "sar"} | settings
    guard = SARGuard(similarity=similarity or ScriptedSimilarity(), entailment=ScriptedSimilarity(), **settings)
    return roc_auc_score([row["correct"] for row in rows], [guard.score(row).confidence or 0 for row in rows])


def test_every_estimator_gets_the_auroc_of_the_guards_own_confidence(evaluate):
    result, results = evaluate(ROWS)
    found = results["sets"][0]["estimators"]

    assert (result.exit_code, tuple(found), results["mean"]) == (0, ("sar_auto", *FORMULA_NAMES), {})
    for name, quality in found.items():
        low, high = quality["auroc_interval"]
        assert quality["auroc"] == pytest.approx(guard_auroc(ROWS, estimator=name))
        assert low < quality["auroc"] < high
        assert quality["risk_coverage"]["risk"][-1] == pytest.approx(0.5)
        assert f"{quality['auroc']:.3f} ({low:.3f}, {high:.3f})" in result.stdout
    assert found["pe"]["difference_from_sar"] == pytest.approx(found["pe"]["auroc"] - found["sar"]["auroc"])
    assert found["sar"]["cost"]["pairs"] > found["sent_sar"]["cost"]["pairs"] > found["sar_plus"]["cost"]["pairs"] == 0
    assert found["pe"]["cost"]["sample_tokens"] > found["answer_nll"]["cost"]["sample_tokens"] == 0


def test_each_study_varies_its_setting(evaluate):
    def by_length(pairs):
        return [1 / (1 + abs(len(a) - len(b))) for a, b in pairs]

    register_similarity("by-length", by_length)
    studies = evaluate(ROWS, "--estimator", "sar", "--compare-similarity", "by-length")[1]["sets"][0]["studies"]
    at = {name: dict(zip(study["values"], study["auroc"]["sar"], strict=True)) for name, study in studies.items()}

    assert at["samples"] == pytest.approx({k: guard_auroc(ROWS, samples=k) for k in (2, 3, 4, 5)})
    assert at["similarity"] == pytest.approx({"for-eval": guard_auroc(ROWS), "by-length": guard_auroc(ROWS, by_length)})
    assert at["t"][0.001] == pytest.approx(guard_auroc(ROWS))
    assert at["t"][100] != at["t"][0.001]
    assert at["answer_length"]["1"] == pytest.approx(guard_auroc([r for r in ROWS if len(r["answer"]["tokens"]) == 1]))
    exact = [row | {"correct": row["answer"]["text"] in row["answers"]} for row in ROWS]
    assert at["correctness_threshold"][1.0] == pytest.approx(guard_auroc(exact))


def test_relevance_bins_follow_the_papers_equations(evaluate):
    def similarity(pairs):
        return [0.95 if b.endswith("Lima") and "in" not in b else 0.25 for _, b in pairs]

    samples = generation("in Lima", [-0.5, -1.5]), generation("in Lima", [-0.25, -0.25])
    _, results = evaluate([trace(*samples, correct=True)], "--estimator", "sar", similarity=similarity)
    tokens, sentences = (results["sets"][0]["relevance"][kind] for kind in ("token", "sentence"))

    assert tokens["count"] == [2, 0, 0, 0, 0, 0, 0, 2, 0, 0]
    assert (tokens["uncertainty_share"][0], tokens["uncertainty_share"][7]) == pytest.approx((0.75 / 2, 1.25 / 2))
    assert sentences["edges"][-1] == pytest.approx(0.25 * math.exp(-0.5))
    assert (sentences["uncertainty_share"][2], sentences["uncertainty_share"][9]) == pytest.approx((0.2, 0.8))


def test_the_examples_and_the_threshold_are_the_first_estimators(evaluate):
    found = evaluate(ROWS, "--estimator", "pe", "--estimator", "sar", "--threshold", 0.5, "--explain")[1]["sets"][0]
    confidence = {row["id"]: SARGuard(estimator="pe").score(row).confidence for row in ROWS}
    by_confidence = sorted(confidence, key=confidence.get)
    passing = [number % 2 for number in confidence if confidence[number] >= 0.5]

    assert [example["id"] for example in found["unsure_right"]] == [n for n in by_confidence if n % 2 == 0][:10]
    assert [example["id"] for example in found["confident_wrong"]] == [n for n in by_confidence[::-1] if n % 2][:10]
    assert found["at_threshold"] == {
        "threshold": 0.5,
        "coverage": len(passing) / 60,
        "error": sum(passing) / len(passing),
    }
    assert [token["text"] for token in found["answers"][0]["explanation"]["tokens"]] == ROWS[0]["answer"]["tokens"]


def test_one_class_gets_a_message_and_no_number(evaluate):
    result, results = evaluate(ROWS[::2])

    assert result.exit_code == 0
    assert "All 30 answers count as right" in result.stdout
    assert {(q["auroc"], q["prr"]) for q in results["sets"][0]["estimators"].values()} == {(None, None)}


def test_the_mean_is_over_the_sets_that_have_a_number(evaluate, tmp_path):
    other = labelled(20, seed=1)
    files = write(tmp_path / "b.jsonl", other), write(tmp_path / "c.jsonl", ROWS[::2])
    mean = evaluate(ROWS, *files, "--estimator", "sar", "--estimator", "pe")[1]["mean"]

    assert mean["sar"]["auroc"] == pytest.approx((guard_auroc(ROWS) + guard_auroc(other)) / 2)
    assert (
        mean["pe"]["difference_interval"][0] < mean["pe"]["difference_from_sar"] < mean["pe"]["difference_interval"][1]
    )


def test_bad_rows_are_listed_and_an_unscored_answer_is_never_confident(evaluate):
    unscored = ROWS[0] | {"id": "few", "samples": []}
    result, results = evaluate([*ROWS, "{cut", trace(), ROWS[0] | {"answer": 4}, unscored], "--estimator", "pe")
    found = results["sets"][0]

    assert result.exit_code == 1
    assert [text.split(":")[0] for text in found["left_out"]] == ["line 61", "line 62", "line 63"]
    assert "Left out: 3 of 64" in result.stderr
    assert "'few'" in result.stderr
    assert found["estimators"]["pe"]["auroc"] == pytest.approx(guard_auroc([*ROWS, unscored], estimator="pe"))


def test_an_estimator_that_can_score_nothing_does_not_stop_the_others(evaluate):
    found = evaluate([row | {"answer": {"text": "Lima"}} for row in ROWS])[1]["sets"][0]["estimators"]

    assert found["sar_plus"]["auroc"] is None
    assert "answer.logprobs" in found["sar_plus"]["message"]
    assert found["sar"]["auroc"] == pytest.approx(guard_auroc(ROWS))


def test_repeated_ids_and_rows_that_a_study_cannot_score_are_counted(evaluate):
    rows = [ROWS[0] | {"samples": [{"text": ""}, *ROWS[0]["samples"]]}, *ROWS]
    result, results = evaluate(rows, "--estimator", "pe", "--estimator", "answer_nll")
    study = results["sets"][0]["studies"]["samples"]

    assert "In 1 of 61 rows, the id is that of an earlier row" in result.stderr
    assert (study["unscored"], len(set(study["auroc"]["answer_nll"]))) == ([1, 0, 0, 0], 1)


def test_correctness_by_similarity(evaluate):
    register_similarity("judge", lambda pairs: [0.6 if accepted == "Oslo" else 0.4 for _, accepted in pairs])
    flags = "--estimator", "pe", "--correctness", "similarity", "--correctness-model", "judge"
    assert [row["correct"] for row in evaluate(ROWS, *flags)[1]["sets"][0]["answers"]] == [
        not r["correct"] for r in ROWS
    ]


def test_a_rerun_with_other_settings_computes_no_pair_again(evaluate):
    first = evaluate(ROWS, "--estimator", "sar")[1]
    similarity = ScriptedSimilarity()
    second = evaluate(ROWS, "--estimator", "sar", "--samples", 3, "--correctness", "exact", similarity=similarity)[1]

    assert [pair for pair in similarity.pairs if pair[0].startswith("Where?")] == []
    assert (
        0
        < second["sets"][0]["estimators"]["sar"]["cost"]["pairs"]
        < first["sets"][0]["estimators"]["sar"]["cost"]["pairs"]
    )


def test_another_model_under_the_same_name_is_not_served_from_the_cache(evaluate):
    def other(pairs):
        return [len(b) % 7 / 7 for _, b in pairs]

    evaluate(ROWS, "--estimator", "sar")
    found = evaluate(ROWS, "--estimator", "sar", similarity=other)[1]["sets"][0]
    assert found["estimators"]["sar"]["auroc"] == pytest.approx(guard_auroc(ROWS, other))


def test_a_broken_cache_costs_a_warning_only(evaluate, tmp_path, caplog):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "pairs.sqlite").write_text("not a database" * 20)

    assert evaluate(ROWS, "--estimator", "sar")[0].exit_code == 0
    assert "without the cache" in caplog.text


def test_the_models_own_hidden_states_as_similarity(evaluate, tmp_path):
    folder = save_language_model(tmp_path / "model")
    rows = [row | {"model": folder} for row in ROWS[:12]]
    found = evaluate(rows, "--estimator", "sar", "--compare-similarity", "hidden-states")[1]["sets"][0]

    assert found["studies"]["similarity"]["values"][1] == f"hidden-states:{folder}"
    assert found["studies"]["similarity"]["auroc"]["sar"][1] == pytest.approx(
        guard_auroc(rows, f"hidden-states:{folder}")
    )


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([], (), "holds no traces"),
        ([trace()], (), "no `answers` and no `correct`"),
        (ROWS, ("missing.jsonl",), "cannot read missing.jsonl"),
        (ROWS, ("--estimator", "best"), "unknown estimator"),
        (ROWS, ("--correctness-threshold", "nan"), "from 0 to 1"),
        (ROWS, ("--similarity", "./nowhere"), "no such folder"),
        (ROWS, ("--compare-similarity", "hidden-states"), "do not name one model"),
        (ROWS, ("--estimator", "pe", "--compare-similarity", "all"), "such as sar"),
        (ROWS, ("-o", __file__), "cannot write to the folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_exits_2(evaluate, rows, flags, message):
    result, results = evaluate(rows, *flags)
    assert (result.exit_code, results) == (2, None)
    assert message in result.stderr


def test_a_missing_extra_is_named(evaluate, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    result, _ = evaluate(ROWS)
    assert (result.exit_code, "sar-guard[evaluation]" in result.stderr) == (2, True)
