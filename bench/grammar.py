"""What grammars cost a step, and what hostile ones cost other clients, against a running daemon.

It replays a trace whose lines have a "schema", with the Python Drafter, and checks each drafted
token with llguidance, a second grammar library.
"""

import argparse
import base64
import itertools
import json
import lzma
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llguidance
import numpy as np

from draftd import Connection, Drafter, Drafts, Grammar, Options, Vocabulary

Line = dict[str, Any]


def lines_of(path: Path) -> list[bytes]:
    data = path.read_bytes()
    return (lzma.decompress(data) if path.suffix == ".xz" else data).splitlines()


def read_tokens(path: Path, end: int) -> list[bytes]:
    texts = {int(id): base64.b64decode(text) for text, id in map(bytes.split, lines_of(path))}
    return [texts.get(id, b"") for id in range(max(end, *texts) + 1)]


def replay(
    flags: argparse.Namespace,
    drafter: Drafter,
    trace: list[Line],
    vocabulary: Vocabulary | None,
    inspect: Callable[[Line, int, Drafts, int], None] | None = None,
) -> tuple[list[float], float]:
    """Returns the times of the steps with a full batch, and the tokens per step. With `inspect`
    the steps wait for grammars, and it gets each line, its length so far, the drafts and a row."""
    waiting, times, tokens, steps = list(range(len(trace)))[::-1], [], 0, 0
    done: dict[int, int] = {}
    sent: dict[int, int] = {}
    while waiting or done:
        while waiting and len(done) < flags.batch:
            id = waiting.pop()
            schema = trace[id]["schema"]
            grammar = Grammar(vocabulary, json_schema=schema) if vocabulary else None
            options = Options(corpus="grammar-bench", publish="running", grammar=grammar)
            drafter.open(id, trace[id]["prompt"], options)
            done[id], sent[id] = 1, 0
        ids = list(done)
        parts = [trace[id]["response"][sent[id] : done[id]] for id in ids]
        columns = ids, list(map(len, parts)), list(itertools.chain(*parts))
        arrays = [np.array(column) for column in columns]
        start = time.perf_counter()
        drafts = drafter.step(*arrays, wait_for_index=inspect is not None)
        if len(ids) == flags.batch:
            times.append(time.perf_counter() - start)
        for row, id in enumerate(ids):
            if inspect:
                inspect(trace[id], done[id], drafts, row)
            rest = trace[id]["response"][done[id] :]
            right = (a == b for a, b in zip(drafts[row], rest, strict=False))
            gained = min(len(rest), 1 + sum(itertools.takewhile(bool, right)))
            sent[id], done[id] = done[id], done[id] + gained
            tokens, steps = tokens + gained, steps + 1
            if gained == len(rest):
                drafter.append([id], [gained], rest)
                drafter.close(id)
                del done[id]
    drafter.submit().result()
    Connection(flags.server).drop_corpus("grammar-bench")
    return times[1:], tokens / steps


class Judge:
    """Counts the drafted tokens that llguidance does not allow."""

    def __init__(self, tokens: list[bytes], end: int) -> None:
        self.tokens, self.eos_token_id, self.bos_token_id = tokens, end, None
        self.special_token_ids = [end]
        self._by_byte = {text[0]: id for id, text in enumerate(tokens) if len(text) == 1}
        self._tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self))
        self.drafted = self.illegal = 0

    def __call__(self, text: bytes) -> list[int]:
        """llguidance wants a way to tokenize."""
        return [self._by_byte[byte] for byte in text]

    def inspect(self, line: Line, length: int, drafts: Drafts, row: int) -> None:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(line["schema"])
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        text = line["response"][:length] + drafts[row].tolist()
        self.drafted += len(drafts[row])
        self.illegal += len(text) - matcher.try_consume_tokens(text)


def hostile_grammars(vocabulary: Vocabulary) -> Iterator[Grammar]:
    """Each is new, and runs into the limit on time, on memory or on depth, or is invalid."""
    for number in itertools.count():
        yield Grammar(vocabulary, regex="(.{1,120}x){1,120}" * 40 + str(number))
        yield Grammar(vocabulary, regex="(" * 200_000 + str(number) + ")" * 200_000)
        yield Grammar(vocabulary, json_schema={"type": f"nothing {number}"})
        names = [f"{number} {name}" for name in range(20_000)]
        yield Grammar(vocabulary, json_schema={"properties": dict.fromkeys(names, True)})


def send_hostile_grammars(server: str | None, vocabulary: Vocabulary) -> None:
    # It stands for a client on another host, whose own work would take no core here.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    with Drafter(server, deadline=60) as drafter:
        drafter.wait_ready(10)
        for grammar in hostile_grammars(vocabulary):
            drafter.open(0, [0], Options(grammar=grammar))
            drafter.submit([0]).result()
            time.sleep(0.25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--vocabulary", type=Path, required=True, help="A .tiktoken file")
    parser.add_argument("--end-token", type=int, required=True)
    parser.add_argument("--server")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=100)
    flags = parser.parse_args()
    trace = [json.loads(line) for line in lines_of(flags.trace)]
    tokens = read_tokens(flags.vocabulary, flags.end_token)
    vocabulary = Vocabulary(tokens, [flags.end_token])

    with Drafter(flags.server, deadline=60) as drafter:
        drafter.wait_ready(10)

        # This also leaves all the grammars compiled.
        judge = Judge(tokens, flags.end_token)
        replay(flags, drafter, trace, vocabulary, judge.inspect)
        print(f"llguidance finds {judge.illegal} of {judge.drafted} drafted tokens illegal")

        def report(name: str, chosen: Vocabulary | None) -> None:
            runs = [replay(flags, drafter, trace, chosen) for _ in range(flags.repeats)]
            p50, p99 = 1e6 * np.percentile(np.concatenate([times for times, _ in runs]), [50, 99])
            print(f"{name}: p50 {p50:.0f} us, p99 {p99:.0f} us, {runs[0][1]:.2f} tokens per step")

        report("with grammars", vocabulary)
        report("without", None)
        hostile = multiprocessing.get_context("spawn").Process(
            target=send_hostile_grammars, args=(flags.server, vocabulary), daemon=True
        )
        hostile.start()
        time.sleep(3)
        report("without, while hostile grammars compile", None)
        hostile.kill()


if __name__ == "__main__":
    main()
