"""Cuts the drafts that vLLM has scheduled down to the tokens that are likely to pay.

The scheduler gives every request the same number of places, and takes those that were cut for
rejected ones. How finely a step can be cut depends on when the host learns of the drafts, and on
the shapes that the engine's CUDA graphs take. So there are three ways.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

from vllm.distributed.parallel_state import get_tp_group

from draftd._native import Lengths
from draftd.engines.common.boundary import Feature, wrap
from draftd.engines.vllm.drafts import Drafts
from draftd.engines.vllm.plan import even_lengths

# Its places, tokens and context, and whether it has a prefill and a grammar.
_Step = tuple[list[int], int, int, bool, bool]


class Trimmer:
    """Every rank has one. Rank 0 decides, since ranks with steps of different sizes would hang."""

    manner: str

    def __init__(self, runner: Any) -> None:
        self._drafts: Drafts = runner.speculator.drafts
        self._lengths: Lengths = self._drafts.lengths
        # The last step as it was cut, and the most draft tokens that it verifies.
        self._step: Any = None
        self._total = sys.maxsize
        wrap(runner.step_timing, "forward_start", self._launch)

    def trim(self, step: Any) -> Any:
        """Returns a SchedulerOutput, and leaves the scheduler's own as it is."""
        if not (tokens := step.total_num_scheduled_tokens):
            self._lengths.pause()
            return step
        group, choice = get_tp_group(), None
        if group.rank_in_group == 0:
            places = list(map(len, step.scheduled_spec_decode_tokens.values()))
            context = sum(step.scheduled_cached_reqs.num_computed_tokens)
            prefill = tokens > sum(places) + len(step.num_scheduled_tokens)
            grammar = step.has_structured_output_requests
            kept = self._decide(step, (places, tokens, context, prefill, grammar))
            choice = kept, self._lengths.head_passes
        self._drafts.head_passes = self._drafts.head_choices[-1]
        if step.scheduled_spec_decode_tokens:
            kept, self._drafts.head_passes = group.broadcast_object(choice, src=0)
            step = self._apply(step, kept)
        self._step = step
        return step

    def shorten(self, names: list[str], drafts: list[list[int]]) -> None:
        """For the scheduler, which makes a grammar's masks along each of the last step's drafts.
        It is spared the fillers, and the tokens that the step has no room for."""
        if not self._step.has_structured_output_spec_decode:
            return  # Without async scheduling they are for a step that is yet to be made.
        lengths = [len(self._step.scheduled_spec_decode_tokens.get(name, ())) for name in names]
        if self._drafts.requests:
            lengths = self._lengths.share(self._drafts.await_drafts(names), lengths, self._total)
        for draft, length in zip(drafts, lengths, strict=True):
            del draft[length:]

    def _launch(self, start: Callable[[], None]) -> None:
        self._lengths.launch()
        start()

    def _decide(self, step: Any, summary: _Step) -> Any:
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


class _HostTrimmer(Trimmer):
    """Without async scheduling the host can wait for the drafts, and without CUDA graphs a step may
    have any shape."""

    manner = "each request gets a length of its own"

    def _decide(self, step: Any, summary: _Step) -> list[int]:
        ids = self._drafts.await_drafts(step.scheduled_spec_decode_tokens)
        return self._lengths.choose_each(summary, ids)


class _DeviceTrimmer(Trimmer):
    """The host sets the step's total, and `Shares` gives it out on the GPU."""

    manner = "the requests share a step's tokens on the GPU"

    def __init__(self, runner: Any) -> None:
        super().__init__(runner)
        self._shares = runner.adaptive_verification

    def _decide(self, step: Any, summary: _Step) -> int:
        return self._lengths.choose_total(summary)

    def _apply(self, step: Any, kept: Any) -> Any:
        self._total = self._shares.total = kept
        requests = len(step.scheduled_spec_decode_tokens)
        # Where there is nothing to share out, a shorter step may have a quicker graph.
        return super()._apply(step, [kept] * requests) if kept == 0 or requests == 1 else step


class _EvenTrimmer(Trimmer):
    """It works with any model and attention kernels, since vLLM itself makes such steps."""

    manner = "the requests of a step get one length"

    def __init__(self, runner: Any) -> None:
        super().__init__(runner)
        self._most_requests = even_lengths(runner.vllm_config)

    def _decide(self, step: Any, summary: _Step) -> list[int]:
        requests = len(step.num_scheduled_tokens)
        lengths = [length for length, most in self._most_requests.items() if requests <= most]
        chosen = self._lengths.choose_even(summary, lengths)
        return [min(own, chosen) for own in summary[0]]


def trimmer_for(runner: Any) -> Trimmer:
    config = runner.vllm_config
    if Feature.UNEVEN in runner.speculator.drafts.features:
        return _DeviceTrimmer(runner)
    has_graphs = config.compilation_config.cudagraph_mode.has_full_cudagraphs()
    if has_graphs or config.scheduler_config.async_scheduling:
        return _EvenTrimmer(runner)
    return _HostTrimmer(runner)
