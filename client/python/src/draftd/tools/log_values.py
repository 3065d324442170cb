"""Checks the types of a log's values. An error names the field, and never shows its text."""

import json
from typing import Any, TypeVar

_T = TypeVar("_T")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def expect(value: Any, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        raise ValueError(f"{name} is {_shown(value)}, not {_KINDS[kind]}")
    return value


def optional(value: Any, kind: type[_T], name: str) -> _T:
    """Empty, if it is missing or null."""
    return kind() if value is None else expect(value, kind, name)


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    items = optional(unquoted(value), list, name)
    return [expect(unquoted(item), dict, f"an item of {name}") for item in items]


def token_ids(value: Any, name: str) -> list[int]:
    for token in expect(value, list, name):
        if type(token) is not int or not 0 <= token < 2**31:
            raise ValueError(f"{name} holds {_shown(token)}, which is not a token id")
    return list(value)


def unquoted(value: Any) -> Any:
    """Proxies and data sets often keep an object or a list as a string of JSON."""
    if not isinstance(value, str):
        return value
    try:
        inner = json.loads(value) if value.strip() else None
    except ValueError:
        return value
    return inner if isinstance(inner, dict | list | None) else value


def _shown(value: Any) -> str:
    return _KINDS.get(type(value)) or json.dumps(value)
