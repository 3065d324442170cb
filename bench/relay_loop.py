"""Times what a round trip adds to each step of a PyTorch loop, against a running daemon.

A step is some work in Python, as an engine's scheduler does, and then about 10 ms on the GPU whose
result is the step's tokens. The next step's GPU work needs the drafts.
"""

import argparse
import time

import numpy as np
import torch
from numpy.typing import NDArray

from draftd import Options
from draftd.engines.bridge import Bridge
from draftd.engines.relay import BlockingRelay, SideThreadRelay
from draftd.engines.settings import Settings

WIDTH = 8
LAYERS = 56
GPU = torch.device("cuda", 0)


class Loop:
    def __init__(self, settings: Settings, batch: int) -> None:
        self.bridge = Bridge("bench", settings, Options(max_draft=WIDTH))
        self.ids, self.counts = np.arange(batch), np.full(batch, 4, np.int32)
        for id in range(batch):
            self.bridge.open(id, np.random.default_rng(id).integers(50, size=1000), None)
        self.tokens = torch.zeros(batch, 4, dtype=torch.int32, device=GPU)
        self.drafts = torch.zeros(batch, WIDTH, dtype=torch.int32, device=GPU)
        self.weights = torch.randn(4096, 4096, dtype=torch.bfloat16, device=GPU)
        self.forward_pass()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.forward_pass()

    def forward_pass(self) -> None:
        for _ in range(LAYERS):
            torch.mm(self.weights, self.weights)
        self.tokens.random_(50).add_(self.drafts[:, :4]).remainder_(50)

    def ask(self, down: NDArray[np.int32]) -> NDArray[np.int32]:
        drafts = self.bridge.step(self.ids, self.counts, down)
        return drafts.padded(drafts.tokens, WIDTH, -1)

    def run(
        self, relay: BlockingRelay | None, python_seconds: float, steps: int
    ) -> tuple[float, float]:
        """Returns the seconds a step, and the share of steps that got drafts."""
        drafted = torch.zeros((), device=GPU)
        sampled = [torch.cuda.Event(), torch.cuda.Event()]
        start = time.perf_counter()
        for step in range(steps):
            busy_until = time.perf_counter() + python_seconds
            while time.perf_counter() < busy_until:
                pass
            self.graph.replay()
            sampled[step % 2].record()
            if relay is not None:
                self.drafts.copy_(relay.exchange(self.tokens, (len(self.ids), WIDTH), self.ask))
            drafted += self.drafts.max() >= 0
            sampled[1 - step % 2].synchronize()  # An engine runs one step ahead, and no more.
        share = drafted.item() / steps
        return (time.perf_counter() - start) / steps, share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=50, help="in each of five turns")
    flags = parser.parse_args()
    settings = Settings.load({"server": flags.server})
    loop = Loop(settings, flags.batch)
    relays = {
        "none": None,
        "blocking": BlockingRelay(),
        "side thread": SideThreadRelay(GPU, settings.deadline_ms / 1000),
    }
    loop.run(relays["blocking"], 0, flags.steps)
    print("Python ms  round trip    step ms  added us  drafted")
    for python_ms in 0, 3:
        turns = [
            [loop.run(relay, python_ms / 1000, flags.steps) for relay in relays.values()]
            for _ in range(5)
        ]
        results = np.median(turns, axis=0)
        for name, (seconds, share) in zip(relays, results, strict=True):
            added = (seconds - results[0, 0]) * 1e6
            print(f"{python_ms:9}  {name:12}{seconds * 1000:9.2f}{added:10.0f}{share:9.0%}")


if __name__ == "__main__":
    main()
