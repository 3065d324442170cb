"""Reads the JSON records of a log, however it was saved."""

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from draftd.tools.log_values import json_values

_TIME = re.compile(rb"\A\[\d{4}-[^\]]*\] (?=\{)")  # SGLang puts one before each record.
# More bad lines in a row than this are text of another kind, and are reported as one.
_MOST_BAD_LINES = 10
# By how a file starts. It is not read, and this only names it.
_OTHER_FORMATS = {
    rb"PAR1": "Parquet",
    rb"ARROW1|\xff\xff\xff\xff": "Arrow",
    rb"Obj\x01": "Avro",
    rb"SQLite format": "an SQLite database",
    rb"PK\x03\x04": "a zip archive",
    rb".{257}ustar": "a tar archive",
    rb"\x04\x22\x4d\x18": "LZ4",
    rb"\xff\xfe|\xfe\xff|[\[{]\0|\0[\[{]": "UTF-16",
    rb"(?!\s*[\[{]).*\0": "binary",
}


class Entry(NamedTuple):
    place: str  # Such as "chats.jsonl:12".
    record: Any  # A ValueError, if it could not be read.


def read_log(path: Path) -> Iterator[Entry]:
    """The file holds JSON Lines, a JSON array, or indented JSON, and may be compressed. Raises
    OSError if it cannot be opened."""
    from xopen import xopen  # Here, so that the command can say what to install.

    with xopen(path, "rb", threads=0) as file:
        try:
            yield from _entries(path, file)
        except Exception as error:  # Each decompressor has errors of its own.
            yield Entry(str(path), ValueError(f"the rest cannot be read: {error}"))


def _entries(path: Path, file: BinaryIO) -> Iterator[Entry]:
    head = file.peek(1)[:1024].removeprefix(codecs.BOM_UTF8)  # type: ignore[attr-defined]
    for start, name in _OTHER_FORMATS.items():
        if re.match(start, head, re.DOTALL):
            yield Entry(str(path), ValueError(f"it is {name}; save it as JSON Lines in UTF-8"))
            return
    lines = ((number, line.removeprefix(codecs.BOM_UTF8)) for number, line in enumerate(file, 1))
    filled = ((number, line) for number, line in lines if line.strip())
    number, opening = next(filled, (0, b""))
    if _opens_a_document(opening):
        yield from _documents(path, b"\n" * (number - 1) + opening + file.read())
    elif opening:
        yield from _lines(path, itertools.chain([(number, opening)], filled))


def _opens_a_document(line: bytes) -> bool:
    is_open = re.match(rb'\s*(\[\s*(\{|\[|\Z)|\{\s*("\w+":\s*\[\s*)?\Z)', line)
    return bool(is_open) and isinstance(_parsed(line), ValueError)


def _parsed(line: bytes) -> Any:
    try:
        value = json.loads(_TIME.sub(b"", line).decode())
    except (ValueError, RecursionError) as error:
        return _cause(error)
    return value if isinstance(value, dict | list) else ValueError("it is not a JSON object")


def _lines(path: Path, lines: Iterable[tuple[int, bytes]]) -> Iterator[Entry]:
    values = ((number, _parsed(line)) for number, line in lines)
    for is_bad, run in itertools.groupby(values, lambda pair: isinstance(pair[1], ValueError)):
        if is_bad:
            yield from _bad_lines(path, run)
            continue
        for number, value in run:
            if (records := _records_in(value)) is None:
                yield Entry(f"{path}:{number}", value)
            for index, record in enumerate(records or (), 1):
                yield Entry(f"{path}:{number}: record {index}", record)


def _bad_lines(path: Path, run: Iterator[tuple[int, ValueError]]) -> Iterator[Entry]:
    start = list(itertools.islice(run, _MOST_BAD_LINES))
    if last := max((number for number, _ in run), default=0):
        number, cause = start[0]
        summary = f"these lines are not JSON Lines, but CSV or other text. Of the first, {cause}"
        yield Entry(f"{path}:{number}-{last}", ValueError(summary))
    else:
        yield from (Entry(f"{path}:{number}", cause) for number, cause in start)


def _documents(path: Path, content: bytes) -> Iterator[Entry]:
    numbers = itertools.count(1)
    try:
        for value in json_values(content.decode()):
            records = _records_in(value)
            for record in [value] if records is None else records:
                yield Entry(f"{path}: record {next(numbers)}", record)
    except json.JSONDecodeError as error:
        yield Entry(f"{path}:{error.lineno}", ValueError(f"{_cause(error)}; the rest is not read"))
    except (ValueError, RecursionError) as error:
        yield Entry(str(path), _cause(error))


def _records_in(value: Any) -> list[Any] | None:
    """Those of an array, or of a page from a gateway's API. A list of messages is one record."""
    if isinstance(value, dict) and value.keys() <= {"data", "error", "meta"}:
        value = value.get("data")
    if not isinstance(value, list) or not value:
        return None
    return None if isinstance(value[0], dict) and value[0].keys() & {"role", "from"} else value


def _cause(error: Exception) -> ValueError:
    if isinstance(error, UnicodeDecodeError):
        return ValueError(f"it is not UTF-8, at byte {error.start + 1}")
    if isinstance(error, json.JSONDecodeError):
        return ValueError(f"it is not JSON: {error.msg}, at column {error.colno}")
    return ValueError(f"it cannot be read as JSON: {error}")
