"""A uniformly random sample of a stream of rows, which a later run can go on with or enlarge.

A hash of the seed and a row's key gives the row its rank, and the sample is the rows of lowest rank. So it does not
depend on the order of the files, a smaller sample is the start of a larger, and the first rows are a random sample too.
"""

import heapq
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

from sar_guard.offline.data_file import DataError
from sar_guard.offline.labelling.rows import Row, key_of, persons_labels


class Sample(NamedTuple):
    rows: list[Row]
    drawn_from: int


def draw(rows: Iterable[Row], size: int, seed: int, labelled: Collection[str] = ()) -> Sample:
    """`labelled` are the keys of earlier runs. If a log has grown since, its new rows are drawn at the same rate."""
    reached = max((_rank(key, seed) for key in labelled), default=-1)
    most = size + len(labelled)
    held: dict[int, Row] = {}
    highest: list[int] = []
    count = within_reach = 0
    for row in rows:
        if (rank := _rank(key_of(row), seed)) in held:
            held[rank] = _merged(held[rank], row)
            continue
        count, within_reach = count + 1, within_reach + (rank <= reached)
        held[rank] = row
        if len(held) <= most:
            heapq.heappush(highest, -rank)
        else:
            del held[-heapq.heappushpop(highest, -rank)]
    if within_reach > most:
        raise DataError(
            "the files hold many rows that were not there for the last run, and the labels would be no random sample"
            f" of them; go on with --sample {within_reach}, or choose another file with -o"
        )
    return Sample([held[rank] for rank in sorted(held)[: max(size, within_reach)]], count)


def _rank(key: str, seed: int) -> int:
    return int.from_bytes(blake2b(f"{seed} {key}".encode(), digest_size=16).digest())


def _merged(first: Row, second: Row) -> Row:
    """A sheet has a person's labels, and its log has more of the record."""
    labels = persons_labels(first)
    if any(labels.get(name, label) != label for name, label in persons_labels(second).items()):
        raise DataError(f"the answer with the id {first['id']!r:.60} is labelled both right and wrong")
    poorer, richer = sorted((first, second), key=lambda row: ("time" in row, "samples" in row))
    added = {name: poorer[name] for name in ("answers", "judge") if name in poorer}
    return added | richer | labels | persons_labels(second)
