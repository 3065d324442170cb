"""Shows whether the host or the GPU sets the pace of an engine's steps."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from vllm.v1.engine.core import EngineCore

from draftd.engines.common.boundary import wrap


class _Step(NamedTuple):
    kind: str
    host_seconds: float  # In which the engine's thread worked, and did not wait for the GPU.
    end: torch.cuda.Event


class Timeline:
    """It can also imitate a slow host: each stage of the thread's work then takes longer."""

    def __init__(self, worker: Any) -> None:
        self.restart(slowdown=1)
        wrap(EngineCore, "_wait_for_output", self.wait)
        wrap(worker, "execute_model", self._execute)
        wrap(worker, "sample_tokens", self._sample)

    def restart(self, slowdown: float) -> None:
        self._slowdown, self._kind = slowdown, "decode"
        self._steps: list[_Step] = []
        self._worked, self._mark = 0.0, time.perf_counter()

    def report(self) -> dict[str, dict[str, float]]:
        """Means for each kind of step. The host is the limit if its time nears the step's."""
        times: dict[str, list[tuple[float, float]]] = {}
        for before, step in itertools.pairwise(self._steps):
            both = 1e3 * step.host_seconds, before.end.elapsed_time(step.end)
            times.setdefault(step.kind, []).append(both)
        return {
            kind: {"steps": len(rows), "host_ms": host, "step_ms": whole}
            for kind, rows in times.items()
            for host, whole in [np.mean(rows, 0).round(2).tolist()]
        }

    def wait(self, wait: Callable[..., Any], *args: Any) -> Any:
        self._end_stage()
        result = wait(*args)
        self._mark = time.perf_counter()
        return result

    def _execute(self, execute: Callable[..., Any], step: Any) -> Any:
        self._end_stage()
        self._kind = "prefill" if step.scheduled_new_reqs else "decode"
        result = execute(step)
        self._end_stage()
        return result

    def _sample(self, sample: Callable[..., Any], masks: Any) -> Any:
        self._end_stage()
        result = sample(masks)
        (end := torch.cuda.Event(enable_timing=True)).record()
        self._end_stage()
        self._steps.append(_Step(self._kind, self._worked, end))
        self._worked = 0
        return result

    def _end_stage(self) -> None:
        seconds = (time.perf_counter() - self._mark) * self._slowdown if self._steps else 0
        while time.perf_counter() < self._mark + seconds:
            pass
        self._worked += seconds
        self._mark = time.perf_counter()
