"""The Triton kernels behind TreeAttention, which gives their contract.

A *tile* is some rows of one request, with all the query heads that share a head of the cache. Its
work is the request's keys, in *blocks*. The blocks of all tiles are put end to end, and each
program takes an equal *share* of them, however long the histories are. A tile thus gets a partial
result from each program that it falls to, and a second kernel merges those.

The first kernel leaves a *plan* for the second. It starts with the number of rows that were taken.
Then it has, for each: its row in the step, its first program, and how many programs it has.
"""

import triton
import triton.language as tl

# In place of minus infinity, since a row may see none of a share's keys.
_LOWEST = tl.constexpr(-1e30)


@triton.jit(do_not_specialize=["requests"])  # type: ignore[untyped-decorator]
def attend_shares(
    queries: tl.tensor,
    cache: tl.tensor,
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
    all_blocks = tl.cdiv(tl.load(key_counts + every, every < requests, 0), key_block)
    ends = tl.cumsum(tl.cdiv(all_rows, tile_rows) * (set_up + all_blocks), 0)
    work = tl.max(ends)
    share = tl.cdiv(work, tl.num_programs(1))
    if (cache_head == 0) & (program == 0):
        tl.store(plan, tl.sum(all_rows))

    packed, feature = tl.arange(0, tile_block), tl.arange(0, head_block)[None, :]
    head, is_feature = cache_head * group + packed % group, feature < head_size
    pairs = cache + cache_head.to(tl.int64) * head_stride + feature
    at, stop = program * share, tl.minimum((program + 1) * share, work)
    while at < stop:
        earlier = ends <= at
        request, begin = tl.sum(earlier.to(tl.int32)), tl.max(tl.where(earlier, ends, 0))
        first_row, key_count = tl.load(row_starts + request), tl.load(key_counts + request)
        rows = tl.load(row_starts + request + 1) - first_row
        blocks = tl.cdiv(key_count, key_block)
        tile = (at - begin) // (set_up + blocks)
        first_work = begin + tile * (set_up + blocks) + set_up
        first_block = tl.maximum(at - first_work, 0)
        count = tl.minimum(stop - first_work, blocks) - first_block
        at = first_work + blocks
        if count > 0:
            row = tile * tile_rows + packed // group
            real = (packed < tile_rows * group) & (row < rows)
            query_at = (first_row + row).to(tl.int64) * query_stride + head * query_head_stride
            query = tl.load(queries + query_at[:, None] + feature, real[:, None] & is_feature, 0.0)
            # Bit n is set if the row sees the key of row n + 1. Every row sees that of row 0.
            in_tree = real & (row > 0) & (tl.load(sizes + request) > 0)
            as_chain = (tl.full([tile_block], 1, tl.int64) << tl.where(real, row, 0)) - 1
            bits = tl.load(ancestors + request * width + row - 1, in_tree, 0)
            bits = tl.where(in_tree, bits, as_chain)
            first_node, pages = key_count - rows + 1, block_table + request * table_stride

            top = tl.full([tile_block], _LOWEST, tl.float32)
            total = tl.zeros([tile_block], tl.float32)
            result = tl.zeros([tile_block, head_block], tl.float32)
            # Each program starts at a multiple of `share` and wraps round. The tiles of a request
            # then read a block at the same time, and all but one find it in the GPU's L2 cache.
            skipped = tl.minimum(tl.cdiv(first_block, share) * share - first_block, count)
            for turn in range(skipped, skipped + count):
                first_key = (first_block + tl.where(turn < count, turn, turn - count)) * key_block
                key = first_key + tl.arange(0, key_block)
                page = tl.load(pages + key // page_size, key < key_count, 0).to(tl.int64)
                pair = pairs + (page * page_stride + key % page_size * token_stride)[:, None]
                stored = (key < key_count)[:, None] & is_feature
                keys, values = tl.load(pair, stored, 0.0), tl.load(pair + head_size, stored, 0.0)
                scores = tl.dot(query, tl.trans(keys))
                if first_key + key_block > first_node:
                    node = (key - first_node)[None, :]
                    bit = bits[:, None] >> tl.minimum(tl.maximum(node, 0), 63).to(tl.int64) & 1
                    scores = tl.where((node < 0) | (bit != 0), scores, float("-inf"))
                new_top = tl.maximum(top, tl.max(scores, 1) * scale)
                weights, kept = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
                top, total = new_top, total * kept + tl.sum(weights, 1)
                result = tl.dot(weights.to(values.dtype), values, result * kept[:, None])

            # Later programs have later tiles, so no two results get the same place.
            taken = tl.sum(tl.where(earlier, all_rows, 0)) + row
            place, total = (program * tile_rows + taken) * heads + head, tl.maximum(total, 1.0)
            tl.store(log_sums + place, top + tl.log2(total), real)
            partial = (result / total[:, None]).to(partials.dtype.element_ty)
            cells = partials + place[:, None] * head_size + feature
            tl.store(cells, partial, real[:, None] & is_feature)
            if (cache_head == 0) & (first_block == 0):
                entry, once = plan + 1 + 3 * taken, real & (head == 0)
                tl.store(entry, first_row + row, once)
                tl.store(entry + 1, program, once)
                tl.store(entry + 2, tl.cdiv(at, share) - program, once)


@triton.jit  # type: ignore[untyped-decorator]
def merge_shares(
    output: tl.tensor,
    plan: tl.tensor,
    partials: tl.tensor,
    log_sums: tl.tensor,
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
