"""What FlashAttention's call computes over a paged cache, in PyTorch."""

import torch


def flash_attention(q, k, v, out, cu_seqlens_q, seqused_k, softmax_scale, block_table, **options):
    """The last row lines up with the last key. A row that sees none gets NaN, which is worse than
    the zeros that the real kernel gives."""
    assert options["causal"]
    assert options["return_softmax_lse"]
    lse = torch.empty(q.shape[1], len(q))
    starts = cu_seqlens_q.tolist()
    rows = zip(starts, starts[1:], seqused_k.tolist(), block_table.long(), strict=False)
    for start, end, length, blocks in rows:
        keys, values = (
            cache[blocks[: -(-length // k.shape[1])]]
            .flatten(0, 1)[:length]
            .repeat_interleave(q.shape[1] // k.shape[2], 1)
            for cache in (k, v)
        )
        scores = torch.einsum("qhd,khd->hqk", q[start:end], keys) * softmax_scale
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start)
        scores = scores.masked_fill(~seen, -torch.inf)
        lse[:, start:end] = scores.logsumexp(-1)
        out[start:end] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), values)
    return out, lse
