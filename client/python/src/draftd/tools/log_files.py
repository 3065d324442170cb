"""Reads the JSON records of a log, however it was saved."""

import codecs
import gzip
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open}
_SPACE = re.compile(r"\s*")
_TIME = re.compile(r"\A\[\d{4}-[^\]]*\] (?=\{)")  # SGLang puts one before each record.


class Entry(NamedTuple):
    place: str  # Such as "chats.jsonl:12".
    record: Any  # A ValueError, if it could not be read.


def read_log(path: Path) -> Iterator[Entry]:
    """The file holds JSON Lines, a JSON array, or indented JSON, and may be a .gz or an .xz.
    Raises OSError if it cannot be opened."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            yield from _entries(path, file)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            yield Entry(str(path), ValueError(f"the rest cannot be read: {error}"))


def _entries(path: Path, file: Any) -> Iterator[Entry]:
    lines = ((number, line.removeprefix(codecs.BOM_UTF8)) for number, line in enumerate(file, 1))
    filled = ((number, line) for number, line in lines if line.strip())
    number, first = next(filled, (0, b""))
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in first[:2]:
        yield Entry(str(path), ValueError("it is UTF-16 or binary; save it as UTF-8"))
    elif first.strip() == b"{" or re.match(rb"\s*\[\s*([{\[\]]|$)", first):
        yield from _documents(path, b"\n" * (number - 1) + first + file.read())
    elif first:
        yield from _lines(path, itertools.chain([(number, first)], filled))


def _lines(path: Path, lines: Iterable[tuple[int, bytes]]) -> Iterator[Entry]:
    for number, line in lines:
        try:
            record = json.loads(_TIME.sub("", line.decode()))
        except (ValueError, RecursionError) as error:
            record = _cause(error)
        yield Entry(f"{path}:{number}", record)


def _documents(path: Path, content: bytes) -> Iterator[Entry]:
    numbers, end = itertools.count(1), 0
    try:
        text = content.decode()
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = json.JSONDecoder().raw_decode(text, start)
            for record in value if _holds_records(value) else [value]:
                yield Entry(f"{path}: record {next(numbers)}", record)
    except json.JSONDecodeError as error:
        yield Entry(f"{path}:{error.lineno}", ValueError(f"{_cause(error)}; the rest is not read"))
    except (ValueError, RecursionError) as error:
        yield Entry(str(path), _cause(error))


def _holds_records(value: Any) -> bool:
    """A list of messages is one record."""
    return isinstance(value, list) and not (
        value and all(isinstance(item, dict) and "role" in item for item in value)
    )


def _cause(error: Exception) -> ValueError:
    if isinstance(error, UnicodeDecodeError):
        return ValueError(f"it is not UTF-8, at byte {error.start + 1}")
    if isinstance(error, json.JSONDecodeError):
        return ValueError(f"it is not JSON: {error.msg}, at column {error.colno}")
    return ValueError(f"it cannot be read as JSON: {error}")
