"""Asks a live server questions about passages, and counts how many answers could be scored.

Each FILE is JSON Lines with `question` and `context`, such as XQuAD in any language.
"""

import argparse
import json
from collections import Counter
from itertools import islice
from pathlib import Path

from sar_guard import SARGuard, get_verdict
from sar_guard.cli.chat_models import served_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int, default=10)
    parser.add_argument("--similarity", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    arguments = parser.parse_args()

    guard = SARGuard(estimator=["sar", "cocoa"], similarity=arguments.similarity, timeout=600)
    guarded = guard.wrap(served_model(arguments.base_url, arguments.model, max_tokens=16, timeout=600))
    for file in arguments.files:
        counts = Counter()
        with file.open(encoding="utf-8-sig") as lines:
            for row in map(json.loads, islice(lines, arguments.rows)):
                message = guarded.invoke([("system", row["context"]), ("user", row["question"])])
                verdict = get_verdict(message)
                counts[verdict.reason or verdict.status] += 1
                counts["outside ASCII"] += not message.text.isascii()
        print(file.name, dict(counts), flush=True)


if __name__ == "__main__":
    main()
