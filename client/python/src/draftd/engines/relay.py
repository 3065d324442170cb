"""Runs a Python function of your own between two pieces of GPU work. It needs PyTorch.

That takes milliseconds. For drafts, token_relay.py takes microseconds, and the adapters use that.
"""

import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from draftd._log import warn

Ask = Callable[[NDArray[np.int32]], NDArray[np.int32]]
_QUEUED_JOBS = 1024
_SWITCH_SECONDS = 20e-6


class BlockingRelay:
    """Makes the round trip on the caller's thread, which waits for the GPU to finish its step."""

    def call(self, job: Callable[[], None]) -> None:
        """Runs `job` in order with the round trips, on the thread that makes them."""
        job()

    def exchange(self, down: torch.Tensor, shape: tuple[int, int], ask: Ask) -> torch.Tensor:
        """Returns `ask(down)`, an int32 matrix, on the same device. If late, it is all -1."""
        return torch.from_numpy(ask(down.cpu().numpy())).to(down.device, non_blocking=True)

    def close(self) -> None:
        """Returns when all jobs have run."""


class SideThreadRelay(BlockingRelay):
    """The caller only queues GPU work, and can go on to prepare its next step.

    In the stream: a copy down; an event; a kernel that waits for a flag, for at most the deadline;
    a copy up. The side thread waits for the event, asks, and sets the flag. The kernel keeps its
    own time, so the GPU goes on even if that thread never gets the interpreter lock.
    """

    def __init__(self, device: torch.device, deadline: float) -> None:
        from draftd.engines._flag_kernel import await_flag

        self._await_flag = partial(await_flag[(1,)], nanoseconds=int(deadline * 1e9), num_warps=1)
        self._device = device
        self._held: deque[tuple[object, object, object, weakref.ref[Any]]] = deque()
        self._jobs: queue.Queue[Callable[[], None] | None] = queue.Queue(_QUEUED_JOBS)
        # The round trip takes the lock several times. While the engine's thread is busy in Python,
        # each would take the default interval of 5 ms.
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
        self._thread = threading.Thread(target=self._run, name="draftd-relay", daemon=True)
        self._thread.start()
        # Compiles the kernel now, and not in the first step.
        self.exchange(torch.zeros(1, 1, dtype=torch.int32, device=device), (1, 1), np.copy)

    def call(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def exchange(self, down: torch.Tensor, shape: tuple[int, int], ask: Ask) -> torch.Tensor:
        # Fresh blocks from PyTorch's cache, which reuses none until stream and job are done.
        landed = torch.empty(down.shape, dtype=torch.int32, pin_memory=True)
        answer = torch.empty(1 + shape[0] * shape[1], dtype=torch.int32, pin_memory=True)
        words = answer.numpy()
        words[0] = 0
        landed.copy_(down, non_blocking=True)
        copied = torch.cuda.Event()
        copied.record()

        tokens = landed.numpy()

        def job() -> None:
            copied.synchronize()
            words[1:] = ask(tokens).ravel()
            words[0] = 1

        self.call(job)
        # Freeing these makes CUDA calls, which would block the side thread for as long as the
        # engine's waits in a copy from the stream. So the last reference is dropped here.
        self._held.append((tokens, words, copied, weakref.ref(job)))
        while self._held and self._held[0][-1]() is None:
            self._held.popleft()
        on_time = torch.empty((), dtype=torch.bool, device=self._device)
        self._await_flag(answer, on_time)
        return torch.where(on_time, answer.to(self._device, non_blocking=True)[1:].view(shape), -1)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _run(self) -> None:
        torch.cuda.set_device(self._device)
        for job in iter(self._jobs.get, None):
            try:
                job()
            except Exception as error:
                warn("a step goes without drafts", error)
