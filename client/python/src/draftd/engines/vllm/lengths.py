"""Cuts the drafts that vLLM has scheduled down to the tokens that are likely to pay.

The scheduler gives every request the same number of places, and takes those that were cut for
rejected ones. How finely a step can be cut depends on when the host learns of the drafts, and on
the shapes that the engine's CUDA graphs take. So there are three ways.
"""

import copy
from typing import Any

import numpy as np
from vllm.distributed.parallel_state import get_tp_group

from draftd._native import StepCosts
from draftd.engines.vllm.drafts import Drafts


class Trimmer:
    """Every rank has one. Rank 0 decides, since ranks with steps of different sizes would hang."""

    manner: str

    def __init__(self, drafts: Drafts, costs: StepCosts) -> None:
        self._drafts, self._costs = drafts, costs

    def trim(self, step: Any) -> Any:
        """Returns a SchedulerOutput, and leaves the scheduler's own as it is."""
        if not step.scheduled_spec_decode_tokens:
            return step
        group, kept = get_tp_group(), None
        if group.rank_in_group == 0:
            places = list(map(len, step.scheduled_spec_decode_tokens.values()))
            context = sum(step.scheduled_cached_reqs.num_computed_tokens)
            kept = self._decide(step, places, step.total_num_scheduled_tokens, context)
        return self._apply(step, group.broadcast_object(kept, src=0))

    def _decide(self, step: Any, places: list[int], tokens: int, context: int) -> Any:
        """Its result goes to `_apply`, on every rank."""
        raise NotImplementedError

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


class HostTrimmer(Trimmer):
    """Without async scheduling the host can wait for the drafts, and without CUDA graphs a step may
    have any shape."""

    manner = "each request gets a length of its own"

    def _decide(self, step: Any, places: list[int], tokens: int, context: int) -> list[int]:
        if self._drafts.relay is not None:
            self._drafts.relay.await_idle()
        ids = [self._drafts.ids.get(name, 0) for name in step.scheduled_spec_decode_tokens]
        return self._drafts.lengths.choose_each(self._costs, places, tokens, context, ids)


class DeviceTrimmer(Trimmer):
    """The host sets the step's total, and vLLM's adaptive verification shares it out on the GPU, to
    the likeliest tokens of the drafts themselves."""

    manner = "the requests share a step's tokens on the GPU"

    def __init__(self, drafts: Drafts, costs: StepCosts, adaptive: Any, limits: Any) -> None:
        """The last two are vLLM's AdaptiveVerificationManager and SchedulerConfig."""
        super().__init__(drafts, costs)
        self._adaptive = adaptive
        self._falling = np.linspace(2, 1, limits.max_num_batched_tokens + 1)
        self._no_cost = np.zeros(limits.max_num_seqs + 1)

    def _decide(self, step: Any, places: list[int], tokens: int, context: int) -> int:
        return self._drafts.lengths.choose_total(self._costs, places, tokens, context)

    def _apply(self, step: Any, kept: Any) -> Any:
        drafts = step.scheduled_spec_decode_tokens
        if kept == 0 or len(drafts) == 1:  # There is nothing to share out.
            step = super()._apply(step, [kept] * len(drafts))
            drafts = step.scheduled_spec_decode_tokens
        # vLLM would go by one earlier step's drafts, which say little of the next in a small batch.
        # It takes the total with the most tokens for their cost, and this table makes that ours.
        total = step.total_num_scheduled_tokens - sum(map(len, drafts.values())) + kept
        table = self._falling.copy()
        table[total + 1 :] = np.inf
        self._adaptive.cost_tables = self._no_cost, table
        return step


class EvenTrimmer(Trimmer):
    """It works with any model and attention kernels, since vLLM itself makes such steps."""

    manner = "the requests of a step get one length"

    def __init__(self, drafts: Drafts, costs: StepCosts, lengths: list[int]) -> None:
        super().__init__(drafts, costs)
        self._lengths = lengths

    def _decide(self, step: Any, places: list[int], tokens: int, context: int) -> list[int]:
        most = self._drafts.lengths.choose_even(self._costs, places, tokens, context, self._lengths)
        return [min(own, most) for own in places]
