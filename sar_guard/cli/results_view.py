"""Shows an evaluation's tables on a terminal."""

from collections.abc import Mapping

from sar_guard.cli import shared
from sar_guard.offline.evaluation.results import Quality, Results
from sar_guard.offline.reports import tables


def show(results: Results) -> None:
    for result in results.sets:
        print(f"{result.name}: {tables.describe(result)}")
        _print_table(result.estimators)
        for line in filter(None, [result.message, tables.describe_threshold(result)]):
            print(line)
        print(flush=True)
        for note in tables.notes(result):
            shared.warn(f"{result.name}: {note}")
    if results.mean:
        print("Mean over the sets")
        _print_table(results.mean)


def _print_table(qualities: Mapping[str, Quality]) -> None:
    """Padded by hand: a table that fits itself to a narrow pipe cuts numbers short."""
    rows = [tables.cells(name, quality) for name, quality in tables.ranked(qualities) if quality.auroc is not None]
    columns = [column for column in zip(tables.HEADINGS, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for name, *cells in zip(*columns, strict=True):
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
