"""Times a step of the Python Drafter, from arrays to arrays, against a running daemon."""

import argparse
import time

import numpy as np

from draftd import Drafter, Options, Recovery


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--policy", choices=["ngram", "automaton", "blend"], default="blend")
    flags = parser.parse_args()
    recovery = Recovery(open_tokens_per_step=1 << 30)
    drafter = Drafter(flags.server, Options(policy=flags.policy), deadline=60, recovery=recovery)
    if not drafter.wait_ready(10):
        raise SystemExit("no daemon")
    random = np.random.default_rng(0)
    ids = np.arange(flags.batch)
    for id in ids.tolist():
        drafter.open(id, random.integers(50, size=1000))
    times = []
    for _ in range(flags.steps):
        counts = random.integers(3, 6, flags.batch, np.int32)
        tokens = random.integers(50, size=counts.sum(), dtype=np.int32)
        start = time.perf_counter()
        drafter.step(ids, counts, tokens)
        times.append(time.perf_counter() - start)
    drafter.shutdown()
    p50, p99 = 1e6 * np.percentile(times[flags.steps // 10 :], [50, 99])
    print(f"p50 {p50:.0f} us, p99 {p99:.0f} us")


if __name__ == "__main__":
    main()
