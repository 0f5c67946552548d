"""Loads the report in a real Chromium."""

import pytest

from sar_guard import register_similarity
from sar_guard.scoring.estimators import FORMULA_NAMES
from sar_guard.testing import ScriptedSimilarity
from tests.support.browser import MARKUP, opened
from tests.support.evaluating import evaluate, labelled, write
from tests.support.traces import generation, trace

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The page, its results, and every request and complaint of the browser while it loaded."""
    folder = tmp_path_factory.mktemp("report")
    doubtful = generation("sure maybe guess", [-0.01, -0.5, -9.0])
    rows = [
        *labelled(),
        trace(
            *[generation(MARKUP, 0.0)] * 5, question=MARKUP, id=MARKUP, answers=[MARKUP], model=MARKUP, correct=False
        ),
        trace(*[doubtful] * 5, id="doubtful", correct=True),
    ]
    files = [write(folder / "<b>one.jsonl", rows), write(folder / "two.jsonl", labelled(8))]
    files.append(write(folder / "all right.jsonl", labelled(8)[::2]))
    register_similarity("$\\bad$<i>", ScriptedSimilarity())
    flags = [f"--estimator={name}" for name in (*FORMULA_NAMES, "sar_auto")]
    _, results = evaluate(
        folder, *files, *flags, "--compare-similarity", "$\\bad$<i>", similarity=lambda pairs: [0.5] * len(pairs)
    )
    with opened(folder / "out" / "report.html") as (page, events):
        yield page, results, events


def test_the_page_loads_nothing_else_and_raises_no_complaint(report):
    page, _, events = report
    assert [event for event in events if not event.startswith("data:")] == [page.url]


def test_every_plot_is_drawn(report):
    page, _, _ = report

    assert page.locator("#set-1 figure h4").all_inner_texts() == [
        "AUROC",
        "Risk and coverage",
        "AUROC against tokens spent",
        "Number of samples",
        "The constant t",
        "Correctness threshold",
        "Answer length",
        "Similarity model",
        "Token relevance",
        "Sentence relevance",
        "Uncertainty by token relevance",
        "Uncertainty by sentence relevance",
        "Uncertainty of one token",
        "Uncertainty of one sentence",
    ]
    assert min(page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")) > 300


def test_the_table_shows_the_results_and_one_class_shows_a_message(report):
    page, results, _ = report
    for name, quality in results["mean"].items():
        assert f"{quality['auroc']:.3f}" in page.locator(f"#mean tr:has(th:text-is('{name}'))").inner_text()
    assert "All 4 answers count as right" in page.locator("#set-3 .caution").inner_text()


def test_users_text_stays_text(report):
    page, _, _ = report

    assert page.locator("#set-1 h2").inner_text() == "<b>one"
    assert page.locator("#set-1 .examples tbody tr").first.inner_text().count(MARKUP) == 5
    assert page.locator("script, td img").count() == 0


def test_doubtful_words_are_coloured(report):
    marks = report[0].locator("#set-1 tr:has-text('doubtful') mark")
    shown = marks.evaluate_all("marks => marks.map(mark => [mark.innerText, getComputedStyle(mark).backgroundColor])")

    assert [word for word, _ in shown] == ["maybe", "guess"]
    assert len({colour for _, colour in shown}) == 2


def test_the_page_fits_a_phone(report):
    page, _, _ = report
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
