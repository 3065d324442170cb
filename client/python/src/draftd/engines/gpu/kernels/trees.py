"""The Triton kernels behind TreeBatch, which gives their contracts.

A request's rows in a step are its last sampled token, the root, and then its draft's nodes.
"""

import triton
import triton.language as tl

from draftd.engines.common.draft_tree import TAG_SHIFT

_TAG_SHIFT = tl.constexpr(TAG_SHIFT)


@triton.jit  # type: ignore[untyped-decorator]
def _parents(
    given: tl.tensor, node: tl.tensor, real: tl.tensor, may_branch: tl.tensor
) -> tl.tensor:
    """Whatever the relay has left there becomes a tree, in which parents come first."""
    parent = tl.minimum(tl.maximum(tl.load(given + node, real, -1), -1), node - 1)
    return tl.where(may_branch, parent, node - 1)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize_on_alignment=["slots", "logit_starts"]
)
def lay_out(
    slots: tl.tensor,
    logit_starts: tl.tensor,
    row_starts: tl.tensor,
    prefill_lengths: tl.tensor,
    allowed: tl.tensor,
    parents: tl.tensor,
    positions: tl.tensor,
    sizes: tl.tensor,
    ancestors: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request = tl.program_id(0)
    slot, node = tl.load(slots + request), tl.arange(0, block)
    size = tl.load(logit_starts + request + 1) - tl.load(logit_starts + request) - 1
    root = tl.load(row_starts + request + 1) - size - 1
    root_position = tl.load(positions + root)
    may_branch = (tl.load(allowed + slot) != 0) & (root_position >= tl.load(prefill_lengths + slot))
    own_parents, real = parents + slot * width, node < size
    parent = _parents(own_parents, node, real, may_branch)
    tl.store(own_parents + node, parent, real)
    branches = tl.sum((real & (parent != node - 1)).to(tl.int32)) > 0
    tl.store(sizes + request, tl.where(branches, size, 0))
    if branches:
        tl.debug_barrier()  # Threads now read the parents that others have stored.
        bits, depth = tl.zeros([block], tl.int64), tl.zeros([block], tl.int64)
        above = tl.where(real, node, -1)
        while tl.max(above) >= 0:
            bit = tl.full([block], 1, tl.int64) << tl.maximum(above, 0).to(tl.int64)
            bits |= tl.where(above >= 0, bit, 0)
            depth += (above >= 0).to(tl.int64)
            above = tl.load(own_parents + above, above >= 0, -1)
        tl.store(ancestors + request * width + node, bits, real)
        tl.store(positions + root + 1 + node, root_position + depth, real)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["has_trees"],
    do_not_specialize_on_alignment=["samples", "positions", "slots", "logit_starts"],
)
def walk(
    samples: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    logit_starts: tl.tensor,
    prefill_lengths: tl.tensor,
    drafts: tl.tensor,
    parents: tl.tensor,
    paths: tl.tensor,
    tokens: tl.tensor,
    counts: tl.tensor,
    has_trees: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request, node = tl.program_id(0), tl.arange(0, block)
    slot, root = tl.load(slots + request), tl.load(logit_starts + request)
    size = tl.load(logit_starts + request + 1) - root - 1
    # The places of a request that is still in its prefill hold no draft.
    real = (node < size) & (tl.load(positions + root) >= tl.load(prefill_lengths + slot))
    parent = _parents(parents + slot * width, node, real, has_trees != 0)
    drafted = tl.load(drafts + slot * width + node, real, -1)
    chosen = real & (drafted == tl.load(samples + root + 1 + parent, real, 0))

    tl.store(tokens + request * (width + 1), tl.load(samples + root))
    depth = tl.zeros([], tl.int32)
    at = tl.min(tl.where(chosen & (parent == -1), node, block))
    while at < block:
        tl.store(paths + slot * width + depth, at)
        depth += 1
        tl.store(tokens + request * (width + 1) + depth, tl.load(samples + root + 1 + at))
        at = tl.min(tl.where(chosen & (parent == at), node, block))
    tl.store(counts + request, depth + 1)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["group_stride"], do_not_specialize_on_alignment=["slots", "places"]
)
def move_paths(
    first_cache: tl.tensor,
    layers: tl.tensor,
    slots: tl.tensor,
    row_starts: tl.tensor,
    places: tl.tensor,
    group_stride: tl.tensor,
    sizes: tl.tensor,
    counts: tl.tensor,
    paths: tl.tensor,
    block_stride: tl.constexpr,
    head_stride: tl.constexpr,
    token_stride: tl.constexpr,
    width: tl.constexpr,
    block_size: tl.constexpr,
    heads: tl.constexpr,
    features: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request = tl.program_id(0)
    if tl.load(sizes + request) == 0:
        return
    layer = layers + 2 * tl.program_id(1)  # Its cache's offset, and its group.
    cell = tl.program_id(2) * block + tl.arange(0, block)
    cells = first_cache + tl.load(layer)
    cells += (cell // features).to(tl.int64) * head_stride + cell % features
    nodes = places + tl.load(layer + 1) * group_stride + tl.load(row_starts + request) + 1
    path = paths + tl.load(slots + request) * width
    # A node is never before its depth, so in this order none is overwritten before it has moved.
    depth, accepted = tl.zeros([], tl.int32), tl.load(counts + request) - 1
    while depth < accepted:
        node = tl.load(path + depth)
        if node != depth:
            source, target = tl.load(nodes + node), tl.load(nodes + depth)
            source_at = source // block_size * block_stride + source % block_size * token_stride
            target_at = target // block_size * block_stride + target % block_size * token_stride
            moved = tl.load(cells + source_at, cell < heads * features)
            tl.store(cells + target_at, moved, cell < heads * features)
        depth += 1


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize_on_alignment=["table", "slots", "starts"]
)
def move_rows(
    table: tl.tensor,
    slots: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    paths: tl.tensor,
    row_stride: tl.constexpr,
    columns: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request, column = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    nodes = table + (tl.load(starts + request).to(tl.int64) + 1) * row_stride + column
    path = paths + tl.load(slots + request) * width
    depth, accepted = tl.zeros([], tl.int32), tl.load(counts + request) - 1
    while depth < accepted:  # As in move_paths.
        node = tl.load(path + depth)
        if node != depth:
            moved = tl.load(nodes + node * row_stride, column < columns)
            tl.store(nodes + depth * row_stride, moved, column < columns)
        depth += 1


@triton.jit(do_not_specialize_on_alignment=["slots"])  # type: ignore[untyped-decorator]
def straighten(
    tokens: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    row_starts: tl.tensor,
    sizes: tl.tensor,
    counts: tl.tensor,
    paths: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request, depth = tl.program_id(0), tl.arange(0, block)
    root, real = tl.load(row_starts + request), depth < tl.load(sizes + request)
    walked = real & (depth < tl.load(counts + request) - 1)
    node = tl.load(paths + tl.load(slots + request) * width + depth, walked, 0)
    token = tl.load(tokens + root + 1 + node, walked)
    tl.debug_barrier()  # Threads now overwrite the tokens that others have read.
    tl.store(tokens + root + 1 + depth, token, walked)
    tl.store(positions + root + 1 + depth, tl.load(positions + root) + 1 + depth, real)


@triton.jit(do_not_specialize_on_alignment=["slots"])  # type: ignore[untyped-decorator]
def tag_drafts(
    drafts: tl.tensor,
    slots: tl.tensor,
    allowed: tl.tensor,
    parents: tl.tensor,
    tagged: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    request, node = tl.program_id(0), tl.arange(0, block)
    slot, real = tl.load(slots + request), node < width
    parent = _parents(parents + slot * width, node, real, tl.load(allowed + slot) != 0)
    token = tl.load(drafts + slot * width + node, real)
    skipped = tl.where(token < 0, 0, node - 1 - parent).to(tl.int64)
    tl.store(tagged + request * width + node, token + (skipped << _TAG_SHIFT), real)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["rows"],
    do_not_specialize_on_alignment=["samples", "slot_of_row", "positions"],
)
def replay(
    samples: tl.tensor,
    slot_of_row: tl.tensor,
    positions: tl.tensor,
    prompt_lengths: tl.tensor,
    trace_lengths: tl.tensor,
    traces: tl.tensor,
    trace_stride: tl.tensor,
    rows: tl.tensor,
    block: tl.constexpr,
) -> None:
    row = tl.program_id(0) * block + tl.arange(0, block)
    real = row < rows
    slot = tl.load(slot_of_row + row, real, 0).to(tl.int64)
    index = tl.load(positions + row, real, 0) + 1 - tl.load(prompt_lengths + slot)
    recorded = real & (index >= 0) & (index < tl.load(trace_lengths + slot))
    tl.store(samples + row, tl.load(traces + slot * trace_stride + index, recorded), recorded)
