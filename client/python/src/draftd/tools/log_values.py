"""Checks a log's values. An error names the field, and never shows its text."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

Record = dict[str, Any]

_T = TypeVar("_T")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"[\w.:/@+=-]{0,64}", re.ASCII)

# Fields that say something about a message, and that the model neither read nor wrote.
_NOTE = re.compile(
    r"(.*_)?(id|at|date|time|timestamp|model|meta|metadata|usage|status|type|signatures?|logprobs"
    r"|hash|reason|error|filter_results?|filter_offsets)|.*[a-z](Id|At|Time)"
    r"|annotations|cache_control|cachePoint|caller|categories|citations|comment|container"
    r"|context_management|country|created|diagnostics|extra_content|feedback|header|label|language"
    r"|notes?|parsed|parsed_arguments|parsed_output|prompt_cache_breakpoint|rating"
    r"|routed_experts|source|state|stop_details|stop_sequence|streamed_data|tags|tool_name"
    r"|weight_versions"
)
# Under a name like these, even one word is a part of the conversation.
_PART = re.compile(
    "attach|audio|call|channel|content|file|image|part|reason|recipient|text|think|thought"
    "|tool|video|arg|output|answer|message|prompt"
)

# What loggers write in the place of a whole text, and where they have cut one.
_REDACTED = re.compile(
    r"redacted[-_]by[-_]\w+|__redacted__|\[object object\]|[<\[(*]*redacted[>\])*]*"
    r"|<(fully masked|nonetype|truncated due).*>",
    re.IGNORECASE,
)
_SHORTENED = re.compile(r"\(litellm_truncated |\.\.\.truncated by litellm|@@@langfuseMedia:")
# A caller may really send such words in the place of a long result, but a model does not say them.
_LEFT_OUT = re.compile(
    r"\A\*{4,}\Z|\A[<\[(*]+(\w+ )?(redacted|masked|omitted|filtered|scrubbed)\b.{0,60}[>\])*]\Z"
    r"|[<\[(][^<\[(]{0,20}truncated[^>\])]{0,40}[>\])]\W{0,4}\Z",
    re.IGNORECASE,
)


def expect(value: Any, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        raise ValueError(f"{name} is {_shown(value)}, not {_KINDS[kind]}")
    return value


def optional(value: Any, kind: type[_T], name: str) -> _T:
    """Empty, if it is missing or null."""
    return kind() if value is None else expect(value, kind, name)


def objects(value: Any, name: str) -> list[Record]:
    items = optional(unquoted(value), list, name)
    return [expect(unquoted(item), dict, f"an item of {name}") for item in items]


def token_ids(value: Any, name: str) -> list[int]:
    for token in expect(value, list, name):
        if type(token) is not int or not 0 <= token < 2**31:
            raise ValueError(f"{name} holds {_shown(token)}, which is not a token id")
    return list(value)


def first(record: Record, names: Collection[str]) -> Any:
    return next((record[name] for name in names if record.get(name) is not None), None)


def unquoted(value: Any) -> Any:
    """Proxies and data sets often keep an object or a list as a string of JSON, even twice over."""
    inner = value
    try:
        while isinstance(inner, str):
            inner = json.loads(inner) if inner.strip() else None
    except ValueError:
        return value
    return inner if isinstance(inner, dict | list | None) else value


def json_values(text: str) -> Iterator[Any]:
    """Those that follow each other in the text. Raises JSONDecodeError at anything else."""
    decoder, end = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(text, start)
        yield value


def texts(value: Any) -> Iterator[str]:
    """All that it holds at any depth, without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def unknown(what: str, name: Any) -> ValueError:
    """`name` is a field's, a type's or a role's. It is shown only if it is one word."""
    is_word = isinstance(name, str) and _WORD.fullmatch(name)
    return ValueError(
        f"it has the unknown {what} {name!r}" if is_word else f"it has an unknown {what}"
    )


def refuse_unknown(item: Record, known: Collection[str], name: str) -> None:
    """Raises ValueError if another field may hold text that the model read or wrote. A number, or
    one word such as an id, cannot."""
    for key, value in item.items():
        if key in known or _NOTE.fullmatch(key) or not any(texts(value)):
            continue
        if not isinstance(value, str) or not _WORD.fullmatch(value) or _PART.search(key.lower()):
            raise unknown(f"{name} field", key)


def refuse_placeholders(value: Any, is_answer: bool = False) -> None:
    """Raises ValueError if a logger has replaced or shortened any text in it."""
    for text in texts(value):
        if _REDACTED.fullmatch(text.strip()):
            raise ValueError("a logger has redacted its text")
        if _SHORTENED.search(text) or (is_answer and _LEFT_OUT.search(text.strip()[-100:])):
            raise ValueError("a logger has left out a part of its text")


def _shown(value: Any) -> str:
    return _KINDS.get(type(value)) or json.dumps(value)
