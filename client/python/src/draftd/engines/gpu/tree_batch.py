"""Verifying trees in an engine that has a paged cache, and that knows only chains.

The engine lays a draft's nodes out as it would a chain's tokens, and stores their keys and values
in the same places. The kernels here, in TreeAttention and in CacheMover do the rest. None waits for
the device, so the host need not know any draft's shape.
"""

import numpy as np
import torch
from triton import next_power_of_2

from draftd.engines.gpu.kernels import trees as kernels
from draftd.engines.gpu.launcher import Launcher

# A node's ancestors are the bits of one integer.
MOST_NODES = 63
_MOVED_AT_ONCE = 2048
_REPLAYED_AT_ONCE = 128


class TreeBatch:
    """A *slot* is a request's row in the engine's tables, and `slots` lists those of a step.

    `row_starts` says where each request's tokens begin among the step's, and `logit_starts` where
    its logits do. Both end with the total.
    """

    def __init__(self, most_requests: int, width: int, device: torch.device) -> None:
        self._width, self._block = width, max(16, next_power_of_2(width))
        # By slot: who may have a tree, and each node's parent or -1. The caller fills the latter.
        self.allowed_on_host = np.zeros(most_requests, bool)
        self.allowed = torch.zeros(most_requests, dtype=torch.int32, device=device)
        self.parents = torch.zeros(most_requests, width, dtype=torch.int32, device=device)
        self.paths = torch.zeros_like(self.parents)  # The nodes that the last walk accepted.
        # By place in the step. A request that has a chain has a size of zero. A node counts
        # among its own ancestors.
        self.sizes = torch.zeros_like(self.allowed)
        self.ancestors = torch.zeros_like(self.parents, dtype=torch.int64)
        self._lay_out = Launcher(kernels.lay_out, num_warps=1)
        self._walk = Launcher(kernels.walk, num_warps=1)
        self._tag = Launcher(kernels.tag_drafts, num_warps=1)
        self._straighten = Launcher(kernels.straighten, num_warps=1)
        self._move_rows = Launcher(kernels.move_rows)

    def allow(self, slot: int, tree: bool) -> None:
        self.allowed_on_host[slot] = tree
        self.allowed[slot].fill_(tree)

    def clear(self) -> None:
        """For a step that is not laid out."""
        self.sizes.zero_()

    def lay_out(
        self,
        slots: torch.Tensor,
        logit_starts: torch.Tensor,
        row_starts: torch.Tensor,
        prefill_lengths: torch.Tensor,
        positions: torch.Tensor,
    ) -> None:
        """Gives each node the position of its depth, and fills `sizes` and `ancestors`."""
        tables = prefill_lengths, self.allowed, self.parents, positions, self.sizes, self.ancestors
        self._lay_out(
            (len(slots), 1, 1),
            (slots, logit_starts, row_starts, *tables),
            (self._width, self._block),
        )

    def walk(
        self,
        samples: torch.Tensor,
        positions: torch.Tensor,
        slots: torch.Tensor,
        logit_starts: torch.Tensor,
        prefill_lengths: torch.Tensor,
        drafts: torch.Tensor,
        has_trees: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From the root, follows the child that equals the token sampled there, while there is one.
        Every token is thus one that the engine has sampled after its true context.

        `samples` and `positions` are by row of logits, and `drafts` by slot. Returns a row of
        tokens for each request, and how many of them count. A step that does not have trees need
        not be laid out.
        """
        tokens = samples.new_zeros(len(slots), self._width + 1)
        counts = torch.empty(len(slots), dtype=torch.int32, device=samples.device)
        step = samples, positions, slots, logit_starts, prefill_lengths, drafts
        self._walk(
            (len(slots), 1, 1),
            (*step, self.parents, self.paths, tokens, counts, int(has_trees)),
            (self._width, self._block),
        )
        return tokens, counts

    def move_rows(
        self, table: torch.Tensor, slots: torch.Tensor, starts: torch.Tensor, counts: torch.Tensor
    ) -> None:
        """Moves the rows of the nodes that were walked to where a chain's would be. Each request's
        rows begin with its root's, at its start, and each must be contiguous."""
        columns = table.shape[1]
        self._move_rows(
            (len(slots), -(-columns // _MOVED_AT_ONCE), 1),
            (table, slots, starts, counts, self.paths),
            (table.stride(0), columns, self._width, _MOVED_AT_ONCE),
        )

    def straighten(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        slots: torch.Tensor,
        row_starts: torch.Tensor,
        counts: torch.Tensor,
    ) -> None:
        """Gives the step the tokens and positions that it would have had if each path that was
        walked had started a chain."""
        self._straighten(
            (len(slots), 1, 1),
            (tokens, positions, slots, row_starts, self.sizes, counts, self.paths),
            (self._width, self._block),
        )

    def tagged(self, drafts: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
        """Those slots' rows of `drafts`, with the tags of draft_tree.py for the trees that
        `lay_out` will make of them. A token of -1 stays as it is."""
        tagged = drafts.new_empty(len(slots), self._width)
        tables = self.allowed, self.parents, tagged
        self._tag((len(slots), 1, 1), (drafts, slots, *tables), (self._width, self._block))
        return tagged


def replay_traces(
    samples: torch.Tensor,
    slot_of_row: torch.Tensor,
    positions: torch.Tensor,
    prompt_lengths: torch.Tensor,
    trace_lengths: torch.Tensor,
    traces: torch.Tensor,
) -> None:
    """For requests that must give a recorded response, which is their slot's row of `traces`.
    Overwrites the token that was sampled at each node with the recorded one for its depth."""
    rows, tables = len(samples), (prompt_lengths, trace_lengths, traces, traces.stride(0))
    kernels.replay[(-(-rows // _REPLAYED_AT_ONCE),)](
        samples, slot_of_row, positions, *tables, rows, _REPLAYED_AT_ONCE
    )
