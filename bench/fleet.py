"""What sharing corpora through a broker gives, and what it costs.

It starts nats-server, which must be on the PATH, and its own daemons.
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from draftd import Connection, Drafter, Options
from draftd._daemon_process import DaemonProcess

Process = subprocess.Popen[Any]
CHUNK = 64  # A running request publishes this many tokens at a time.
LAST_TEXT = np.arange(CHUNK) + 100_000  # A daemon that drafts from it has caught up.


class Fleet(contextlib.ExitStack):
    def __init__(self, program: Path, with_broker: bool = True) -> None:
        super().__init__()
        self._program, self._flags = program, list[str]()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        if with_broker:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            command = ["nats-server", "-js", "-a=127.0.0.1", f"-p={port}", f"-sd={self.folder}"]
            self.broker = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            self.callback(self.broker.kill)
            self._flags = [f"--broker=nats://127.0.0.1:{port}"]

    def start_daemon(self, *prefix: str) -> tuple[Connection, Process]:
        command = [*prefix, str(self._program), "--device=cpu", *self._flags]
        daemon = self.enter_context(DaemonProcess(command))
        calls = Connection(daemon.address, timeout=60)
        until(lambda: not self._flags or broker_status(calls).get("connected"))
        return calls, daemon.process


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.01)


def broker_status(daemon: Connection) -> dict[str, Any]:
    return dict(daemon.info()["broker"])


def connect(daemon: Connection, corpus: str = "c") -> Drafter:
    drafter = Drafter(daemon, Options(corpus=corpus, publish="running"), deadline=60)
    drafter.wait_ready(10)
    return drafter


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def tokens_per_step(fleet: Fleet, daemons: int, trace: list[dict[str, Any]]) -> float:
    """Requests run one at a time, and are dealt out in turn."""
    drafters = [connect(fleet.start_daemon()[0]) for _ in range(daemons)]
    tokens = steps = 0
    for line, drafter in zip(trace, itertools.cycle(drafters)):
        response, sent, done = line["response"], 0, 1
        drafter.open(0, line["prompt"])
        drafter.submit([0], wait_for_index=True).result()
        time.sleep(0.02)  # An engine's prefill.
        while done < len(response):
            draft = drafter.step([0], [done - sent], response[sent:done], wait_for_index=True)[0]
            right = (a == b for a, b in zip(draft, response[done:], strict=False))
            sent, done = done, min(len(response), done + 1 + sum(itertools.takewhile(bool, right)))
            steps += 1
        drafter.append([0], [done - sent], response[sent:])
        drafter.close(0)
        drafter.submit().result()
        tokens += len(response) - 1
    return tokens / steps


def delay(fleet: Fleet) -> Iterator[float]:
    """From the step that publishes text on one daemon to a draft from it on another."""
    writer, reader = (connect(fleet.start_daemon()[0]) for _ in range(2))
    for number in range(300):
        text = np.arange(CHUNK) + CHUNK * number
        writer.open(0, [0])
        reader.open(0, text[:8])
        writer.submit([0]).result()
        reader.submit([0]).result()
        time.sleep(0.01)
        start = time.perf_counter()
        writer.step([0], [CHUNK], text)
        while text[8] not in reader.submit([0]).result()[0]:
            time.sleep(0.0001)
        yield time.perf_counter() - start


def fill(daemon: Connection, steps: int, requests: int, pause: float) -> int:
    """Publishes random text and then LAST_TEXT, and returns how many tokens."""
    random, ids = np.random.default_rng(0), np.arange(requests)
    with connect(daemon) as drafter:
        for id in range(requests):
            drafter.open(id, [0])
        drafter.submit(ids).result()
        for _ in range(steps):
            tokens = random.zipf(1.2, requests * CHUNK) % LAST_TEXT[0]
            drafter.step(ids, np.full(requests, CHUNK), tokens, max_draft=0)
            time.sleep(pause)
        drafter.step([0], [CHUNK], LAST_TEXT, wait_for_index=True)
    until(lambda: not int(broker_status(daemon).get("waiting_tokens", 0)))
    return (steps * requests + 1) * CHUNK


def follow(drafter: Drafter) -> Callable[[], bool]:
    """Makes the daemon fetch the corpus. The result says whether it has caught up."""
    drafter.open(1000, LAST_TEXT[:8])

    def caught_up() -> bool:
        return LAST_TEXT[8] in drafter.submit([1000]).result()[0]

    caught_up()
    return caught_up


def report_costs(fleet: Fleet, name: str, steps: int, requests: int, pause: float) -> None:
    (writer, writing), (follower, following) = fleet.start_daemon(), fleet.start_daemon()
    caught_up = follow(fleet.enter_context(connect(follower)))
    tokens = fill(writer, steps, requests, pause)
    until(caught_up)
    costs = [1e6 * cpu_seconds(process) / tokens for process in (writing, fleet.broker, following)]
    stored = sum(file.stat().st_size for file in fleet.folder.rglob("*.blk"))
    print(
        f"{name}: us of CPU a token for the writer with its steps, the broker and a reader:",
        end=" ",
    )
    print(", ".join(f"{cost:.2f}" for cost in costs), f"; {stored / tokens:.1f} bytes a token")
    late, _ = fleet.start_daemon("taskset", "--cpu-list", "0")
    with connect(late) as drafter:
        start = time.perf_counter()
        until(follow(drafter))
        rate = tokens / (time.perf_counter() - start)
    print(f"{name}: a daemon on one core catches up at {rate / 1e6:.1f}M tokens a second")


def step_times(drafter: Drafter, steps: int) -> list[float]:
    """Of 16 requests that publish, with 2 ms between steps."""
    random, ids, times = np.random.default_rng(1), np.arange(16), []
    for id in range(16):
        drafter.open(id, random.integers(50, size=1000))
    drafter.submit(ids).result()
    for _ in range(steps):
        time.sleep(0.002)
        tokens = random.integers(50, size=4 * 16)
        start = time.perf_counter()
        drafter.step(ids, np.full(16, 4), tokens)
        times.append(time.perf_counter() - start)
    return times


def report_steps(fleet: Fleet) -> None:
    def report(name: str, times: list[float]) -> None:
        p50, p99 = 1e6 * np.percentile(times, [50, 99])
        print(f"{len(times)} steps {name}: p50 {p50:.0f} us, p99 {p99:.0f} us")

    fill(fleet.start_daemon()[0], 2000, 128, 0)
    daemon, _ = fleet.start_daemon()
    report("before", step_times(connect(daemon, "before"), 3000))
    fleet.broker.send_signal(signal.SIGSTOP)
    report("with the broker frozen", step_times(connect(daemon, "frozen"), 3000))
    fleet.broker.send_signal(signal.SIGCONT)
    # The broker stands for another host, whose work would take no core here.
    for thread in os.listdir(f"/proc/{fleet.broker.pid}/task"):
        os.sched_setscheduler(int(thread), os.SCHED_IDLE, os.sched_param(0))
    times: list[float] = []
    while len(times) < 3000:
        late, process = fleet.start_daemon()
        with connect(late) as drafter:
            caught_up = follow(drafter)
            while not caught_up():
                times += step_times(drafter, 100)
        process.kill()
    report("while catching up", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="With these, it measures only drafts")
    parser.add_argument("--draftd", type=Path, default=Path("build/bin/draftd"))
    flags = parser.parse_args()
    for path in flags.traces:
        trace = [json.loads(line) for line in path.read_text().splitlines()]
        for daemons, with_broker in (1, False), (4, True), (4, False):
            with Fleet(flags.draftd, with_broker) as fleet:
                result = tokens_per_step(fleet, daemons, trace)
            print(f"{path.stem}, {daemons} daemons, broker {with_broker}: {result:.3f} a step")
    if flags.traces:
        return
    with Fleet(flags.draftd) as fleet:
        p50, p99 = 1e3 * np.percentile(list(delay(fleet)), [50, 99])
        print(f"from published to drafted: p50 {p50:.1f} ms, p99 {p99:.1f} ms")
    with Fleet(flags.draftd) as fleet:
        report_costs(fleet, "small messages", 16_000, 1, 0.0005)
    with Fleet(flags.draftd) as fleet:
        report_costs(fleet, "large messages", 1000, 128, 0)
    with Fleet(flags.draftd) as fleet:
        report_steps(fleet)


if __name__ == "__main__":
    main()
