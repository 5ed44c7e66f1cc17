"""Whether JSON has the shape that its schema asks for.

A schema comes from a caller, and is checked on the gateway's one thread. A full validator follows links and runs
patterns for as long as the schema tells it to. This one reads only types, choices, properties, items and local links,
and stops after a fixed number of steps. What it does not read, or does not reach, is taken to fit.
"""

from typing import Any

MAX_STEPS, MAX_DEPTH = 2000, 64

_TYPES = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
}
_KNOWN_TYPES = [name for names in _TYPES.values() for name in names]


class Conformance:
    """One answer's checks, which share one allowance of steps.

    >>> schema = {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]}
    >>> [Conformance().fits(value, schema) for value in ({"days": 3}, {"days": "3"}, {})]
    [True, False, False]
    """

    def __init__(self) -> None:
        self._steps_left = MAX_STEPS
        self._root: Any = None

    def fits(self, value: Any, schema: Any) -> bool:
        self._root = schema
        return self._fits(value, schema, 0)

    def _fits(self, value: Any, schema: Any, depth: int) -> bool:
        self._steps_left -= 1
        if not isinstance(schema, dict) or self._steps_left < 0 or depth > MAX_DEPTH:
            return schema is not False
        if value is None and schema.get("nullable"):
            return True
        if not _has_type(value, schema.get("type")) or value != schema.get("const", value):
            return False
        if (choices := self._listed(schema.get("enum"))) and value not in choices:
            return False
        if (options := self._listed(schema.get("anyOf") or schema.get("oneOf"))) and not any(
            self._fits(value, option, depth + 1) for option in options
        ):
            return False
        return self._has_required(value, schema) and all(
            self._fits(part, its_schema, depth + 1) for part, its_schema in self._parts(value, schema)
        )

    def _has_required(self, value: Any, schema: dict[str, Any]) -> bool:
        names = self._listed(schema.get("required")) if isinstance(value, dict) else []
        return all(name in value for name in names if isinstance(name, str))

    def _parts(self, value: Any, schema: dict[str, Any]) -> list[tuple[Any, Any]]:
        """Each further value that must fit, with its schema."""
        parts = [(value, each) for each in self._listed(schema.get("allOf"))]
        if isinstance(link := schema.get("$ref"), str):
            parts.append((value, self._linked(link)))
        if isinstance(value, list) and "prefixItems" not in schema:
            parts += [(item, schema.get("items")) for item in value[: max(self._steps_left, 0)]]
        elif isinstance(value, dict) and len(value) <= self._steps_left:
            declared = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
            other = None if "patternProperties" in schema else schema.get("additionalProperties")
            parts += [(item, declared.get(name, other)) for name, item in value.items()]
        return parts

    def _linked(self, link: str) -> Any:
        start, *path = link.split("/", MAX_DEPTH)
        schema = self._root if start == "#" else None
        for name in path:
            schema = schema.get(name) if isinstance(schema, dict) else None
        return schema

    def _listed(self, value: Any) -> list[Any]:
        """The list, or an empty one if it is no list or too long to read."""
        if not isinstance(value, list) or len(value) > self._steps_left:
            return []
        self._steps_left -= len(value)
        return value


def _has_type(value: Any, declared: Any) -> bool:
    own = _TYPES[int if isinstance(value, float) and value.is_integer() else type(value)]
    names = declared[: len(_KNOWN_TYPES)] if isinstance(declared, list) else [declared]
    return any(name in own or name not in _KNOWN_TYPES for name in names)
