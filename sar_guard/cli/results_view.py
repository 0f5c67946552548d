"""Shows an evaluation's tables on a terminal."""

from collections.abc import Mapping, Sequence

from sar_guard.cli import shared
from sar_guard.offline.evaluation.results import Quality, Results
from sar_guard.offline.reports import tables


def show(results: Results) -> None:
    for result in results.sets:
        print(f"{result.name}: {shared.printable(tables.describe(result))}")
        _print_table(result.estimators)
        print(tables.describe_kinds(result))
        _print_rows(tables.KIND_HEADINGS, tables.kind_rows(result))
        _print_rows(tables.EVIDENCE_HEADINGS, tables.evidence_rows(result))
        for line in filter(None, [result.message, tables.describe_threshold(result)]):
            print(line)
        print(flush=True)
        for note in tables.notes(result):
            shared.warn(f"{result.name}: {note}")
    if results.mean:
        print("Mean over the sets")
        _print_table(results.mean)


def _print_table(qualities: Mapping[str, Quality]) -> None:
    ranked = tables.ranked(qualities)
    _print_rows(tables.HEADINGS, [tables.cells(name, quality) for name, quality in ranked if quality.auroc is not None])


def _print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Padded by hand: a table that fits itself to a narrow pipe cuts numbers short."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for name, *cells in zip(*columns, strict=True):
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
