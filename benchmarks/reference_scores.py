"""Runs `sar-guard score` on stored traces, and prints its largest differences from reference scores.

FOLDER holds files of traces and `expected.jsonl`, whose rows have `file`, `id`, `confidence` and a score
for each estimator. Other arguments go to `sar-guard score`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--tolerance", type=float, default=0.001)
    arguments, flags = parser.parse_known_args()

    expected = read(arguments.folder / "expected.jsonl")
    files = {row["file"] for row in expected}
    traces = {(file, trace["id"]): trace for file in files for trace in read(arguments.folder / file)}
    estimators = [key for key in expected[0] if key not in ("file", "id", "confidence")]
    printed = subprocess.check_output(
        [sys.executable, "-m", "sar_guard", "score", "-", *(f"--estimator={name}" for name in estimators), *flags],
        input="".join(json.dumps(traces[row["file"], row["id"]]) + "\n" for row in expected),
        text=True,
    )
    verdicts = map(json.loads, printed.splitlines())
    found = [verdict["scores"] | {"confidence": verdict["confidence"]} for verdict in verdicts]

    worst = {key: max(abs(a[key] - b[key]) for a, b in zip(found, expected, strict=True)) for key in found[0]}
    print(f"Largest difference over {len(expected)} traces:")
    for key, difference in worst.items():
        print(f"  {key:12} {difference:.6f}")
    sys.exit(max(worst.values()) > arguments.tolerance)


if __name__ == "__main__":
    main()
