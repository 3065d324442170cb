"""Turns chat logs into a trace for `draftd-trial` and `draftctl replay`, or into a corpus."""

import argparse
import hashlib
import itertools
import json
import pickle
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TextIO

from draftd import __version__
from draftd.options import fingerprint
from draftd.tools.log_files import Entry, read_log
from draftd.tools.log_formats import batch_half, exchanges
from draftd.tools.rendering import Chat, Exchange, Renderer
from draftd.tools.repeats import Repeats

_SECONDS_BETWEEN_PROGRESS = 3.0


def recording_of(exchange: Exchange, renderer: Renderer) -> dict[str, Any]:
    """One line of a trace. Raises ValueError if its tokens cannot be known."""
    prompt, response = renderer.tokens(exchange)
    if not prompt or not response:
        raise ValueError(f"the {'answer' if prompt else 'prompt'} is empty")
    # The turns of a conversation share what came before its first answer.
    opening: list[Any] = prompt
    if isinstance(exchange.prompt, Chat):
        messages = exchange.prompt.messages
        roles = [*(message["role"] for message in messages), "assistant"]
        opening = messages[: roles.index("assistant")]
    group = hashlib.sha256(json.dumps(opening, sort_keys=True).encode()).hexdigest()[:16]
    return {"group": group, "prompt": prompt, "response": response}


def _with_batches_joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A batch's requests and results are in separate files, in any order."""
    waiting: dict[tuple[str, bool], Entry] = {}
    for entry in entries:
        if (half := batch_half(entry.record)) is None:
            yield entry
        elif other := waiting.pop((half[0], not half[1]), None):
            request, result = (entry, other) if half[1] else (other, entry)
            yield Entry(result.place, request.record | result.record)
        elif half in waiting:
            cause = f"{waiting[half].place} has the same custom_id; give each batch's files in turn"
            yield Entry(entry.place, ValueError(cause))
        else:
            waiting[half] = entry
    for (_, is_request), entry in waiting.items():
        missing = "result" if is_request else "request"
        yield Entry(entry.place, ValueError(f"no log has the {missing} with its custom_id"))


class _Conversion:
    def __init__(self, tokenizer: Any, out: TextIO, only_answers: bool) -> None:
        self.written = self.skipped = self.repeated = 0
        self._renderer, self._out, self._only_answers = Renderer(tokenizer), out, only_answers
        self._repeats, self._last_shown = Repeats(), time.monotonic()

    def run(self, entries: Iterable[Entry], spool: IO[bytes]) -> None:
        """Which answers are repeats is known only after the last record. Until then they wait in
        `spool`, since the logs may be larger than memory, or be pipes."""
        count = 0
        for place, record in _with_batches_joined(entries):
            count += self._read(place, record, spool)
            self._show(f"{place}: {count} records read so far")
        spool.seek(0)
        for _ in range(count):
            place, found = pickle.load(spool)
            kept = self._repeats.kept(found)
            self.repeated += kept.count(False)
            for number, exchange in itertools.compress(enumerate(found, 1), kept):
                own_place = f"{place}: answer {number}" if len(found) > 1 else place
                self._write(own_place, exchange)
                self._show(f"{own_place}: {self.written} answers so far")

    def _read(self, place: str, record: Any, spool: IO[bytes]) -> bool:
        try:
            if isinstance(record, ValueError):
                raise record
            found = exchanges(record)
            saved = pickle.dumps((place, found))
            if found and self._repeats.note(record, found):
                return bool(spool.write(saved))
            self.repeated += len(found)
        except (ValueError, RecursionError) as error:
            self._skip(place, error)
        return False

    def _show(self, progress: str) -> None:
        if time.monotonic() - self._last_shown >= _SECONDS_BETWEEN_PROGRESS:
            self._last_shown = time.monotonic()
            print(progress, file=sys.stderr)

    def _write(self, place: str, exchange: Exchange) -> None:
        try:
            recording = recording_of(exchange, self._renderer)
        except (ValueError, RecursionError) as error:
            self._skip(place, error)
            return
        kept = {"tokens": recording["response"]} if self._only_answers else recording
        print(json.dumps(kept), file=self._out)
        self.written += 1

    def _skip(self, place: str, cause: Exception) -> None:
        print(f"{place}: skipped: {cause}", file=sys.stderr)
        self.skipped += 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-trace", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "logs",
        type=Path,
        nargs="+",
        help="JSON Lines or JSON, perhaps compressed: conversations, or requests and responses",
    )
    parser.add_argument(
        "--tokenizer", required=True, help="a name on the Hugging Face hub, or a folder"
    )
    parser.add_argument(
        "--chat-template",
        type=Path,
        help="a Jinja file, if the engine does not use the tokenizer's",
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--corpus", action="store_true", help='write only the answers, as {"tokens": [...]}'
    )
    flags = parser.parse_args()
    partial = flags.out.with_name(flags.out.name + ".tmp")
    try:
        for log in flags.logs:
            log.stat()  # So that a wrong name is seen before the others are converted.
            if flags.out.exists() and flags.out.samefile(log):
                raise ValueError("--out is one of the logs")
        from transformers import AutoTokenizer  # Slow, so not before the flags are checked.

        tokenizer = AutoTokenizer.from_pretrained(flags.tokenizer)
        if flags.chat_template:
            tokenizer.chat_template = flags.chat_template.read_text("utf-8-sig")
        partial.unlink(missing_ok=True)
        partial.touch(0o600)  # It holds users' text.
        logs = {log.resolve(): log for log in flags.logs}.values()  # Two patterns may name one.
        with partial.open("w") as out, tempfile.TemporaryFile(dir=partial.parent) as spool:
            conversion = _Conversion(tokenizer, out, flags.corpus)
            conversion.run((entry for log in logs for entry in read_log(log)), spool)
        if conversion.written == 0:
            raise ValueError("the logs hold no answers that can be used")
        partial.replace(flags.out)
    except (ImportError, OSError, ValueError) as error:
        partial.unlink(missing_ok=True)
        remedy = "; run pip install 'draftd[tools]'" if isinstance(error, ImportError) else ""
        sys.exit(f"draftd-trace: {error}{remedy}")
    if conversion.repeated:
        print(f"{conversion.repeated} copies of answers were left out", file=sys.stderr)
    counts = f"{conversion.written} answers; {conversion.skipped} skipped"
    print(f"{counts}; --tokenizer-id {fingerprint(tokenizer)}")
    sys.exit(1 if conversion.skipped else 0)
