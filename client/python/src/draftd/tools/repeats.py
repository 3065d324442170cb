"""Finds the answers that a log holds more than once, so that each counts once.

A log with a line for each call repeats the conversation so far on every line. The copies may differ
from the original: a caller drops old turns and reasoning, and rewrites earlier messages. But a
model may also really give the same answer twice, and then both count.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from draftd.tools.messages import Message
from draftd.tools.rendering import Chat, Exchange, Origin

# A shorter answer, such as "Yes.", is known again only after the same message.
_DISTINCT_LENGTH = 40
# An answer that follows more messages than this, its own and a rewritten one, is a stock phrase.
_MOST_QUESTIONS = 2
_NAMES_A_CALL = re.compile(r"(.*_)?(id|timestamp|time|created|at)|.*[a-z](Id|Time|At)|ts")


class _Turn(NamedTuple):
    """The digests that an answer in a conversation is known by."""

    conversation: bytes  # From its start to this answer.
    question: bytes  # The message before it.
    answer: bytes
    pair: bytes  # This answer and the one before it. Equal to `answer` for the first.
    is_long: bool

    def as_an_end(self) -> set[bytes]:
        """A later record may have dropped the answer before, or rewritten the question."""
        return {key + rest for key in (self.answer, self.pair) for rest in (self.question, b"")}


class Repeats:
    """Give every record to `note`, and only then each to `kept`. A log may be in any order."""

    def __init__(self) -> None:
        self._records: set[bytes] = set()
        self._counted: set[bytes] = set()  # The conversations whose last answer is in the trace.
        self._ends: Counter[bytes] = Counter()  # Of each record's last answer.
        self._questions: defaultdict[bytes, set[bytes]] = defaultdict(set)  # By answer.

    def note(self, record: Any, found: list[Exchange]) -> bool:
        """Returns False if the same record has come before. Leave that one out."""
        if (identity := _identity(record, found)) is not None:
            if identity in self._records:
                return False
            self._records.add(identity)
        for exchange in found if found[0].origin is Origin.CALL else found[-1:]:
            if not (turns := _turns(exchange)):
                continue
            self._ends.update(turns[-1].as_an_end())
            if exchange.origin is not Origin.HISTORY:
                self._counted.add(turns[-1].conversation)
            for turn in turns:
                if turn.is_long and len(self._questions[turn.answer]) <= _MOST_QUESTIONS:
                    self._questions[turn.answer].add(turn.question)
        return True

    def kept(self, found: list[Exchange]) -> list[bool]:
        """Whether each of a record's answers counts."""
        if found[0].origin is not Origin.HISTORY:
            return [True] * len(found)
        turns = _turns(found[-1])[-len(found) :]
        # Up to where another record ends, the conversation is that record's.
        ends = (n for n, turn in enumerate(turns[:-1], 1) if self._ends_another(turn, turns[-1]))
        kept = [False] * max(ends, default=0)
        for exchange, turn in list(zip(found, turns, strict=True))[len(kept) :]:
            is_copy = exchange.origin is Origin.HISTORY and turn.conversation in self._counted
            kept.append(not is_copy)
            self._counted.add(turn.conversation)
        return kept

    def _ends_another(self, turn: _Turn, own_end: _Turn) -> bool:
        is_distinct = turn.is_long and len(self._questions[turn.answer]) <= _MOST_QUESTIONS
        key = turn.pair if is_distinct else turn.pair + turn.question
        return self._ends[key] > (key in own_end.as_an_end())


def _identity(record: Any, found: list[Exchange]) -> bytes | None:
    """What copies of a record share. Two calls with no id and no time may both be real."""
    if found[0].origin is Origin.HISTORY:  # Two conversations do not stay the same by chance.
        return _digest(found[-1])
    if found[0].response_id:
        return _digest(found)
    is_named = isinstance(record, dict) and any(map(_NAMES_A_CALL.fullmatch, record))
    return _digest(record) if is_named or found[0].origin is not Origin.CALL else None


def _turns(exchange: Exchange) -> list[_Turn]:
    """One for each answer of the conversation that the exchange ends."""
    if not isinstance(exchange.prompt, Chat) or not isinstance(exchange.answer, dict):
        return []
    turns: list[_Turn] = []
    conversation = question = b""
    for place, message in enumerate([*exchange.prompt.messages, exchange.answer]):
        if message["role"] in ("system", "developer"):
            continue
        text = _said(message)
        said = _digest((message["role"], text))
        conversation = _digest((conversation, said))
        if message["role"] == "assistant" and place > 0:
            pair = _digest((turns[-1].answer, said)) if turns else said
            turns.append(_Turn(conversation, question, said, pair, len(text) >= _DISTINCT_LENGTH))
        question = said
    return turns


def _said(message: Message) -> str:
    """What is left of a message in every copy."""
    calls = [call["function"] for call in message.get("tool_calls", ())]
    text: str = message["content"].rpartition("</think>")[2].strip()
    return text + (json.dumps(calls, sort_keys=True) if calls else "")


def _digest(value: Any) -> bytes:
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.blake2b(text.encode(), digest_size=12).digest()
