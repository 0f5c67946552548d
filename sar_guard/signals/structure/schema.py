"""What a JSON schema says of one place in a structure."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

_WHOLE_TYPES: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}


class Shape:
    """`prompt` is where the keys are declared if there is no schema. With neither, every key counts as declared."""

    def __init__(self, *schemas: object, root: object = None, prompt: str | None = None) -> None:
        self._root, self._prompt = root or next(iter(schemas), None), prompt
        seen: set[int] = set()
        self._alternatives = [each for schema in schemas for each in self._flatten(schema, seen)]

    def declares(self, key: str) -> bool:
        """Any other key is the model's own writing, and so a part of its answer."""
        if isinstance(self._root, Mapping) and self._root.keys() - {"type"}:
            return any(key in _mapping(each.get("properties")) for each in self._alternatives)
        return self._prompt is None or bool(re.search(rf"(?<!\w){re.escape(key)}(?!\w)", self._prompt))

    def of_key(self, key: str) -> "Shape":
        found = (
            _mapping(each.get("properties")).get(key, each.get("additionalProperties")) for each in self._alternatives
        )
        return Shape(*found, root=self._root, prompt=self._prompt)

    def of_item(self, index: int) -> "Shape":
        found = ([*_list(each.get("prefixItems"))[index:], each.get("items")][0] for each in self._alternatives)
        return Shape(*found, root=self._root, prompt=self._prompt)

    @cached_property
    def choices(self) -> list[Any] | None:
        """The values that are allowed, if they can be listed."""
        listed: list[Any] = []
        for each in self._alternatives:
            types = _list(each.get("type")) or [each.get("type")]
            if "const" in each or "enum" in each:
                listed += [each["const"]] if "const" in each else _list(each["enum"])
            elif all(isinstance(name, str) and name in _WHOLE_TYPES for name in types):
                listed += [value for name in types for value in _WHOLE_TYPES[name]]
            elif "type" in each:
                return None
        return listed or None

    def _flatten(self, schema: object, seen: set[int]) -> Iterator[Mapping[str, Any]]:
        if not isinstance(schema, Mapping) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        if isinstance(reference := schema.get("$ref"), str):
            target = self._root
            for step in reference.split("/")[1:]:
                target = _mapping(target).get(step)
            yield from self._flatten(target, seen)
        for keyword in ("anyOf", "oneOf", "allOf"):
            for inner in _list(schema.get(keyword)):
                yield from self._flatten(inner, seen)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []
