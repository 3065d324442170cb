"""Times Python's own work on a step, from arrays to arrays, against a running daemon.

A second client sends the very same steps as ready-made bytes, through a plain grpcio stream. The
daemon does the same work for both, so the difference is the package's. Start the daemon with
--polling-streams 2, or it favours one of them.
"""

import argparse
import queue
import time
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np

from draftd import Connection, Drafter, Options, Recovery, _wire


def plain_stream(channel: grpc.Channel, method: str) -> Callable[[bytes], bytes]:
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    stub: Any = channel.stream_stream(f"/draftd.v1.Drafter/{method}")
    replies = stub(iter(requests.get, None))

    def call(request: bytes) -> bytes:
        requests.put(request)
        reply: bytes = next(replies)
        return reply

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=2000)
    flags = parser.parse_args()
    connection = Connection(flags.server)
    channel = connection.channel()
    step_bytes, echo = plain_stream(channel, "StepStream"), plain_stream(channel, "Echo")
    drafter = Drafter(
        connection, Options(), deadline=60, recovery=Recovery(open_tokens_per_step=1 << 30)
    )
    if not drafter.wait_ready(10):
        raise SystemExit("no daemon")
    random = np.random.default_rng(0)
    ids = np.arange(flags.batch)
    for id in ids.tolist():
        drafter.open(id, random.integers(50, size=1000))
    times = np.zeros((flags.steps, 3))
    reply = b""
    for row in times:
        counts = random.integers(3, 6, flags.batch, np.int32)
        tokens = random.integers(50, size=counts.sum(), dtype=np.int32)
        start = time.perf_counter()
        drafter.append(ids, counts, tokens)
        pending = drafter.submit(ids)
        pending.result()
        row[0] = time.perf_counter() - start

        assert pending._flight is not None
        pending._flight.step.client_id += "-twin"
        request = pending._flight.step.SerializeToString()
        # Between the two steps, so that the daemon has had a like pause before each.
        echoed = _wire.message("EchoMessage")(
            payload=request, reply_bytes=len(reply)
        ).SerializeToString()
        start = time.perf_counter()
        echo(echoed)
        row[2] = time.perf_counter() - start

        start = time.perf_counter()
        reply = step_bytes(request)
        row[1] = time.perf_counter() - start
    channel.close()
    times = times[flags.steps // 10 :] * 1e6
    print(f"{'':26}p50 us    p99 us")
    names = "Drafter", "the same step, as bytes", "echo of the same bytes", "Python's own work"
    for name, column in zip(names, [*times.T, times[:, 0] - times[:, 1]], strict=True):
        print(f"{name:24}{np.median(column):8.0f}{np.percentile(column, 99):10.0f}")


if __name__ == "__main__":
    main()
