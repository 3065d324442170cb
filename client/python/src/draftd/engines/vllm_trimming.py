"""Cuts the drafts that vLLM has scheduled down to the tokens that are likely to pay.

The scheduler gives every request the same number of places, and takes those that were cut for
rejected ones. How finely a step can be cut depends on when the host learns of the drafts, and on
the shapes that the engine's CUDA graphs take. So there are three ways.
"""

import abc
import copy
from collections import deque
from typing import Any

import numpy as np
import torch
from vllm.distributed.parallel_state import get_tp_group

from draftd._log import logger
from draftd.engines.lengths import Floats, Integers, RecentGains, StepCosts, gains_if_shared, share
from draftd.engines.vllm_setup import choices_of, even_lengths

# The daemon multiplies a cost by the request's recent speed-up, which is seldom more than this.
_HIGH_SPEED_UP = 4


class Trimmer(abc.ABC):
    """Every rank has one. Rank 0 decides, since ranks with steps of different sizes would hang."""

    manner: str

    def __init__(self, runner: Any, costs: StepCosts) -> None:
        self.draft_cost: float | None = None  # Spares the daemon tokens that would only be cut.
        self._runner, self._costs = runner, costs
        self._states = runner.req_states
        self._width: int = self._states.num_speculative_steps
        self._head_tokens = choices_of(runner.speculative_config).head_tokens

    def trim(self, step: Any) -> Any:
        """Returns a SchedulerOutput, and leaves the scheduler's own as it is."""
        drafts = step.scheduled_spec_decode_tokens
        if not drafts:
            return step
        places = np.fromiter(map(len, drafts.values()), np.int64)
        group = get_tp_group()
        kept = self._decide(step, places) if group.rank_in_group == 0 else None
        return self._apply(step, group.broadcast_object(kept, src=0))

    @abc.abstractmethod
    def note_drafts(self, batch: Any, chances: torch.Tensor) -> None:
        """Called on rank 0 after each step, with a row for each request in vLLM's InputBatch."""

    @abc.abstractmethod
    def _decide(self, step: Any, places: Integers) -> Any:
        """Its result goes to `_apply`, on every rank."""

    def _apply(self, step: Any, kept: Any) -> Any:
        """`kept` has a length for each draft."""
        trimmed = copy.copy(step)
        trimmed.num_scheduled_tokens = tokens = dict(step.num_scheduled_tokens)
        trimmed.scheduled_spec_decode_tokens = {}
        drafts = step.scheduled_spec_decode_tokens.items()
        for (name, draft), length in zip(drafts, kept, strict=True):
            tokens[name] -= len(draft) - length
            if length > 0:
                trimmed.scheduled_spec_decode_tokens[name] = draft[:length]
        trimmed.total_num_scheduled_tokens = sum(tokens.values())
        return trimmed

    def _best(self, step: Any, places: Integers, sizes: Integers, gains: Floats) -> int:
        other_tokens = step.total_num_scheduled_tokens - int(places.sum())
        context = sum(step.scheduled_cached_reqs.num_computed_tokens)
        best, least = self._costs.choose(sizes, gains, len(places), other_tokens, context)
        self.draft_cost = min(least / _HIGH_SPEED_UP, 0.05)
        if sizes[best] == 0 and gains[-1] > 0:
            self._runner.speculator.drafts.bridge.tally.unprofitable_steps += 1
        return best

    def _best_total(self, step: Any, places: Integers, gains: Floats) -> int:
        """`gains` are those of 0, 1, 2... tokens. A head's tokens are always verified."""
        sizes = np.arange(places.clip(max=self._head_tokens).sum(), places.sum() + 1)
        return int(sizes[self._best(step, places, sizes, gains[sizes])])


class HostTrimmer(Trimmer):
    """Without async scheduling the host can wait for the drafts, and without CUDA graphs a step may
    have any shape."""

    manner = "each request gets a length of its own"

    def __init__(self, runner: Any, costs: StepCosts) -> None:
        super().__init__(runner, costs)
        self._by_slot = np.zeros((self._states.max_num_reqs + 1, self._width))

    def note_drafts(self, batch: Any, chances: torch.Tensor) -> None:
        self._by_slot[batch.idx_mapping_np] = chances.cpu().numpy().cumprod(1)

    def _decide(self, step: Any, places: Integers) -> list[int]:
        # A request that the runner has yet to see gets the last row, which holds zeros.
        slots = [
            self._states.req_id_to_index.get(name, -1) for name in step.scheduled_spec_decode_tokens
        ]
        depth = np.arange(self._width)
        probabilities = np.where(depth < places[:, None], self._by_slot[slots], -1)
        total = self._best_total(step, places, gains_if_shared(probabilities))
        probabilities[depth < places.clip(max=self._head_tokens)[:, None]] = np.inf
        return list(share(probabilities, total).tolist())


class _ForecastingTrimmer(Trimmer):
    """The host sizes a step before its drafts exist, so it goes by those of recent steps."""

    def __init__(self, runner: Any, costs: StepCosts, shared: bool) -> None:
        super().__init__(runner, costs)
        self._recent = RecentGains(self._width, shared)
        self._copies: deque[tuple[torch.cuda.Event | None, torch.Tensor, Any]] = deque()

    def note_drafts(self, batch: Any, chances: torch.Tensor) -> None:
        on_host = chances.to("cpu", non_blocking=chances.is_cuda, copy=True)
        event = (
            torch.cuda.current_stream(chances.device).record_event() if chances.is_cuda else None
        )
        computed = batch.num_computed_prefill_tokens_np + batch.num_scheduled_tokens
        self._copies.append((event, on_host, computed >= batch.prefill_len_np))
        self._take_copies()

    def _expected(self, sizes: Integers, requests: int) -> Floats:
        self._take_copies()
        return self._recent.expected(sizes, requests)

    def _take_copies(self) -> None:
        while self._copies and ((event := self._copies[0][0]) is None or event.query()):
            _, chances, decoding = self._copies.popleft()
            if decoding.any():
                self._recent.add(chances.numpy()[decoding].cumprod(1))


class DeviceTrimmer(_ForecastingTrimmer):
    """The host sets the step's total, and vLLM's adaptive verification shares it out on the GPU, to
    the likeliest tokens of the drafts themselves."""

    manner = "the requests share a step's tokens on the GPU"

    def __init__(self, runner: Any, costs: StepCosts) -> None:
        super().__init__(runner, costs, shared=True)
        self._falling = np.linspace(2, 1, runner.max_num_tokens + 1)
        self._no_cost = np.zeros(runner.max_num_reqs + 1)

    def _decide(self, step: Any, places: Integers) -> int:
        gains = self._expected(np.arange(places.sum() + 1), len(places))
        return self._best_total(step, places, gains)

    def _apply(self, step: Any, kept: Any) -> Any:
        drafts = step.scheduled_spec_decode_tokens
        if kept == 0 or len(drafts) == 1:  # There is nothing to share out.
            step = super()._apply(step, [kept] * len(drafts))
            drafts = step.scheduled_spec_decode_tokens
        # vLLM would go by one earlier step's drafts, which say little of the next in a small batch.
        # It takes the total with the most tokens for their cost, and this table makes that ours.
        table = self._falling.copy()
        table[step.total_num_scheduled_tokens - sum(map(len, drafts.values())) + kept + 1 :] = (
            np.inf
        )
        self._runner.adaptive_verification.cost_tables = self._no_cost, table
        return step


class EvenTrimmer(_ForecastingTrimmer):
    """It works with any model and attention kernels, since vLLM itself makes such steps."""

    manner = "the requests of a step get one length"

    def __init__(self, runner: Any, costs: StepCosts) -> None:
        super().__init__(runner, costs, shared=False)
        self._lengths = np.array(list(even_lengths(runner.vllm_config)))

    def _decide(self, step: Any, places: Integers) -> list[int]:
        lengths = np.unique(self._lengths.clip(max=places.max()))
        sizes = np.minimum.outer(lengths, places).sum(1)
        best = self._best(step, places, sizes, self._expected(sizes, len(places)))
        return list(places.clip(max=lengths[best]).tolist())


def choose_trimmer(runner: Any, costs: StepCosts) -> Trimmer:
    config = runner.vllm_config
    has_graphs = config.compilation_config.cudagraph_mode.has_full_cudagraphs()
    trimmer: Trimmer
    if runner.adaptive_verification is not None:
        trimmer = DeviceTrimmer(runner, costs)
    elif has_graphs or config.scheduler_config.async_scheduling:
        trimmer = EvenTrimmer(runner, costs)
    else:
        trimmer = HostTrimmer(runner, costs)
    logger.info("draftd: drafts are cut to what pays; %s", trimmer.manner)
    return trimmer
