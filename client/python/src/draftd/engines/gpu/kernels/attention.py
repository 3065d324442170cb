"""The Triton kernels behind TreeAttention, which gives their contract.

A *tile* is some rows of one request, with all the query heads that share a head of the cache. Its
work is the request's keys, in *blocks*. The blocks of all tiles are put end to end, and each
program takes an equal *share* of them, however long the histories are. A tile thus gets a partial
result from each program that it falls to, and a second kernel merges those.

The first kernel leaves a *plan* for the second. It starts with the number of rows that were taken.
Then it has, for each: its row in the step, its first program, and how many programs it has.

Scores are kept as powers of two, so `scale` and `cap` come multiplied by log2(e).
"""

import math

import triton
import triton.language as tl

# In place of minus infinity, since a row may see none of a share's keys.
_LOWEST = tl.constexpr(-1e30)
_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit  # type: ignore[untyped-decorator]
def _count_bits(bits: tl.tensor) -> tl.tensor:
    """Triton's interpreter has no instruction for it."""
    bits -= bits >> 1 & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return (bits * 0x0101010101010101 >> 56).to(tl.int32)


@triton.jit  # type: ignore[untyped-decorator]
def _oldest_key(position: tl.tensor, window: tl.constexpr) -> tl.tensor:
    """That a token at this position sees."""
    return tl.maximum(position - window + 1, 0) if window else tl.zeros_like(position)


@triton.jit  # type: ignore[untyped-decorator]
def _seen_by(
    row: tl.tensor,
    in_tree: tl.tensor,
    ancestors: tl.tensor,
    root: tl.tensor,
    window: tl.constexpr,
    most_rows: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each of these rows sees the keys from the second result up to that of row 0, which is at
    `root`. It sees the key of row n + 1 if the first result has bit n."""
    as_chain = (tl.full(row.shape, 1, tl.int64) << row) - 1
    bits = tl.where(in_tree, tl.load(ancestors + row - 1, in_tree, 0), as_chain)
    depth = _count_bits(bits)
    if window > 0 and window < most_rows:  # The lowest bits are the oldest ancestors.
        for oldest in range(most_rows - window):
            bits = tl.where(depth - oldest > window, bits & (bits - 1), bits)
    return bits, _oldest_key(root + depth, window)


@triton.jit(  # type: ignore[untyped-decorator]
    do_not_specialize=["requests"],
    do_not_specialize_on_alignment=["query_scales", "key_scales", "value_scales"],
)
def attend_shares(
    queries: tl.tensor,
    cache: tl.tensor,
    query_scales: tl.tensor,
    key_scales: tl.tensor,
    value_scales: tl.tensor,
    block_table: tl.tensor,
    row_starts: tl.tensor,
    key_counts: tl.tensor,
    requests: tl.tensor,
    sizes: tl.tensor,
    ancestors: tl.tensor,
    plan: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
    scale: tl.constexpr,
    cap: tl.constexpr,
    window: tl.constexpr,
    # How many scales each has: none, one, or one for each head of the cache.
    query_scale_count: tl.constexpr,
    key_scale_count: tl.constexpr,
    value_scale_count: tl.constexpr,
    query_stride: tl.constexpr,
    query_head_stride: tl.constexpr,
    table_stride: tl.constexpr,
    page_stride: tl.constexpr,
    head_stride: tl.constexpr,
    token_stride: tl.constexpr,
    page_size: tl.constexpr,
    width: tl.constexpr,
    most_rows: tl.constexpr,
    request_block: tl.constexpr,
    set_up: tl.constexpr,
    key_block: tl.constexpr,
    group: tl.constexpr,
    tile_block: tl.constexpr,
    tile_rows: tl.constexpr,
    heads: tl.constexpr,
    head_size: tl.constexpr,
    head_block: tl.constexpr,
) -> None:
    cache_head, program = tl.program_id(0), tl.program_id(1)
    every = tl.arange(0, request_block)
    all_rows = tl.load(row_starts + every + 1, every < requests, 0)
    all_rows -= tl.load(row_starts + every, every < requests, 0)
    all_rows = tl.where(all_rows <= most_rows, all_rows, 0)
    all_keys = tl.load(key_counts + every, every < requests, 0)
    all_work = set_up + tl.cdiv(all_keys - _oldest_key(all_keys - all_rows, window), key_block)
    ends = tl.cumsum(tl.cdiv(all_rows, tile_rows) * all_work, 0)
    work = tl.max(ends)
    share = tl.cdiv(work, tl.num_programs(1))
    if (cache_head == 0) & (program == 0):
        tl.store(plan, tl.sum(all_rows))

    factor, value_scale = scale, 1.0
    if query_scale_count:
        factor *= tl.load(query_scales + cache_head % query_scale_count)
    if key_scale_count:
        factor *= tl.load(key_scales + cache_head % key_scale_count)
        value_scale = tl.load(value_scales + cache_head % value_scale_count)
        cache = cache.to(tl.pointer_type(tl.float8e4nv))
    packed, feature = tl.arange(0, tile_block), tl.arange(0, head_block)[None, :]
    head = cache_head * group + packed % group
    pairs = cache + cache_head.to(tl.int64) * head_stride + feature
    at, stop = program * share, tl.minimum((program + 1) * share, work)
    while at < stop:
        earlier = ends <= at
        request, begin = tl.sum(earlier.to(tl.int32)), tl.max(tl.where(earlier, ends, 0))
        first_row, key_count = tl.load(row_starts + request), tl.load(key_counts + request)
        rows = tl.load(row_starts + request + 1) - first_row
        root = key_count - rows
        blocks = tl.cdiv(key_count - _oldest_key(root, window), key_block)
        tile = (at - begin) // (set_up + blocks)
        first_work = begin + tile * (set_up + blocks) + set_up
        first_block = tl.maximum(at - first_work, 0)
        count = tl.minimum(stop - first_work, blocks) - first_block
        at = first_work + blocks
        if count > 0:
            row = tile * tile_rows + packed // group
            real = (packed < tile_rows * group) & (row < rows)
            cells = real[:, None] & (feature < head_size)
            query_at = (first_row + row).to(tl.int64) * query_stride + head * query_head_stride
            query = tl.load(queries + query_at[:, None] + feature, cells, 0.0)
            in_tree = real & (row > 0) & (tl.load(sizes + request) > 0)
            own = ancestors + request * width
            bits, oldest = _seen_by(row * real, in_tree, own, root, window, most_rows)
            # Each program starts at a multiple of `share` and wraps round. The tiles of a request
            # then read a block at the same time, and all but one find it in the GPU's L2 cache.
            skipped = tl.minimum(tl.cdiv(first_block, share) * share - first_block, count)
            turns = first_block, count, skipped
            stored = pairs, block_table + request * table_stride, root, key_count
            log_sum, result = _attend_blocks(
                query, factor, bits, oldest, turns, stored,
                cap, window, page_stride, token_stride, page_size, key_block, head_size,
            )  # fmt: skip

            # Later programs have later tiles, so no two results get the same place.
            taken = tl.sum(tl.where(earlier, all_rows, 0)) + row
            place = (program * tile_rows + taken) * heads + head
            tl.store(log_sums + place, log_sum, real)
            partial = (result * value_scale).to(partials.dtype.element_ty)
            tl.store(partials + place[:, None] * head_size + feature, partial, cells)
            if (cache_head == 0) & (first_block == 0):
                entry, once = plan + 1 + 3 * taken, real & (head == 0)
                tl.store(entry, first_row + row, once)
                tl.store(entry + 1, program, once)
                tl.store(entry + 2, tl.cdiv(at, share) - program, once)


@triton.jit  # type: ignore[untyped-decorator]
def _attend_blocks(
    query: tl.tensor,
    factor: tl.tensor,
    bits: tl.tensor,
    oldest: tl.tensor,
    turns: tl.tuple,
    stored: tl.tuple,
    cap: tl.constexpr,
    window: tl.constexpr,
    page_stride: tl.constexpr,
    token_stride: tl.constexpr,
    page_size: tl.constexpr,
    key_block: tl.constexpr,
    head_size: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """One tile's result for some of its blocks, and the logarithm of its weights' sum."""
    first_block, count, skipped = turns
    pairs, pages, root, key_count = stored
    # Blocks start at the window, since the pages before it may be another request's by now.
    start, is_feature = _oldest_key(root, window), tl.arange(0, query.shape[1])[None, :] < head_size
    # A product in FP8 would have to transpose the values, which takes longer than to widen them.
    wide: tl.constexpr = tl.float16 if query.dtype.is_fp8() else query.dtype
    unit = 1.0 if cap > 0 else factor
    top = tl.full([query.shape[0]], _LOWEST, tl.float32)
    total = tl.zeros([query.shape[0]], tl.float32)
    result = tl.zeros(query.shape, tl.float32)
    for turn in range(skipped, skipped + count):
        first_key = start + (first_block + tl.where(turn < count, turn, turn - count)) * key_block
        key = first_key + tl.arange(0, key_block)
        # Past the end it reads the last key again, which is cheaper than a mask on each load.
        read = tl.minimum(key, key_count - 1).to(tl.uint32)
        page, in_page = tl.load(pages + read // page_size), (read % page_size).to(tl.int32)
        pair = pairs + (page.to(tl.int64) * page_stride + in_page * token_stride)[:, None]
        keys, values = tl.load(pair, is_feature, 0.0), tl.load(pair + head_size, is_feature, 0.0)
        scores = tl.dot(query, tl.trans(keys.to(query.dtype)))
        if cap > 0:  # Times the hyperbolic tangent.
            scores = cap - 2 * cap / (tl.exp2(scores * (factor * (2 * _LOG2_E / cap))) + 1)
        at_edge = first_key + key_block > root + 1
        if window:
            at_edge |= first_key < start + (key_count - root)
        if at_edge:
            node = (key - root - 1)[None, :]
            bit = bits[:, None] >> tl.minimum(tl.maximum(node, 0), 63).to(tl.int64) & 1
            seen = tl.where(node < 0, key[None, :] >= oldest[:, None], bit != 0)
            scores = tl.where(seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * unit)
        weights, kept = tl.exp2(scores * unit - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * kept + tl.sum(weights, 1)
        result = tl.dot(weights.to(wide), values.to(wide), result * kept[:, None])
    total = tl.maximum(total, 1.0)
    return top + tl.log2(total), result / total[:, None]


@triton.jit(do_not_specialize_on_alignment=["sinks"])  # type: ignore[untyped-decorator]
def merge_shares(
    output: tl.tensor,
    sinks: tl.tensor,
    plan: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
    has_sinks: tl.constexpr,
    output_stride: tl.constexpr,
    output_head_stride: tl.constexpr,
    cell_block: tl.constexpr,
    share_block: tl.constexpr,
    tile_rows: tl.constexpr,
    heads: tl.constexpr,
    head_size: tl.constexpr,
    head_block: tl.constexpr,
) -> None:
    # A cell is one head of a row that was taken.
    at, cells = tl.program_id(0) * cell_block, tl.load(plan) * heads
    feature = tl.arange(0, head_block)[None, None, :]
    while at < cells:
        cell = at + tl.arange(0, cell_block)[:, None, None]
        at += tl.num_programs(0) * cell_block
        entry, real = plan + 1 + 3 * (cell // heads), cell < cells
        row, first = tl.load(entry, real, 0).to(tl.int64), tl.load(entry + 1, real, 0)
        count = tl.load(entry + 2, real, 0)

        top = tl.full([cell_block, 1, 1], _LOWEST, tl.float32)
        total = tl.zeros([cell_block, 1, 1], tl.float32)
        if has_sinks:  # A sink is a key with no value.
            top = tl.maximum(tl.load(sinks + cell % heads).to(tl.float32) * _LOG2_E, top)
            total += 1.0
        result = tl.zeros([cell_block, 1, head_block], tl.float32)
        for done in range(0, tl.max(count), share_block):
            share = done + tl.arange(0, share_block)[None, :, None]
            place, written = (first + share) * tile_rows * heads + cell, share < count
            log_sum = tl.load(log_sums + place, written, float("-inf"))
            features = partials + place * head_size + feature
            partial = tl.load(features, written & (feature < head_size), 0.0).to(tl.float32)
            new_top = tl.maximum(top, tl.max(log_sum, 1, keep_dims=True))
            weights, kept = tl.exp2(log_sum - new_top), tl.exp2(top - new_top)
            top, total = new_top, total * kept + tl.sum(weights, 1, keep_dims=True)
            result = result * kept + tl.sum(weights * partial, 1, keep_dims=True)

        whole = (result / tl.maximum(total, 1.0)).to(output.dtype.element_ty)
        output_at = row * output_stride + cell % heads * output_head_stride + feature
        tl.store(output + output_at, whole, real & (feature < head_size))
