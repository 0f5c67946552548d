"""Enriched traces, in the halves of the sets that they were made from."""

from benchmarks.conversation.sets import read, rows_of
from sar_guard.core.evidence import SECOND_OPINION


def enriched(folder, work, name, half):
    """`work` may hold only some of the rows. Those with a second opinion are in a file of their own."""
    paths = (work / f"{name}.jsonl", work / f"{name}.second.jsonl")
    found = {row["id"]: row for path in paths if path.exists() for row in read(path)}
    return [found[row["id"]] | {"correct": row["correct"]} for row in rows_of(folder, name, half) if row["id"] in found]


def has_second(row):
    return SECOND_OPINION in row.get("inquiries", {})


def without_second(row):
    return row | {
        "inquiries": {name: each for name, each in row.get("inquiries", {}).items() if name != SECOND_OPINION}
    }
