"""JSON as text: telling it from prose, and writing it for the wire."""

import json
import re

OPENING = re.compile(r"\s*+(?:```\w*\s*)?(?=[{\[])")
DECODER = json.JSONDecoder(strict=False)


def is_json(text: str) -> bool:
    """Whether it is a whole object or list, perhaps in a code fence."""
    if not (opening := OPENING.match(text)):
        return False
    try:
        return text[DECODER.raw_decode(text, opening.end())[1] :].strip() in ("", "```")
    except (RecursionError, ValueError):
        return False


def to_json(value: object) -> bytes:
    """In ASCII, which can hold half a surrogate pair too."""
    return json.dumps(value, separators=(",", ":")).encode()
