"""Measures how a daemon's memory and snapshots grow with its work. It starts its own daemons."""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from draftd import Connection, Drafter, Options, Recovery
from draftd._daemon_process import DaemonProcess

MIB = 1 << 20


class Daemon(DaemonProcess):
    def __init__(self, program: str, folder: str) -> None:
        super().__init__([program, "--device=cpu"])
        self.state = f"--state-dir={folder}/state"

    @contextmanager
    def running(self, *flags: str) -> Iterator[int]:
        """Yields its process id. Afterwards it is stopped with SIGTERM."""
        start = time.perf_counter()
        self.start(flags)
        self.start_seconds = time.perf_counter() - start
        try:
            yield self.process.pid
        finally:
            start = time.perf_counter()
            self.terminate()
        self.stop_seconds = time.perf_counter() - start

    def drafter(self, options: Options) -> Drafter:
        drafter = Drafter(
            self.address, options, deadline=60, recovery=Recovery(open_tokens_per_step=MIB)
        )
        drafter.wait_ready(10)
        return drafter


def resident_mib(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def churn(daemon: Daemon, budget_mib: int, seed: int) -> None:
    """Fills the budget with requests of one size after another, closing most of them each time."""
    random = np.random.default_rng(seed)
    live: list[int] = []
    with daemon.drafter(Options(corpus="c", publish="running")) as drafter:
        next_id = 0
        for size in random.permutation([300, 2000, 8000, 30_000, 120_000] * 2).tolist():
            for _ in range(min(4000, budget_mib * MIB // (size * 30 + 10_000) // 2)):
                drafter.open(
                    next_id, random.integers(50_000, size=int(size * random.uniform(0.5, 1.5)))
                )
                live.append(next_id)
                next_id += 1
                if next_id % max(1, 200_000 // size) == 0:
                    drafter.submit(live[-max(1, 200_000 // size) :], wait_for_index=True).result()
            for _ in range(8):
                drafter.step(
                    live, np.full(len(live), 16), random.integers(50_000, size=16 * len(live))
                )
            random.shuffle(live)
            while len(live) > 20 and random.random() < 0.998:
                drafter.close(live.pop())


def measure_resident_size(daemon: Daemon) -> None:
    for budget in 256, 1024:
        with daemon.running(f"--memory={budget}MiB") as pid, ThreadPoolExecutor(4) as pool:
            idle = resident_mib(pid, "VmRSS")
            list(pool.map(churn, [daemon] * 4, [budget] * 4, range(4)))
            Connection(daemon.address).drop_corpus("c")
            time.sleep(1)
            peak, end = resident_mib(pid, "VmHWM"), resident_mib(pid, "VmRSS")
            print(f"--memory {budget}MiB: resident {idle:.0f} MiB, peak {peak:.0f}, end {end:.0f}")


def small_load_ms(daemon: Daemon, name: str) -> tuple[float, float]:
    """Of the first, and the median."""
    connection, times = Connection(daemon.address), []
    connection.corpora()
    for _ in range(51):
        start = time.perf_counter()
        connection.load_corpus(name, [[1, 2, 3]])
        times.append(1e3 * (time.perf_counter() - start))
    return times[0], statistics.median(times)


def measure_restores(daemon: Daemon) -> None:
    random = np.random.default_rng(0)
    for millions in 4, 40:
        with daemon.running(daemon.state):
            documents = (random.zipf(1.2, 4000) % 100_000 for _ in range(250 * millions))
            Connection(daemon.address).load_corpus("c", documents)
        times = []
        for _ in range(3):
            with daemon.running(daemon.state):
                times.append(daemon.start_seconds)
        print(f"{millions}M tokens: restored in {statistics.median(times):.2f} s")
        with daemon.running(daemon.state):
            for name, label in ("empty", "an empty corpus"), ("c", "that corpus"):
                first, median = small_load_ms(daemon, name)
                print(f"  3 tokens into {label}: {first:.2f} ms at first, median {median:.2f}")
                Connection(daemon.address).drop_corpus(name)


def measure_intake(daemon: Daemon) -> None:
    random = np.random.default_rng(0)
    documents = [(random.zipf(1.2, 4000) % 100_000).astype(np.int32) for _ in range(25_000)]
    with daemon.running():
        start = time.perf_counter()
        corpus = Connection(daemon.address).load_corpus("c", documents)
        rate, each = corpus.tokens / (time.perf_counter() - start), corpus.bytes / corpus.tokens
    print(f"100M tokens: loaded and counted at {rate / 1e6:.1f}M a second, {each:.1f} bytes each")


def measure_stop(daemon: Daemon) -> None:
    count = 65_536
    with daemon.running(daemon.state), daemon.drafter(Options()) as drafter:
        for ids in np.arange(count).reshape(-1, 512):
            for id in ids.tolist():
                drafter.open(id, [1, 2], Options(corpus=str(id), publish="close"))
            drafter.submit(ids).result()
            drafter.append(ids, np.full(len(ids), 200), np.arange(200 * len(ids)))
            for id in ids.tolist():
                drafter.close(id)
            drafter.submit().result()
    stop_seconds = daemon.stop_seconds
    with daemon.running(daemon.state):
        kept = sum(corpus.tokens > 0 for corpus in Connection(daemon.address).corpora())
    print(f"{kept} of {count} small corpora saved in {stop_seconds:.1f} s")
    print(f"  and restored in {daemon.start_seconds:.1f} s")


def main() -> None:
    parts = {
        "resident": measure_resident_size,
        "restore": measure_restores,
        "intake": measure_intake,
        "stop": measure_stop,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--draftd", default="build/bin/draftd", help="the daemon's program")
    flags = parser.parse_args()
    for name in [flags.only] if flags.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Daemon(flags.draftd, folder))


if __name__ == "__main__":
    main()
