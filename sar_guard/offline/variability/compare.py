"""`compare`: from responses or a table to a conclusion for each system."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np

from sar_guard.core.errors import logger
from sar_guard.core.limits import MAX_RUNS, check_count
from sar_guard.models.loading import DEFAULT_ENTAILMENT
from sar_guard.models.similarity.registry import LazyModel, SimilaritySource
from sar_guard.offline.data_file import DataError, Grid, column_key, read_rows_or_grid
from sar_guard.offline.variability import conclusions, paired_test, responses
from sar_guard.offline.variability.comparison import Comparison, Conclusion, Difference
from sar_guard.offline.variability.items import Extractor, Items, extractor
from sar_guard.offline.variability.metrics import FEWEST_RUNS, table_of_responses
from sar_guard.offline.variability.self_check import self_check as checked
from sar_guard.offline.variability.table import METRICS, Table, listed
from sar_guard.offline.variability.table_file import numbers_of_frame, table_of_grid, table_of_mapping

_MARGIN_SHARE = 0.1
_SUSPECT_SHARE_AT_THE_TOP = 0.5
_LEAST_SUSPECT_TOP = 5


def compare(
    data: str | os.PathLike[str] | Iterable[Any] | Mapping[str, Any],
    baseline: str,
    *,
    items: Items = None,
    metric: str | None = None,
    alpha: float = 0.05,
    margin: float | None = None,
    runs: int | None = None,
    self_check: bool = False,
    entailment: SimilaritySource = DEFAULT_ENTAILMENT,
    encoding: str | None = None,
) -> Comparison:
    """Tell whether each system's answers vary more than the baseline's.

    ```python
    responses = collect({"old": old_chain, "new": new_chain}, prompts, runs=10)
    print(compare(responses, "old", items=["Paris", "Lyon", "Nice"]))
    ```

    Args:
        data: The responses from `collect`; or a ready table, with each system's number for each prompt; or a file of
            either.
        baseline: The name of the system that the others are compared with.
        items: What counts in a response. A list of terms counts those, in the order in which they appear. A compiled
            regular expression counts its matches, or their groups. A JSON path such as `"$.items[*].name"` counts the
            values there. You can also pass a function from the text to a list. By default the whole text counts,
            without its case and spacing.
        metric: What is measured for each prompt. The default, `"lists"`, counts the distinct ordered lists of items,
            and `"sets"` ignores their order. `"meanings"` counts the groups of texts that entail each other.
            `"entropy"` is that of the lists, in bits, so that one stray run counts for less than an even split.
            `"confidence"` is the guard's mean confidence, where a lower one counts as varying more. For a ready table,
            name what it holds.
        alpha: The chance of a false alarm that you accept, over all systems together.
        margin: The smallest difference that matters to you. The default is a tenth of the baseline's mean, but at least
            0.5 for a count, 0.1 bit for entropy and 0.02 for confidence.
        runs: For a ready table, the runs behind each count, which is the highest that a count can be.
        self_check: Run 2,000 trials on these data with no true change. They show how often a false alarm is raised, and
            the least change that is caught four times in five.
        entailment: The model that groups the texts for `"meanings"`.
        encoding: The encoding of the file. UTF-8 and UTF-16 are found without it.

    Raises:
        ValueError: A setting is wrong, or the data cannot be used.
    """
    check_settings(metric, alpha, margin, runs)
    extract = None if items is None else extractor(items)
    table = _table(data, baseline, metric, extract, LazyModel("entailment", entailment, "auto", "auto"), encoding)
    baseline = table.system_named(baseline)
    _set_ceilings(table, runs)
    differences = _differences(table, baseline)
    if margin is None:
        margin = max(_MARGIN_SHARE * abs(float(np.nanmean(table.columns[baseline]))), table.metric.least_margin)
    tests = {name: paired_test.t_test(own) for name, own in differences.items() if len(own) > 1}
    adjusted = dict(
        zip(tests, paired_test.holm(np.array([test.p_value for test in tests.values()])).tolist(), strict=True)
    )
    systems = {}
    for name, own in differences.items():
        found = _described(table, name, baseline, own)
        if name in tests:
            found = _judged(found, own, tests[name], adjusted[name], margin, alpha, alpha / len(tests))
        if name in tests and self_check:
            found = replace(found, self_check=checked(table, name, baseline, margin, alpha, alpha / len(tests)))
        systems[name] = replace(found, summary=conclusions.summary(name, baseline, found, table.metric, margin))
        if found.conclusion == "different" and (found.p_permutation or 0) >= alpha:
            table.warnings.append(f"the permutation test does not bear out that {name!r} differs; add prompts")
    for warning in table.warnings:
        logger.warning("sar-guard: %s", warning)
    return Comparison(baseline, table.metric.name, float(alpha), float(margin), systems, table.warnings, table)


def check_settings(metric: str | None, alpha: float, margin: float | None, runs: int | None) -> None:
    if metric is not None and metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}")
    if not isinstance(alpha, Real) or not 1e-12 <= alpha < 0.5:
        raise ValueError(f"alpha must be above 0 and below 0.5, such as 0.05, not {alpha!r}")
    if margin is not None and (not isinstance(margin, Real) or not 0 <= margin < math.inf):
        raise ValueError(f"margin must be a finite number from 0, not {margin!r}")
    if runs is not None:
        check_count("runs", runs, FEWEST_RUNS, MAX_RUNS)


def _table(
    data: Any, baseline: str, metric: str | None, extract: Extractor | None, entailment: LazyModel, encoding: str | None
) -> Table:
    if isinstance(data, str | os.PathLike):
        data = read_rows_or_grid(Path(data), responses.KNOWN_COLUMNS | {column_key(baseline)}, encoding)
    elif hasattr(data, "to_dict"):  # A pandas DataFrame.
        are_responses = responses.are_responses(data)
        data = responses.rows_of(data.to_dict("records")) if are_responses else numbers_of_frame(data, baseline)
    elif not isinstance(data, Mapping):
        data = responses.rows_of(data)
    if isinstance(data, Grid) and responses.are_responses(data.header):
        data = data.data_rows(responses.KNOWN_COLUMNS)
    if not isinstance(data, Grid | Mapping):
        found = (responses.response_of(row, with_confidence=metric == "confidence") for row in data)
        return table_of_responses(found, METRICS[metric or "lists"], extract or extractor(None), entailment)
    if extract:
        raise DataError("key items are for responses, with the columns system, prompt and response; this is a table")
    return table_of_grid(data, baseline, metric) if isinstance(data, Grid) else table_of_mapping(data, metric)


def _set_ceilings(table: Table, runs: int | None) -> None:
    if table.redeal or table.metric.name == "confidence":
        return
    values = np.concatenate(list(table.columns.values()))
    top = float(np.nanmax(values, initial=0))
    if runs is not None:
        ceiling = math.log2(runs) if table.metric.name == "entropy" else runs
        if top > ceiling + 0.01:
            raise DataError(f"{runs} runs cannot give the value {top:g}")
        table.ceilings = np.full(len(table.prompts), ceiling, dtype=float)
    elif table.metric.is_count and top >= _LEAST_SUSPECT_TOP and (values == top).mean() >= _SUSPECT_SHARE_AT_THE_TOP:
        table.warnings.append(f"many counts are {top:g}; if that is the number of runs, they are at their ceiling")


def _differences(table: Table, baseline: str) -> dict[str, Any]:
    found = {}
    for name in (name for name in table.columns if name != baseline):
        if not (rows := table.paired_rows(name, baseline)):
            raise DataError(
                f"no prompt has a value for both {name!r} and {baseline!r}"
                + (f"; each needs {FEWEST_RUNS} runs or more of the same prompt" if table.redeal else "")
            )
        if dropped := [table.prompts[row] for row in sorted({*range(len(table.prompts))} - {*rows})]:
            table.warnings.append(f"for {name!r}, a value is missing on {listed(dropped)}; that pair is dropped")
        found[name] = paired_test.differences_of(table.columns[name][rows], table.columns[baseline][rows])
    if not found:
        raise DataError(f"there is no system to compare with {baseline!r}")
    return found


def _described(table: Table, name: str, baseline: str, differences: Any) -> Difference:
    rows, at_ceiling = table.paired_rows(name, baseline), None
    own, other, mean = table.columns[name][rows], table.columns[baseline][rows], float(differences.mean())
    if table.ceilings is not None:
        at_ceiling = int((np.maximum(own, other) >= table.ceilings[rows] - 0.005).sum())
    if at_ceiling:
        table.warnings.append(
            f"{name!r} or {baseline!r} is at the ceiling, the number of runs, on {at_ceiling} of {len(rows)} prompts;"
            " use more runs, or fewer key items"
        )
    return Difference(
        conclusion="inconclusive",
        summary="",
        prompts=len(rows),
        mean=float(own.mean()),
        baseline_mean=float(other.mean()),
        mean_difference=mean,
        is_more_variable=mean > 0 if table.metric.grows_with_variability else mean < 0,
        at_ceiling=at_ceiling,
    )


def _judged(
    found: Difference, own: Any, test: paired_test.Tested, adjusted: float, margin: float, alpha: float, level: float
) -> Difference:
    conclusion = cast(Conclusion, str(paired_test.conclusions(test, adjusted < alpha, margin, alpha)))
    if conclusion == "equivalent" and found.is_capped:
        conclusion = "inconclusive"
    found = replace(found, conclusion=conclusion, p_permutation=paired_test.permutation_p(own))
    if not test.deviation:  # A t-test would divide by zero.
        return replace(found, interval=None if conclusion == "inconclusive" else (found.mean_difference,) * 2)
    wants_prompts = conclusion == "inconclusive" and not found.is_capped
    return replace(
        found,
        interval=paired_test.interval(test, alpha),
        effect_size=float(test.mean / test.deviation),
        p_value=float(test.p_value),
        p_adjusted=adjusted,
        p_equivalence=float(paired_test.equivalence_p(test, margin)),
        prompts_needed=paired_test.prompts_needed(test, margin, level) if wants_prompts else None,
    )
