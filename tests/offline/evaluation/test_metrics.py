import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from sar_guard import Trace
from sar_guard.offline.evaluation import metrics
from sar_guard.offline.evaluation.correctness import Labeller, NoLabelError
from sar_guard.offline.evaluation.correctness_rules import Rule
from tests.support.traces import trace

CORRECT = np.array([True, True, False, True, False])


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auroc_is_scikit_learns_with_ties(rows):
    confidence, correct = map(np.array, zip(*rows, (2, True), (3, False), strict=True))
    assert metrics.auroc(confidence, correct) == pytest.approx(roc_auc_score(correct, confidence))


def test_one_class_has_no_auroc():
    assert metrics.auroc(np.array([0.1, 0.2]), np.array([True, True])) is None


def test_the_interval_covers_the_true_auroc_as_often_as_it_says(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 300)
    random, correct, true_auroc = np.random.default_rng(0), np.arange(120) < 50, 0.76025  # Normals one apart.
    intervals = [
        metrics.interval(metrics.resampled_aurocs({"x": random.normal(correct)}, correct, seed)["x"])
        for seed in range(300)
    ]
    assert 0.91 < np.mean([low < true_auroc < high for low, high in intervals]) < 0.98


def test_resamples_are_paired():
    confidence = np.array([0.9, 0.2, 0.5, 0.6, 0.1])
    resampled = metrics.resampled_aurocs({"a": confidence, "b": confidence**2}, CORRECT, 0)
    assert resampled["a"].std() > 0.1
    assert resampled["a"].tolist() == resampled["b"].tolist()


def test_risk_takes_tied_answers_in_no_particular_order():
    assert metrics.risks(np.array([0.9, 0.5, 0.5, 0.2, 0.1]), CORRECT) == pytest.approx(
        [0, 0.5 / 2, 1 / 3, 1 / 4, 2 / 5]
    )


def test_prediction_rejection_ratio_runs_from_chance_to_the_oracle():
    assert metrics.prediction_rejection_ratio(np.array([5, 4, 1, 3, 2]), CORRECT) == pytest.approx(1)
    assert metrics.prediction_rejection_ratio(np.ones(5), CORRECT) == pytest.approx(0)
    assert metrics.prediction_rejection_ratio(np.array([1, 2, 5, 3, 4]), CORRECT) < 0


def label(rule, answer, threshold=0.5, **fields):
    return Labeller(Rule(rule), threshold, None)(Trace(**trace(answer=answer, **fields)))


@pytest.mark.parametrize(
    ("rule", "answer", "accepted", "correct"),
    [
        ("rouge-l", "Predators", "predator", True),
        ("rouge-l", "red cell", "white cell", False),
        ("rouge-l", "北京市", "北京", True),
        ("rouge-l", "", "x", False),
        ("exact", "The Hague.", "hague", True),
        ("exact", "vitamin", "vitamin A", False),
        ("exact", "-5", "5", False),
        ("exact", "C++", "C#", False),
        ("exact", "1,912", "1912.0", True),
        ("rouge-l", "दिल", "दाल", False),
        ("contains", "It is 1,500 or 3.500.", "500", False),
        ("exact", "Hague city", "hague", False),
        ("contains", "It is made by the red cells.", "a red cell", True),
        ("contains", "It is a category.", "cat", False),
        ("contains", "It is red, not a cell.", "red cell", False),
        ("contains", "Vitamin A is needed.", "vitamin A", True),
        ("contains", "Vitamin C is needed.", "vitamin A", False),
    ],
)
def test_rules(rule, answer, accepted, correct):
    assert label(rule, answer, answers=["other thing", accepted]).correct is correct


def test_the_threshold_moves_the_label():
    assert label("rouge-l", "red cell", 0.3, answers=["white cell"]).correct
    assert label("rouge-l", "red cell", 1.0, answers=["red cell"]).correct


@pytest.mark.parametrize(
    ("answer", "correct"),
    [
        ("Left renal artery", False),
        ("the right renal artery.", True),
        ("B", True),
        ("(A)", False),
        ("renal artery", False),
    ],
)
def test_a_choice_is_the_one_closest_option(answer, correct):
    options = ["Left renal artery", "Right renal artery", "Aorta"]
    assert label("auto", answer, options=options, answers=options[1:2])[:2] == (correct, "choice")


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        ("Vitamin K", ["Vitamin A", "Iron"]),
        ("None of the above", ["All of the above", "Iron"]),
        ("I do not know the answer", ["Block the artery", "Wait"]),
        ("A", ["Iron", "Vitamin A"]),
    ],
)
def test_a_shared_word_is_no_choice(answer, options):
    assert not label("choice", answer, options=options, answers=options[:1]).correct


def test_auto_prefers_the_rows_own_label_and_knows_a_sentence():
    assert label("auto", "Lima", answers=["Lima"], correct=False)[:2] == (False, "label")
    assert label("auto", "It is in Lima.", answers=["Lima"], prompt="sentence")[:2] == (True, "contains")
    assert label("auto", "It is in Lima.", answers=["Lima"])[:2] == (False, "rouge-l")


@pytest.mark.parametrize(
    ("rule", "fields"),
    [("auto", {}), ("label", {"answers": ["x"]}), ("exact", {"correct": True}), ("choice", {"answers": ["x"]})],
)
def test_no_label_is_made_up(rule, fields):
    with pytest.raises(NoLabelError):
        label(rule, "x", **fields)
