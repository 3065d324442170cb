"""The relay's GPU side, for an engine that runs ahead of its GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from numpy.typing import ArrayLike

from draftd import _native, _wire
from draftd._log import logger
from draftd.engines.common.bridge import Bridge

_FETCH_BLOCK = 128


@dataclass(frozen=True)
class TokenTable:
    """An engine's requests, by slot. A step may add a whole draft and one more token to each."""

    histories: torch.Tensor  # int32, with a row for each slot.
    lengths: torch.Tensor  # int32.

    def tails(self, slots: torch.Tensor, size: int) -> torch.Tensor:
        """For each of those slots, its length and then its last `size` tokens."""
        slots = slots.long()[:, None]
        lengths = self.lengths[slots]
        places = (lengths + torch.arange(-size, 0, device=slots.device)).clamp_(min=0)
        return torch.cat([lengths, self.histories[slots, places]], 1)


class Relay:
    """Makes each round trip on a native thread (client/relay/relay.h), which takes over the
    bridge's Drafter. Opens and closes reach that thread in order with the steps.

    On an NVIDIA GPU the caller only queues work on its stream. It waits for the tokens and then for
    the drafts on any other device, if the bridge's `round_trip` is "blocking", or if the GPU cannot
    watch the host's memory. A GPU in confidential mode is not `coherent`, and would wait for ever.
    """

    def __init__(
        self,
        bridge: Bridge,
        table: TokenTable,
        width: int,
        lengths: _native.Lengths | None = None,
        coherent: bool = True,
    ) -> None:
        self._bridge, self._table, self._width, self._lengths = bridge, table, width, lengths
        on_gpu, rows = table.lengths.is_cuda, len(table.lengths)
        shared = partial(torch.zeros, dtype=torch.int32, device="cpu", pin_memory=on_gpu)
        self._words = shared(32)  # The first and the last, which are a cache line apart.
        self._tails = shared(rows, width + 2)
        self._drafts = shared(rows, width)
        self._parents = shared(rows, width)
        self._chances = shared(rows, width, dtype=torch.float32)
        self._in_stream = (
            on_gpu
            and not torch.version.hip
            and bridge.settings.round_trip == "side_thread"
            and _can_watch_host(table.lengths.device, coherent)
        )
        self._last_posted = 0
        self._relay = _native.Relay(
            bridge.drafter._core,
            width,
            self._words.numpy(),
            self._tails.numpy(),
            self._drafts.numpy(),
            self._parents.numpy(),
            self._chances.numpy(),
            on_gpu and bridge.shadow is None,
            lengths,
            bridge.shadow,
        )

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        request: Mapping[str, Any] | None,
        output_length: int = 0,
        *,
        ends: ArrayLike = (),
        unknown_stops: bool = False,
        **options: Any,
    ) -> None:
        """As Bridge.open. The daemon gets no token after one of `ends`; relay.h has the rules."""
        self._relay.end_at(id, _wire.integers(ends), unknown_stops)
        self._bridge.open(
            id, tokens, request, output_length=output_length, through=self._relay, **options
        )

    def truncate(self, id: int, length: int) -> None:
        """Takes back any tokens beyond that length."""
        self._relay.truncate(id, length)

    def close(self, id: int) -> None:
        self._relay.close(id)

    def flush(self) -> None:
        """Sends the closes, for when no step is coming to take them along."""
        self._relay.flush(self._bridge.drafter.deadline)
        self._bridge.note_pause()
        self._update_tally()
        self._bridge.report(at_once=True)

    def exchange(
        self,
        ids: ArrayLike,
        slots: torch.Tensor,
        max_lengths: ArrayLike,
        max_draft: int,
        drafts: torch.Tensor,
        chances: torch.Tensor,
        parents: torch.Tensor,
    ) -> None:
        """Sends the new tokens of those requests, which are in those slots, and fills a row of
        `drafts`, `chances` and `parents` for each. They must be contiguous, and `width` wide.
        In shadow mode they are left as they are."""
        rows, cost = len(slots), self._bridge.settings.draft_cost or None
        number = self._relay.queue_step(
            _wire.ids(ids),
            _wire.integers(max_lengths),
            max_draft,
            self._bridge.drafter.deadline,
            cost,
        )
        if self._in_stream:
            self._queue_on_stream(number, slots, drafts, chances, parents)
        else:
            self._tails[:rows] = self._table.tails(slots, self._width + 1)
            self._relay.post_and_await(number)
            if self._bridge.shadow is None:
                drafts[:rows], chances[:rows] = self._drafts[:rows], self._chances[:rows]
                parents[:rows] = self._parents[:rows]
        self._bridge.note_step()
        self._update_tally()
        self._bridge.report()

    def await_idle(self) -> None:
        """Returns when all that has been queued has run."""
        self._relay.await_idle()
        self._update_tally()

    def shutdown(self) -> None:
        if self._in_stream:
            torch.cuda.synchronize(self._table.lengths.device)
        self._relay.stop()
        self._bridge.drafter.shutdown()

    def _update_tally(self) -> None:
        tally = self._bridge.tally
        tally.request_steps, tally.generated_tokens = self._relay.totals()
        if self._lengths is not None:
            tally.unprofitable_steps = self._lengths.unprofitable_steps

    def _queue_on_stream(
        self,
        number: int,
        slots: torch.Tensor,
        drafts: torch.Tensor,
        chances: torch.Tensor,
        parents: torch.Tensor,
    ) -> None:
        from draftd.engines.gpu.kernels import relay as cuda

        stream, posted = torch.cuda.current_stream(slots.device), self._words.data_ptr()
        answered = posted + self._words.nbytes - self._words.itemsize
        if self._bridge.shadow is not None:
            cuda.wait(stream, answered, self._last_posted)
        table, columns, count = self._table, self._width + 2, len(slots) * self._width
        cuda.post_tails[(len(slots),)](
            slots,
            table.lengths,
            table.histories,
            table.histories.stride(0),
            self._tails,
            columns,
            block=1 << (columns - 1).bit_length(),
            num_warps=1,
        )
        cuda.signal(stream, posted, number)
        self._last_posted = number
        if self._bridge.shadow is None:
            cuda.wait(stream, answered, number)
            on_host = self._drafts, self._chances, self._parents
            cuda.fetch_drafts[(-(-count // _FETCH_BLOCK),)](
                *on_host, drafts, chances, parents, count, block=_FETCH_BLOCK
            )


def _can_watch_host(device: torch.device, coherent: bool) -> bool:
    """It tries a write and not a wait, since a wait that fails never ends."""
    cause = "it is in confidential mode"
    if coherent:
        try:
            from draftd.engines.gpu.kernels import relay as cuda

            word = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
            cuda.signal(stream := torch.cuda.current_stream(device), word.data_ptr(), 1)
            stream.synchronize()
            if word.item() == 1:
                return True
            cause = "its writes do not reach the host"
        except Exception as error:
            cause = f"of {error!r}"
    logger.warning("draftd: the host waits for drafts in place of the GPU, because %s", cause)
    return False
