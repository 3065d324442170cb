"""Input past a limit is refused by a daemon that has far less memory than the input would take."""

import itertools
import resource
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from conftest import LOOP, eventually, started

from draftd import Connection, _wire

MIB = 1 << 20
Step = _wire.message("StepRequest")


@pytest.fixture
def daemon():
    flags = "--device", "cpu", "--memory", "32MiB", "--max-calls", "4", "--max-corpus-bytes", "1MiB"
    with started(*flags, "--max-buffered-bytes", "192MiB") as running:
        assert drafts(running)
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        cap = int(status.split("VmData:")[1].split()[0]) * 1024 + 400 * MIB
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield running
        assert eventually(lambda: drafts(running))


def drafts(daemon):
    return "13" in daemon.ctl("draft", "--tokens", ",".join(map(str, LOOP))).stdout


def refusal(daemon, method, message, **options):
    """The first error in the answer, from whichever level."""
    with Connection(daemon.address).channel() as channel:
        try:
            answer = channel.unary_unary(f"/draftd.v1.{method}")(message, 60, **options)
        except grpc.RpcError as error:
            return error.details()
    reply = _wire.message("StepReply").FromString(answer)
    return reply.refusal.message or reply.errors[0].error.message


def step(**fields):
    return Step(client_id="c", **fields).SerializeToString()


def zeros(count):
    return bytes(4 * count)


def one_open(**fields):
    return step(opens=[fields])


def document(tokens):
    load = _wire.message("LoadRequest")(name="c", documents=[{"tokens": zeros(tokens)}])
    return load.SerializeToString()


STEP = "Drafter/Step"
PAST_A_LIMIT = {
    "message bytes": (STEP, lambda: one_open(tokens=zeros(17 * MIB)), "larger than max"),
    "a message larger than memory": (STEP, lambda: one_open(tokens=zeros(128 * MIB)), "RST_STREAM"),
    "millions of empty opens": (STEP, lambda: b"\x1a\0" * (30 * MIB), "262144"),
    "millions of documents": ("Corpora/Load", lambda: b"\x22\0" * (30 * MIB), "262144"),
    "millions of unknown fields": ("Drafter/GetInfo", lambda: b"\x7a\0" * (30 * MIB), "262144"),
    "the same in a group": ("Drafter/GetInfo", lambda: b"\x7b" + b"\x7a\0" * (30 * MIB), "not a"),
    "rows": (STEP, lambda: step(closes=zeros(14 * MIB)), "the limit is 16384"),
    "tokens": (STEP, lambda: one_open(tokens=zeros(15 * MIB)), "the limit is 2097152"),
    "a hint": (STEP, lambda: one_open(hint=zeros(15 * MIB)), "the limit is 2097152"),
    "stop tokens": (STEP, lambda: one_open(stop_tokens=zeros(15 * MIB)), "the limit is 1024"),
    "a name": (STEP, lambda: one_open(corpus="c" * (60 * MIB)), "from 1 to 256"),
    "memory": (STEP, lambda: one_open(tokens=zeros(2 * MIB)), "memory budget"),
    "a document": ("Corpora/Load", lambda: document(15 * MIB), "a corpus holds"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_with_its_cause(daemon, case):
    method, message, cause = PAST_A_LIMIT[case]
    assert cause in refusal(daemon, method, message())


def test_a_message_may_have_exactly_the_limit_of_parts(daemon):
    full = step(closes=zeros(2)) + b"\x7a\0" * ((1 << 18) - 1)
    assert "not open" in refusal(daemon, STEP, full)
    assert "262144" in refusal(daemon, STEP, full + b"\x7a\0")


def test_a_compressed_message_is_not_inflated(daemon):
    bomb = one_open(tokens=zeros(128 * MIB))
    assert "gzip" in refusal(daemon, STEP, bomb, compression=grpc.Compression.Gzip)


def test_calls_past_the_limit_are_refused_and_health_checks_are_not(daemon):
    done = threading.Event()

    def one_message():
        yield b""
        done.wait()

    with Connection(daemon.address).channel() as channel:
        echo = channel.stream_stream("/draftd.v1.Drafter/Echo")
        streams = [echo(one_message()) for _ in range(4)]
        assert [next(stream) for stream in streams] == [b""] * 4
        assert "limit of 4 calls" in daemon.error("inspect")
        assert daemon.json("health", "--probe") == {"status": "SERVING"}
        done.set()


def test_a_client_that_never_reads_stalls_nobody_else(daemon):
    ids = np.arange(1, 4097).tobytes()
    sent = []

    def steps():
        for number in itertools.count():
            sent.append(number)
            yield step(drafts={"ids": ids})

    def is_stalled():
        before = len(sent)
        assert all(drafts(daemon) for _ in range(20))
        return len(sent) == before

    with Connection(daemon.address).channel() as channel:
        unread = channel.stream_stream("/draftd.v1.Drafter/StepStream")(steps())
        eventually(is_stalled)
        assert "not open" in refusal(daemon, STEP, step(closes=zeros(2)))
        assert unread.is_active()
