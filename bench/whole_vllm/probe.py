"""A worker extension for vLLM. It times each step and each wait for drafts, on the GPU's stream."""

import gc
from typing import Any

import numpy as np
import torch
from timeline import Timeline


class Probe:
    """vLLM mixes this into its worker."""

    model_runner: Any
    _timeline: Timeline | None = None
    _waits: list[tuple[torch.cuda.Event, torch.cuda.Event]]

    def daemon_address(self) -> str | None:
        drafts = getattr(self.model_runner.speculator, "drafts", None)
        requests = getattr(drafts, "requests", None)  # Those of vLLM's suffix are a tensor.
        return str(requests.bridge.connection.address) if requests else None

    def set_draft(self, tokens: int) -> None:
        """For every size of batch. With one GPU, the scheduler is in this process."""
        from vllm.v1.core.sched.scheduler import Scheduler

        gc.unfreeze()  # vLLM has frozen all that it made at start-up.
        (scheduler,) = (each for each in gc.get_objects() if issubclass(type(each), Scheduler))
        gc.freeze()
        scheduler.dynamic_sd_lookup = [tokens] * len(scheduler.dynamic_sd_lookup)

    def start_probe(self, slowdown: float) -> None:
        """Also has the drafter forget what earlier runs taught it."""
        speculator = self.model_runner.speculator
        if speculator is not None:
            with torch.inference_mode():
                speculator.reset_state()
            if not hasattr(self, "_waits"):
                self._propose, speculator.propose = speculator.propose, self._timed_propose
        self._waits = []
        self._timeline = self._timeline or Timeline(self)
        self._timeline.restart(slowdown)
        self._counts_before = self._client_counts()

    def read_probe(self) -> dict[str, Any]:
        torch.cuda.synchronize()
        assert self._timeline
        report: dict[str, Any] = self._timeline.report()
        self._timeline.restart(slowdown=1)
        if waits := [1e3 * start.elapsed_time(end) for start, end in self._waits]:
            shares = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
            report["wait_us"] = {key: round(np.percentile(waits, at)) for key, at in shares.items()}
        if counts := self._client_counts():
            report["client"] = {key: counts[key] - self._counts_before[key] for key in counts}
        return report

    def _timed_propose(self, *args: Any, **kwargs: Any) -> Any:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        drafts = self._propose(*args, **kwargs)
        end.record()
        self._waits.append((start, end))
        return drafts

    def _client_counts(self) -> dict[str, int]:
        if not self.daemon_address():
            return {}
        requests = self.model_runner.speculator.drafts.requests
        requests.relay.await_idle()
        counts: dict[str, int] = requests.bridge.totals()
        return counts
