"""The Triton kernels behind places.py, which gives their contracts."""

import triton
import triton.language as tl

_LEVELS = tl.constexpr(256)


@triton.jit  # type: ignore[untyped-decorator]
def _levels(
    slots: tl.tensor,
    chances: tl.tensor,
    places: tl.tensor,
    request: tl.tensor,
    real: tl.tensor,
    width: tl.constexpr,
    node_block: tl.constexpr,
) -> tl.tensor:
    """Ranks each place by its token's probability. One that was not scheduled has level 0, a filler
    has 1, and only a certain token has the highest."""
    node = tl.arange(0, node_block)[None, :]
    scheduled = node < tl.load(places + request, real, 0)[:, None]
    own = chances + tl.load(slots + request, real, 0)[:, None] * width
    probability = tl.minimum(tl.cumprod(tl.load(own + node, scheduled, 0.0), 1), 1.0)
    level = tl.where(probability > 0, 2 + (tl.sqrt(probability) * (_LEVELS - 3.5)).to(tl.int32), 1)
    return tl.where(scheduled, tl.where(probability == 1, _LEVELS - 1, level), 0)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["requests", "total"], do_not_specialize_on_alignment=["slots"]
)
def share(
    slots: tl.tensor,
    chances: tl.tensor,
    counts: tl.tensor,
    logit_starts: tl.tensor,
    row_starts: tl.tensor,
    requests: tl.tensor,
    total: tl.tensor,
    most_requests: tl.constexpr,
    width: tl.constexpr,
    node_block: tl.constexpr,
    request_block: tl.constexpr,
) -> None:
    in_block, level = tl.arange(0, request_block), tl.arange(0, _LEVELS)
    histogram = tl.zeros([_LEVELS], tl.int32)
    for first in range(0, requests, request_block):
        request = first + in_block
        levels = _levels(slots, chances, counts, request, request < requests, width, node_block)
        histogram += tl.histogram(tl.reshape(levels, [request_block * node_block]), _LEVELS)
    # All places above the lowest level are taken, and the rest of the total comes from that one.
    above = tl.sum(histogram) - tl.cumsum(histogram, 0)
    lowest = tl.min(tl.where((above <= total) & (level > 0), level, _LEVELS))
    rest = total - tl.sum(tl.where(level == lowest, above, 0))

    logit_count, row_count = tl.zeros([], tl.int32), tl.zeros([], tl.int32)
    for first in range(0, requests, request_block):
        request = first + in_block
        real = request < requests
        levels = _levels(slots, chances, counts, request, real, width, node_block)
        tied = tl.sum((levels == lowest).to(tl.int32), 1)
        taken = tl.minimum(tied, tl.maximum(rest - tl.cumsum(tied, 0) + tied, 0))
        taken += tl.sum((levels > lowest).to(tl.int32), 1)
        logits = tl.where(real, taken + 1, 0)
        rows = taken + tl.load(counts + requests + request, real, 0)
        tl.store(logit_starts + 1 + request, logit_count + tl.cumsum(logits, 0), real)
        tl.store(row_starts + 1 + request, row_count + tl.cumsum(rows, 0), real)
        rest -= tl.sum(tied)
        logit_count += tl.sum(logits)
        row_count += tl.sum(rows)
    for first in range(requests, most_requests, request_block):
        tl.store(row_starts + 1 + first + in_block, row_count, first + in_block < most_requests)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["logit_stride"],
    do_not_specialize_on_alignment=["masks", "owners", "slots", "logit_starts", "logit_rows"],
)
def apply_masks(
    logits: tl.tensor,
    masks: tl.tensor,
    owners: tl.tensor,
    slots: tl.tensor,
    logit_starts: tl.tensor,
    logit_rows: tl.tensor,
    inputs: tl.tensor,
    drafts: tl.tensor,
    logit_stride: tl.tensor,
    vocabulary: tl.constexpr,
    words: tl.constexpr,
    width: tl.constexpr,
    node_block: tl.constexpr,
    word_block: tl.constexpr,
) -> None:
    mask = tl.program_id(0).to(tl.int64)
    request, place = tl.load(owners + 3 * mask), tl.load(owners + 3 * mask + 1)
    row, end = tl.load(logit_starts + request) + place, tl.load(logit_starts + request + 1)
    if row < end:
        word, bit = tl.program_id(1) * word_block + tl.arange(0, word_block), tl.arange(0, 32)
        allowed = tl.load(masks + mask * words + word, word < words, 0)[:, None] >> bit[None, :] & 1
        token = word[:, None] * 32 + bit[None, :]
        banned = (allowed == 0) & (token < vocabulary)
        tl.store(logits + row.to(tl.int64) * logit_stride + token, float("-inf"), banned)
    if (tl.program_id(1) == 0) & (row + 1 < end) & (tl.load(owners + 3 * mask + 2) != 0):
        tl.store(inputs + tl.load(logit_rows + row + 1), -1)
        node = tl.arange(0, node_block)
        unmasked = (node >= place) & (node < end - row - 1 + place)
        tl.store(drafts + tl.load(slots + request) * width + node, -1, unmasked)
