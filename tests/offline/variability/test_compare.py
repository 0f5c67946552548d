import base64
import csv
import io
import json
import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

from sar_guard import compare
from sar_guard.cli import app
from sar_guard.offline.variability import paired_test
from sar_guard.testing import assert_not_more_variable
from tests.support import browser

BASE = [12, 15, 11, 18, 14, 20, 16, 13, 17, 19]
CASES = {
    "far": ([9, 12, 8, 11, 10, 13, 9, 12, 10, 11], "different"),
    "same": ([0] * 10, "identical"),
    "small shift": ([0, 1, 0, 1, 0, 0, 1, 0, 1, 0], "equivalent"),
    "noise": ([0, 1, -1, 0, 1, -1, 0, 1, -1, 0], "equivalent"),
    "wide": ([9, -7, 8, -5], "inconclusive"),
    "one more": ([1] * 10, "equivalent"),
    "five more": ([5] * 10, "different"),
}


def shifted(differences):
    return [base + step for base, step in zip(BASE, differences, strict=False)] + [None] * (10 - len(differences))


def one(differences, **settings):
    return compare({"old": BASE, "new": shifted(differences)}, "old", **settings).systems["new"]


def run(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


@pytest.fixture
def sheet(tmp_path):
    columns = {"Old": BASE} | {name: shifted(differences) for name, (differences, _) in CASES.items()}
    with (path := tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Prompt", *columns], *zip("abcdefghij", *columns.values(), strict=True)])
    return path


@pytest.mark.parametrize("name", CASES)
def test_the_six_cases_alone_and_in_one_table(name, sheet):
    differences, conclusion = CASES[name]

    found = json.loads(run(sheet, "--baseline", "old", "--json").stdout, parse_constant=pytest.fail)["systems"][name]

    assert found["conclusion"] == one(differences).conclusion == conclusion
    assert found["mean_difference"] == pytest.approx(np.mean(differences))
    assert (found["p_value"] is None) == (len(set(differences)) == 1)
    assert (found["prompts_needed"] is not None) == (conclusion == "inconclusive")


def test_a_significant_shift_is_judged_against_the_margin():
    differences = CASES["small shift"][0]
    assert one(differences).p_value < 0.05
    found = [one(differences, margin=margin).conclusion for margin in (1.55, 0.5, 0.1)]
    assert found == ["equivalent", "inconclusive", "different"]


def test_the_summary_gives_direction_and_size():
    assert one([-5] * 10).summary == "new varies less than old: 10.5 against 15.5 on average (-5, -32%)."
    assert f"about {one(CASES['wide'][0]).prompts_needed} prompts" in one(CASES["wide"][0]).summary


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=2, max_size=9))
def test_figures_match_scipy(rows):
    old, new = np.array(rows).T / 10
    found = compare({"old": old.tolist(), "new": new.tolist()}, "old", margin=0.7).systems["new"]
    if len({a - b for a, b in rows}) == 1:
        assert found.p_value is None
        return
    test = stats.ttest_rel(new, old)
    whole = np.array([b - a for a, b in rows])
    flips = stats.permutation_test((whole,), np.sum, permutation_type="samples", n_resamples=np.inf)
    sides = [stats.ttest_1samp(new - old, edge, alternative=way) for edge, way in ((-0.7, "greater"), (0.7, "less"))]
    assert found.p_value == pytest.approx(test.pvalue)
    assert found.interval == pytest.approx(tuple(test.confidence_interval()), abs=1e-9)
    assert found.effect_size == pytest.approx(test.statistic / math.sqrt(len(rows)), abs=1e-9)
    assert found.p_permutation == pytest.approx(flips.pvalue)
    assert found.p_equivalence == pytest.approx(max(side.pvalue for side in sides))


def test_many_prompts_are_permuted_at_random():
    found = one(np.random.default_rng(0).normal(0, 1, 10).tolist())
    differences = np.random.default_rng(1).normal(0.1, 1, 300)
    assert 0 < found.p_permutation <= 1
    assert paired_test.permutation_p(differences) == pytest.approx(stats.ttest_1samp(differences, 0).pvalue, abs=0.015)


def test_holms_correction():
    assert paired_test.holm(np.array([0.04, 0.01, 0.03, 0.6])).tolist() == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize("prompts", [4, 10, 40])
def test_the_false_alarm_rate_holds_over_three_systems(prompts):
    generator, trials = np.random.default_rng(prompts), 300
    alarms = 0
    for _ in range(trials):
        chances = generator.uniform(0.1, 0.8, prompts)
        table = {name: (1 + generator.binomial(9, chances)).tolist() for name in "abcd"}
        alarms += any(each.conclusion == "different" for each in compare(table, "a", margin=0).systems.values())
    assert stats.binomtest(alarms, trials, 0.05, alternative="greater").pvalue > 0.05


def test_a_difference_of_the_margin_is_seldom_called_equivalent():
    tested = paired_test.t_test(np.random.default_rng(0).normal(1, 1, (20_000, 12)))
    found = paired_test.conclusions(tested, tested.p_value < 0.05, 1.0, 0.05)
    assert 0.03 < (found == "equivalent").mean() < 0.056


def test_the_prompts_needed_are_enough():
    found = one(CASES["wide"][0], margin=4)
    spread = np.std(CASES["wide"][0], ddof=1)
    tested = paired_test.t_test(np.random.default_rng(0).normal(4, spread, (5000, found.prompts_needed)))
    assert (tested.p_value < 0.05).mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("differences", [[5], [5, 5]])
def test_one_or_two_equal_differences_prove_nothing(differences):
    assert one(differences).conclusion == "inconclusive"


def test_the_self_check_predicts_fresh_data():
    generator = np.random.default_rng(0)
    table = {"old": generator.normal(20, 2, 200).tolist(), "new": generator.normal(25, 2, 200).tolist()}

    check = compare(table, "old", margin=0, self_check=True).systems["new"].self_check

    fresh = paired_test.t_test(generator.normal(check.detectable_change, 2 * math.sqrt(2), (4000, 200)))
    assert check.false_alarm_rate == pytest.approx(0.05, abs=0.015)
    assert (fresh.p_value < 0.05).mean() == pytest.approx(0.8, abs=0.06)
    assert one([0] * 10, self_check=True).self_check is None


def test_a_missing_cell_drops_that_pair_only(sheet, caplog):
    found = compare(sheet, "Old")
    assert (found.systems["wide"].prompts, found.systems["far"].prompts) == (4, 10)
    assert found.systems["wide"].baseline_mean == np.mean(BASE[:4])
    assert "'e', 'f', 'g' and 3 more; that pair is dropped" in caplog.text


def test_the_ceiling_is_named():
    table = {"old": [10, 10, 10, 4], "new": [10, 10, 10, 4]}
    assert "on 3 prompts every run differed" in compare(table, "old", runs=10).systems["new"].summary
    assert "many counts are 10" in compare(table, "old").warnings[0]
    with pytest.raises(ValueError, match="5 runs cannot give the value 10"):
        compare(table, "old", runs=5)


def test_sameness_at_the_ceiling_passes_no_strict_build():
    assert compare({"old": [10, 9] * 5, "new": [10] * 10}, "old", runs=10).systems["new"].conclusion == "inconclusive"
    with pytest.raises(AssertionError, match="every run differed"):
        assert_not_more_variable(compare({"old": [9] * 5, "new": [9] * 5}, "old", runs=9), fail_if_inconclusive=True)


def test_a_sheet_with_temperatures_for_names_a_helper_column_and_a_foreign_total(tmp_path):
    (path := tmp_path / "table.csv").write_text(",0,0.7,diff\na,1,3,2\nb,0,2,2\nc,2,6,4\nd,1,1,0\nYhteensa,4,12,8\n")
    found = compare(path, "0")
    assert [(name, each.prompts) for name, each in found.systems.items()] == [("0.7", 5)]
    assert ["'diff'" in found.warnings[0], "'Yhteensa' is the sum" in found.warnings[1]] == [True, True]


def test_a_data_frame_is_paired_by_prompt():
    import pandas

    frame = pandas.DataFrame({"prompt": ["a", "b", "c"], "old": [1, 5, 9], "new": [1, 5, 9]})
    for data in (frame, {"old": frame["old"], "new": frame["new"][::-1]}):
        assert compare(data, "old").systems["new"].conclusion == "identical"


def test_a_data_frame_has_its_prompts_in_any_column_or_in_its_index():
    import pandas

    frame = pandas.DataFrame({"new": [1, 2, 4, 3], "old": [1, 5, 9, 2], "other": [3] * 4, "Aufgabe": list("abcd")})
    for data in (
        frame,
        frame.set_index("Aufgabe"),
        frame.assign(Aufgabe=list("5678")),
        frame.rename(columns={"Aufgabe": "id"}).assign(id=[7, 8, 9, 3]),
    ):
        assert {name: each.mean for name, each in compare(data, "old").systems.items()} == {"new": 2.5, "other": 3}


def test_ids_beside_the_prompts_are_no_system_but_an_index_under_test_is(tmp_path):
    import pandas

    (path := tmp_path / "table.csv").write_text("Row ID,old index,new index,Prompt\n7,1,2,a\n3,4,6,b\n")
    for data in (path, pandas.read_csv(path)):
        assert {name: each.mean for name, each in compare(data, "old index").systems.items()} == {"new index": 4}


CELLS = {"old": ["3", "5", "4", "9"], "new": ["1", "2", "3", "4"], "text": ["a", "b", "1984", "d, e"]}
CELLS |= {"count": ["1", "2", "3", "4"], "ids": ["17", "4", "23", "8"], "gaps": ["odd", "", "", ""], "same": ["ok"] * 4}


@pytest.mark.parametrize(
    ("columns", "in_any_order"),
    [
        ({"Prompt": "text"}, True),
        ({"Aufgabe": "text"}, True),
        ({"": "text"}, True),
        ({"prompt": "ids"}, True),
        ({"Question no.": "count", "notes": "same"}, True),
        ({"question": "text", "id": "ids"}, True),
        ({"prompt": "text", "category": "same"}, True),
        ({"Aufgabe": "text", "Hinweis": "gaps"}, True),
        ({"Nummer": "count", "Hinweis": "same"}, False),
        ({"seed": "ids", "notes": "same"}, False),
    ],
    ids=str,
)
def test_the_prompts_may_stand_in_any_column(columns, in_any_order, tmp_path):
    columns = columns | {"old": "old", "new": "new"}
    for header in permutations(columns) if in_any_order else [list(columns)]:
        with (path := tmp_path / "table.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *zip(*(CELLS[columns[name]] for name in header), strict=True)])

        found = compare(path, "old").systems

        assert [(name, each.prompts, each.mean_difference) for name, each in found.items()] == [("new", 4, -2.75)], (
            header
        )


CLEAN = "prompt,old,new\na,1.5,1200\nb,2,3\nc,4,9.25\n"


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        b"Test of May;;\n\nPrompt; OLD ;new;\na;1,5;1.200;\n;;;\nb;2;3;\nc;4;9,25;\n",
        b',old,new,notes\na,1.5,"1,200",odd\nb,2,3,\nc,4,9.25,\nd,#N/A,5,\nMean,2,4,\nT-test (paired),,0.4,\n,2,3,\n',
        CLEAN.replace("b,", "Sum,").encode() + b"Total,7.5,1212.25",
        CLEAN.encode() + b"Total,7.5,1212.25\nAverage (n=3),2.5,404\nT-test result,,0.4\nNote: ten runs each,,",
        b"Test of May\nnew;old;prompt\n1.200;1,5;a\n3;2;b\n9,25;4;c\n404;2,5;Average\nNote: ten runs each;;",
    ],
)
def test_a_table_as_people_save_it(content, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    expected = compare({"old": [1.5, 2, 4], "new": [1200, 3, 9.25]}, "old").systems["new"]
    found = compare(path, "old").systems["new"]
    assert (found.prompts, found.mean, found.p_value) == (3, expected.mean, expected.p_value)


@pytest.mark.parametrize(
    ("content", "flags", "problem"),
    [
        (CLEAN.replace("9.25", "lots"), [], "line 4, column 'new': 'lots' is not a number"),
        (CLEAN.replace("9.25", "1e999"), [], "is not a number up to"),
        ("p;old;new\na;1.200;3\n", [], "may be a decimal or thousands"),
        ('p,old,new\na,"1,585",2\n', [], "may be a decimal or thousands"),
        ("p,old,new,new\na,1,2,3\n", [], "two columns are named 'new'"),
        ("p,older,new\na,1,2\n", [], "no system named 'old'; there are 'older', 'new'"),
        ("p,old\na,1\n", [], "no system to compare"),
        ("p,old,new\na,1,\nb,,2\n", [], "no prompt has a value for both"),
        ("old,new\n4,1\n2,7\n", [], "no column names the prompts"),
        ("", [], "it holds no numbers"),
        ("p,old,new\n" + "a,1,2\n" * 10_001, [], "the limits are 10,000 prompts"),
        (CLEAN, ["--alpha", "5"], "alpha must be"),
        (CLEAN, ["--margin", "nan"], "margin must be"),
        (CLEAN, ["--metric", "x"], "metric must be"),
        (CLEAN, ["--terms", "a,b"], "key items are for responses"),
        (CLEAN, ["--regex", "("], "not a regular expression"),
        (CLEAN, ["--json-path", "$["], "not a JSON path"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(content, flags, problem, tmp_path):
    (path := tmp_path / "table.csv").write_text(content)
    result = run(path, "--baseline", "old", *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr


def test_a_build_fails_when_variability_grows(sheet):
    flags = ([], ["--fail-if-grows"], ["--fail-if-inconclusive"])
    assert [run(sheet, "--baseline", "old", *each).exit_code for each in flags] == [0, 1, 1]
    assert run(sheet, "--baseline", "far", "--fail-if-grows").exit_code == 0

    def comparison(name, **settings):
        return compare({"old": BASE, "new": shifted(CASES[name][0])}, "old", **settings)

    with pytest.raises(AssertionError, match="new varies more than old"):
        assert_not_more_variable(comparison("far"))
    assert_not_more_variable(comparison("far", metric="confidence"))
    with pytest.warns(UserWarning, match="prompts to tell"):
        assert_not_more_variable(comparison("wide"))
    with pytest.raises(AssertionError, match="prompts to tell"):
        assert_not_more_variable(comparison("wide"), fail_if_inconclusive=True)


HOSTILE = [
    (system, prompt, f"{browser.MARKUP} {run if system != '=old' else 0}")
    for system in ("=old", f"\x1b[2J{browser.MARKUP}")
    for prompt in ("=1+1", "@SUM(A1)", "1/2", browser.MARKUP)
    for run in range(3)
]


def test_text_stays_text_in_the_terminal_and_the_sheet_which_reads_back(tmp_path):
    lines = [json.dumps(dict(zip(("system", "prompt", "response"), row, strict=True))) for row in HOSTILE]
    (stored := tmp_path / "responses.jsonl").write_text("\n".join(lines))

    first = run(stored, "--baseline", "=old", "--csv", tmp_path / "out.csv", "--self-check")

    rows = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig"))))
    assert [rows[0][1], *(row[0] for row in rows[1:4])] == ["'=old", "'=1+1", "'@SUM(A1)", "'1/2"]
    assert "\x1b" not in first.output
    assert "false alarm" in first.stdout
    [again] = compare(tmp_path / "out.csv", "=old").systems.values()
    assert (again.conclusion, again.mean_difference) == ("different", 2)


@pytest.mark.browser
def test_the_report_in_a_real_browser(tmp_path):
    comparison = compare(HOSTILE, "=old", self_check=True)
    comparison.write_report(path := tmp_path / "report.html")
    comparison.write_csv(tmp_path / "table.csv")

    with browser.opened(path) as (page, events):
        assert page.locator("#heatmap tbody th").all_inner_texts()[-1] == browser.MARKUP
        assert page.locator("#heatmap tbody td").all_inner_texts()[:2] == ["1", "3 \u25b2"]
        assert f"{browser.MARKUP} 2" in page.locator(".changed").inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        link = page.locator("#csv").get_attribute("href")
        assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
    assert base64.b64decode(link.partition(",")[2]) == (tmp_path / "table.csv").read_bytes()
