"""Drafts for an engine that keeps its tokens in PyTorch tensors, and runs ahead of its GPU."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from draftd import _native, _wire
from draftd.engines.bridge import Bridge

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


class TokenRelay:
    """Makes each round trip on a native thread (client/relay/relay.h), which takes over the
    bridge's Drafter. Opens and closes reach that thread in order with the steps.

    On an NVIDIA GPU the caller only queues work on its stream. Elsewhere, or if the bridge's
    `round_trip` is "blocking", it waits for the tokens and then for the drafts.
    """

    def __init__(self, bridge: Bridge, table: TokenTable, width: int) -> None:
        self._bridge, self._table, self._width = bridge, table, width
        on_gpu, rows = table.lengths.is_cuda, len(table.lengths)
        self._in_stream = (
            on_gpu and not torch.version.hip and bridge.settings.round_trip == "side_thread"
        )
        shared = partial(torch.zeros, dtype=torch.int32, device="cpu", pin_memory=on_gpu)
        self._words = shared(32)  # The first and the last, which are a cache line apart.
        self._tails = shared(rows, width + 2)
        self._drafts = shared(rows, width)
        self._parents = shared(rows, width)
        self._chances = shared(rows, width, dtype=torch.float32)
        self._relay = _native.Relay(
            bridge.drafter._core,
            width,
            self._words.numpy(),
            self._tails.numpy(),
            self._drafts.numpy(),
            self._parents.numpy(),
            self._chances.numpy(),
            on_gpu,
        )

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        request: Mapping[str, Any] | None,
        output_length: int = 0,
        **options: Any,
    ) -> None:
        """As Bridge.open."""
        self._bridge._open_in(self._relay, id, tokens, request, output_length, options)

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
        draft_cost: float | None = None,
        parents: torch.Tensor | None = None,
    ) -> None:
        """Sends the new tokens of those requests, which are in those slots, and fills a row of
        `drafts`, `chances` and `parents` for each. They must be contiguous, and `width` wide."""
        rows, deadline = len(slots), self._bridge.drafter.deadline
        number = self._relay.queue_step(
            _wire.ids(ids), _wire.integers(max_lengths), max_draft, deadline, draft_cost
        )
        if self._in_stream:
            self._queue_on_stream(number, slots, drafts, chances, parents)
        else:
            self._tails[:rows] = self._table.tails(slots, self._width + 1)
            self._relay.post_and_await(number)
            drafts[:rows], chances[:rows] = self._drafts[:rows], self._chances[:rows]
            if parents is not None:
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

    def _queue_on_stream(
        self,
        number: int,
        slots: torch.Tensor,
        drafts: torch.Tensor,
        chances: torch.Tensor,
        parents: torch.Tensor | None,
    ) -> None:
        from draftd.engines import _relay_cuda as cuda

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
        posted = self._words.data_ptr()
        answered = posted + self._words.nbytes - self._words.itemsize
        cuda.signal_and_wait(torch.cuda.current_stream(slots.device), posted, answered, number)
        on_host = self._drafts, self._chances, self._parents
        cuda.fetch_drafts[(-(-count // _FETCH_BLOCK),)](
            *on_host, drafts, chances, parents, count, block=_FETCH_BLOCK
        )


class ShadowRelay:
    """Takes a TokenRelay's place in shadow mode. The GPU has no drafts to wait for, so the caller's
    own thread passes on each step's tokens later, when they have reached the host."""

    def __init__(self, bridge: Bridge, table: TokenTable, width: int) -> None:
        self._bridge, self._table, self._width = bridge, table, width
        self._jobs: deque[tuple[torch.cuda.Event | None, Callable[[], object]]] = deque()

    def open(
        self,
        id: int,
        tokens: ArrayLike,
        request: Mapping[str, Any] | None,
        output_length: int = 0,
        **options: Any,
    ) -> None:
        job = partial(
            self._bridge.open, id, np.array(tokens), request, output_length=output_length, **options
        )
        self._jobs.append((None, job))

    def close(self, id: int) -> None:
        self._jobs.append((None, partial(self._bridge.close, id)))

    def flush(self) -> None:
        self.await_idle()
        self._bridge.flush()

    def observe(self, ids: ArrayLike, slots: torch.Tensor) -> None:
        """Sends the new tokens of those requests, which are in those slots."""
        tails = self._table.tails(slots, self._width + 1).to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream(slots.device).record_event() if slots.is_cuda else None
        self._jobs.append((copied, partial(self._step, np.array(ids), tails)))
        while self._jobs and ((event := self._jobs[0][0]) is None or event.query()):
            self._jobs.popleft()[1]()

    def await_idle(self) -> None:
        while self._jobs:
            copied, job = self._jobs.popleft()
            if copied is not None:
                copied.synchronize()
            job()

    def shutdown(self) -> None:
        self.await_idle()
        self._bridge.drafter.shutdown()

    def _step(self, ids: _wire.Int64s, landed: torch.Tensor) -> None:
        lengths, tails = landed.numpy()[:, 0], landed.numpy()[:, 1:]
        size = tails.shape[1]
        counts = (lengths - self._bridge.drafter.lengths(ids)).clip(0, size)
        self._bridge.step(ids, counts, tails[np.arange(size) >= size - counts[:, None]])
