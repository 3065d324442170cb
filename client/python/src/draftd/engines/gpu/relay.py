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
from draftd.engines.gpu.forecasts import ForecastBoard, HeadForecasts, Verified
from draftd.engines.gpu.launcher import Launcher
from draftd.engines.gpu.placement import is_nvidia

_FETCH_BLOCK = 128
_MOST_FORECASTS = 1 << 14  # In a step.
_Boards = tuple[torch.Tensor, ...]  # Drafts, chances and parents.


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
        head: HeadForecasts | None = None,
    ) -> None:
        self._bridge, self._table, self._width, self._lengths = bridge, table, width, lengths
        on_gpu, rows = table.lengths.is_cuda, len(table.lengths)
        shared = partial(torch.zeros, dtype=torch.int32, device="cpu", pin_memory=on_gpu)
        self._words = shared(32)  # The first and the last, which are a cache line apart.
        self._tails = shared(rows, width + 2)
        drafts, parents = shared(rows, width), shared(rows, width)
        chances = shared(rows, width, dtype=torch.float32)
        self._boards = drafts, chances, parents
        self._blank_boards = tuple(board.to(table.lengths.device) for board in self._boards)
        self._forecasts = ForecastBoard(min(rows * (width + 1), _MOST_FORECASTS), on_gpu)
        self._forecast_rows = 0  # Of the step that is under way.
        head = head or HeadForecasts(rows, 0, table.lengths.device)
        self._head = [
            (own, shared(own.shape, dtype=own.dtype)) for own in (head.tokens, head.logits)
        ]
        self._stream: _Stream | None = None
        if (
            is_nvidia(table.lengths.device)
            and bridge.settings.round_trip == "side_thread"
            and _can_watch_host(table.lengths.device, coherent)
        ):
            self._stream = _Stream(table, self._words, self._tails)
        self._relay = _native.Relay(
            bridge.drafter._core,
            width,
            self._words.numpy(),
            self._tails.numpy(),
            drafts.numpy(),
            parents.numpy(),
            chances.numpy(),
            tuple(array.numpy() for array in self._forecasts.arrays),
            tuple(board.numpy() for _, board in self._head),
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

    @property
    def forecasts_agree(self) -> bool:
        """Whether they have lately named the tokens that came."""
        return self._relay.forecasts_agree()

    def wants_forecasts(self, requests: int, rows: int) -> bool:
        """Whether they pay in a step with that many rows of logits. Ask once for each step."""
        self._forecast_rows = 0  # Those of a step that failed must not go to other requests.
        return self._relay.wants_forecasts(requests, rows)

    def post_forecasts(self, logits: torch.Tensor, step: Verified) -> None:
        """If they are wanted. They go with the next exchange, which must have the same requests."""
        if self._stream is None:
            self._forecasts.fill_and_wait(logits, step)
        else:
            self._stream.await_last()
            self._forecasts.fill(logits, step)
        self._forecast_rows = logits.shape[0]

    def exchange(
        self,
        ids: ArrayLike,
        slots: torch.Tensor,
        max_lengths: ArrayLike,
        max_draft: int,
        drafts: torch.Tensor,
        chances: torch.Tensor,
        parents: torch.Tensor,
        head_passes: int = 0,
    ) -> None:
        """Sends the new tokens of those requests, which are in those slots, and fills a row of
        `drafts`, `chances` and `parents` for each. They must be contiguous, and `width` wide.
        In shadow mode they are left as they are. They may be blank if `lengths` wants none.

        The head has just made `head_passes` for each of the requests."""
        rows, cost = len(slots), self._bridge.settings.draft_cost or None
        given = self._bridge.shadow is None
        wanted = given and (self._lengths is None or self._lengths.wants_drafts)
        number = self._relay.queue_step(
            _wire.ids(ids),
            _wire.integers(max_lengths),
            max_draft,
            self._bridge.drafter.deadline,
            cost,
            wanted and self._table.lengths.is_cuda,
            self._forecast_rows,
            head_passes,
        )
        self._forecast_rows = 0
        if head_passes:
            self._post_head(rows)
        targets = drafts, chances, parents
        if self._stream is not None:
            self._stream.post(number, slots, wait=wanted)
            if given:
                self._stream.fetch(self._boards if wanted else self._blank_boards, targets)
        else:
            self._tails[:rows] = self._table.tails(slots, self._width + 1)
            self._relay.post_and_await(number)
            if given:
                for board, target in zip(self._boards, targets, strict=True):
                    target[:rows] = board[:rows]
        self._bridge.note_step()
        self._update_tally()
        self._bridge.report()

    def await_idle(self) -> None:
        """Returns when all that has been queued has run."""
        self._relay.await_idle()
        self._update_tally()

    def shutdown(self) -> None:
        if self._stream is not None:
            torch.cuda.synchronize(self._table.lengths.device)
        self._relay.stop()
        self._bridge.drafter.shutdown()

    def _post_head(self, rows: int) -> None:
        if self._stream is not None:
            self._stream.await_last()
        for own, board in self._head:
            board[:rows].copy_(own[:rows], non_blocking=self._stream is not None)

    def _update_tally(self) -> None:
        tally = self._bridge.tally
        tally.request_steps, tally.generated_tokens = self._relay.totals()
        if self._lengths is not None:
            tally.unprofitable_steps = self._lengths.unprofitable_steps


class _Stream:
    """The work that a step queues on the GPU's stream."""

    def __init__(self, table: TokenTable, words: torch.Tensor, tails: torch.Tensor) -> None:
        from draftd.engines.gpu.kernels import relay as cuda

        self._cuda, self._table, self._tails = cuda, table, tails
        self._posted = words.data_ptr()
        self._answered = self._posted + words.nbytes - words.itemsize
        self._post = Launcher(cuda.post_tails, num_warps=1)
        self._fetch = Launcher(cuda.fetch_drafts)
        self._unanswered: int | None = None  # The last step, if the stream has not waited for it.

    def await_last(self) -> None:
        """Until then the relay's thread may still be reading the board."""
        if self._unanswered is not None:
            stream = torch.cuda.current_stream(self._table.lengths.device)
            self._cuda.wait(stream, self._answered, self._unanswered)
            self._unanswered = None

    def post(self, number: int, slots: torch.Tensor, wait: bool) -> None:
        cuda, table, columns = self._cuda, self._table, self._tails.shape[1]
        stream = torch.cuda.current_stream(slots.device)
        self.await_last()
        self._post(
            (len(slots), 1, 1),
            (slots, table.lengths, table.histories, self._tails),
            (table.histories.stride(0), columns, 1 << (columns - 1).bit_length()),
        )
        cuda.signal(stream, self._posted, number)
        if wait:
            cuda.wait(stream, self._answered, number)
        self._unanswered = None if wait else number

    def fetch(self, sources: _Boards, targets: _Boards) -> None:
        count = targets[0].numel()
        self._fetch((-(-count // _FETCH_BLOCK), 1, 1), (*sources, *targets, count), (_FETCH_BLOCK,))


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
